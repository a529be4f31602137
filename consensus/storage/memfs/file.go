package memfs

import (
	"bytes"
	"io"
	"io/fs"
	"syscall"

	"raftsidecar/consensus/storage"
)

// content is a file's bytes as reads see them, and what it takes to undo the unsynced writes.
type content struct {
	data       []byte
	syncedSize int
	unsynced   []write
}

type write struct {
	offset int
	before []byte
}

type file struct {
	disk       *Disk
	content    *content
	mode       storage.Mode
	generation int
	closed     bool
}

// check is as strict as a real system, so that a misuse shows in every test.
func (f *file) check(needs storage.Mode, offset int64, size int) error {
	switch {
	case f.disk.down || f.generation != f.disk.generation:
		return ErrCrashed
	case f.closed:
		return fs.ErrClosed
	case f.mode&needs != needs:
		return syscall.EBADF
	case offset < 0, f.mode&storage.Direct != 0 && (offset%SectorSize != 0 || size%SectorSize != 0):
		return syscall.EINVAL
	}
	return nil
}

func (f *file) ReadAt(data []byte, offset int64) (int, error) {
	f.disk.mutex.Lock()
	defer f.disk.mutex.Unlock()
	if err := f.check(0, offset, len(data)); err != nil {
		return 0, err
	}
	read := copy(data, f.content.data[min(int(offset), len(f.content.data)):])
	f.disk.bytesRead += int64(read)
	if read < len(data) {
		return read, io.EOF
	}
	return read, nil
}

func (f *file) WriteAt(data []byte, offset int64) (int, error) {
	f.disk.mutex.Lock()
	defer f.disk.mutex.Unlock()
	if err := f.check(storage.Writable, offset, len(data)); err != nil {
		return 0, err
	}
	c := f.content
	if err := f.disk.grow(c, offset+int64(len(data))); err != nil {
		return 0, err
	}
	target := c.data[offset:][:len(data)]
	c.unsynced = append(c.unsynced, write{int(offset), bytes.Clone(target)})
	copy(target, data)
	if err := f.disk.step(); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (f *file) Allocate(size int64) error {
	f.disk.mutex.Lock()
	defer f.disk.mutex.Unlock()
	if err := f.check(storage.Writable, 0, 0); err != nil {
		return err
	}
	if err := f.disk.grow(f.content, size); err != nil {
		return err
	}
	return f.disk.step()
}

func (f *file) Size() (int64, error) {
	f.disk.mutex.Lock()
	defer f.disk.mutex.Unlock()
	return int64(len(f.content.data)), f.check(0, 0, 0)
}

func (f *file) Sync() error {
	f.disk.mutex.Lock()
	defer f.disk.mutex.Unlock()
	if err := f.check(storage.Writable, 0, 0); err != nil {
		return err
	}
	if err := f.disk.step(); err != nil {
		return err
	}
	f.content.settle()
	return nil
}

func (c *content) settle() { c.syncedSize, c.unsynced = len(c.data), nil }

func (f *file) Close() error {
	f.disk.mutex.Lock()
	defer f.disk.mutex.Unlock()
	f.closed = true
	return nil
}
