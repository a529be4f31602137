package storage

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func bypassCache(file *os.File) error {
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_DIRECT)
	if errors.Is(err, unix.EINVAL) {
		// There is no direct I/O here. Pages that a failed sync left clean must still not be read.
		return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
	}
	return err
}

func (f realFile) Sync() error { return f.call("sync", unix.Fdatasync) }

func (f realFile) Allocate(size int64) error {
	err := f.call("allocate", func(descriptor int) error { return unix.Fallocate(descriptor, 0, 0, size) })
	if errors.Is(err, unix.EOPNOTSUPP) {
		return f.appendZeros(size)
	}
	return err
}

func (f realFile) call(name string, systemCall func(descriptor int) error) error {
	for {
		if err := systemCall(int(f.Fd())); err == nil {
			return nil
		} else if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: name, Path: f.Name(), Err: err}
		}
	}
}
