package cluster

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

func diesWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// peakResidentBytes does not use getrusage, whose figure includes the parent's from before exec.
func peakResidentBytes(pid int) uint64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes uint64
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes << 10
}

// dialledBy gives the process that holds the other end of a loopback connection, or 0.
func dialledBy(conn net.Conn, pids []int) int {
	theirs, _ := conn.RemoteAddr().(*net.TCPAddr)
	ours, _ := conn.LocalAddr().(*net.TCPAddr)
	table, _ := os.ReadFile("/proc/net/tcp")
	if theirs.IP.To4() == nil {
		table, _ = os.ReadFile("/proc/net/tcp6")
	}
	const localField, remoteField, inodeField = 1, 2, 9
	from, to, socket := fmt.Sprintf(":%04X", theirs.Port), fmt.Sprintf(":%04X", ours.Port), ""
	for line := range strings.Lines(string(table)) {
		if !strings.Contains(line, from) {
			continue
		}
		if fields := strings.Fields(line); strings.HasSuffix(fields[localField], from) && strings.HasSuffix(fields[remoteField], to) {
			socket = "socket:[" + fields[inodeField] + "]"
		}
	}
	for _, pid := range pids {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, descriptor := range descriptors {
			if target, err := os.Readlink(descriptor); err == nil && target == socket {
				return pid
			}
		}
	}
	return 0
}
