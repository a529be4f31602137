package feed

import (
	"raftsidecar/consensus/disk"
	"raftsidecar/ipc"
)

// restore is a snapshot on its way to a replica.
type restore struct {
	snapshot disk.Snapshot
	offset   uint64 // in the app's state
}

// wayPastFloor says how a subscriber gets over what the log has discarded: by skipping to an index
// because it would have been sent nothing, by a restore, or not at all.
func (f *Feed) wayPastFloor(s *subscription) (skipTo uint64, byRestore bool, err *ipc.Error) {
	floor, snapshot := f.Raft.Floor(), f.Snapshot()
	switch {
	case s.sent >= floor.Index:
		return s.sent, false, nil
	case s.sent >= snapshot.LastCommand || s.span.Low > floor.HighTime:
		return floor.Index, false, nil
	case s.replica && snapshot.HasState:
		return 0, true, nil
	}
	return 0, false, ipc.Errorf(ipc.Compacted, "this node's log now starts at index %d, and commands after %d have been discarded; subscribe after %d", floor.Index+1, s.sent, floor.Index)
}

func (f *Feed) passFloor(s *subscription) (more bool) {
	skipTo, byRestore, err := f.wayPastFloor(s)
	switch {
	case err != nil:
		f.Out.Counters.Refusals[err.Code]++
		f.Out.Event(s.client, ipc.ClosedEvent{Scope: ipc.ScopeSubscription, Error: err})
		f.Unsubscribe(s.client)
		return false
	case byRestore:
		s.restoring, s.marker, s.progressed = &restore{snapshot: f.Snapshot().Snapshot}, 0, f.Clock.Now
	default:
		if s.marker < skipTo {
			s.marker = 0
		}
		f.sendEntries(s, nil, skipTo)
	}
	return true
}

func (f *Feed) readRestore(s *subscription) {
	r := s.restoring
	stateBytes := r.snapshot.Size - r.snapshot.MetaSize
	if stateBytes == 0 {
		f.sendRestore(s, nil, true)
		return
	}
	s.reading = true
	job := disk.Job{Kind: disk.ReadSnapshot, File: r.snapshot.File, Offset: r.snapshot.MetaSize + r.offset, MaxBytes: f.ChunkBytes}
	f.Out.Run(job, func(result disk.Result) {
		s.reading = false
		if result.Err != nil {
			s.restoring = nil // it was too slow for that file, and starts again on the current one
		} else if !s.closed {
			f.sendRestore(s, result.Data, r.offset+uint64(len(result.Data)) == stateBytes)
		}
	})
}

func (f *Feed) sendRestore(s *subscription, data []byte, done bool) {
	r := s.restoring
	f.Out.Event(s.client, ipc.RestoreEvent{Index: r.snapshot.Index, Offset: r.offset, Data: data, Done: done})
	r.offset, s.progressed = r.offset+uint64(len(data)), f.Clock.Now
	if done {
		f.Out.Counters.Restores++
		s.restoring, s.sent, s.goal = nil, r.snapshot.Index, max(s.goal, r.snapshot.Index)
	}
}
