package consensus

import (
	"fmt"
	"sort"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
)

// raftLog is what a node knows of its log: every term and the live configurations, but only the
// newest records.
//
//	floor ≤ beforeTail ≤ applied ≤ commit ≤ end      beforeTail ≤ durable ≤ handed ≤ end
//
// So a record leaves memory only once it is committed and on disk, and a cold read never races
// with a truncation. (While a snapshot is being installed, durable is below beforeTail.)
type raftLog struct {
	floor   disk.Floor
	terms   []termRun
	configs []placedConfig // the first is the one in force at applied

	tail       []record.Record
	offsets    []int // for each record of the tail, the bytes ever appended before it
	bytes      int
	beforeTail record.Position
	arena      record.Arena

	end     record.Position
	applied record.Position
	commit  uint64
	handed  uint64 // given to the disk
	durable uint64
}

type termRun struct{ first, term uint64 }

type placedConfig struct {
	index  uint64
	config quorum.Config
}

// reset makes the log an empty one that follows a snapshot.
func (l *raftLog) reset(at Checkpoint) {
	*l = raftLog{
		terms:      []termRun{{at.End.Index, at.End.Term}},
		configs:    []placedConfig{{at.End.Index, at.Config}},
		beforeTail: at.End, end: at.End, applied: at.End, commit: at.End.Index,
	}
}

// termAt gives the term at an index from the floor to the end.
func (l *raftLog) termAt(index uint64) (term uint64, known bool) {
	if index < l.floor.Index || index > l.end.Index {
		return 0, false
	}
	run := len(l.terms) - 1
	if l.terms[run].first > index {
		run = sort.Search(len(l.terms), func(i int) bool { return l.terms[i].first > index }) - 1
	}
	return l.terms[run].term, true
}

// matches reports whether this log holds the given entry of a current leader's log. A committed
// prefix always does, by leader completeness (paper §5.4), even where its terms are forgotten.
func (l *raftLog) matches(index, term uint64) bool {
	own, known := l.termAt(index)
	return index <= l.commit || known && own == term
}

// lastAtMost gives the last index, up to limit, whose term is at most term. Nothing after it can
// match an entry of that term, so whole terms are skipped. It is below the floor if none is known.
func (l *raftLog) lastAtMost(limit, term uint64) uint64 {
	index := min(limit, l.end.Index)
	for run := len(l.terms) - 1; run >= 0 && l.terms[run].term > term; run-- {
		index = min(index, max(l.terms[run].first, 1)-1)
	}
	return index
}

// place gives the position in the tail of the record that holds index.
func (l *raftLog) place(index uint64) int {
	if index > l.end.Index {
		return len(l.tail)
	}
	return sort.Search(len(l.tail), func(i int) bool { return l.tail[i].Last() >= index })
}

func (l *raftLog) from(index uint64) []record.Record {
	if index <= l.beforeTail.Index {
		return nil
	}
	return l.tail[l.place(index):]
}

func (l *raftLog) append(r record.Record) {
	if r.Index() != l.end.Index+1 {
		panic(fmt.Sprintf("record %d does not follow the log's end at %d", r.Index(), l.end.Index))
	}
	l.noteTerm(r)
	l.tail, l.offsets = append(l.tail, r), append(l.offsets, l.bytes)
	l.bytes += len(r)
	l.end = r.End()
	if r.Kind() == record.Config {
		config, err := quorum.Decode(r.Body())
		if err != nil {
			panic(err) // checked when it came off the wire, and checksummed since
		}
		// A configuration is in force as soon as it is in the log (thesis §4.1).
		l.configs = append(l.configs, placedConfig{r.Index(), config})
	}
}

func (l *raftLog) noteTerm(r record.Record) {
	if r.Term() != l.terms[len(l.terms)-1].term {
		l.terms = append(l.terms, termRun{r.Index(), r.Term()})
	}
}

// cut drops the records from index on, and with them their terms and configurations.
func (l *raftLog) cut(index uint64) {
	place := l.place(index)
	if index <= l.commit || l.tail[place].Index() != index {
		panic(fmt.Sprintf("cut at %d, which is committed (%d) or inside a record", index, l.commit))
	}
	l.bytes = l.offsets[place]
	clear(l.tail[place:])
	l.tail, l.offsets = l.tail[:place], l.offsets[:place]
	l.end = l.beforeTail
	if place > 0 {
		l.end = l.tail[place-1].End()
	}
	for l.terms[len(l.terms)-1].first >= index {
		l.terms = l.terms[:len(l.terms)-1]
	}
	for l.configs[len(l.configs)-1].index >= index {
		l.configs = l.configs[:len(l.configs)-1]
	}
	l.handed, l.durable = min(l.handed, index-1), min(l.durable, index-1)
}

func (l *raftLog) nextCommitted() record.Record {
	if l.applied.Index >= l.commit {
		return nil
	}
	next := l.tail[l.place(l.applied.Index+1)]
	if next.Last() > l.commit {
		panic(fmt.Sprintf("commit index %d is inside a record", l.commit))
	}
	l.applied = next.End()
	if next.Kind() == record.Config {
		l.configs = l.configs[1:]
	}
	return next
}

// configAt gives the configuration in force at an index that is not below applied.
func (l *raftLog) configAt(index uint64) placedConfig {
	latest := len(l.configs) - 1
	for l.configs[latest].index > index {
		latest--
	}
	return l.configs[latest]
}

// bytesFrom gives the size of the tail from a position in it.
func (l *raftLog) bytesFrom(place int) int {
	if place == len(l.tail) {
		return 0
	}
	return l.bytes - l.offsets[place]
}

func (l *raftLog) pendingBytes() int {
	return l.bytesFrom(l.place(min(l.applied.Index, l.durable) + 1))
}

func (l *raftLog) trim(keepBytes int) {
	drop := 0
	for l.bytesFrom(drop) > keepBytes && l.tail[drop].Last() <= min(l.applied.Index, l.durable) {
		drop++
	}
	l.dropOldest(drop)
}

func (l *raftLog) dropOldest(count int) {
	if count > 0 {
		l.beforeTail = l.tail[count-1].End()
		clear(l.tail[:count])
		l.tail, l.offsets = l.tail[count:], l.offsets[count:]
	}
}

// raiseFloor forgets what the disk has discarded.
func (l *raftLog) raiseFloor(floor disk.Floor) {
	if floor.Index <= l.floor.Index {
		return
	}
	l.floor = floor
	l.dropOldest(l.place(floor.Index + 1))
	for len(l.terms) > 1 && l.terms[1].first <= floor.Index {
		l.terms = l.terms[1:]
	}
}
