package snapshots

import (
	"fmt"
	"hash/crc32"
	"time"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/effects"
)

// draft is a snapshot file that is being written.
type draft struct {
	snapshot   disk.Snapshot // Size and Checksum cover what has been written so far
	meta       Meta
	grown      uint64 // how much of Manager.grown it covers
	writing    int    // jobs under way
	complete   bool   // its last chunk has been given to the disk
	progressed time.Duration

	client uint64 // the replica that it comes from

	peer    quorum.ID // or the peer
	fetched fetch
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (m *Manager) newDraft() *draft {
	m.draft = &draft{snapshot: disk.Snapshot{File: m.Random.Uint64()>>1 | 1}, grown: m.grown, progressed: m.Clock.Now}
	return m.draft
}

// freeze begins a draft at the applied index, with the daemon's own state.
func (m *Manager) freeze(hasState bool) *draft {
	d, at := m.newDraft(), m.Raft.Checkpoint()
	d.meta = Meta{End: at.End, Config: at.Config, HasState: hasState, LastCommand: m.Ledger.LastCommand(), Ledger: m.Ledger.Freeze()}
	encoded := d.meta.encode()
	d.meta.Ledger = nil
	d.snapshot.Index, d.snapshot.Term, d.snapshot.HighTime = at.End.Index, at.End.Term, m.Ledger.HighTime()
	d.snapshot.MetaSize = uint64(len(encoded))
	m.write(d, encoded, false, nil)
	return d
}

// write adds data, which is then the disk's, and calls then once it has been taken. If the draft
// has been given up by then, ok is false.
func (m *Manager) write(d *draft, data []byte, last bool, then func(ok bool)) {
	job := disk.Job{Kind: disk.WriteSnapshot, File: d.snapshot.File, Offset: d.snapshot.Size, Data: data, Finish: last}
	d.snapshot.Size += uint64(len(data))
	d.snapshot.Checksum = crc32.Update(d.snapshot.Checksum, castagnoli, data)
	d.writing, d.complete, d.progressed = d.writing+1, last, m.Clock.Now
	m.Out.Run(job, func(result disk.Result) {
		d.writing--
		if m.draft == d && result.Err != nil {
			m.abandon(result.Err.Error())
		}
		ok := m.draft == d
		if ok && last {
			m.finish(d)
		}
		if then != nil {
			then(ok)
		}
	})
}

func (m *Manager) finish(d *draft) {
	if d.peer != 0 {
		m.finishFetch(d)
		return
	}
	m.Out.Counters.SnapshotsTaken++
	m.Out.Logf(effects.Debug, "took a snapshot at index %d, of %d bytes", d.snapshot.Index, d.snapshot.Size)
	m.keep(d)
}

// keep ends a draft, which becomes the snapshot in force once the log is durable that far.
func (m *Manager) keep(d *draft) {
	finished := describe(d.snapshot, d.meta)
	m.dropReady()
	m.draft, m.ready, m.grown = nil, &finished, m.grown-min(m.grown, d.grown)
}

func (m *Manager) dropReady() {
	if m.ready != nil {
		m.remove(m.ready.File)
		m.ready = nil
	}
}

func (m *Manager) abandon(why string) {
	d := m.draft
	m.Out.Counters.SnapshotsFailed++
	m.Out.Logf(effects.Warn, "gave up a snapshot at index %d: %s", d.snapshot.Index, why)
	m.Feed.Unmark(d.client, true)
	m.discard()
	if d.client == 0 {
		m.notBefore = m.Clock.Now + m.Patience
	}
	if d.fetched.needed {
		m.needAgainAt = m.notBefore
	}
}

func (m *Manager) discard() {
	m.Feed.Unmark(m.draft.client, false)
	if m.draft.snapshot.Size > 0 {
		m.remove(m.draft.snapshot.File)
	}
	m.draft = nil
}

func (m *Manager) remove(file uint64) {
	m.Out.Run(disk.Job{Kind: disk.RemoveSnapshot, File: file}, func(disk.Result) {})
}

// copyForward makes a snapshot with no replica's help: with the app's state from the current one,
// which no command has changed since, or with none.
func (m *Manager) copyForward(withState bool) {
	d, source := m.freeze(withState), m.current.Snapshot
	var copyFrom func(offset uint64)
	copyFrom = func(offset uint64) {
		if !withState || offset == source.Size {
			m.write(d, nil, true, nil)
			return
		}
		m.Out.Run(disk.Job{Kind: disk.ReadSnapshot, File: source.File, Offset: offset, MaxBytes: m.ChunkBytes}, func(result disk.Result) {
			if m.draft == d && result.Err != nil {
				m.abandon(result.Err.Error())
			} else if m.draft == d {
				m.write(d, result.Data, false, func(ok bool) {
					if ok {
						copyFrom(offset + uint64(len(result.Data)))
					}
				})
			}
		})
	}
	copyFrom(source.MetaSize)
}

// Upload takes a piece of a replica's state.
func (m *Manager) Upload(asker effects.Asker, chunk *ipc.Request) {
	const maxWriting = 4
	d := m.draft
	if d == nil || d.client != asker.Client || d.snapshot.Index != chunk.Index || d.complete {
		m.Out.Fail(asker, notWanted(chunk.Index))
		return
	}
	switch offset := d.snapshot.Size - d.snapshot.MetaSize; {
	case chunk.Decline != "":
		m.Out.Reply(asker, nil)
		m.abandon(fmt.Sprintf("the replica declined: %.200q", chunk.Decline))
	case chunk.Offset != offset:
		m.Out.Fail(asker, ipc.Errorf(ipc.BadRequest, "the next offset of this snapshot is %d, not %d", offset, chunk.Offset))
	case d.writing >= maxWriting:
		m.Out.Fail(asker, ipc.Errorf(ipc.Busy, "wait for the reply to one chunk before sending the next"))
	default:
		m.write(d, append([]byte(nil), chunk.Data...), chunk.Done, func(ok bool) {
			if ok {
				m.Out.Reply(asker, nil)
			} else {
				m.Out.Fail(asker, notWanted(d.snapshot.Index))
			}
		})
	}
}

func notWanted(index uint64) *ipc.Error {
	return ipc.Errorf(ipc.Refused, "no snapshot at index %d is wanted from this connection now; drop it", index)
}

// Disconnected gives up the draft of a client that has gone, unless all of it has come.
func (m *Manager) Disconnected(client uint64) {
	if m.draft != nil && m.draft.client == client && !m.draft.complete {
		m.discard()
	}
}
