package snapshots

import (
	"math/rand/v2"
	"slices"
	"time"

	"raftsidecar/consensus"
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/feed"
	"raftsidecar/sidecar/ledger"
)

// Options are this package's settings and the parts that it works with.
type Options struct {
	ID              quorum.ID
	ElectionTimeout time.Duration
	SnapshotAfter   uint64
	Retention       time.Duration
	ChunkBytes      int
	// Deadline ends a draft that makes no progress. Patience ends a hold on the log that is not used.
	Deadline, Patience time.Duration

	Random *rand.Rand
	Clock  *consensus.Clock
	Raft   *consensus.Raft
	Ledger *ledger.Ledger
	Feed   *feed.Feed
	Out    *effects.Buffer
	// Installed is told when a peer's snapshot has replaced the log and the ledger.
	Installed func()
}

// Manager owns a node's snapshots.
type Manager struct {
	Options

	current feed.Snapshot
	ready   *feed.Snapshot // finished, and waiting for the log to be durable that far
	draft   *draft
	former  []disk.Snapshot // files to remove once nothing uses them
	onDisk  uint64          // the file that the catalog names
	loans   []loan

	grown       uint64 // bytes applied since the last snapshot was begun
	takenAt     time.Duration
	notBefore   time.Duration
	needAgainAt time.Duration // after a failed fetch of the leader's
	nextPeer    int
	problem     string
	orders      []order

	logBytes    uint64
	diskFull    bool
	compactedAt time.Duration
}

// order is an operator's request for a snapshot.
type order struct {
	asker    effects.Asker
	index    uint64
	deadline time.Duration
}

// New starts from the snapshot on disk.
func New(options Options, state disk.State, meta Meta) *Manager {
	return &Manager{
		Options: options, current: describe(state.Snapshot, meta), onDisk: state.Snapshot.File,
		logBytes: state.LogBytes, takenAt: options.Clock.Now, compactedAt: consensus.LongAgo,
	}
}

func describe(snapshot disk.Snapshot, meta Meta) feed.Snapshot {
	return feed.Snapshot{Snapshot: snapshot, HasState: meta.HasState, LastCommand: meta.LastCommand}
}

// Current gives the snapshot in force.
func (m *Manager) Current() feed.Snapshot { return m.current }

// Problem says why the log is not being compacted, or nothing.
func (m *Manager) Problem() string { return m.problem }

// Grew counts a record that was applied.
func (m *Manager) Grew(bytes int) { m.grown += uint64(bytes) }

// SetDiskFull makes the manager give back all the room that it can.
func (m *Manager) SetDiskFull(full bool) { m.diskFull = full }

// covers reports whether a snapshot stands for every command at or below it.
func covers(snapshot feed.Snapshot) bool { return snapshot.HasState || snapshot.LastCommand == 0 }

// mayDiscard reports whether commands may go with no state to stand for them.
func (m *Manager) mayDiscard() bool { return m.Retention > 0 && m.Ledger.App() == "" }

func (m *Manager) due() bool {
	switch {
	case m.Raft.Applied() <= m.current.Index:
		return false
	case len(m.orders) > 0:
		return true
	case m.diskFull:
		return m.grown >= min(m.SnapshotAfter/16, 1<<20)
	case m.mayDiscard() && m.Clock.Now-m.takenAt >= m.Retention/4:
		return true
	default:
		// A large state is not written again for a small change, so the cost stays in proportion.
		return m.grown >= max(m.SnapshotAfter, m.current.Size)
	}
}

// Flush begins a snapshot if one is due. The ledger must be at Raft's applied index.
func (m *Manager) Flush() {
	if m.draft != nil || m.ready != nil || m.Clock.Now < m.notBefore || !m.due() {
		return
	}
	unchanged := m.Ledger.LastCommand() <= m.current.Index && covers(m.current)
	if unchanged || m.mayDiscard() {
		m.copyForward(unchanged && m.current.HasState)
	} else if client, found := m.Feed.Mark(m.Deadline); found {
		m.freeze(true).client, m.problem = client, ""
	} else {
		m.noSource()
	}
}

func (m *Manager) noSource() {
	m.notBefore = m.Clock.Now + m.ElectionTimeout
	if m.Ledger.App() == "" {
		m.problem = "the log keeps growing, because no replica has ever given a snapshot; run one, or set log.retention"
	} else {
		m.problem = "no replica on this node gives snapshots, so it compacts only under its peers'"
		m.fetchFromNextPeer()
	}
	m.failOrders(ipc.Errorf(ipc.Refused, "no replica on this node can give its state; start the app here, or ask a node where it runs"))
}

// Take answers an operator once there is a snapshot at the applied index or later.
func (m *Manager) Take(asker effects.Asker, timeout time.Duration) {
	switch {
	case m.Raft.Applied() <= m.current.Index && m.current.File == m.onDisk:
		m.Out.ReplyIndex(asker, m.current.Index, false)
	case len(m.orders) >= ipc.MaxConnections:
		m.Out.Fail(asker, ipc.Errorf(ipc.Busy, "too many snapshot requests are waiting"))
	default:
		m.orders, m.notBefore = append(m.orders, order{asker, m.Raft.Applied(), m.Clock.Now + timeout}), 0
	}
}

func (m *Manager) failOrders(cause *ipc.Error) {
	for _, waiting := range m.orders {
		m.Out.Fail(waiting.asker, cause)
	}
	m.orders = nil
}

// Stop answers the operators that wait, because the daemon is about to exit.
func (m *Manager) Stop() { m.failOrders(ipc.Stopping()) }

// Tick ends what has stopped making progress.
func (m *Manager) Tick() {
	now := m.Clock.Now
	m.orders = slices.DeleteFunc(m.orders, func(waiting order) bool {
		if now >= waiting.deadline {
			m.Out.Fail(waiting.asker, ipc.Errorf(ipc.Timeout, "the snapshot was not finished in time; it may still be"))
		}
		return now >= waiting.deadline
	})
	m.loans = slices.DeleteFunc(m.loans, func(l loan) bool { return now-l.used > m.Patience })
	m.removeFormer()

	d := m.draft
	if d == nil {
		return
	}
	if d.writing > 0 || d.client != 0 && m.Feed.Approaching(d.client, d.snapshot.Index) {
		d.progressed = now
	}
	if now-d.progressed > m.Deadline {
		m.abandon("it made no progress for " + m.Deadline.String())
	} else if d.peer != 0 {
		m.retryFetch(d)
	}
}

// promote makes a finished snapshot the one in force.
func (m *Manager) promote(snapshot feed.Snapshot) {
	if m.current.File != 0 {
		m.former = append(m.former, m.current.Snapshot)
	}
	m.current, m.problem, m.takenAt, m.compactedAt = snapshot, "", m.Clock.Now, consensus.LongAgo
}
