package server

import (
	"errors"
	"os"
	"syscall"
	"time"

	"raftsidecar/internal/nowait"
	"raftsidecar/ipc"
)

// reader turns one connection's bytes into requests. It holds a buffer only while it has bytes, so
// an idle connection costs no more than its goroutine.
type reader struct {
	conn    *Conn
	limits  *limits
	budget  *budget
	tryRead func(fd uintptr) bool // made once, so that a read allocates nothing

	buffer *buffer // nil when there are no bytes
	share  share
	// oneFrame stops reads at the end of the current frame, so that the buffer can then be freed.
	oneFrame bool
	ended    bool          // the client has closed, or the read has failed
	timed    bool          // a read deadline is set
	waited   time.Duration // for the rest of the current frame

	greeted, subscribed bool
}

func newReader(c *Conn) *reader {
	r := &reader{conn: c, limits: &c.server.limits, budget: &c.server.budget}
	r.tryRead = r.readReady
	return r
}

func (r *reader) run() {
	defer r.dropBuffer()
	for r.awaitClient() && r.makeRoom() && r.read() && r.deliver() {
	}
}

// awaitClient stops taking requests from a client that does not take its replies. A frame that has
// begun is finished first, so that no buffer is held during the wait.
func (r *reader) awaitClient() bool {
	limit := r.limits.replyBytes
	if r.subscribed {
		limit += ipc.MaxEventBytes
	}
	for r.conn.outbox.Backlog() > limit {
		if r.buffer != nil {
			r.oneFrame = true
			break
		}
		select {
		case <-r.conn.drained:
		case <-r.conn.done:
			return false
		}
	}
	return true
}

// makeRoom doubles a buffer that one frame has filled.
func (r *reader) makeRoom() bool {
	if r.buffer == nil || len(r.buffer.data) < cap(r.buffer.data) {
		return true
	}
	class := r.buffer.class + 1
	if class > freeClass && !r.budget.grow(&r.share, classBytes(class), r.conn.done) {
		return false
	}
	r.moveTo(class)
	r.oneFrame = true
	return true
}

func (r *reader) moveTo(class int) {
	next := takeBuffer(class)
	if r.buffer != nil {
		next.data = append(next.data, r.buffer.data...)
		r.buffer.recycle()
	}
	r.buffer = next
}

func (r *reader) dropBuffer() {
	if r.buffer != nil {
		r.buffer.recycle()
	}
	r.buffer, r.oneFrame = nil, false
	r.budget.release(&r.share)
}

// read waits for bytes. Inside a frame it counts the time, in steps, so that a pause of the daemon
// itself is not held against the client.
func (r *reader) read() bool {
	step := r.limits.contendedFrameTime / 4
	for {
		var began time.Time
		if r.buffer != nil {
			began, r.timed = time.Now(), true
			_ = r.conn.socket.SetReadDeadline(began.Add(step))
		} else if r.timed {
			r.timed = false
			_ = r.conn.socket.SetReadDeadline(time.Time{})
		}
		// Checked after the deadline is set, which may have undone the one that Close sets.
		if r.conn.closing() {
			return false
		}
		err := r.conn.raw.Read(r.tryRead)
		if r.ended || err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return false
		}
		if r.timed {
			r.waited += min(time.Since(began), step)
			if cause := r.overdue(); cause != nil {
				r.end(cause)
				return false
			}
		}
		if err == nil {
			return true
		}
	}
}

func (r *reader) overdue() *ipc.Error {
	switch {
	case r.waited >= r.limits.frameTime:
		return ipc.Errorf(ipc.Timeout, "a frame was still not whole after %v", r.limits.frameTime)
	case r.waited >= r.limits.contendedFrameTime && r.buffer.class > freeClass && r.budget.contended():
		return ipc.Errorf(ipc.Busy, "a frame was still not whole after %v, and others need its memory", r.limits.contendedFrameTime)
	default:
		return nil
	}
}

// readReady makes one read that does not block. It reports false if there was nothing to read.
func (r *reader) readReady(fd uintptr) bool {
	if r.buffer == nil || r.buffer.class < bulkClass && !r.oneFrame {
		if r.budget.offer(&r.share, classBytes(bulkClass)) {
			r.moveTo(bulkClass)
		} else if r.buffer == nil {
			r.moveTo(0)
		}
	}
	data := r.buffer.data
	end := cap(data)
	if r.oneFrame {
		end = ipc.LengthBytes
		if len(data) >= ipc.LengthBytes {
			end = min(cap(data), ipc.LengthBytes+int(ipc.FrameLength(data)))
		}
	}
	size, err := nowait.Read(fd, data[len(data):end])
	for errors.Is(err, syscall.EINTR) {
		size, err = nowait.Read(fd, data[len(data):end])
	}
	if !errors.Is(err, syscall.EAGAIN) {
		r.buffer.data, r.ended = data[:len(data)+max(size, 0)], size <= 0
		return true
	}
	if len(data) == 0 {
		r.dropBuffer()
	} else if r.buffer.class > freeClass && len(data) < smallestBytes {
		r.moveTo(0)
		r.budget.release(&r.share)
	}
	return false
}

// end tells the client why its connection ends.
func (r *reader) end(cause *ipc.Error) {
	r.conn.Send(closedEvent(cause))
	r.conn.Close()
	r.conn.server.handler.Rejected(r.conn, cause.Code)
}
