package node

import (
	"errors"
	"fmt"
	"time"

	"raftsidecar/consensus"
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
	"raftsidecar/discovery/plan"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/feed"
	"raftsidecar/sidecar/ledger"
	"raftsidecar/sidecar/members"
	"raftsidecar/sidecar/proposal"
	"raftsidecar/sidecar/snapshots"
	"raftsidecar/sidecar/waits"
)

// Store is the part of package storage that a node reads from while it starts.
type Store interface {
	State() disk.State
	Run(disk.Job) disk.Result
}

// ErrUnfit means that the data and the settings do not go together.
var ErrUnfit = errors.New("cannot start on this data")

// New starts a node from its store.
func New(options Options, store Store, now time.Duration, wall int64) (*Node, error) {
	state := store.State()
	if state.Cluster == 0 && state.Last > 0 {
		return nil, fmt.Errorf("%w: a restore was interrupted; run `raftsidecar restore` again", ErrUnfit)
	}
	n, err := load(options, store, now, wall)
	if err != nil {
		return nil, err
	}
	n.raft.Start()
	switch {
	case !options.Alone:
	case n.Cluster() == 0:
		if err := n.members.Init(); err != nil {
			return nil, err
		}
	case !n.raft.Config().HasMajority(func(id quorum.ID) bool { return id == n.id }):
		return nil, fmt.Errorf("%w: this node belongs to a cluster of several, but has no [cluster] section; put it back, or run `raftsidecar recover` to go on alone", ErrUnfit)
	}
	return n, nil
}

func load(options Options, store Store, now time.Duration, wall int64) (*Node, error) {
	state := store.State()
	// A node that crashed while it founded or joined has said nothing yet, and is still blank.
	if state.Last == 0 && (state.Vote.Term == 0 || state.Vote.For == state.Node) {
		state.Cluster = 0
	}
	meta, err := snapshots.LoadMeta(state.Snapshot, store.Run)
	if err != nil {
		return nil, err
	}
	n := &Node{options: options, id: state.Node, out: effects.New(options.Host), clients: map[uint64]*client{}, ticked: now}
	n.SetTime(now, wall)
	n.writes = writes{cluster: state.Cluster, handedCluster: state.Cluster, commit: state.Commit}
	n.compose(state, meta)
	if state.Snapshot.File != 0 {
		if err := n.ledger.Thaw(meta.Ledger); err != nil {
			return nil, err
		}
	}
	for next := state.Floor.Index + 1; next <= state.Last && n.failure == nil; {
		result := store.Run(disk.Job{Kind: disk.ReadLog, From: next, Through: state.Last, Span: record.Always(), MaxBytes: options.Bounds.ChunkBytes})
		if result.Err != nil {
			return nil, result.Err
		}
		for _, read := range result.Records {
			n.raft.Replay(read)
		}
		n.apply()
		n.raft.DropTail()
		next = result.Through + 1
	}
	n.out.Counters.Commands = 0
	return n, n.failure
}

func (n *Node) compose(state disk.State, meta snapshots.Meta) {
	o, bounds, clock := n.options, n.options.Bounds, &n.clock
	n.raft = consensus.New(consensus.Options{
		ID: n.id, ElectionTimeout: o.ElectionTimeout, Heartbeat: o.Heartbeat, PartitionWindow: o.PartitionWindow,
		PartitionBytes: bounds.PartitionBytes, TailBytes: bounds.TailBytes, InflightBytes: bounds.InflightBytes,
		Clock: clock, Random: o.Random, Host: raftHost{n},
	}, state, meta.Checkpoint())
	n.ledger = ledger.New(bounds.Ledger)

	proposals := proposal.Options{
		ID: n.id, ElectionTimeout: o.ElectionTimeout, Heartbeat: o.Heartbeat, KeyTTL: o.KeyTTL, SessionTTL: bounds.SessionTTL,
		QueueBytes: bounds.QueueBytes, WindowBytes: bounds.ForwardBytes, PendingBytes: bounds.PendingBytes,
		Nonce: func() uint64 { return o.Random.Uint64() | 1 }, Clock: clock, Raft: n.raft, Ledger: n.ledger, Out: n.out,
	}
	n.gate = proposal.NewGate(proposals)
	n.forwarder = proposal.NewForwarder(proposals, n.gate)
	n.locks = proposal.NewLocks(n.forwarder)

	n.feed = feed.New(feed.Options{
		WindowBytes: bounds.WindowBytes, ChunkBytes: bounds.ChunkBytes, Patience: bounds.Patience,
		Clock: clock, Raft: n.raft, Out: n.out, Snapshot: func() feed.Snapshot { return n.snapshots.Current() },
	})
	n.waits = waits.New(waits.Options{ID: n.id, Clock: clock, Raft: n.raft, Out: n.out, AppApplied: n.feed.AppApplied})
	n.snapshots = snapshots.New(snapshots.Options{
		ID: n.id, ElectionTimeout: o.ElectionTimeout, SnapshotAfter: o.SnapshotAfter, Retention: o.Retention,
		ChunkBytes: bounds.ChunkBytes, Deadline: bounds.SnapshotDeadline, Patience: bounds.Patience,
		Random: o.Random, Clock: clock, Raft: n.raft, Ledger: n.ledger, Feed: n.feed, Out: n.out,
		Installed: func() {
			n.forwarder.Skipped()
			n.locks.Skipped()
		},
	}, state, meta)
	n.members = members.New(members.Options{
		Self:     plan.Peer{ID: n.id, Cluster: state.Cluster, Name: o.Name, Address: o.Address, ReadOnly: o.ReadOnly},
		Settings: o.Membership, ElectionTimeout: o.ElectionTimeout, Heartbeat: o.Heartbeat,
		Random: o.Random, Clock: clock, Raft: n.raft, Out: n.out,
	})
}

// Self gives what this node says about itself to others. It names its cluster once that is durable.
func (n *Node) Self() plan.Peer {
	self := n.members.Self
	self.Cluster = n.writes.cluster
	return self
}

// Cluster gives this node's cluster, or zero.
func (n *Node) Cluster() quorum.ClusterID { return n.members.Self.Cluster }
