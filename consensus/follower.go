package consensus

import (
	"time"

	"raftsidecar/consensus/record"
)

// following is what a follower knows of the current term's leader.
type following struct {
	heard        time.Duration
	matched      uint64 // the log equals the leader's up to here
	acknowledged uint64
	replyDue     bool
	leaderCommit uint64
}

// LeaderCommit gives the highest commit index that this node has heard of, which may be past its
// own log.
func (r *Raft) LeaderCommit() uint64 { return max(r.following.leaderCommit, r.log.commit) }

func (r *Raft) followLeader(m *Message) {
	if r.state == Leader {
		panic("two leaders in one term")
	}
	if m.From == r.timer.gone && r.clock.Now-r.timer.goneAt < r.options.Heartbeat {
		return // its last words, still in a buffer
	}
	r.timer.gone = 0
	r.becomeFollower(m.Term, m.From)
	f := &r.following
	f.heard, f.leaderCommit = r.clock.Now, max(f.leaderCommit, m.Commit)

	reply := Message{Kind: AppendReply, To: m.From}
	if m.Kind == Heartbeat {
		reply.Kind, reply.Round = HeartbeatReply, m.Round
	}
	if !r.log.matches(m.Index, m.LogTerm) {
		if m.Kind == SnapshotOffer {
			r.options.Host.NeedSnapshot(m.From)
			return
		}
		reply.Rejected, reply.Seen = true, m.Index
		reply.Index = max(r.log.lastAtMost(m.Index, m.LogTerm), r.log.commit)
		reply.LogTerm, _ = r.log.termAt(reply.Index)
		r.send(reply)
		return
	}

	grew := r.appendFromLeader(m.Records)
	f.matched = max(f.matched, m.Index, r.log.commit)
	if len(m.Records) > 0 {
		f.matched = max(f.matched, m.Records[len(m.Records)-1].Last())
	}
	// Past matched, this log may still hold entries that the leader's does not.
	r.log.commit = max(r.log.commit, min(f.leaderCommit, f.matched))

	if m.Kind == Heartbeat {
		r.sendProgress(reply)
	} else if !grew && !m.Quiet {
		f.replyDue = true
	}
}

// appendFromLeader cuts the log only at a real conflict, so an old or repeated Append drops
// nothing (paper §5.3).
func (r *Raft) appendFromLeader(records []record.Record) (grew bool) {
	for _, next := range records {
		if r.log.matches(next.Last(), next.Term()) {
			continue
		}
		if index := next.Index(); index <= r.log.end.Index {
			if index <= r.log.handed {
				r.disk.cutFrom = index
			}
			r.log.cut(index)
		}
		r.log.append(r.log.arena.Copy(next))
		grew = true
	}
	return grew
}

// acknowledge tells the leader when more of its log has become durable here.
func (r *Raft) acknowledge() {
	f := &r.following
	if r.leader != 0 && (f.replyDue || min(f.matched, r.log.durable) > f.acknowledged) {
		f.replyDue, f.acknowledged = false, min(f.matched, r.log.durable)
		r.sendProgress(Message{Kind: AppendReply, To: r.leader})
	}
}

func (r *Raft) sendProgress(reply Message) {
	reply.Index, reply.Seen = min(r.following.matched, r.log.durable), r.following.matched
	r.send(reply)
}
