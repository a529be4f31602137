package consensus

import (
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/record"
)

// Reason says why a vote went as it did. The numbers are on the wire.
type Reason uint8

// The reasons. All but the first are refusals.
const (
	Granted Reason = iota + 1
	StaleTerm
	HasLeader
	AlreadyVoted
	LogBehind
)

func (r Reason) String() string {
	switch r {
	case Granted:
		return "the candidate's log is at least as up to date"
	case StaleTerm:
		return "it is in a later term"
	case HasLeader:
		return "it still hears from a leader"
	case AlreadyVoted:
		return "it has already voted in this term"
	case LogBehind:
		return "the candidate's log is behind its own"
	default:
		return "unknown reason"
	}
}

// DecideVote is the one rule for votes and pre-votes. It does not ask whether either node is a
// voter, because the one that is asked may not have heard of the latest change (thesis §4.1).
func DecideVote(request *Message, vote disk.Vote, end record.Position, hearsLeader bool) Reason {
	switch {
	case request.Term < vote.Term:
		return StaleTerm
	case hearsLeader && !request.Transfer:
		return HasLeader // so that a node with a bad link cannot depose a good leader (thesis §4.2.3)
	case request.Term == vote.Term && vote.For != 0 && vote.For != request.From:
		return AlreadyVoted // so that a term has at most one leader (paper §5.2)
	case request.Log.Compare(end) < 0:
		return LogBehind // so that a leader holds every committed entry (paper §5.4.1)
	default:
		return Granted
	}
}

func (r *Raft) answerVote(m *Message) {
	reason := DecideVote(m, r.vote, r.log.end, r.hearsLeader())
	r.history.noteOwnVote(m, Vote{r.id, reason, r.log.end}, r.clock.Wall)
	reply := Message{Kind: VoteReply, To: m.From, PreVote: m.PreVote, Reason: reason, Log: r.log.end}
	if m.PreVote {
		if reason == Granted {
			reply.Term = m.Term
			r.yieldToCandidate()
		}
		r.send(reply)
		return
	}
	if m.Term > r.vote.Term && reason != HasLeader {
		// A refusal leaves the timer running, or a candidate that cannot win would hold up one that can.
		deadline := r.Deadline()
		r.becomeFollower(m.Term, 0)
		r.timer.deadline = deadline
	}
	if reason == Granted {
		r.vote.For = m.From
		r.becomeFollower(m.Term, r.leader)
	}
	r.send(reply)
}

func (r *Raft) hearsLeader() bool {
	return r.state == Leader || r.leader != 0 && r.clock.Now-r.following.heard < r.options.ElectionTimeout
}
