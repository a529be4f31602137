package feed

import (
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
)

// An event is at most about this share of the window, so that a reply never waits long behind one.
const eventsInWindow = 16

// Flush sends each subscriber what it has room for. It reports whether some could take more as soon
// as their sockets have this.
func (f *Feed) Flush() (more bool) {
	for _, s := range f.subscriptions {
		more = f.push(s) || more
	}
	return more
}

func (f *Feed) push(s *subscription) (more bool) {
	if s.marker != 0 && s.sent == s.marker {
		f.Out.Event(s.client, ipc.SnapshotRequestEvent{Index: s.marker})
		s.marker = 0
	}
	end := f.Raft.Applied()
	if s.marker != 0 {
		end = s.marker
	}
	if s.sent >= end || s.reading || !f.hasRoom(s) || s.nextLarge && !f.roomForLarge() {
		return false
	}
	if s.restoring != nil {
		f.readRestore(s)
		return false
	}
	if s.sent < f.Raft.Floor().Index {
		return f.passFloor(s)
	}
	tail := f.Raft.Tail(s.sent + 1)
	if len(tail) == 0 {
		f.readCold(s, min(end, f.Raft.ColdEnd()))
		return false
	}
	count, size := 0, 0
	for ; count < len(tail) && tail[count].Last() <= end; count++ {
		if size += len(tail[count]); count > 0 && size > f.WindowBytes/eventsInWindow {
			break
		}
	}
	return f.sendEntries(s, tail[:count], tail[count-1].Last()) && (s.sent < end || s.marker != 0)
}

// hasRoom does not rely on applied alone, which a client could send without reading anything.
func (f *Feed) hasRoom(s *subscription) bool {
	return (s.unread < f.WindowBytes || s.restoring != nil) && f.Out.Unsent(s.client) == 0
}

func (f *Feed) readCold(s *subscription, through uint64) {
	s.reading = true
	job := disk.Job{Kind: disk.ReadLog, From: s.sent + 1, Through: through, Span: s.span, MaxBytes: f.ChunkBytes / 2}
	f.Out.Run(job, func(result disk.Result) {
		s.reading = false
		if result.Err == nil && !s.closed {
			f.sendEntries(s, result.Records, result.Through)
		}
	})
}

// sendEntries reports whether there was room to.
func (f *Feed) sendEntries(s *subscription, records []record.Record, through uint64) bool {
	if s.nextLarge = !f.reserve(s, records); s.nextLarge {
		return false
	}
	frames := f.Out.Frames(s.client)
	if frames == nil {
		s.sent = through
		return true
	}
	var builder ipc.EntriesBuilder
	out := builder.Begin(*frames)
	for _, next := range records {
		if next.Kind() == record.Commands {
			out = builder.Add(out, next, s.sent, s.span)
		}
	}
	out = builder.End(out, through)
	sent := flight{through, len(out) - len(*frames)}
	*frames = out

	if s.applied == s.sent {
		s.progressed = f.Clock.Now // it has had nothing to do until now
	}
	s.sent, s.unread = through, s.unread+sent.bytes
	// Small events share an entry, which bounds the list.
	if last := len(s.window) - 1; last >= 0 && s.window[last].bytes < f.WindowBytes/256 {
		s.window[last] = flight{through, s.window[last].bytes + sent.bytes}
	} else {
		s.window = append(s.window, sent)
	}
	return true
}
