package storage

import (
	"errors"
	"fmt"
	"sync"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
)

const (
	defaultSegmentSize = 64 << 20
	pageSize           = 4 << 10
	largestBlock       = 96 << 10
	ioSize             = 1 << 20
)

// Options configures a Store.
type Options struct {
	// SegmentSize is the size of a log file, and so the step of compaction: from 4 KiB, 64 MiB if zero.
	SegmentSize int64
	// NewID gives a random ID. A blank directory takes two: the node's, then a secret for its frames.
	NewID func() quorum.ID
	// Report, if set, is told of what Open repaired.
	Report func(message string)
}

// Store is an open data directory.
type Store struct {
	fs         FS
	meta       Meta
	options    Options
	writer     frameWriter     // belongs to the caller of Write, as do the next two
	batch      []record.Record // the records of the frame that is being written
	staleSlots int             // how many slots do not yet show the log's end

	// Locks are taken in this order.
	preparing sync.Mutex // held through Prepare
	saving    sync.Mutex // held from copying the catalog until the saved copy is in force
	staging   bool       // under saving: LoadBackup holds back every save until its last

	writing sync.Mutex // held through a snapshot's write or removal
	drafts  map[uint64]*snapshotDraft

	mutex      sync.Mutex // guards the rest, and is never held during I/O
	catalog    catalog    // only the caller of Write changes it, and so may read it with no lock
	spare      *spare
	retired    []segment // out of the catalog, to be recycled or deleted
	recycled   []segment
	pins       map[uint64]int // readers of each segment
	finished   map[uint64]snapshotContent
	lastNumber uint64 // of a segment
	salts      uint64 // handed out since Open
	frameBytes int64  // a moving average
	starved    bool   // Prepare found no room, and nothing has changed since
	failure    error
}

// State gives what is durable.
func (s *Store) State() disk.State {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.catalog.State
}

// FreeBytes gives the room that is left on the directory's file system.
func (s *Store) FreeBytes() (uint64, error) { return s.fs.FreeBytes() }

// Close seals the log by saving its end in the catalog, and releases the directory. No Write may be
// in progress. A store that has failed writes nothing.
func (s *Store) Close() error {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	s.writing.Lock()
	defer s.writing.Unlock()
	failure := s.failed()
	if errors.Is(failure, ErrClosed) {
		return nil
	}
	s.dropSpare()
	var err error
	if failure == nil {
		err = s.closeLog()
	}
	s.mutex.Lock()
	s.failure = ErrClosed
	s.mutex.Unlock()
	for _, draft := range s.drafts {
		draft.abandon()
	}
	release(s.writer.file)
	return errors.Join(err, s.meta.Close())
}

func (s *Store) closeLog() error {
	if len(s.catalog.loose) > 0 && s.fits(s.writer.sector) { // else the catalog keeps them
		if err := s.appendFrame(splitLoose(nil, s.catalog.loose), 0); err != nil {
			return err
		}
	}
	next := s.catalog.clone()
	next.active().closed = true
	return s.save(&next)
}

func (s *Store) failed() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.failure
}

// fail stops the store for good, unless err only says that there was no room. After a failed write
// or sync nobody knows what the disk holds, and a second try could report success for lost data.
func (s *Store) fail(err error) error {
	if err == nil || errors.Is(err, disk.ErrNoSpace) {
		return err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.failure == nil {
		s.failure = fmt.Errorf("storage has stopped: %w", err)
	}
	return s.failure
}

// save makes next durable and puts it in force. Only the caller of Write may use it.
func (s *Store) save(next *catalog) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	next.countBytes()
	if err := s.persist(*next, s.currentSpare()); err != nil {
		return err
	}
	inUse := next.files()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for i := range s.catalog.extents {
		if old := s.catalog.extents[i].segment; !inUse[old.number] {
			inUse[old.number] = true
			s.retired, s.starved = append(s.retired, old), false
		}
	}
	s.catalog = *next
	return nil
}

// persist writes a catalog, with the spare segment as its last extent. s.saving is held.
func (s *Store) persist(c catalog, spare *spare) error {
	if err := s.failed(); err != nil || s.staging {
		return err
	}
	if spare != nil {
		c.extents = append(c.extents[:len(c.extents):len(c.extents)], spare.extent)
	}
	// Failing while the lock is held keeps any later save from undoing one that may have got through.
	return s.fail(s.meta.Save(c.encode()))
}

// newExtent begins a run of frames. No salt is used twice: the count of starts is durable before any
// frame of this start is written.
func (s *Store) newExtent(file segment, start int64) extent {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.salts++
	salt := s.catalog.secret + s.catalog.starts<<36 + s.salts
	return extent{segment: file, salt: salt, sector: s.writer.sector, start: start, end: start}
}

func (s *Store) report(format string, args ...any) {
	if s.options.Report != nil {
		s.options.Report(fmt.Sprintf(format, args...))
	}
}
