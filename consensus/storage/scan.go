package storage

import (
	"bytes"
	"errors"
	"slices"

	"raftsidecar/consensus/record"
)

const scanAhead = 4 << 20

// tornWrite is a frame that was never known to be synced, and is not whole.
type tornWrite struct {
	file       segment
	start, end int64
}

// scan checks every file that a catalog lists, and brings the catalog up to the log's true end.
type scan struct {
	fs        FS
	catalog   *catalog
	blockSize int64
	readOnly  bool

	reader pieceReader
	torn   []tornWrite
	// stopped is the damage to report if frames turn out to follow a gap after the extent before.
	stopped error
}

func (s *scan) run() error {
	c := s.catalog
	c.Last = c.Floor.Index
	for i := range c.extents {
		if err := s.extent(&c.extents[i]); err != nil {
			return err
		}
	}
	loose, err := record.Split(nil, c.loose)
	var follows bool
	if c.Last, follows = follow(c.Last, loose); err != nil || !follows {
		return damage(s.fs, catalogName, "its records do not follow index %d", c.Last)
	}
	c.countBytes()
	if needed := max(c.Commit, c.Snapshot.Index); c.Last < needed {
		return damage(s.fs, catalogName, "the log ends at index %d, but was committed through %d", c.Last, needed)
	}
	if c.Snapshot.File == 0 {
		return nil
	}
	reader, err := openSnapshot(s.fs, c.Snapshot.File, snapshotContent{c.Snapshot.Size, c.Snapshot.Checksum})
	if err != nil {
		return err
	}
	defer release(reader.file)
	return reader.stream(func([]byte) error { return nil })
}

func (s *scan) extent(e *extent) error {
	name, mode := segmentName(e.number), Direct
	if !e.closed && !s.readOnly {
		mode |= Writable
	}
	file, err := openListed(s.fs, name, mode)
	if err != nil {
		return err
	}
	defer release(file)
	// The last run may have died before a sync, or after one that failed. What is read past the cache
	// after this sync is durable. Rewriting the tail instead could tear an acknowledged frame.
	if mode&Writable != 0 {
		if err := file.Sync(); err != nil {
			return err
		}
	}
	size, err := file.Size()
	if err != nil {
		return err
	}
	if size < e.size {
		return damage(s.fs, name, "the file is cut short, from %d bytes to %d", e.size, size)
	}
	s.reader = pieceReader{fs: s.fs, file: file, extent: e, limit: e.size, ahead: scanAhead, window: s.reader.window[:0]}
	if e.closed {
		s.reader.limit = e.end
	}
	if err := s.listedFrames(e); err != nil {
		return err
	}
	if !e.closed {
		if err := s.laterFrames(e); err != nil {
			return err
		}
	}
	s.catalog.Last = e.last
	return nil
}

// listedFrames reads the part of an extent that the catalog knows to be durable.
func (s *scan) listedFrames(e *extent) error {
	end, last := e.end, e.last
	e.end, e.last = e.start, s.catalog.Last
	err := s.reader.walk(e.start, end, e.last+1, func(start, end int64, records []record.Record) {
		e.add(start, end, through(records, last), s.blockSize)
	})
	if err == nil && end > e.start && e.last != last {
		return damage(s.fs, segmentName(e.number), "its records end at index %d, not at %d", e.last, last)
	}
	return err
}

// laterFrames takes every whole frame that was written after the catalog was saved.
func (s *scan) laterFrames(e *extent) error {
	for grown := *e; ; {
		h, err := s.reader.piece(grown.end, grown.last+1)
		if errors.Is(err, errBadPiece) || err == nil && (h.frame != e.end || grown.end >= e.limit()) {
			break
		} else if err != nil {
			return err
		}
		grown.add(grown.end, h.next(grown.end, e.sector), s.reader.records, s.blockSize)
		if h.final {
			*e = grown
			s.catalog.Commit, s.catalog.loose = max(s.catalog.Commit, h.commit), nil
		}
	}
	if err := s.remainder(e); err != nil {
		return err
	}
	return s.slots(e)
}

// begun reports whether a header shows a write of e's next frame. One field or another tells even
// if the header is spoilt.
func (e *extent) begun(h header, intact bool) bool {
	next := h.frame == e.end && h.index == e.last+1
	if intact {
		return next && h.salt == e.salt
	}
	return next || h.salt == e.salt
}

// remainder searches the rest of the file for this extent's pieces. A frame or slot is only written
// once the frame before it is synced, so a piece of any frame after the very next proves damage.
func (s *scan) remainder(e *extent) error {
	stopped := s.reader.damageAt(e.end, e.last+1)
	data, err := s.reader.view(e.end, headerSize)
	if err != nil {
		return err
	}
	tornEnd := e.end
	if h, intact := decodeHeader(data, e.end); e.begun(h, intact) {
		tornEnd = h.next(e.end, e.sector)
	}
	err = s.search(e, func(offset int64, h header) error {
		switch {
		case h.frame < e.end: // a slot from before the last frame
		case e.begun(h, true):
			if e.end <= offset && offset < e.limit() {
				tornEnd = max(tornEnd, h.next(offset, e.sector))
			}
		case h.frame == e.start && s.stopped != nil:
			return s.stopped
		default:
			return stopped
		}
		return nil
	})
	if tornEnd = min(tornEnd, e.limit()); tornEnd > e.end {
		s.torn = append(s.torn, tornWrite{e.segment, e.end, tornEnd})
	}
	s.stopped = stopped
	return err
}

// slots takes the loose records from the longer slot. One torn write spoils only one of them.
func (s *scan) slots(e *extent) error {
	spoilt, err := s.reader.spoiltSlots()
	if err != nil {
		return err
	}
	if len(spoilt) == slotCount {
		return damage(s.fs, segmentName(e.number),
			"its first and last sectors both fail their checksums, so records from index %d on may be lost", e.last+1)
	}
	for _, offset := range e.slots(e.sector) {
		if slices.Contains(spoilt, offset) {
			s.torn = append(s.torn, tornWrite{e.segment, offset, offset + e.sector})
			continue
		}
		h, err := s.reader.piece(offset, e.last+1)
		if err != nil && !errors.Is(err, errBadPiece) {
			return err
		}
		if !e.begun(h, true) {
			continue
		}
		if err != nil {
			return s.reader.damageAt(offset, e.last+1)
		}
		s.catalog.Commit = max(s.catalog.Commit, h.commit)
		if h.size > int64(len(s.catalog.loose)) {
			s.catalog.loose = slices.Concat(s.reader.records...)
		}
	}
	return nil
}

// search visits every intact header with the extent's salt in the first slot or beyond its end.
func (s *scan) search(e *extent, visit func(offset int64, h header) error) error {
	first, err := s.reader.view(0, headerSize)
	if err != nil {
		return err
	}
	if h, intact := decodeHeader(first, 0); intact && h.salt == e.salt {
		if err := visit(0, h); err != nil {
			return err
		}
	}
	salt := le.AppendUint64(nil, e.salt)
	for base := e.end; base+headerSize <= e.size; {
		data, err := s.reader.view(base, min(scanAhead, e.size-base))
		if err != nil {
			return err
		}
		for at := 0; at+headerSize <= len(data); at++ {
			found := bytes.Index(data[at+saltOffset:], salt)
			if at += found; found < 0 || at+headerSize > len(data) {
				break
			}
			if h, intact := decodeHeader(data[at:], base+int64(at)); intact {
				if err := visit(base+int64(at), h); err != nil {
					return err
				}
			}
		}
		base += int64(len(data)) - headerSize + 1
	}
	return nil
}
