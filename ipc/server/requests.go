package server

import (
	"slices"

	"raftsidecar/ipc"
)

// deliver hands on the buffer's whole frames, and keeps the rest. It reports whether to go on.
func (r *reader) deliver() bool {
	b := r.buffer
	rest := b.data
	var fatal *ipc.Error
	for fatal == nil && !r.conn.closing() {
		frame, after, ok := ipc.NextFrame(rest)
		if !ok {
			if len(rest) >= ipc.LengthBytes && ipc.FrameLength(rest) > ipc.MaxFrameBytes {
				fatal = ipc.FrameTooLarge(ipc.FrameLength(rest))
			}
			break
		}
		rest, r.waited = after, 0
		if fatal = r.decode(frame); len(b.requests) == b.batchSize() {
			r.handOver()
		}
	}
	r.handOver()
	switch {
	case fatal != nil:
		r.end(fatal)
	case len(rest) == 0:
		r.dropBuffer()
	case len(rest) < len(b.data):
		b.data = b.data[:copy(b.data, rest)]
	}
	return !r.conn.closing()
}

// decode adds a request to the batch, or refuses it. It gives an error that ends the connection.
func (r *reader) decode(frame []byte) *ipc.Error {
	b := r.buffer
	b.requests = append(b.requests, ipc.Request{})
	last := len(b.requests) - 1
	refusal := ipc.DecodeRequest(frame, &b.requests[last])
	if refusal == nil {
		if refusal = r.admit(b.requests[last].Op); refusal == nil {
			return nil
		}
	}
	id := b.requests[last].ID
	b.requests = slices.Delete(b.requests, last, last+1)
	if id == ipc.NoID {
		return refusal
	}
	r.conn.Send(ipc.AppendError(nil, id, refusal))
	r.conn.server.handler.Rejected(r.conn, refusal.Code)
	return nil
}

func (r *reader) admit(op ipc.Op) *ipc.Error {
	switch {
	case op == ipc.OpHello && r.greeted:
		return ipc.Errorf(ipc.BadRequest, "this connection has already said hello")
	case op != ipc.OpHello && !r.greeted:
		return ipc.Errorf(ipc.BadRequest, "send hello before %s", op)
	case op.ForOperators() && !r.isOperator():
		return ipc.Errorf(ipc.Forbidden, "%s is for operators: run it as the daemon's user or as root", op)
	}
	r.greeted, r.subscribed = true, r.subscribed || op == ipc.OpSubscribe
	return nil
}

func (r *reader) isOperator() (allowed bool) {
	_ = r.conn.raw.Control(func(fd uintptr) {
		user, err := peerUser(fd)
		allowed = err == nil && slices.Contains(r.limits.operators, user)
	})
	return allowed
}

func (r *reader) handOver() {
	b := r.buffer
	if len(b.requests) > 0 && !r.conn.closing() {
		r.conn.server.handler.Requests(r.conn, b.requests)
	}
	clear(b.requests)
	b.requests = b.requests[:0]
}
