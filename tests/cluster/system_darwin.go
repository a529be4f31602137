package cluster

import (
	"net"
	"syscall"
)

// macOS has neither a signal for a parent's death nor /proc.

func diesWithParent() *syscall.SysProcAttr { return nil }

func peakResidentBytes(int) uint64 { return 0 }

func dialledBy(net.Conn, []int) int { return 0 }
