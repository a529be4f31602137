package server

import (
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
)

func expectRefusal(t *testing.T, path, group, mentions string) {
	t.Helper()
	if _, err := Listen(path, group); err == nil || !strings.Contains(err.Error(), mentions) {
		t.Errorf("got %v, want an error about %q", err, mentions)
	}
}

func expectLive(t *testing.T, path string) {
	t.Helper()
	conn, err := net.Dial("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.Close()
}

func TestTheModesDoNotDependOnTheUmask(t *testing.T) {
	group := os.Getegid()
	if os.Geteuid() == 0 {
		group = 4242
	}
	for _, umask := range []int{0, 0o077} {
		path := filepath.Join(socketPath(t), "deeper", "s")
		previous := syscall.Umask(umask)
		l := must(Listen(path, strconv.Itoa(group)))
		syscall.Umask(previous)
		socket, folder := must(os.Stat(path)), must(os.Stat(filepath.Dir(path)))
		if socket.Mode() != fs.ModeSocket|0o660 || int(socket.Sys().(*syscall.Stat_t).Gid) != group || folder.Mode().Perm() != 0o755 {
			t.Errorf("the socket is %v, and its folder %v", socket.Mode(), folder.Mode())
		}
		_ = l.Close()
		if left := must(os.ReadDir(filepath.Dir(path))); len(left) > 0 {
			t.Errorf("%v is left", left)
		}
	}
}

func TestExactlyOneOfManyDaemonsReplacesAStaleSocket(t *testing.T) {
	path := socketPath(t)
	for range 30 {
		stale := must(net.Listen("unix", path)).(*net.UnixListener)
		stale.SetUnlinkOnClose(false)
		_ = stale.Close()
		winners := make(chan net.Listener, 8)
		var group sync.WaitGroup
		for range cap(winners) {
			group.Go(func() {
				if l, err := Listen(path, ""); err == nil {
					winners <- l
				} else if !strings.Contains(err.Error(), "in use") {
					t.Error(err)
				}
			})
		}
		if group.Wait(); len(winners) != 1 {
			t.Fatalf("%d daemons listen", len(winners))
		}
		expectLive(t, path)
		_ = (<-winners).Close()
	}
}

func TestAnotherProgramsSocketOrFileIsLeftAlone(t *testing.T) {
	path := socketPath(t)
	other := must(net.Listen("unix", path))
	expectRefusal(t, path, "", "in use")
	expectLive(t, path)
	_ = other.Close()
	must(0, os.WriteFile(path, []byte("precious"), 0o600))
	expectRefusal(t, path, "", "not a socket")
	if string(must(os.ReadFile(path))) != "precious" {
		t.Error("the file changed")
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	path := socketPath(t)
	path += strings.Repeat("x", maxPathBytes-len(path))
	l := must(Listen(path, ""))
	expectLive(t, path)
	_ = l.Close()
	expectRefusal(t, path+"x", "", "shorter path")
	expectRefusal(t, "@abstract", "", "must name a file")
	expectRefusal(t, path, "no-such-group", "[ipc] group")
}
