package nettest

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const insideVariable = "NETTEST_INSIDE_NAMESPACE"

// InNamespace runs the test's body in a child process with a network of its own. There, connect
// takes the loopback device down or up, which drops every packet with no word to either side.
func InNamespace(t *testing.T, body func(connect func(bool))) {
	t.Helper()
	if os.Getenv(insideVariable) == t.Name() {
		setLoopback(t, true)
		body(func(up bool) { setLoopback(t, up) })
		return
	}
	t.Parallel()
	child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), insideVariable+"="+t.Name())
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := child.CombinedOutput()
	if child.Process == nil {
		t.Skipf("this system does not allow user and network namespaces: %v", err)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func setLoopback(t *testing.T, up bool) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Close(socket) }()
	request, err := unix.NewIfreq("lo")
	if err != nil {
		t.Fatal(err)
	}
	if up {
		request.SetUint16(unix.IFF_UP)
	}
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request); err != nil {
		t.Fatal(err)
	}
}
