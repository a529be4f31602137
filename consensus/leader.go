package consensus

import (
	"time"

	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
)

// leadership is the state that lasts as long as a node leads one term.
type leadership struct {
	followers     []*progress
	began         time.Duration
	termStart     uint64 // the index of this term's no-op
	nextHeartbeat time.Duration
	lastTick      time.Duration
	round         uint64
	ownRead       remoteRead
	partition     openPartition
	transfer      transfer
}

func (l *leadership) follower(id quorum.ID) *progress {
	for _, follower := range l.followers {
		if follower.id == id {
			return follower
		}
	}
	return nil
}

func (r *Raft) becomeLeader() {
	r.state, r.leader, r.timer.gone = Leader, r.id, 0
	r.leading = &leadership{began: r.clock.Now, termStart: r.log.end.Index + 1, nextHeartbeat: r.clock.Now, lastTick: r.clock.Now}
	r.trackMembers()
	for _, follower := range r.leading.followers {
		if _, answered := r.ballots[follower.id]; answered {
			follower.heard = r.clock.Now
		}
	}
	r.ballots, r.preBallots = nil, nil
	// Until an entry of its own term commits, a leader does not know what is committed (paper §8).
	r.appendAsLeader(record.New(record.Fields{Kind: record.Noop}))
}

// Established reports whether this node leads and has applied an entry of its own term, and so
// everything that any earlier leader committed.
func (r *Raft) Established() bool {
	return r.state == Leader && r.log.applied.Index >= r.leading.termStart
}

// LedFor gives how long this node, which leads, has done so.
func (r *Raft) LedFor() time.Duration { return r.clock.Now - r.leading.began }

// Accepting reports whether Propose may be called.
func (r *Raft) Accepting() bool { return r.Established() && !r.leading.transfer.active }

// Propose puts a copy of the record at the end of the log, and returns the copy.
func (r *Raft) Propose(proposal record.Record) record.Record {
	if !r.Accepting() || proposal.Kind() == record.Config {
		panic("proposal to a node that is not accepting it")
	}
	return r.appendAsLeader(proposal)
}

func (r *Raft) appendAsLeader(proposal record.Record) record.Record {
	placed := r.log.arena.Copy(proposal)
	r.placeInPartition(placed)
	r.log.append(placed)
	return placed
}

// advanceCommit counts copies only of entries of this term. An earlier term's entry may still be
// overwritten though a majority holds it, and commits only beneath one of ours (paper §5.4.2).
func (r *Raft) advanceCommit() {
	agreed := r.Config().Agreed(func(id quorum.ID) uint64 {
		if id == r.id {
			return r.log.durable
		}
		return r.leading.follower(id).match
	})
	if agreed >= r.leading.termStart {
		r.log.commit = max(r.log.commit, agreed)
	}
}

func (r *Raft) tickLeader() {
	l, now := r.leading, r.clock.Now
	if now < l.nextHeartbeat {
		return
	}
	// A leader that was itself held up first reads the replies that came meanwhile.
	heldUp := now-l.lastTick > r.options.ElectionTimeout
	l.nextHeartbeat, l.lastTick = now+r.options.Heartbeat, now
	if !heldUp && !r.Config().HasMajority(r.inTouch) {
		r.becomeFollower(r.vote.Term, 0) // check-quorum: let the clients look elsewhere (thesis §6.2)
		return
	}
	r.dropFormerMembers()
	for _, follower := range l.followers {
		r.sendHeartbeat(follower)
		r.nudge(follower)
	}
	r.tickTransfer()
}

// inTouch gives a follower that has not answered yet the same time as one that just did.
func (r *Raft) inTouch(id quorum.ID) bool {
	return id == r.id || r.silence(r.leading.follower(id)) < 2*r.options.ElectionTimeout
}

func (r *Raft) silence(p *progress) time.Duration { return r.clock.Now - max(p.heard, p.tracked) }

func (r *Raft) alive(p *progress) bool {
	return !p.gone && r.clock.Now-p.heard < 2*r.options.ElectionTimeout
}
