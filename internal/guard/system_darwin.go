package guard

import (
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	sharedClock = unix.CLOCK_MONOTONIC
	zombie      = 5 // SZOMB in sys/proc.h
)

// adopt can do nothing: macOS gives every orphan to launchd.
func adopt(*syscall.SysProcAttr) error { return nil }

func livingProcesses() []member {
	var living []member
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all") // without it, the process group is still signalled
	for i := range all {
		if process := &all[i]; process.Proc.P_stat != zombie {
			living = append(living, member{int(process.Proc.P_pid), int(process.Eproc.Ppid), int(process.Eproc.Pgid)})
		}
	}
	return living
}
