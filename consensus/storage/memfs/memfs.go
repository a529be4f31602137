// Package memfs is a disk in memory for tests and the simulator: a storage.FS and storage.Meta that
// can lose power, fail, fill up and flip bits, all from a seed.
//
//	device := memfs.New()
//	store, err := storage.Open(device, device, options)
package memfs

import (
	"bytes"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"syscall"

	"raftsidecar/consensus/storage"
)

// SectorSize is smaller than a real directory's, so that short writes tear and small segments fill slowly.
const SectorSize = 512

// Disk is one node's directory and small state.
type Disk struct {
	mutex      sync.Mutex
	files      map[string]*content
	durable    map[string]*content // the directory at its last sync
	value      []byte
	savedValue []byte // differs from value after a Save that did not finish
	capacity   int64
	generation int // of open files, which a crash or restart ends

	operations int
	faultAt    int
	fault      error
	down       bool
	bytesRead  int64
}

// New gives an empty disk with no limit.
func New() *Disk {
	return &Disk{files: map[string]*content{}, durable: map[string]*content{}, capacity: unlimited}
}

// Open implements storage.FS.
func (d *Disk) Open(name string, mode storage.Mode) (storage.File, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.down {
		return nil, ErrCrashed
	}
	if mode&storage.Create != 0 {
		d.files[name] = &content{}
		if err := d.step(); err != nil {
			return nil, err
		}
	}
	if d.files[name] == nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return &file{disk: d, content: d.files[name], mode: mode, generation: d.generation}, nil
}

// Remove implements storage.FS.
func (d *Disk) Remove(name string) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.down {
		return ErrCrashed
	}
	if d.files[name] == nil {
		return &fs.PathError{Op: "remove", Path: name, Err: fs.ErrNotExist}
	}
	delete(d.files, name)
	return d.step()
}

// List implements storage.FS. The names are sorted.
func (d *Disk) List() ([]string, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return slices.Sorted(maps.Keys(d.files)), nil
}

// SyncDir implements storage.FS.
func (d *Disk) SyncDir() error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if err := d.step(); err != nil {
		return err
	}
	d.durable = maps.Clone(d.files)
	return nil
}

// FreeBytes implements storage.FS.
func (d *Disk) FreeBytes() (uint64, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return uint64(max(d.capacity-d.used(), 0)), nil
}

// UsedBytes gives the size of all files.
func (d *Disk) UsedBytes() int64 {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.used()
}

func (d *Disk) used() (total int64) {
	for _, c := range d.files {
		total += int64(len(c.data))
	}
	return total
}

func (d *Disk) grow(c *content, size int64) error {
	if more := size - int64(len(c.data)); more > 0 {
		if d.capacity != unlimited && more > d.capacity-d.used() {
			return syscall.ENOSPC
		}
		c.data = append(c.data, make([]byte, more)...)
	}
	return nil
}

// SectorSize implements storage.FS.
func (d *Disk) SectorSize() int64 { return SectorSize }

// Path implements storage.FS.
func (d *Disk) Path(name string) string { return name }

// Load implements storage.Meta.
func (d *Disk) Load() ([]byte, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return bytes.Clone(d.value), nil
}

// Save implements storage.Meta. It needs no room, like the real one, which reserves its own.
func (d *Disk) Save(value []byte) error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.down {
		return ErrCrashed
	}
	d.value = bytes.Clone(value)
	if err := d.step(); err != nil {
		return err
	}
	d.savedValue = d.value
	return nil
}

// Close implements storage.Meta. The disk can be opened again.
func (d *Disk) Close() error { return nil }
