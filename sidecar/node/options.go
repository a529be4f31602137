package node

import (
	"math/rand/v2"
	"time"

	"raftsidecar/discovery/plan"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/ledger"
)

// Options are a node's settings.
type Options struct {
	Name, Address string
	ReadOnly      bool
	// Alone is a node with no network. If it is blank, it founds a cluster of its own.
	Alone   bool
	Version string

	ElectionTimeout, Heartbeat time.Duration
	Membership                 plan.Settings
	SnapshotAfter, SegmentSize uint64
	PartitionWindow            time.Duration
	KeyTTL, Retention          time.Duration
	Bounds                     Bounds

	Random *rand.Rand
	Host   effects.Host
}

// Bounds are the sizes and waits that no user sets. The simulator shrinks them, to reach the rare
// paths.
type Bounds struct {
	Ledger     ledger.Limits
	SessionTTL time.Duration

	TailBytes      int // of log kept in memory
	InflightBytes  int // unacknowledged, for each follower
	PendingBytes   int // of the leader's log, not yet applied and durable
	QueueBytes     int // of requests waiting for an answer
	ForwardBytes   int // of one session, on their way to the leader
	WindowBytes    int // sent to a subscriber past what it has applied
	ChunkBytes     int // of one read from disk, or one piece of a snapshot
	PartitionBytes int
	ReserveBytes   uint64 // of disk, kept free beside room for a snapshot and two segments

	SnapshotDeadline time.Duration // a snapshot that makes no progress is given up
	Patience         time.Duration // a reader that makes none no longer holds back compaction
}

// DefaultBounds gives the daemon's.
func DefaultBounds() Bounds {
	return Bounds{
		Ledger: ledger.Limits{
			Sessions: ipc.MaxSessions, Unsettled: ipc.MaxUnsettled, Results: 1 << 18, Keys: ipc.MaxKeys, Locks: ipc.MaxLocks,
		},
		SessionTTL: ipc.SessionTTL,
		TailBytes:  4 << 20, InflightBytes: 8 << 20, PendingBytes: 12 << 20, QueueBytes: 16 << 20, ForwardBytes: 4 << 20,
		WindowBytes: 2 << 20, ChunkBytes: 512 << 10, PartitionBytes: 4 << 20, ReserveBytes: 32 << 20,
		SnapshotDeadline: 30 * time.Second, Patience: 5 * time.Second,
	}
}
