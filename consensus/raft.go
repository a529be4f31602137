package consensus

import (
	"math"
	"math/rand/v2"
	"time"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
)

// Clock is the time as the owner last set it.
type Clock struct {
	Now  time.Duration // monotonic, from any origin
	Wall int64         // Unix milliseconds; it may jump
}

// LongAgo is a time before any other, which can still be subtracted from.
const LongAgo = time.Duration(math.MinInt64 / 2)

// State is Raft's own part of a node's role.
type State uint8

// The states.
const (
	Follower State = iota
	PreCandidate
	Candidate
	Leader
)

// Host takes Raft's effects. Its methods must not call back into Raft.
type Host interface {
	// Send borrows the message until it returns. Messages may be lost, repeated or reordered.
	Send(message *Message)
	// ReadCold asks for committed records from disk, to be given to SendCold.
	ReadCold(follower quorum.ID, from, through uint64)
	// NeedSnapshot says that the leader no longer has the records that this node lacks.
	NeedSnapshot(leader quorum.ID)
}

// Options are a node's settings.
type Options struct {
	ID              quorum.ID
	ElectionTimeout time.Duration
	Heartbeat       time.Duration
	PartitionWindow time.Duration
	PartitionBytes  int // a partition closes at this size
	TailBytes       int // log kept in memory for the hot path
	InflightBytes   int // unacknowledged bytes for each follower
	Clock           *Clock
	Random          *rand.Rand
	Host            Host
}

// Raft is one node's state machine.
type Raft struct {
	options Options
	id      quorum.ID
	clock   *Clock

	vote disk.Vote
	log  raftLog
	disk persistence

	state  State
	leader quorum.ID
	// What this node knows of its leader, as a follower.
	following following
	// What it knows of its followers. It is nil unless this node leads.
	leading *leadership

	timer electionTimer
	// The answers to this node's campaign in this term, and to its pre-vote for the next.
	ballots, preBallots map[quorum.ID]bool
	retired             bool
	history             history
	reads               reads

	outgoing Message // reused, so that sending allocates nothing
}

// New starts from what was on disk. The caller then gives Replay every record of the log, in
// order, and calls Start.
func New(options Options, state disk.State, snapshot Checkpoint) *Raft {
	r := &Raft{options: options, id: options.ID, clock: options.Clock, vote: state.Vote}
	r.log.reset(snapshot)
	r.log.floor = state.Floor
	r.log.terms = []termRun{{first: state.Floor.Index, term: state.Floor.Term}}
	r.log.durable, r.log.handed = snapshot.End.Index, snapshot.End.Index
	r.disk = persistence{handedVote: state.Vote, durableVote: state.Vote, storedCommit: state.Commit}
	// A reply to an earlier life of this node must not answer a read of this one.
	r.reads.start(options.Random.Uint64() >> 2)
	return r
}

// Start ends the replay.
func (r *Raft) Start() {
	r.becomeFollower(r.vote.Term, 0)
	if r.Config().HasMajority(r.isSelf) {
		r.timer.deadline = r.clock.Now
	}
}

// State gives Raft's own part of the node's role.
func (r *Raft) State() State { return r.state }

// Term gives the current term.
func (r *Raft) Term() uint64 { return r.vote.Term }

// Leader gives the node that this one takes for the leader, or zero.
func (r *Raft) Leader() quorum.ID { return r.leader }

// Step takes a message from a node of the same cluster. It copies what it keeps.
func (r *Raft) Step(m *Message) {
	if !r.acceptTerm(m) {
		return
	}
	switch m.Kind {
	case VoteRequest:
		r.answerVote(m)
	case VoteReply:
		r.countVote(m)
	case Append, Heartbeat, SnapshotOffer:
		r.followLeader(m)
	case AppendReply, HeartbeatReply:
		r.hearFollower(m)
	case TimeoutNow:
		if r.mayCampaign() && r.state != Leader {
			r.campaign(false, CauseTransfer)
		}
	case ReadRequest:
		r.takeRemoteRead(m)
	case ReadReply:
		r.reads.confirm(m.Round, m.Index)
	}
}

