package storage

import (
	"errors"
	"slices"

	"raftsidecar/consensus/disk"
)

const (
	firstSegmentSize = 256 << 10
	mostRecycled     = 4
	bulkFrameBytes   = 8 << 10
	zeroFillBytes    = 128 << 10 // at a time, so that a write to the log never waits long behind one
	// manySegments is where files start to grow past SegmentSize, to keep the catalog small.
	manySegments = 256
)

// spare is the next segment. It is open and in the catalog already, so a roll costs no I/O.
type spare struct {
	extent extent
	file   File
}

// NeedsPrepare reports whether Prepare has work to do.
func (s *Store) NeedsPrepare() bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.failure == nil && (s.wantsSpare() && !s.starved || slices.ContainsFunc(s.retired, s.unpinned))
}

// Prepare deletes or recycles compacted files and gets the next segment ready, so that Write need
// not. It may run beside everything else. After disk.ErrNoSpace the store goes on working.
func (s *Store) Prepare() error {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	if err := s.failed(); err != nil {
		return err
	}
	if err := s.sweep(); err != nil {
		return s.fail(err)
	}
	s.mutex.Lock()
	// Zeros double what the device must write, which only small writes win back.
	wanted, zeroFill := s.wantsSpare(), s.frameBytes < bulkFrameBytes
	s.mutex.Unlock()
	if !wanted {
		return nil
	}
	err := s.makeSpare(0, zeroFill)
	s.mutex.Lock()
	s.starved = errors.Is(err, disk.ErrNoSpace)
	s.mutex.Unlock()
	return s.fail(err)
}

func (s *Store) wantsSpare() bool {
	active := s.catalog.active()
	return s.spare == nil && active.end > active.size/4
}

func (s *Store) unpinned(file segment) bool { return s.pins[file.number] == 0 }

// nextSize starts small, so that a new node starts at once and an idle one stays small. s.mutex is held.
func (s *Store) nextSize() int64 {
	size := int64(firstSegmentSize)
	if len(s.catalog.extents) > 0 {
		size = max(size, 4*s.catalog.active().size)
	}
	return min(size, max(s.options.SegmentSize, min(int64(s.catalog.LogBytes/manySegments), defaultSegmentSize)))
}

// sweep keeps a few retired files for reuse while the disk has room to spare, and deletes the others.
func (s *Store) sweep() error {
	free, err := s.fs.FreeBytes()
	if err != nil {
		return err
	}
	var doomed []segment
	s.mutex.Lock()
	size := s.nextSize()
	s.retired = slices.DeleteFunc(s.retired, func(file segment) bool {
		switch {
		case !s.unpinned(file):
			return false
		case len(s.recycled) < mostRecycled && file.size >= size/2 && file.size <= 2*size && free/16 >= uint64(size):
			s.recycled = append(s.recycled, file)
		default:
			doomed = append(doomed, file)
		}
		return true
	})
	s.mutex.Unlock()
	for _, file := range doomed {
		if err := s.fs.Remove(segmentName(file.number)); err != nil {
			return err
		}
	}
	return nil
}

// obtainSegment gives a recycled file, or else a new one of at least room bytes.
func (s *Store) obtainSegment(room int64, zeroFill bool) (segment, File, error) {
	s.mutex.Lock()
	if count := len(s.recycled); count > 0 {
		reused := s.recycled[count-1]
		s.recycled = s.recycled[:count-1]
		s.mutex.Unlock()
		file, err := s.fs.Open(segmentName(reused.number), Writable|Direct)
		if err != nil {
			return reused, nil, err
		}
		if err = s.syncBlankSlots(file, reused); err != nil {
			release(file)
		}
		return reused, file, err
	}
	s.lastNumber++
	fresh := segment{s.lastNumber, s.nextSize()}
	s.mutex.Unlock()

	free, err := s.fs.FreeBytes()
	if err != nil {
		return fresh, nil, err
	}
	// On a disk that is nearly full, most of the room is left for a snapshot.
	fresh.size = max(s.fileSize(room), roundUp(int64(min(uint64(fresh.size), free/4)), pageSize))
	name := segmentName(fresh.number)
	file, err := s.fs.Open(name, Create|Writable|Direct)
	if err != nil {
		return fresh, nil, asNoSpace(err)
	}
	if err = s.fill(file, fresh, zeroFill); err != nil {
		release(file)
		if removeErr := s.fs.Remove(name); removeErr != nil {
			return fresh, nil, removeErr
		}
	}
	return fresh, file, asNoSpace(err)
}

