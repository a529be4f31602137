package nowait

import (
	"syscall"
	"unsafe"
)

// Read is syscall.Read.
func Read(fd uintptr, into []byte) (int, error) { return call(syscall.SYS_READ, fd, into) }

// Write is syscall.Write.
func Write(fd uintptr, data []byte) (int, error) { return call(syscall.SYS_WRITE, fd, data) }

func call(number, fd uintptr, data []byte) (int, error) {
	size, _, errno := syscall.RawSyscall(number, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)))
	if errno != 0 {
		return -1, errno
	}
	return int(size), nil
}
