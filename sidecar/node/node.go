package node

import (
	"time"

	"raftsidecar/consensus"
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/feed"
	"raftsidecar/sidecar/ledger"
	"raftsidecar/sidecar/members"
	"raftsidecar/sidecar/proposal"
	"raftsidecar/sidecar/snapshots"
	"raftsidecar/sidecar/waits"
)

// Node is one daemon's state.
type Node struct {
	options Options
	id      quorum.ID
	clock   consensus.Clock
	out     *effects.Buffer

	raft      *consensus.Raft
	ledger    *ledger.Ledger
	gate      *proposal.Gate
	forwarder *proposal.Forwarder
	locks     *proposal.Locks
	waits     *waits.Waits
	feed      *feed.Feed
	snapshots *snapshots.Manager
	members   *members.Members

	clients  map[uint64]*client
	incoming consensus.Message
	writes   writes
	told     told

	ticked      time.Duration
	stopping    bool
	closed      bool
	handingOver bool
	failure     error
}

// SetTime sets the monotonic time and the wall clock, in Unix milliseconds, for what follows.
func (n *Node) SetTime(now time.Duration, wall int64) {
	n.clock = consensus.Clock{Now: now, Wall: wall}
}

// Deadline gives the time at which Tick is next due.
func (n *Node) Deadline() time.Duration {
	pause := n.options.Heartbeat
	if n.Busy() || !n.members.Idle() {
		pause /= 4
	} else if n.raft.State() != consensus.Leader {
		pause *= 4
	}
	return min(n.raft.Deadline(), n.ticked+pause)
}

// Busy reports whether any proposal, read or wait is under way.
func (n *Node) Busy() bool { return !n.forwarder.Idle() || !n.waits.Idle() }

// HasReplies reports whether something for a client waits for Flush.
func (n *Node) HasReplies() bool { return n.out.HasReplies() }

// Tick runs the timers.
func (n *Node) Tick() {
	n.ticked = n.clock.Now
	n.raft.Tick()
	n.apply()
	n.gate.Tick()
	n.forwarder.Tick()
	n.locks.Tick()
	n.waits.Tick()
	n.snapshots.Tick()
	if n.stopping {
		n.raft.HandOver()
	} else {
		n.members.Tick()
	}
}

// Flush acts on the events since the last one. It reports whether it should be called again.
func (n *Node) Flush() (more bool) {
	n.apply()
	n.forwarder.Flush()
	n.raft.Flush()
	n.tellHost()
	// Records go out first, because the followers' disks are what the answer waits for. A commit
	// that brings no record is news to the clients first.
	committed := n.apply()
	if !committed {
		n.out.FlushPeers()
	}
	n.waits.Flush()
	n.snapshots.Flush()
	n.tellClients()
	more = n.feed.Flush()
	n.out.FlushClients()
	n.out.FlushPeers()
	n.raft.Trim()
	// What was applied may let a request go that was waiting for it.
	return (more || committed && n.forwarder.Unsent()) && n.failure == nil
}

// Failure gives the reason why this node must stop, if there is one.
func (n *Node) Failure() error { return n.failure }

// apply takes the ledger to the commit index, and reports whether it moved.
func (n *Node) apply() (moved bool) {
	for n.failure == nil {
		next := n.raft.NextCommitted()
		if next == nil {
			break
		}
		change, err := n.ledger.Apply(next)
		if err != nil {
			n.failure = err
			break
		}
		moved = true
		n.snapshots.Grew(len(next))
		n.forwarder.Applied(next, change)
		if next.Kind() == record.Commands {
			n.out.Counters.Commands += next.Count()
		} else if change.Lock != "" {
			n.locks.Changed(change.Lock, change.Owner)
		}
	}
	if moved {
		n.gate.Applied()
	}
	return moved
}

// JobDone takes the result of a job that the host was asked to run.
func (n *Node) JobDone(result disk.Result) {
	n.apply() // a snapshot that is installed replaces a ledger that must be up to date
	n.out.JobDone(result)
}

// BeginStop hands leadership over. The node goes on serving meanwhile.
func (n *Node) BeginStop() {
	n.stopping = true
	n.raft.Retire()
	n.handingOver = n.raft.HandOver()
}

// MayStop reports whether the handover that BeginStop began is over.
func (n *Node) MayStop() bool {
	return !n.handingOver || n.raft.Leader() != 0 && n.raft.Leader() != n.id
}

// Raft gives the node's Raft, to look at.
func (n *Node) Raft() *consensus.Raft { return n.raft }

// Ledger gives the node's ledger, to look at.
func (n *Node) Ledger() *ledger.Ledger { return n.ledger }
