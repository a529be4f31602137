package consensus

import (
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
)

// Checkpoint is Raft's part of a snapshot.
type Checkpoint struct {
	End    record.Position
	Config quorum.Config
}

// Checkpoint describes the log at the applied index.
func (r *Raft) Checkpoint() Checkpoint { return Checkpoint{r.log.applied, r.log.configs[0].config} }

// Holds reports whether the log holds the committed entry at end, or has compacted it.
func (r *Raft) Holds(end record.Position) bool { return r.log.matches(end.Index, end.Term) }

// Install takes a snapshot that came from a peer, whose term was peerTerm. If the log Holds the
// snapshot's last entry it stays, and is committed that far. Otherwise it is replaced (paper §7).
func (r *Raft) Install(snapshot disk.Snapshot, at Checkpoint, peerTerm uint64) {
	// What this node knows to be committed, it acknowledges to its leader. That is only sound for a
	// leader of the term in which it was committed, or a later one.
	if peerTerm > r.vote.Term {
		r.becomeFollower(peerTerm, 0)
	}
	if r.Holds(at.End) {
		r.log.commit = max(r.log.commit, at.End.Index)
		return
	}
	if r.state == Leader {
		panic("a leader's log lacks a committed entry")
	}
	r.becomeFollower(r.vote.Term, r.leader)
	// Until the install is durable, only the committed part of the old log may be acknowledged.
	durable := min(r.log.durable, r.log.commit)
	r.log.reset(at)
	r.log.floor = disk.Floor{Index: at.End.Index, Term: at.End.Term, HighTime: snapshot.HighTime}
	r.log.handed, r.log.durable = durable, durable
	r.disk.install, r.disk.cutFrom = &snapshot, 0
	r.following.matched, r.following.replyDue = at.End.Index, true
}
