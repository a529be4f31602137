package effects

import "raftsidecar/ipc"

// Counters are the node's, since its start.
type Counters = ipc.Counters

// Refusals counts errors by their code.
type Refusals = map[ipc.Code]uint64

// Asker names a request, so that it can be answered later. An answer to a client that has gone is
// dropped.
type Asker struct {
	Client uint64
	ID     int64
}

type client struct {
	id      uint64
	frames  []byte
	dirty   bool
	backlog int
	closing bool
}

// Open makes a client known.
func (b *Buffer) Open(id uint64) { b.clients[id] = &client{id: id} }

// Forget drops a client whose connection has closed.
func (b *Buffer) Forget(id uint64) { delete(b.clients, id) }

// Drained says that a client's socket has taken all that was sent.
func (b *Buffer) Drained(id uint64) {
	if c := b.clients[id]; c != nil {
		c.backlog = 0
	}
}

// Connected reports whether a client can still be answered.
func (b *Buffer) Connected(id uint64) bool {
	c := b.clients[id]
	return c != nil && !c.closing
}

// Unsent gives the bytes that a client's socket did not take when they were flushed.
func (b *Buffer) Unsent(id uint64) int {
	if c := b.clients[id]; c != nil {
		return c.backlog
	}
	return 0
}

// Frames gives a client's output, to append whole frames to. It is nil if the client has gone.
func (b *Buffer) Frames(id uint64) *[]byte {
	c := b.clients[id]
	if c == nil || c.closing {
		return nil
	}
	if !c.dirty {
		c.dirty, c.frames = true, b.takeSpare()
		b.dirtyClients = append(b.dirtyClients, c)
	}
	return &c.frames
}

// ReplyIndex answers with an index.
func (b *Buffer) ReplyIndex(to Asker, index uint64, duplicate bool) {
	if frames := b.Frames(to.Client); frames != nil {
		*frames = ipc.AppendIndexReply(*frames, to.ID, index, duplicate)
	}
}

// Reply answers with one of package ipc's replies, or with no fields.
func (b *Buffer) Reply(to Asker, body any) {
	if frames := b.Frames(to.Client); frames != nil {
		*frames = ipc.AppendReply(*frames, to.ID, body)
	}
}

// Fail answers with an error.
func (b *Buffer) Fail(to Asker, err *ipc.Error) {
	if frames := b.Frames(to.Client); frames != nil {
		b.Counters.Refusals[err.Code]++
		*frames = ipc.AppendError(*frames, to.ID, err)
	}
}

// Event sends one of package ipc's events.
func (b *Buffer) Event(id uint64, event any) {
	if frames := b.Frames(id); frames != nil {
		*frames = ipc.AppendEvent(*frames, event)
	}
}

// Close tells a client why, and ends its connection.
func (b *Buffer) Close(id uint64, cause *ipc.Error) {
	if b.Connected(id) {
		b.Event(id, ipc.ClosedEvent{Scope: ipc.ScopeConnection, Error: cause})
		b.clients[id].closing = true
	}
}

// HasReplies reports whether anything is queued for a client.
func (b *Buffer) HasReplies() bool { return len(b.dirtyClients) > 0 }

// FlushClients hands the host what is queued for clients.
func (b *Buffer) FlushClients() {
	for i, c := range b.dirtyClients {
		c.backlog = b.Host.SendClient(c.id, c.frames)
		b.giveSpare(c.frames)
		c.frames, c.dirty, b.dirtyClients[i] = nil, false, nil
		if c.closing {
			b.Host.CloseClient(c.id)
		}
	}
	b.dirtyClients = b.dirtyClients[:0]
}
