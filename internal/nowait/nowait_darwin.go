package nowait

import "syscall"

// Read is syscall.Read.
func Read(fd uintptr, into []byte) (int, error) { return syscall.Read(int(fd), into) }

// Write is syscall.Write.
func Write(fd uintptr, data []byte) (int, error) { return syscall.Write(int(fd), data) }