// fileSize gives the least size of a segment with this much room for frames.
func (s *Store) fileSize(room int64) int64 { return roundUp(room+slotCount*s.writer.sector, pageSize) }

// fill makes a new file durable. Writing zeros spares each later sync a change to the file's metadata.
func (s *Store) fill(file File, fresh segment, zeroFill bool) error {
	size := fresh.size
	if err := file.Allocate(size); err != nil {
		return err
	}
	if zeroFill {
		zeros := alignedBuffer(min(size, zeroFillBytes), s.writer.sector)
		for offset := int64(0); offset < size; offset += zeroFillBytes {
			if _, err := file.WriteAt(zeros[:min(size-offset, zeroFillBytes)], offset); err != nil {
				return err
			}
			if written := offset + zeroFillBytes; written%syncEvery == 0 && written < size {
				if err := file.Sync(); err != nil {
					return err
				}
			}
		}
	}
	if err := s.syncBlankSlots(file, fresh); err != nil {
		return err
	}
	return s.fs.SyncDir()
}

// syncBlankSlots writes both slots at once, which is safe only while the catalog does not list the file.
func (s *Store) syncBlankSlots(file File, unlisted segment) error {
	slots := unlisted.slots(s.writer.sector)
	if err := blankSlots(file, s.writer.sector, slots[:]...); err != nil {
		return err
	}
	return file.Sync()
}

// makeSpare may run in Write and Prepare at once, since Write must not wait for a file to be filled.
func (s *Store) makeSpare(room int64, zeroFill bool) error {
	obtained, file, err := s.obtainSegment(room, zeroFill)
	if err != nil {
		return err
	}
	next := &spare{s.newExtent(obtained, s.writer.sector), file}
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mutex.Lock()
	if s.spare != nil {
		s.recycled = append(s.recycled, obtained)
		s.mutex.Unlock()
		release(file)
		return nil
	}
	current := s.catalog.clone()
	s.mutex.Unlock()
	if err := s.persist(current, next); err != nil {
		release(file)
		return err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.spare = next
	return nil
}

func (s *Store) currentSpare() *spare {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.spare
}

// dropSpare leaves the spare's file for the next start to delete.
func (s *Store) dropSpare() {
	s.mutex.Lock()
	unused := s.spare
	s.spare = nil
	s.mutex.Unlock()
	if unused != nil {
		release(unused.file)
	}
}

func (s *Store) fits(room int64) bool {
	active := s.catalog.active()
	return active.end+room <= active.limit()
}

// reserve makes sure that the active segment or the spare has room. A frame never spans two files.
func (s *Store) reserve(room int64) error {
	if s.fits(room) {
		return nil
	}
	if s.currentSpare() == nil {
		if err := s.sweep(); err != nil {
			return err
		}
		// Prepare may have found the room that this attempt lacked.
		if err := s.makeSpare(room, false); err != nil && (!errors.Is(err, disk.ErrNoSpace) || s.currentSpare() == nil) {
			return err
		}
	}
	next := s.currentSpare()
	if next.extent.start+room <= next.extent.limit() {
		return nil
	}
	size := s.fileSize(room)
	if err := next.file.Allocate(size); err != nil {
		return asNoSpace(err)
	}
	if err := blankSlots(next.file, s.writer.sector, size-s.writer.sector); err != nil {
		return err
	}
	if err := next.file.Sync(); err != nil {
		return err
	}
	next.extent.size = size // once there is a spare, only the caller of Write looks inside it
	same := s.catalog.clone()
	return s.save(&same) // the second slot has moved
}

func (s *Store) roll() {
	filled := s.writer.file
	s.mutex.Lock()
	s.catalog.begin(s.spare.extent)
	s.writer.file, s.spare, s.starved = s.spare.file, nil, false
	s.mutex.Unlock()
	release(filled)
}
