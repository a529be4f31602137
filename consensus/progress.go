package consensus

import (
	"time"

	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
)

// progress is the leader's cursor for one follower.
type progress struct {
	id    quorum.ID
	match uint64 // durable there, and equal to the leader's log
	next  uint64

	// While probing, the leader does not know where the logs part, and sends one Append at a time.
	probing, probeSent bool

	inflight      []flight
	inflightBytes int
	sentCommit    uint64
	partition     uint32 // of the last record sent

	reading bool            // a cold read is under way
	cold    []record.Record // read from disk, and not sent yet

	tracked  time.Duration // since when
	heard    time.Duration
	advanced time.Duration // when match last grew, or a wait for it began
	gone     bool

	// It has kept up if, at each check since keptUpSince, it had all that was committed at the one
	// before.
	goal        uint64
	goalSet     time.Duration
	keptUp      bool
	keptUpSince time.Duration

	round uint64 // the last round of heartbeats that it answered
	read  remoteRead
}

type flight struct {
	last  uint64
	bytes int
}

func (p *progress) restartAt(next uint64, probing bool) {
	p.next, p.probing, p.probeSent = next, probing, false
	p.inflight, p.inflightBytes, p.cold, p.sentCommit = p.inflight[:0], 0, nil, 0
}

func (p *progress) acknowledge(index uint64) {
	p.match = index
	landed := 0
	for landed < len(p.inflight) && p.inflight[landed].last <= index {
		p.inflightBytes -= p.inflight[landed].bytes
		landed++
	}
	p.inflight = p.inflight[:copy(p.inflight, p.inflight[landed:])]
}

// Path says how a follower is fed.
type Path uint8

// The paths.
const (
	Hot Path = iota
	Cold
	BySnapshot
)

// FollowerStatus is what the leader knows of one follower.
type FollowerStatus struct {
	ID        quorum.ID
	Match     uint64
	Next      uint64
	Path      Path
	Partition uint32
	Alive     bool
	Silence   time.Duration // since it was last heard, or since this leader began to listen
	Idle      time.Duration // since Match last grew
	CaughtUp  bool
	KeptUpFor time.Duration
}

// Followers describes every other member. It gives nothing unless this node leads.
func (r *Raft) Followers() []FollowerStatus {
	if r.state != Leader {
		return nil
	}
	all := make([]FollowerStatus, 0, len(r.leading.followers))
	for _, p := range r.leading.followers {
		status := FollowerStatus{
			ID: p.id, Match: p.match, Next: p.next, Partition: p.partition,
			Alive: r.alive(p), Silence: r.silence(p), Idle: r.clock.Now - p.advanced,
		}
		if status.CaughtUp = status.Alive && p.keptUp; status.CaughtUp {
			status.KeptUpFor = max(r.clock.Now-p.keptUpSince, 1)
		}
		if p.next <= r.log.floor.Index {
			status.Path = BySnapshot
		} else if p.next <= r.log.beforeTail.Index {
			status.Path = Cold
		}
		all = append(all, status)
	}
	return all
}

// checkPace counts a follower as keeping up while it is less than two election timeouts behind.
func (r *Raft) checkPace(p *progress) {
	now := r.clock.Now
	inTime := now-p.goalSet <= 2*r.options.ElectionTimeout
	if !inTime || !r.alive(p) {
		p.keptUp = false
	}
	if p.match < p.goal || !r.alive(p) {
		return
	}
	if inTime && !p.keptUp {
		p.keptUp, p.keptUpSince = true, now
	}
	p.goal, p.goalSet = max(r.log.commit, 1), now
}
