package storage

import (
	"sort"

	"raftsidecar/consensus/record"
)

// segment is a log file.
type segment struct {
	number uint64
	size   int64
}

// extent is a run of frames in one segment. A segment has several if the log was cut, records expired
// or the node restarted while it was being filled. Each has its own salt, so no frame is taken for
// another's.
//
// A copy of an extent stays valid while the original grows: full is only appended to.
type extent struct {
	segment
	salt       uint64
	sector     int64 // frames start at multiples of this
	start, end int64
	last       uint64 // the log's last index at end; after a cut, the last piece may hold more
	closed     bool   // no frame follows end
	oldest     int64  // the leader's time of the first record, if there is one

	full []block
	tail block // the block that is being filled; zero if the extent has no record
}

// block is an entry of the sparse index: the least that is read at once.
type block struct {
	start, end  int64
	first, last uint64
	term        uint64 // of the last record
	time        int64  // the leader's, of the last record
	span        record.Span
}

func (e *extent) bytes() uint64 { return uint64(e.end - e.start) }

// limit gives the offset at which frames must end: that of the second slot.
func (e *extent) limit() int64 { return e.size - e.sector }

func (e *extent) blockCount() int {
	if e.tail.last == 0 {
		return 0
	}
	return len(e.full) + 1
}

func (e *extent) block(position int) *block {
	if position == len(e.full) {
		return &e.tail
	}
	return &e.full[position]
}

// findBlock gives the position of the block that holds an index of this extent.
func (e *extent) findBlock(index uint64) int {
	return sort.Search(len(e.full), func(i int) bool { return e.full[i].last >= index })
}

// add indexes the piece from start to end.
func (e *extent) add(start, end int64, records []record.Record, blockSize int64) {
	e.end = end
	if len(records) == 0 {
		return
	}
	if e.tail.last == 0 && len(e.full) == 0 {
		e.oldest = records[0].Time()
	}
	if e.tail.last == 0 || end-e.tail.start > blockSize {
		if e.tail.last != 0 {
			e.full = append(e.full, e.tail)
		}
		e.tail = block{start: start, first: records[0].Index(), span: record.Never()}
	}
	for _, r := range records {
		e.tail.span = e.tail.span.Join(r.Span())
	}
	final := records[len(records)-1]
	e.last = final.Last()
	e.tail.end, e.tail.last, e.tail.term, e.tail.time = end, e.last, final.Term(), final.Time()
}

func (e *extent) span() record.Span {
	span := record.Never()
	for position := range e.blockCount() {
		span = span.Join(e.block(position).span)
	}
	return span
}

// through gives the leading records that start at or before an index.
func through(records []record.Record, index uint64) []record.Record {
	return records[:sort.Search(len(records), func(i int) bool { return records[i].Index() > index })]
}
