package storage

import (
	"fmt"
	"math"
	"slices"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/record"
)

// Write makes a batch of changes durable. One goroutine calls it at a time. After disk.ErrNoSpace
// nothing has changed; after a failed write or sync the store refuses all work.
func (s *Store) Write(w *disk.Write) (disk.State, error) {
	err := s.failed()
	if err == nil {
		var last uint64
		if last, err = s.check(w); err == nil {
			err = s.fail(s.write(w, last))
		}
	}
	return s.catalog.State, err
}

// check refuses a Write that breaks the contract, and gives the log's last index after it.
func (s *Store) check(w *disk.Write) (uint64, error) {
	floor, commit, last := s.catalog.Floor.Index, s.catalog.Commit, s.catalog.Last
	if w.Install != nil {
		if err := s.checkSnapshot(w.Install, commit, math.MaxInt64); err != nil {
			return 0, err
		}
		floor, commit, last = w.Install.Index, w.Install.Index, w.Install.Index
	}
	if w.CutFrom != 0 {
		if w.CutFrom <= commit {
			return 0, fmt.Errorf("cannot cut the log from index %d: it is committed through %d", w.CutFrom, commit)
		}
		last = min(last, w.CutFrom-1)
	}
	for _, r := range w.Records {
		if _, rest, err := record.Next(r); err != nil || len(rest) > 0 {
			return 0, fmt.Errorf("cannot append to the log: %w", record.ErrMalformed)
		}
	}
	last, ok := follow(last, w.Records)
	if !ok {
		return 0, fmt.Errorf("cannot append to the log: a record does not start at index %d", last+1)
	}
	if w.Adopt != nil {
		return last, s.checkSnapshot(w.Adopt, floor, last)
	}
	return last, nil
}

func (s *Store) write(w *disk.Write, last uint64) error {
	defer func() { clear(s.batch) }()
	// Room is found first, so that a full disk changes nothing.
	room := s.gather(w)
	if err := s.reserve(room); err != nil {
		return err
	}
	if err := s.beforeRecords(w); err != nil {
		return err
	}
	var err error
	commit := min(w.Commit, last)
	if room > 0 {
		if !s.fits(room) {
			s.roll()
		}
		err = s.appendFrame(s.batch, commit)
	} else if len(w.Records) > 0 {
		err = s.appendLoose(w.Records, commit)
	}
	if err == nil && w.Seal {
		err = s.seal(commit)
	}
	if err != nil {
		return err
	}
	return s.afterRecords(w)
}

// gather puts the next frame's records in s.batch and gives its size, or zero if a slot will do.
func (s *Store) gather(w *disk.Write) int64 {
	size := 0
	for _, r := range w.Records {
		size += len(r)
	}
	// Counting the new records twice makes a frame when the sector is nearly full, not just past full.
	if s.batch = s.batch[:0]; size == 0 || int64(headerSize+len(s.catalog.loose)+2*size) <= s.writer.sector {
		return 0
	}
	if w.Install == nil {
		s.batch = through(splitLoose(s.batch, s.catalog.loose), w.Records[0].Index()-1)
	}
	s.batch = append(s.batch, w.Records...)
	return s.writer.frameSize(s.batch)
}

// beforeRecords saves the cluster, the vote, an install and a cut in one step.
func (s *Store) beforeRecords(w *disk.Write) error {
	joins := w.Cluster != 0 && w.Cluster != s.catalog.Cluster
	votes := w.Vote != nil && *w.Vote != s.catalog.Vote
	cuts := w.CutFrom != 0 && w.CutFrom <= s.catalog.Last
	if !joins && !votes && !cuts && w.Install == nil {
		return nil
	}
	next := s.catalog.clone()
	if joins {
		next.Cluster = w.Cluster
	}
	if votes {
		next.Vote = *w.Vote
	}
	if snapshot := w.Install; snapshot != nil {
		next.Floor = disk.Floor{Index: snapshot.Index, Term: snapshot.Term, HighTime: snapshot.HighTime}
		next.Snapshot, next.Commit, next.Last = *snapshot, snapshot.Index, snapshot.Index
		next.extents, next.loose = nil, next.loose[:0]
		s.resume(&next)
	} else if cuts {
		if err := s.cut(&next, w.CutFrom-1); err != nil {
			return err
		}
		s.resume(&next)
	}
	return s.save(&next)
}

// resume lets the log go on in a new extent of the active file, beyond all that is written there. So
// nothing is overwritten, and readers need no warning.
func (s *Store) resume(next *catalog) {
	active := s.catalog.active()
	next.begin(s.newExtent(active.segment, active.end))
}

// cut ends the log at last.
func (s *Store) cut(next *catalog, last uint64) error {
	size := 0
	for _, r := range through(splitLoose(nil, next.loose), last) {
		if size += len(r); r.Last() > last {
			return errSplitRecord(last)
		}
	}
	next.Last, next.loose, last = last, next.loose[:size], min(last, next.active().last)
	if last == next.Floor.Index {
		next.extents = nil
		return nil
	}
	next.extents = next.extents[:next.find(last)+1]
	e := next.active()
	position := e.findBlock(last)
	split := *e.block(position)
	e.full, e.tail = slices.Clone(e.full[:position]), block{}
	err := readBlocks(s.fs, e, &split, &split, func(start, end int64, records []record.Record) {
		if kept := through(records, last); len(kept) > 0 {
			e.add(start, end, kept, s.writer.blockSize)
		}
	})
	if err == nil && e.last != last {
		return errSplitRecord(last)
	}
	return err
}

func errSplitRecord(last uint64) error {
	return fmt.Errorf("cannot cut the log from index %d: it is inside a record", last+1)
}

// appendFrame writes records that begin with the loose ones.
func (s *Store) appendFrame(records []record.Record, commit uint64) error {
	c := &s.catalog
	grown := *c.active()
	commit = max(commit, c.Commit)
	if err := s.writer.write(&grown, records, commit); err != nil {
		return err
	}
	s.staleSlots = slotCount
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.frameBytes += (grown.end - c.active().end - s.frameBytes) / 8
	c.LogBytes += uint64(grown.end-c.active().end) - uint64(len(c.loose))
	c.Last, c.Commit, c.loose, *c.active() = grown.last, commit, c.loose[:0], grown
	return nil
}

// appendLoose writes the next slot.
func (s *Store) appendLoose(records []record.Record, commit uint64) error {
	c := &s.catalog
	loose, last := c.loose, c.Last
	for _, r := range records {
		loose, last = append(loose, r...), r.Last()
	}
	commit = max(commit, c.Commit)
	if err := s.writer.writeSlot(c.active(), loose, commit); err != nil {
		return err
	}
	if len(records) > 0 {
		s.staleSlots = slotCount
	}
	s.staleSlots = max(s.staleSlots-1, 0)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	c.LogBytes += uint64(len(loose) - len(c.loose))
	c.Last, c.Commit, c.loose = last, commit, loose
	return nil
}

// afterRecords saves an adopted snapshot and a compaction in one step.
func (s *Store) afterRecords(w *disk.Write) error {
	if w.Adopt == nil && w.Compact == nil {
		return nil
	}
	next := s.catalog.clone()
	if w.Adopt != nil {
		next.Snapshot, next.Commit = *w.Adopt, max(next.Commit, w.Adopt.Index)
	}
	if w.Compact != nil {
		s.compact(&next, w.Compact)
	}
	if w.Adopt == nil && len(next.extents) == len(s.catalog.extents) && next.active().salt == s.catalog.active().salt {
		return nil
	}
	return s.save(&next)
}
