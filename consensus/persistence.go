package consensus

import (
	"time"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/record"
)

// persistence tracks what the disk has yet to be told, and what waits for it.
type persistence struct {
	handedVote, durableVote disk.Vote
	storedCommit            uint64
	install                 *disk.Snapshot
	cutFrom                 uint64

	writing      bool
	writingSince time.Duration
	refused      bool // the disk had no room for the last records, and is not asked again for a while
	refusedUntil time.Duration
	held         []Message
}

const (
	maxHeldMessages = 256
	maxWriteBytes   = 4 << 20
)

// Replay takes the next record of the log at start-up.
func (r *Raft) Replay(next record.Record) {
	if next.Last() <= r.log.end.Index {
		r.log.noteTerm(next) // kept under the snapshot
		return
	}
	r.log.append(next)
	r.log.handed, r.log.durable = next.Last(), next.Last()
	if next.Last() <= r.disk.storedCommit {
		r.log.commit = next.Last()
	}
}

// FillWrite adds to w what Raft needs on disk, and reports whether there is any. If the owner then
// makes the write, for Raft's sake or its own, it calls Writing, and Written before the next FillWrite.
func (r *Raft) FillWrite(w *disk.Write) bool {
	d := &r.disk
	if d.handedVote != r.vote {
		d.handedVote = r.vote
		vote := r.vote
		w.Vote = &vote
	}
	w.Install, w.CutFrom, d.install, d.cutFrom = d.install, d.cutFrom, nil, 0
	if w.Install != nil {
		r.log.handed = w.Install.Index
	}
	size := 0
	for _, next := range r.log.from(r.log.handed + 1) {
		if size >= maxWriteBytes || d.refused && r.clock.Now < d.refusedUntil {
			break
		}
		w.Records, size = append(w.Records, next), size+len(next)
		r.log.handed = next.Last()
	}
	w.Commit = min(r.log.commit, r.log.handed)
	d.refused = d.refused && len(w.Records) == 0 && r.log.handed < r.log.end.Index
	d.writing = d.writing && r.log.durable < r.log.end.Index
	return w.Vote != nil || w.Install != nil || w.CutFrom != 0 || len(w.Records) > 0
}

// Writing says that a write has begun.
func (r *Raft) Writing() {
	if d := &r.disk; !d.writing {
		d.writing, d.writingSince = true, r.clock.Now
	}
}

// TakeBack removes the records from a write for which the disk had no room. The rest needs none.
func (r *Raft) TakeBack(w *disk.Write) {
	if len(w.Records) > 0 {
		r.log.handed = min(r.log.handed, w.Records[0].Index()-1)
		w.Commit, w.Records = min(w.Commit, w.Records[0].Index()-1), w.Records[:0]
	}
	r.disk.refused, r.disk.refusedUntil = true, r.clock.Now+r.options.ElectionTimeout
}

// Written says that the last write is durable.
func (r *Raft) Written(state disk.State) {
	d := &r.disk
	voted := d.durableVote != d.handedVote
	// Records that were refused count as one long write.
	d.writing, d.durableVote = d.refused, d.handedVote
	// A cut or an install during the write has lowered handed, so records that were written but
	// have since been replaced are not taken for durable.
	r.log.durable = r.log.handed
	r.log.raiseFloor(state.Floor)
	if d.durableVote != r.vote {
		return
	}
	for i := range d.held {
		r.options.Host.Send(&d.held[i])
	}
	d.held = nil
	if voted && r.vote.For != 0 && r.state != Leader {
		r.awaitElection() // the others hear of this vote only now
		r.allowForSlowVotes(r.clock.Now - d.writingSince)
		r.tally()
	}
}

// DiskStall gives how long the current write has taken so far.
func (r *Raft) DiskStall() time.Duration {
	if !r.disk.writing {
		return 0
	}
	return r.clock.Now - r.disk.writingSince
}

// send lets nothing out while the term or vote is not durable: after a crash, this node could
// otherwise contradict what it said.
func (r *Raft) send(m Message) {
	m.From = r.id
	if m.Term == 0 {
		m.Term = r.vote.Term
	}
	switch {
	case r.disk.durableVote == r.vote:
		r.outgoing = m
		r.options.Host.Send(&r.outgoing)
	case len(r.disk.held) < maxHeldMessages:
		r.disk.held = append(r.disk.held, m)
	}
}
