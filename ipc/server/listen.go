package server

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

const maxPathBytes = len(syscall.RawSockaddrUnix{}.Path) - 1

// Listen makes the socket at path, with mode 0660, for the group, or with "" for the daemon's own.
// It replaces a socket that a dead daemon left, and nothing else. The listener holds a lock on
// path + ".lock", and closing it removes both files.
func Listen(path, group string) (net.Listener, error) {
	if len(path) > maxPathBytes {
		return nil, fmt.Errorf("the socket path %s has %d bytes, and this system allows %d: set [ipc] socket to a shorter path",
			path, len(path), maxPathBytes)
	}
	// Linux would take "@name" as an abstract address, which any user may connect to.
	if path == "" || strings.HasPrefix(path, "@") || strings.ContainsRune(path, 0) {
		return nil, fmt.Errorf("the socket path %q must name a file: set [ipc] socket to one", path)
	}
	groupID, err := lookUpGroup(group)
	if err != nil {
		return nil, err
	}
	if err := makeFolder(filepath.Dir(path)); err != nil {
		return nil, fmt.Errorf("cannot make the folder of the socket %s: %w; set [ipc] socket to a path that this user can write", path, err)
	}
	lock, err := lockPath(path)
	if err != nil {
		return nil, err
	}
	l := &listener{path: path, lock: lock}
	if err = removeStale(path); err == nil {
		err = l.bind(groupID)
	}
	if err != nil {
		_ = l.Close()
		return nil, err
	}
	return l, nil
}

func lookUpGroup(group string) (int, error) {
	if group == "" {
		return os.Getegid(), nil
	}
	if id, err := strconv.ParseUint(group, 10, 31); err == nil {
		return int(id), nil
	}
	found, err := user.LookupGroup(group)
	if err != nil {
		return 0, fmt.Errorf("cannot use %q as the socket's group: %w; create it, or change [ipc] group", group, err)
	}
	return strconv.Atoi(found.Gid)
}

// makeFolder lets anyone enter the folders that it makes, whatever the umask: the socket's own
// mode decides who may connect.
func makeFolder(folder string) error {
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) || folder == filepath.Dir(folder) {
		return err
	}
	if err := makeFolder(filepath.Dir(folder)); err != nil {
		return err
	}
	const mode = 0o755
	if err := os.MkdirAll(folder, mode); err != nil {
		return err
	}
	return os.Chmod(folder, mode)
}

func inUse(path string) error {
	return fmt.Errorf("the socket %s is in use by a running process: stop it, or set [ipc] socket to another path", path)
}

// lockPath lets only one daemon at a time judge and replace the socket.
func lockPath(path string) (*os.File, error) {
	for {
		lock, err := os.OpenFile(path+".lock", os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
		if err != nil {
			return nil, fmt.Errorf("cannot lock the socket %s: %w; set [ipc] socket to a path that this user can write", path, err)
		}
		var held fs.FileInfo
		if err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			held, err = lock.Stat()
		}
		if err == nil && stillNames(lock.Name(), held) {
			return lock, nil
		}
		// With no error, the last holder removed this file as we opened it, so it locks nothing.
		_ = lock.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, inUse(path)
		} else if err != nil {
			return nil, fmt.Errorf("cannot lock the socket %s: %w", path, err)
		}
	}
}

func stillNames(path string, file fs.FileInfo) bool {
	now, err := os.Lstat(path)
	return err == nil && os.SameFile(now, file)
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is not a socket: move it, or set [ipc] socket to another path", path)
	}
	// The lock rules out another daemon, but not another program.
	probe, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path, Net: "unix"})
	switch {
	case err == nil:
		_ = probe.Close()
		return inUse(path)
	case errors.Is(err, syscall.ECONNREFUSED):
		return os.Remove(path)
	default:
		return fmt.Errorf("cannot tell whether the socket %s is in use: %w; remove it if it is not", path, err)
	}
}

type listener struct {
	net.Listener
	path   string
	socket fs.FileInfo // nil until it is bound
	lock   *os.File
	closed sync.Once
}

// bind listens only once the mode and group are right. Until then nobody can connect.
func (l *listener) bind(groupID int) error {
	syscall.ForkLock.RLock()
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return fmt.Errorf("cannot make a socket: %w", err)
	}
	file := os.NewFile(uintptr(fd), l.path)
	defer func() { _ = file.Close() }()
	_ = syscall.Fchmod(fd, 0o600) // Linux gives the new file this mode; macOS refuses the call
	if err = syscall.Bind(fd, &syscall.SockaddrUnix{Name: l.path}); err == nil {
		l.socket, err = os.Lstat(l.path)
	}
	if err != nil {
		return fmt.Errorf("cannot make the socket %s: %w", l.path, err)
	}
	if err := os.Lchown(l.path, -1, groupID); err != nil {
		return fmt.Errorf("cannot give the socket to group %d: %w; the daemon's user must be a member of [ipc] group", groupID, err)
	}
	const mode, queueLength = 0o660, 4096
	if err = os.Chmod(l.path, mode); err == nil {
		err = syscall.Listen(fd, queueLength)
	}
	if err == nil {
		l.Listener, err = net.FileListener(file)
	}
	if err != nil {
		return fmt.Errorf("cannot listen on the socket %s: %w", l.path, err)
	}
	return nil
}

func (l *listener) Close() (err error) {
	l.closed.Do(func() {
		if l.socket != nil && stillNames(l.path, l.socket) {
			_ = os.Remove(l.path)
		}
		if l.Listener != nil {
			err = l.Listener.Close()
		}
		if held, statErr := l.lock.Stat(); statErr == nil && stillNames(l.lock.Name(), held) {
			_ = os.Remove(l.lock.Name())
		}
		_ = l.lock.Close()
	})
	return err
}
