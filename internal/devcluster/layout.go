// Package devcluster runs a cluster of real daemons on loopback, with a copy of an app beside each.
package devcluster

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/BurntSushi/toml"

	"raftsidecar/sidecar/config"
)

const header = "# Written by `raftsidecar dev` at each start. To change a setting, use RAFTSIDECAR_<SECTION>_<KEY>.\n"

// Node is one daemon's place in the cluster.
type Node struct {
	Name, ConfigFile, Socket string
	Peer, HTTP               string // addresses
}

// claim keeps a second `dev` out of the folder until the file is closed.
func claim(folder string) (*os.File, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	file, err := os.Open(folder) //nolint:gosec // the user names the folder
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("another `raftsidecar dev` is using %s; stop it, or give another --dir", folder)
	}
	return file, nil
}

func nodeName(number int) string { return fmt.Sprint("n", number) }

// layOut writes the secret and each node's configuration. Data from an earlier run stays.
func layOut(folder string, size int) ([]Node, error) {
	if _, err := os.Stat(filepath.Join(folder, nodeName(size+1), "data")); err == nil {
		return nil, fmt.Errorf("%s holds a cluster of more than %d, which may lack a majority without the rest; raise --nodes, or give another --dir",
			folder, size)
	}
	secretFile := filepath.Join(folder, "secret")
	if _, err := os.Stat(secretFile); errors.Is(err, fs.ErrNotExist) {
		if err := os.WriteFile(secretFile, []byte(config.NewSecret()+"\n"), 0o600); err != nil {
			return nil, err
		}
	}
	addresses, err := freeAddresses(2 * size)
	if err != nil {
		return nil, err
	}
	nodes := make([]Node, size)
	for i := range nodes {
		home := filepath.Join(folder, nodeName(i+1))
		nodes[i] = Node{nodeName(i + 1), filepath.Join(home, "raftsidecar.toml"), config.SocketIn(home), addresses[i], addresses[size+i]}
		if err := nodes[i].writeConfig(addresses[:size]); err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

func (n Node) writeConfig(seeds []string) error {
	if old, err := os.ReadFile(n.ConfigFile); err == nil && !strings.HasPrefix(string(old), header) {
		return fmt.Errorf("%s was not written by `raftsidecar dev`, and is left as it is; give another --dir", n.ConfigFile)
	}
	sections := map[string]map[string]any{
		"node":    {"name": n.Name, "data_dir": "data"},
		"ipc":     {"socket": n.Socket},
		"http":    {"listen": n.HTTP},
		"logging": {"format": "console"},
	}
	if len(seeds) > 1 {
		sections["cluster"] = map[string]any{"listen": n.Peer, "seeds": seeds, "secret_file": "../secret"}
	}
	text, err := toml.Marshal(sections)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(n.ConfigFile), 0o700); err != nil {
		return err
	}
	return os.WriteFile(n.ConfigFile, append([]byte(header), text...), 0o600)
}

// freeAddresses picks ports below those that systems give to outgoing connections, one of which
// could otherwise take a node's port while it restarts.
func freeAddresses(count int) ([]string, error) {
	var addresses []string
	var err error
	for range 100 * count {
		address := fmt.Sprint("127.0.0.1:", 20000+rand.IntN(12000)) //nolint:gosec // no secret
		if err = tryPort(address); err == nil && !slices.Contains(addresses, address) {
			if addresses = append(addresses, address); len(addresses) == count {
				return addresses, nil
			}
		}
	}
	return nil, fmt.Errorf("found no free port on 127.0.0.1; check that the loopback interface is up: %w", err)
}

func tryPort(address string) error {
	stream, err := net.Listen("tcp", address) //nolint:noctx // an IP address does not block
	if err != nil {
		return err
	}
	packets, err := net.ListenPacket("udp", address) //nolint:noctx // as above
	if err == nil {
		err = packets.Close()
	}
	return errors.Join(err, stream.Close())
}

// daemonEnvironment drops the overrides that would put a node off loopback or on another's data.
func daemonEnvironment(environ []string, size int) []string {
	ours := []string{"NODE_", "IPC_", "HTTP_", "CLUSTER_LISTEN=", "CLUSTER_ADVERTISE=", "CLUSTER_SEEDS=", "CLUSTER_SECRET_FILE="}
	if size == 1 {
		ours = append(ours, "CLUSTER_") // any of these would turn the network on
	}
	return slices.DeleteFunc(slices.Clone(environ), func(variable string) bool {
		return strings.HasPrefix(variable, "NOTIFY_SOCKET=") || strings.HasPrefix(variable, "CREDENTIALS_DIRECTORY=") ||
			slices.ContainsFunc(ours, func(prefix string) bool { return strings.HasPrefix(variable, "RAFTSIDECAR_"+prefix) })
	})
}
