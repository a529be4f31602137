package storage

import (
	"math"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/record"
)

// compact discards from the start of next what the limits allow. It changes only the catalog, so it
// needs no room.
func (s *Store) compact(next *catalog, limits *disk.Compaction) {
	next.discardExtents(limits)
	// When age alone decides, the log must not wait for a segment to fill, which may take for ever.
	if limits.KeepSince == math.MaxInt64 || limits.KeepBytes > 0 || len(next.extents) > 1 {
		return
	}
	// An extent that is closed when its oldest record expires has wholly expired one period later.
	if active := next.active(); active.blockCount() > 0 && active.oldest < limits.KeepSince {
		s.resume(next)
		next.discardExtents(limits)
	}
	// The slots still hold the discarded records, so a new salt must disown them.
	if next.active().last == next.Floor.Index && next.discardLoose(limits) {
		next.extents = nil
		s.resume(next)
	}
}

// discardExtents discards whole extents, but never the active one.
func (c *catalog) discardExtents(limits *disk.Compaction) {
	for ; len(c.extents) > 1; c.extents = c.extents[1:] {
		e := &c.extents[0]
		if e.blockCount() == 0 {
			continue
		}
		if !c.mayDiscard(limits, e.last, e.tail.time, e.bytes()) {
			return
		}
		c.raiseFloor(e.last, e.tail.term, e.span(), e.bytes())
	}
}

// discardLoose discards loose records one by one from a log with no frame, and reports whether any went.
func (c *catalog) discardLoose(limits *disk.Compaction) bool {
	before := len(c.loose)
	for _, r := range splitLoose(nil, c.loose) {
		if !c.mayDiscard(limits, r.Last(), r.Time(), uint64(len(r))) {
			break
		}
		c.raiseFloor(r.Last(), r.Term(), r.Span(), uint64(len(r)))
		c.loose = c.loose[len(r):]
	}
	return len(c.loose) < before
}

// mayDiscard judges the log's first size bytes by the index and time of their last record.
func (c *catalog) mayDiscard(limits *disk.Compaction, last uint64, time int64, size uint64) bool {
	wanted := limits.Wanted != 0 && last >= limits.Wanted && c.LogBytes <= limits.WantedBytes
	return !wanted && last <= min(limits.Through, c.Snapshot.Index) &&
		c.LogBytes-size >= limits.KeepBytes && time < limits.KeepSince
}

func (c *catalog) raiseFloor(last, term uint64, span record.Span, size uint64) {
	if c.Floor.Index != 0 {
		span.High = max(span.High, c.Floor.HighTime)
	}
	c.Floor = disk.Floor{Index: last, Term: term, HighTime: span.High}
	c.LogBytes -= size
}
