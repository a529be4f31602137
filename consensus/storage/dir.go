package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"raftsidecar/consensus/disk"
)

const (
	dirMode  = 0o700
	fileMode = 0o600
)

// OpenDir opens a data directory, which it makes if need be, and holds its lock until Close.
func OpenDir(path string, options Options) (*Store, error) {
	if err := makeDir(filepath.Clean(path)); err != nil {
		return nil, fmt.Errorf("cannot make the data directory: %w", err)
	}
	dir, err := lockDir(path)
	if err != nil {
		return nil, err
	}
	// An empty directory was made for us. One with other people's files keeps its mode, and one that
	// belongs to another user has to; our files are private either way.
	if entries, err := os.ReadDir(path); err == nil && len(entries) == 0 {
		_ = dir.handle.Chmod(dirMode)
	}
	return Open(dir, &boltMeta{dir: dir}, options)
}

// makeDir makes a directory and its missing parents durably.
func makeDir(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path) {
		return err
	}
	if err := makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.MkdirAll(path, dirMode); err != nil {
		return err
	}
	return syncPath(filepath.Dir(path))
}

func syncPath(path string) error {
	handle, err := os.Open(path)
	if err != nil {
		return err
	}
	defer release(handle)
	return handle.Sync()
}

// Verify checks all that a stopped node's directory holds, and changes nothing. It gives the state
// that the node would start with, or ErrNoData.
func Verify(path string) (disk.State, error) {
	dir, err := lockDir(path)
	if err != nil {
		return disk.State{}, err
	}
	meta := &boltMeta{dir: dir}
	defer release(meta)
	found, err := loadCatalog(dir, meta)
	if errors.Is(err, ErrNoData) {
		return disk.State{}, fmt.Errorf("%s %w", path, err)
	} else if err != nil {
		return disk.State{}, err
	}
	check := scan{fs: dir, catalog: &found, blockSize: largestBlock, readOnly: true}
	if err := check.run(); err != nil {
		return disk.State{}, err
	}
	return found.State, nil
}

// MoveAside makes a stopped node blank by moving its files, damaged or not, into a new folder in its
// directory. It gives that folder, or nothing if there was nothing to move.
func MoveAside(path string) (movedTo string, err error) {
	dir, err := lockDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer dir.unlock()
	names, err := dir.List()
	if err != nil {
		return "", err
	}
	// An interrupted move leaves a catalog without its files or the reverse, which no node starts on.
	for _, name := range names {
		if !dataNames.MatchString(name) && !sideNames.MatchString(name) {
			continue
		}
		if movedTo == "" {
			if movedTo, err = dir.makeAside(); err != nil {
				return "", err
			}
		}
		if err := os.Rename(dir.Path(name), filepath.Join(movedTo, name)); err != nil {
			return movedTo, err
		}
	}
	if movedTo == "" {
		return "", nil
	}
	return movedTo, errors.Join(syncPath(movedTo), dir.SyncDir())
}

// directory is the real FS. The lock is on the directory itself, so there is no lock file to lose.
type directory struct {
	path   string
	handle *os.File
}

func lockDir(path string) (*directory, error) {
	handle, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot open the data directory: %w", err)
	}
	if err := unix.Flock(int(handle.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		release(handle)
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, fmt.Errorf("the data directory %s is %w", path, ErrLocked)
		}
		return nil, fmt.Errorf("cannot lock the data directory %s: %w", path, err)
	}
	return &directory{path: path, handle: handle}, nil
}

func (d *directory) unlock() { unlockAndClose(d.handle) }

// unlockAndClose is needed because a mapping, or a child between fork and exec, keeps a closed file's lock.
func unlockAndClose(file *os.File) {
	_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
	release(file)
}

func (d *directory) makeAside() (string, error) {
	for number := 1; ; number++ {
		path := d.Path(fmt.Sprintf("aside-%d", number))
		if err := os.Mkdir(path, dirMode); !errors.Is(err, fs.ErrExist) {
			return path, err
		}
	}
}

func (d *directory) Path(name string) string  { return filepath.Join(d.path, name) }
func (d *directory) Remove(name string) error { return os.Remove(d.Path(name)) }
func (d *directory) SyncDir() error           { return d.handle.Sync() }
func (d *directory) SectorSize() int64        { return pageSize }

func (d *directory) Open(name string, mode Mode) (File, error) {
	flags := os.O_RDONLY
	if mode&Writable != 0 {
		flags = os.O_RDWR
	}
	if mode&Create != 0 {
		flags |= os.O_CREATE | os.O_TRUNC
	}
	file, err := os.OpenFile(d.Path(name), flags, fileMode)
	if err != nil {
		return nil, err
	}
	if mode&Direct != 0 {
		if err := bypassCache(file); err != nil {
			release(file)
			return nil, &fs.PathError{Op: "bypass the cache for", Path: file.Name(), Err: err}
		}
	}
	return realFile{file}, nil
}

func (d *directory) List() ([]string, error) {
	entries, err := os.ReadDir(d.path)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

func (d *directory) FreeBytes() (uint64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(d.path, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: d.path, Err: err}
	}
	return stat.Bavail * uint64(stat.Bsize), nil
}

type realFile struct{ *os.File }

func (f realFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// appendZeros reserves room where the system has no call for it.
func (f realFile) appendZeros(size int64) error {
	offset, err := f.Size()
	zeros := alignedBuffer(ioSize, pageSize)
	for ; err == nil && offset < size; offset += ioSize {
		_, err = f.WriteAt(zeros[:min(ioSize, size-offset)], offset)
	}
	return err
}
