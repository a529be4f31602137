package storage

import (
	"errors"
	"fmt"
	"syscall"

	"raftsidecar/consensus/disk"
)

var (
	// ErrLocked means that another process has the data directory.
	ErrLocked = errors.New("in use by another raftsidecar: stop that one, or choose another data_dir")
	// ErrNoData means that Verify found a directory in which no node has run.
	ErrNoData = errors.New("holds no raftsidecar data")
	// ErrClosed is returned by a Store after Close.
	ErrClosed = errors.New("the store is closed")
	// ErrBadBackup means that a backup is damaged, cut short, or no backup at all.
	ErrBadBackup = errors.New("not a usable backup")
)

// DamageError means that a file no longer holds what was made durable in it.
type DamageError struct {
	File   string
	Reason string
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("%s is damaged: %s; run `raftsidecar reset` to move this node's data aside, "+
		"so that it joins its cluster again as a new node", e.File, e.Reason)
}

// VersionError means that a file is intact, but in a later format than this program reads.
type VersionError struct {
	File    string
	Version uint32
}

func (e *VersionError) Error() string {
	return fmt.Sprintf("%s has format version %d, and this raftsidecar reads up to %d: use a newer raftsidecar",
		e.File, e.Version, formatVersion)
}

func damage(fs FS, name, format string, args ...any) error {
	return &DamageError{File: fs.Path(name), Reason: fmt.Sprintf(format, args...)}
}

// asNoSpace marks a full disk. It is only for steps whose failure leaves nothing half done.
func asNoSpace(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return disk.ErrNoSpace
	}
	return err
}
