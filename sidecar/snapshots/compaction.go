package snapshots

import (
	"math"
	"slices"

	"raftsidecar/consensus/disk"
)

// Followers and subscribers that are making progress hold back compaction up to this much log, or
// several snapshots' worth if that is more. Past it they start again from a snapshot.
const heldBytes = 1 << 30

// FillWrite adds to w a snapshot that is ready and any compaction, and reports whether it did.
func (m *Manager) FillWrite(w *disk.Write) bool {
	if m.ready != nil && m.ready.Index <= min(m.Raft.Durable(), m.Raft.Applied()) {
		adopted := m.ready.Snapshot
		w.Adopt = &adopted
		m.promote(*m.ready)
		m.ready = nil
	}
	if w.Install == nil && (w.Adopt != nil || m.current.File == m.onDisk) {
		w.Compact = m.compaction()
	}
	return w.Adopt != nil || w.Compact != nil
}

func (m *Manager) compaction() *disk.Compaction {
	if m.Clock.Now-m.compactedAt < m.Patience/4 || m.Raft.Floor().Index >= m.current.Index || !covers(m.current) && !m.mayDiscard() {
		return nil
	}
	m.compactedAt = m.Clock.Now
	c := &disk.Compaction{Through: m.current.Index, KeepSince: math.MaxInt64}
	if m.Retention > 0 {
		c.KeepSince = m.Clock.Wall - m.Retention.Milliseconds()
	}
	if m.diskFull {
		return c
	}
	// Some log stays under the snapshot, so that a short absence does not cost a transfer.
	if !m.mayDiscard() {
		c.KeepBytes = m.SnapshotAfter
	}
	if m.logBytes <= c.KeepBytes {
		return nil
	}
	c.WantedBytes = max(heldBytes, 4*m.current.Size)
	m.wanted(func(index, _ uint64) {
		if index > m.Raft.Floor().Index && (c.Wanted == 0 || index < c.Wanted) {
			c.Wanted = index
		}
	})
	return c
}

// wanted calls want with each index from which the log is in use, and the snapshot file before it.
func (m *Manager) wanted(want func(index, file uint64)) {
	m.Feed.Wanted(want)
	for _, l := range m.loans {
		want(l.snapshot.Index+1, l.snapshot.File)
	}
	for _, follower := range m.Raft.Followers() {
		if follower.Alive && follower.Idle < m.Patience {
			want(follower.Match+1, 0)
		}
	}
}

// Written takes the state of the disk after a write.
func (m *Manager) Written(state disk.State) {
	m.logBytes, m.onDisk = state.LogBytes, state.Snapshot.File
	m.orders = slices.DeleteFunc(m.orders, func(waiting order) bool {
		if waiting.index <= state.Snapshot.Index {
			m.Out.ReplyIndex(waiting.asker, state.Snapshot.Index, false)
		}
		return waiting.index <= state.Snapshot.Index
	})
}

// LogBytes gives the size of the log on disk.
func (m *Manager) LogBytes() uint64 { return m.logBytes }

// removeFormer waits until the catalog names the current file, so a crash finds the one it names.
func (m *Manager) removeFormer() {
	if len(m.former) == 0 || m.onDisk != m.current.File {
		return
	}
	var used []uint64
	m.wanted(func(_, file uint64) { used = append(used, file) })
	m.former = slices.DeleteFunc(m.former, func(snapshot disk.Snapshot) bool {
		if slices.Contains(used, snapshot.File) {
			return false
		}
		m.remove(snapshot.File)
		return true
	})
}
