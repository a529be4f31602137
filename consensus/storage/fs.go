package storage

import (
	"fmt"
	"io"
	"regexp"
	"unsafe"
)

// Mode says how a file is opened. The zero Mode reads.
type Mode uint8

const (
	// Writable opens a file for writing too.
	Writable Mode = 1 << iota
	// Create makes the file, or empties it.
	Create
	// Direct goes past the system's cache, so a read shows what the device holds. Offsets, lengths
	// and buffers must be aligned to the sector.
	Direct
)

// FS is one flat directory. It is safe for concurrent use, and a file that is open stays readable
// when it is removed. A missing file gives fs.ErrNotExist, and a full disk syscall.ENOSPC.
type FS interface {
	Open(name string, mode Mode) (File, error)
	Remove(name string) error
	List() ([]string, error)
	// SyncDir makes every creation and removal durable.
	SyncDir() error
	FreeBytes() (uint64, error)
	// SectorSize is the most that a torn Direct write can spoil around a byte: a power of two from
	// 64 to 4096. It is part of the format, so it never changes.
	SectorSize() int64
	// Path names a file for people.
	Path(name string) string
}

// File is an open file.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// Allocate grows the file to size, and reserves the room.
	Allocate(size int64) error
	Size() (int64, error)
	Sync() error
}

// Meta holds one small value.
type Meta interface {
	// Load gives nil if nothing was ever saved.
	Load() ([]byte, error)
	// Save replaces the value, atomically and durably.
	Save(value []byte) error
	io.Closer
}

const catalogName = "state.db"

// Only files with these names are ever deleted or moved: the directory may hold others.
var (
	dataNames = regexp.MustCompile(`^(segment-\d{10,}\.log|snapshot-\d{10,}\.snap)$`)
	sideNames = regexp.MustCompile(`^(state\.db|state\.next|torn-\d+-\d+-\d+\.bin)$`)
)

func segmentName(number uint64) string  { return fmt.Sprintf("segment-%010d.log", number) }
func snapshotName(number uint64) string { return fmt.Sprintf("snapshot-%010d.snap", number) }

func roundUp(size, unit int64) int64   { return (size + unit - 1) &^ (unit - 1) }
func roundDown(size, unit int64) int64 { return size &^ (unit - 1) }

// alignedBuffer gives zeroed memory that suits a Direct file.
func alignedBuffer(size, sector int64) []byte {
	buffer := make([]byte, size+sector)
	skip := -int64(uintptr(unsafe.Pointer(&buffer[0]))) & (sector - 1) //nolint:gosec // only the address is read
	return buffer[skip : skip+size : skip+size]
}

// release closes a file that was only read, or whose writes are synced or given up.
func release(file io.Closer) { _ = file.Close() }
