package server

import (
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"raftsidecar/internal/outbox"
)

// quietTime is how long a closing connection must have sent nothing before its socket is closed.
const quietTime = 100 * time.Millisecond

// Conn is one client. Its methods may be called from any goroutine, also after it has closed.
type Conn struct {
	id      uint64
	server  *Server
	socket  *net.UnixConn
	raw     syscall.RawConn
	outbox  *outbox.Outbox
	done    chan struct{}
	drained chan struct{} // wakes the reader

	mu       sync.Mutex
	counted  int       // this connection's share of server.backlog
	since    time.Time // when that last rose from zero
	closesAt time.Time // zero until Close
	aborted  bool

	notifying sync.Mutex // held across Drained, so that it never runs beside Opened or Closed
	notify    bool
	missed    bool // a backlog went while notify was off
}

func newConn(server *Server, socket net.Conn, id uint64) (c *Conn, err error) {
	unixSocket, ok := socket.(*net.UnixConn)
	if !ok {
		return nil, errors.New("not a Unix socket")
	}
	c = &Conn{id: id, server: server, socket: unixSocket, done: make(chan struct{}), drained: make(chan struct{}, 1)}
	if c.raw, err = unixSocket.SyscallConn(); err != nil {
		return nil, err
	}
	c.outbox, err = outbox.New(unixSocket, c.onDrained)
	return c, err
}

// ID counts the server's connections from 1.
func (c *Conn) ID() uint64 { return c.id }

// Done is closed once the connection takes no more frames: after Close, or when the client is
// found to have gone. A handler that blocks should watch it.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Send writes or queues a copy of whole frames, and gives the bytes that the client has yet to
// take. It never blocks and never calls the handler. After Close it drops the frames.
func (c *Conn) Send(frames []byte) (backlog int) {
	c.mu.Lock()
	if c.closesAt.IsZero() {
		c.count(c.outbox.Send(frames))
	}
	backlog = c.counted
	c.mu.Unlock()
	if backlog > 0 && c.server.backlog.Load() > c.server.limits.backlogBytes {
		c.server.shed()
	}
	return backlog
}

// Close ends the connection once the client has taken what was sent, or after a deadline. It never
// blocks.
func (c *Conn) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closesAt.IsZero() {
		return
	}
	now := time.Now()
	c.closesAt = now.Add(c.server.limits.drainTime)
	close(c.done)
	_ = c.socket.SetReadDeadline(now) // wakes the reader
	_ = c.socket.SetWriteDeadline(c.closesAt)
	if c.outbox.Backlog() == 0 {
		_ = c.socket.CloseWrite()
	}
}

func (c *Conn) closing() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// abort closes the connection and drops its backlog, by making the write that is under way fail.
func (c *Conn) abort() {
	c.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.aborted = true
	c.count(0)
	_ = c.socket.SetWriteDeadline(time.Now())
}

func (c *Conn) count(backlog int) {
	if c.counted == 0 && backlog > 0 {
		c.since = time.Now()
	}
	if backlog != c.counted {
		c.server.backlog.Add(int64(backlog - c.counted))
		c.counted = backlog
	}
}

func (c *Conn) recount() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.aborted {
		c.count(c.outbox.Backlog())
	}
	return c.counted
}

func (c *Conn) backloggedFor() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.since)
}

func (c *Conn) onDrained() {
	if c.outbox.Failed() {
		c.Close()
	}
	// Nothing is sent after Close, so a backlog that is then empty stays empty.
	closing := c.closing()
	if c.recount() == 0 && closing {
		_ = c.socket.CloseWrite()
	}
	select {
	case c.drained <- struct{}{}:
	default:
	}
	if closing {
		return
	}
	c.notifying.Lock()
	defer c.notifying.Unlock()
	if c.missed = !c.notify; c.notify {
		c.server.handler.Drained(c)
	}
}

func (c *Conn) notifyDrained(on bool) {
	c.notifying.Lock()
	defer c.notifying.Unlock()
	if c.notify = on; on && c.missed {
		c.server.handler.Drained(c)
	}
}

// linger closes the socket, but first discards what the client is still sending. Otherwise its
// write would fail, and it might never read the event that says why.
func (c *Conn) linger() {
	c.Close()
	discard := takeBuffer(0)
	defer discard.recycle()
	for time.Now().Before(c.closesAt) {
		_ = c.socket.SetReadDeadline(time.Now().Add(quietTime))
		_, err := c.socket.Read(discard.data[:cap(discard.data)])
		timeout, ok := errors.AsType[net.Error](err)
		if err != nil && (!ok || !timeout.Timeout() || c.outbox.Backlog() == 0) {
			break
		}
	}
	for c.outbox.Backlog() > 0 {
		<-c.drained // the write deadline bounds this
	}
	c.recount()
	_ = c.socket.Close()
}
