package consensus

import (
	"math"

	"raftsidecar/consensus/record"
)

// openPartition is the time partition that the leader is filling. Each term opens a new one, so a
// leader needs to know nothing of the one before but its number.
type openPartition struct {
	bytes      int
	window     int64
	hasCommand bool
}

// placeInPartition gives the record its place at the end of the log. The partition closes when it
// is large, or when all of the record's commands are in a later window; late ones stay in it.
func (r *Raft) placeInPartition(next record.Record) {
	open := &r.leading.partition
	next.Place(r.log.end, r.vote.Term, r.clock.Wall, false)
	isCommand := next.Kind() == record.Commands
	window := int64(math.MinInt64)
	if isCommand {
		window = floorDivide(next.Span().Low, r.options.PartitionWindow.Milliseconds())
	}
	if next.Kind() == record.Noop || open.bytes >= r.options.PartitionBytes || open.hasCommand && window > open.window {
		next.Place(r.log.end, r.vote.Term, r.clock.Wall, true)
		*open = openPartition{}
	}
	if isCommand && !open.hasCommand {
		open.window, open.hasCommand = window, true
	}
	open.bytes += len(next)
}

func floorDivide(value, by int64) int64 {
	if value%by < 0 {
		return value/by - 1
	}
	return value / by
}
