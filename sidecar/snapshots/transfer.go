package snapshots

import (
	"math"
	"slices"
	"time"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/wire"
)

// fetch is the state of a draft that comes from a peer. The receiver asks for each chunk, so it
// sets the pace and the sender keeps almost nothing.
type fetch struct {
	needed  bool // the leader's log no longer reaches this node's
	source  disk.Snapshot
	term    uint64
	meta    []byte
	waiting bool // for the disk, before it asks for more
	askedAt time.Duration
	retries int
}

// loan is a snapshot that a peer is fetching. It holds the file, and the log after it.
type loan struct {
	peer     quorum.ID
	snapshot disk.Snapshot
	used     time.Duration
	reading  bool
}

// Need fetches the leader's snapshot, because its log no longer has what this node lacks.
func (m *Manager) Need(leader quorum.ID) {
	if d := m.draft; d != nil {
		silent := m.Clock.Now-d.progressed > 4*m.ElectionTimeout
		if d.fetched.needed && (d.peer == leader || !silent) {
			return
		}
		m.discard()
	}
	if m.Clock.Now >= m.needAgainAt {
		m.beginFetch(leader, true)
	}
}

func (m *Manager) fetchFromNextPeer() {
	peers := slices.DeleteFunc(slices.Clone(m.Raft.Config().Members), func(member quorum.Member) bool { return member.ID == m.ID })
	if len(peers) > 0 {
		m.nextPeer++
		m.beginFetch(peers[m.nextPeer%len(peers)].ID, false)
	}
}

func (m *Manager) beginFetch(peer quorum.ID, needed bool) {
	d := m.newDraft()
	d.peer, d.fetched.needed = peer, needed
	m.ask(d)
}

func (m *Manager) ask(d *draft) {
	request := wire.Fetch{Ticket: d.snapshot.File, File: d.fetched.source.File, Offset: d.snapshot.Size, After: m.current.Index, Through: m.Raft.Applied()}
	if d.fetched.needed {
		request.After, request.Through = m.Raft.Commit(), math.MaxUint64
	}
	d.fetched.askedAt, d.fetched.waiting = m.Clock.Now, false
	m.Out.Send(d.peer, request)
}

func (m *Manager) retryFetch(d *draft) {
	switch f := &d.fetched; {
	case d.complete || f.waiting:
	case d.snapshot.Size == 0 && !f.needed && m.Clock.Now-d.progressed > m.Patience:
		m.discard() // that peer may be down
	case m.Clock.Now-f.askedAt >= 2*m.ElectionTimeout<<f.retries:
		f.retries = min(f.retries+1, 3) // the link may only be slow, and copies would make it slower
		m.ask(d)
	}
}

// Lend answers a peer's request for a chunk.
func (m *Manager) Lend(to quorum.ID, request wire.Fetch) {
	reply := wire.Chunk{Ticket: request.Ticket, Offset: request.Offset, Term: m.Raft.Term()}
	snapshot, found := m.find(request)
	if !found {
		m.Out.Send(to, reply)
		return
	}
	if slices.ContainsFunc(m.loans, func(l loan) bool { return l.peer == to && l.reading }) {
		return
	}
	setLoan := func(reading bool) {
		m.loans = slices.DeleteFunc(m.loans, func(l loan) bool { return l.peer == to })
		m.loans = append(m.loans, loan{to, snapshot, m.Clock.Now, reading})
	}
	setLoan(true)
	m.Out.Run(disk.Job{Kind: disk.ReadSnapshot, File: snapshot.File, Offset: request.Offset, MaxBytes: m.ChunkBytes}, func(result disk.Result) {
		setLoan(false)
		if result.Err == nil {
			reply.Snapshot, reply.Data = snapshot, result.Data
		}
		m.Out.Send(to, reply)
	})
}

func (m *Manager) find(request wire.Fetch) (disk.Snapshot, bool) {
	if request.File == 0 {
		index := m.current.Index
		return m.current.Snapshot, request.Offset == 0 && request.After < index && index <= request.Through
	}
	for _, snapshot := range append(slices.Clone(m.former), m.current.Snapshot) {
		if snapshot.File == request.File {
			return snapshot, request.Offset < snapshot.Size
		}
	}
	return disk.Snapshot{}, false
}

// Receive takes a chunk that this node asked for.
func (m *Manager) Receive(from quorum.ID, chunk wire.Chunk) {
	d := m.draft
	if d == nil || d.peer != from || d.snapshot.File != chunk.Ticket || d.snapshot.Size != chunk.Offset || d.complete {
		return
	}
	f := &d.fetched
	if chunk.Offset == 0 {
		f.source, f.term = chunk.Snapshot, chunk.Term
		d.snapshot.Index, d.snapshot.Term = f.source.Index, f.source.Term
		d.snapshot.HighTime, d.snapshot.MetaSize = f.source.HighTime, f.source.MetaSize
	}
	if len(chunk.Data) == 0 || chunk.Snapshot != f.source {
		m.discard() // the peer has none for us, or no longer has this one
		return
	}
	if missing := f.source.MetaSize - uint64(len(f.meta)); missing > 0 {
		f.meta = append(f.meta, chunk.Data[:min(missing, uint64(len(chunk.Data)))]...)
	}
	m.write(d, chunk.Data, d.snapshot.Size+uint64(len(chunk.Data)) >= f.source.Size, func(ok bool) {
		if ok && f.waiting && !d.complete {
			m.ask(d)
		}
	})
	// The next chunk travels while this one is written, but no more than that.
	if f.waiting = d.writing > 1; !f.waiting && !d.complete {
		m.ask(d)
	}
}

func (m *Manager) finishFetch(d *draft) {
	f := &d.fetched
	meta, err := decodeMeta(d.snapshot, f.meta)
	switch {
	case d.snapshot.Size != f.source.Size || d.snapshot.Checksum != f.source.Checksum:
		m.abandon("the peer's copy does not match its checksum")
		return
	case err != nil:
		m.abandon(err.Error())
		return
	case d.snapshot.Index <= m.current.Index:
		m.discard()
		return
	}
	if m.Raft.Holds(meta.End) {
		m.Out.Counters.SnapshotsFetched++
		d.meta = meta
		m.keep(d)
		m.Raft.Install(d.snapshot, meta.Checkpoint(), f.term)
		return
	}
	if err := m.Ledger.Thaw(meta.Ledger); err != nil {
		m.abandon(err.Error())
		return
	}
	m.Out.Counters.SnapshotsInstalled++
	m.Out.Logf(effects.Info, "caught up to index %d with a snapshot of %d bytes", d.snapshot.Index, d.snapshot.Size)
	m.Raft.Install(d.snapshot, meta.Checkpoint(), f.term)
	m.dropReady()
	m.draft, m.grown = nil, 0
	m.promote(describe(d.snapshot, meta))
	m.Installed()
}
