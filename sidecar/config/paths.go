package config

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const defaultDataFolder = "raftsidecar-data"

// maxSocketBytes is 107 on Linux and 103 on macOS.
const maxSocketBytes = len(syscall.RawSockaddrUnix{}.Path) - 1

// SocketIn gives a socket path in an absolute folder. Where that would be too long, it gives a
// short one that is always the same for this folder. That is in the user's own cache folder, since
// in a shared one another user could listen at the name while the daemon is down.
func SocketIn(folder string) string {
	socket := filepath.Join(folder, "raftsidecar.sock")
	cache, err := os.UserCacheDir()
	if len(socket) <= maxSocketBytes || err != nil {
		return socket
	}
	digest := sha256.Sum256([]byte(folder))
	return filepath.Join(cache, fmt.Sprintf("raftsidecar-%x.sock", digest[:8]))
}

func (l *loader) resolvePaths() {
	c := &l.config
	l.resolve("node.data_dir", &c.Node.DataDir)
	l.resolve("ipc.socket", &c.IPC.Socket)
	l.resolve("http.token_file", &c.HTTP.TokenFile)
	if c.Cluster != nil {
		if _, err := parseSecret(c.Cluster.SecretFile); err == nil {
			l.refuse("cluster.secret_file", "holds the secret itself; put the secret in a file with mode 0600, and its path here")
			c.Cluster.SecretFile = ""
		}
		l.resolve("cluster.secret_file", &c.Cluster.SecretFile)
	}

	socket := DefaultSocket
	if c.Node.DataDir == "" {
		if c.Cluster != nil {
			l.refuse("node.data_dir", `is required with [cluster]; add data_dir = "/var/lib/raftsidecar" under [node]`)
		}
		c.Node.DataDir = filepath.Join(l.folder, defaultDataFolder)
		socket = SocketIn(c.Node.DataDir)
	}
	if c.IPC.Socket == "" {
		c.IPC.Socket = socket
	}
	if len(c.IPC.Socket) > maxSocketBytes {
		l.refuse("ipc.socket", "%q is %d bytes long, and a socket's path holds %d; choose a shorter one",
			c.IPC.Socket, len(c.IPC.Socket), maxSocketBytes)
	}
	if c.IPC.Group != "" && strings.HasPrefix(c.IPC.Socket, c.Node.DataDir+"/") {
		l.refuse("ipc.group", "the socket is in the data directory, which only the daemon may enter; set ipc.socket to a path outside it")
	}
}

func (l *loader) resolve(key string, path *string) {
	switch {
	case *path == "":
		if l.sources[key] != "" && key != "cluster.secret_file" {
			l.refuse(key, "is empty; give a path, or leave the key out")
		}
	case strings.HasPrefix(*path, "~") || strings.HasPrefix(*path, "$"):
		l.refuse(key, "%q is not expanded as in a shell; write the full path", *path)
	case !plainText(*path):
		l.refuse(key, "%q has a control character, or a space at one end; remove it", *path)
	case filepath.IsAbs(*path):
		*path = filepath.Clean(*path)
	default:
		*path = filepath.Join(l.folder, *path)
	}
}
