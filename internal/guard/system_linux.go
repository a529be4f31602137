package guard

import (
	"fmt"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const sharedClock = unix.CLOCK_BOOTTIME

// adopt makes the command die with this process, and makes its orphans children of this process,
// so that not even one that detaches itself drops out of sight.
func adopt(attributes *syscall.SysProcAttr) error {
	if _, err := procfs.Self(); err != nil {
		return fmt.Errorf("its children could not be found without /proc; mount it: %w", err)
	}
	attributes.Pdeathsig = syscall.SIGKILL
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

func livingProcesses() []member {
	var living []member
	all, _ := procfs.AllProcs() // adopt has checked that /proc is there
	for _, process := range all {
		if stat, err := process.Stat(); err == nil && (stat.State != "Z" || stat.NumThreads > 1) {
			living = append(living, member{stat.PID, stat.PPID, stat.PGRP})
		}
	}
	return living
}
