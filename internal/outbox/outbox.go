// Package outbox writes to a socket without ever waiting for it. It tries the write on the
// caller's thread, which saves a wake-up, and leaves only what did not fit to a goroutine.
package outbox

import (
	"errors"
	"net"
	"sync"
	"syscall"

	"raftsidecar/internal/nowait"
)

// Socket is a TCP or Unix connection.
type Socket interface {
	net.Conn
	syscall.Conn
}

// Outbox queues bytes for one socket. Its methods may be called from any goroutine. It sets no
// bound: its owner watches Backlog.
type Outbox struct {
	socket   Socket
	raw      syscall.RawConn
	drained  func()
	tryWrite func(fd uintptr) bool // made once, so that Send allocates nothing

	mu      sync.Mutex
	attempt []byte
	queue   [][]byte
	backlog int
	closing bool
	failed  bool
}

// New makes an Outbox. It calls drained, from a goroutine of its own and with no lock held, each
// time that a backlog has gone. A failed write closes the socket, so its reader learns of it.
func New(socket Socket, drained func()) (*Outbox, error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	o := &Outbox{socket: socket, raw: raw, drained: drained}
	o.tryWrite = func(fd uintptr) bool {
		// On any error the goroutine makes the write again, and deals with the outcome.
		if written, err := nowait.Write(fd, o.attempt); err == nil {
			o.attempt = o.attempt[written:]
		}
		return true
	}
	return o, nil
}

// Send writes or queues data, which the caller may then reuse. It returns the backlog in bytes.
func (o *Outbox) Send(data []byte) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failed || o.closing || len(data) == 0 {
		return o.backlog
	}
	if o.backlog == 0 {
		o.attempt = data
		err := o.raw.Write(o.tryWrite)
		data, o.attempt = o.attempt, nil
		if len(data) == 0 || errors.Is(err, net.ErrClosed) {
			return 0
		}
		go o.drain()
	}
	const gatherBytes = 64 << 10
	if last := len(o.queue) - 1; last >= 0 && len(o.queue[last])+len(data) <= gatherBytes {
		o.queue[last] = append(o.queue[last], data...)
	} else {
		o.queue = append(o.queue, append([]byte(nil), data...))
	}
	o.backlog += len(data)
	return o.backlog
}

// Backlog gives the number of bytes that the kernel has not taken yet.
func (o *Outbox) Backlog() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.backlog
}

// Failed reports whether a write has failed. The backlog was then dropped and the socket closed.
func (o *Outbox) Failed() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.failed
}

// CloseWhenDrained closes the socket once the backlog has gone. A write deadline bounds the wait.
func (o *Outbox) CloseWhenDrained() {
	o.mu.Lock()
	o.closing = true
	idle := o.backlog == 0
	o.mu.Unlock()
	if idle {
		_ = o.socket.Close()
	}
}

func (o *Outbox) drain() {
	o.mu.Lock()
	for o.backlog > 0 {
		next := o.queue[0]
		o.queue[0], o.queue = nil, o.queue[1:]
		o.mu.Unlock()
		_, err := o.socket.Write(next)
		o.mu.Lock()
		o.backlog -= len(next)
		if err != nil {
			o.failed, o.queue, o.backlog = true, nil, 0
		}
	}
	over := o.failed || o.closing
	o.mu.Unlock()
	if over {
		_ = o.socket.Close()
	}
	o.drained()
}
