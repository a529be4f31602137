package consensus

import (
	"time"

	"raftsidecar/consensus/quorum"
)

// reads gathers this node's reads into numbered batches, of which one is asked about at a time
// (thesis §6.4). The answer for a batch also serves every earlier one, which began before it.
type reads struct {
	wanted, asked, confirmed uint64
	index                    uint64
	askedAt                  time.Duration
	askedTerm                uint64
}

// remoteRead is a node's latest batch, at the leader.
type remoteRead struct {
	batch uint64 // waits for round; zero for none
	round uint64
	next  uint64 // came after that round began
}

func (s *reads) start(base uint64) { s.wanted, s.asked, s.confirmed = base, base, base }

func (s *reads) confirm(batch, index uint64) {
	if batch > s.confirmed && batch <= s.asked {
		s.confirmed, s.index = batch, index
	}
}

// Read starts a linearizable read, and gives its batch. See ReadIndex.
func (r *Raft) Read() uint64 {
	r.reads.wanted = r.reads.asked + 1 // never a batch that is already on its way
	return r.reads.wanted
}

// ReadIndex says that for every batch up to the given one, state that has reached index is
// linearizable.
func (r *Raft) ReadIndex() (batch, index uint64) { return r.reads.confirmed, r.reads.index }

func (r *Raft) askForReads() {
	s := &r.reads
	answered := s.confirmed == s.asked
	if s.wanted <= s.confirmed || r.leader == 0 || !answered && s.askedTerm == r.vote.Term {
		return
	}
	s.asked, s.askedAt, s.askedTerm = s.asked+1, r.clock.Now, r.vote.Term
	if r.state == Leader {
		r.leading.ownRead.next = s.asked
	} else {
		r.send(Message{Kind: ReadRequest, To: r.leader, Round: s.asked})
	}
}

func (r *Raft) retryReads() {
	if r.clock.Now-r.reads.askedAt > 2*r.options.Heartbeat {
		r.reads.askedTerm = 0
	}
}

func (r *Raft) takeRemoteRead(m *Message) {
	if r.state != Leader {
		return
	}
	if p := r.leading.follower(m.From); p != nil {
		p.read.next = m.Round
	}
}

// serveReads answers a batch once a majority has answered a heartbeat that was sent after the batch
// arrived: no other leader can have committed anything before the read began.
func (r *Raft) serveReads() {
	l := r.leading
	if r.log.commit < l.termStart {
		return
	}
	if r.answerReads() {
		return
	}
	waiting := l.ownRead.enter(l.round + 1)
	for _, p := range l.followers {
		waiting = p.read.enter(l.round+1) || waiting
	}
	if !waiting {
		return
	}
	l.round++
	for _, p := range l.followers {
		if r.Config().IsVoter(p.id) {
			r.sendHeartbeat(p)
		}
	}
	r.answerReads() // a lone voter is its own majority
}

func (read *remoteRead) enter(round uint64) bool {
	read.batch, read.round, read.next = read.next, round, 0
	return read.batch != 0
}

// answerReads reports whether the current round is still open.
func (r *Raft) answerReads() (open bool) {
	l := r.leading
	confirmed := r.Config().Agreed(func(id quorum.ID) uint64 {
		if id == r.id {
			return l.round
		}
		return l.follower(id).round
	})
	if l.ownRead.batch != 0 && l.ownRead.round <= confirmed {
		r.reads.confirm(l.ownRead.batch, r.log.commit)
		l.ownRead.batch = 0
		r.askForReads()
	}
	for _, p := range l.followers {
		if p.read.batch != 0 && p.read.round <= confirmed {
			r.send(Message{Kind: ReadReply, To: p.id, Round: p.read.batch, Index: r.log.commit})
			p.read.batch = 0
		}
	}
	return confirmed < l.round
}