// acceptTerm applies the rule of terms (paper §5.1), and reports whether m is to be handled.
func (r *Raft) acceptTerm(m *Message) bool {
	switch {
	case m.Kind == VoteRequest:
		return true // answerVote first decides whether the request may move the term at all
	case m.Kind == VoteReply && m.PreVote && m.Reason == Granted:
		return true // it carries the term that was asked about, which nobody has entered
	case m.Term < r.vote.Term:
		if m.Kind == Heartbeat {
			// Tell a deposed leader. Without this, a node with a higher term could never rejoin.
			r.send(Message{Kind: HeartbeatReply, To: m.From})
		}
		return false
	case m.Term > r.vote.Term:
		if r.state == Leader && !m.Kind.fromLeader() && r.leading.follower(m.From) == nil {
			return false // a node that was removed cannot depose the leader
		}
		r.becomeFollower(m.Term, 0)
	}
	return true
}

// Tick runs the timers. It is due at Deadline.
func (r *Raft) Tick() {
	if r.state == Leader {
		r.tickLeader()
	} else if r.clock.Now >= r.timer.deadline {
		r.electionTimeout()
	}
	r.retryReads()
}

// Deadline gives the time at which Tick is next due.
func (r *Raft) Deadline() time.Duration {
	if r.state == Leader {
		return r.leading.nextHeartbeat
	}
	return r.timer.deadline
}

// Flush sends what the events since the last Flush call for, so that they share messages.
func (r *Raft) Flush() {
	r.askForReads()
	if r.state == Leader {
		r.advanceCommit()
		r.advanceMembership()
		r.serveReads()
		r.replicate()
		r.advanceTransfer()
	} else {
		r.acknowledge()
	}
}

func (r *Raft) becomeFollower(term uint64, leader quorum.ID) {
	if term > r.vote.Term {
		r.vote = disk.Vote{Term: term}
		r.following = following{}
	}
	r.history.closeOwn(Lost)
	r.state, r.leader, r.leading, r.ballots, r.preBallots = Follower, leader, nil, nil, nil
	r.resetTimer()
}

func (r *Raft) isSelf(id quorum.ID) bool { return id == r.id }

// The rest is a view of the log, for the owner.

// End gives the position of the end of the log.
func (r *Raft) End() record.Position { return r.log.end }

// Commit gives the highest index known to be committed.
func (r *Raft) Commit() uint64 { return r.log.commit }

// Applied gives the last index that NextCommitted has handed out.
func (r *Raft) Applied() uint64 { return r.log.applied.Index }

// Durable gives the last index on this node's disk.
func (r *Raft) Durable() uint64 { return r.log.durable }

// Floor describes what the log has discarded.
func (r *Raft) Floor() disk.Floor { return r.log.floor }

// NextCommitted hands out each committed record once, in order. It gives nil when there is none.
func (r *Raft) NextCommitted() record.Record { return r.log.nextCommitted() }

// Tail gives the records in memory from the one that holds index. It gives none if that one is only
// on disk. The slice is good until Trim or Step, and the records for ever.
func (r *Raft) Tail(index uint64) []record.Record { return r.log.from(index) }

// ColdEnd gives the last index that is only on disk. All up to it is committed.
func (r *Raft) ColdEnd() uint64 { return r.log.beforeTail.Index }

// PendingBytes gives the size of the records that are not yet both applied and durable.
func (r *Raft) PendingBytes() int { return r.log.pendingBytes() }

// Trim lets go of the part of the tail that is past its bound.
func (r *Raft) Trim() { r.log.trim(r.options.TailBytes) }

// DropTail lets go of all of the tail that it can, so that a node starts small.
func (r *Raft) DropTail() { r.log.trim(0) }
