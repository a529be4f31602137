// Package server is the daemon's end of the socket. It reads and checks frames, answers what it can
// refuse with no state, and bounds the memory that clients can cost. A Handler does the rest.
package server

import (
	"cmp"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"raftsidecar/ipc"
)

// Handler serves the connections. Drained comes on a goroutine of its own, and the other calls for
// a connection on its reader. All may block, but Server.Close waits for them.
type Handler interface {
	// Opened is the first call for a connection.
	Opened(c *Conn)
	// Requests lends the valid requests of one read, in order; a large read comes in several calls.
	// The connection's first is a hello. Nothing more is read from c until it returns.
	Requests(c *Conn, requests []ipc.Request)
	// Rejected says that the server itself has answered a bad request.
	Rejected(c *Conn, code ipc.Code)
	// Drained says that a write backlog has gone.
	Drained(c *Conn)
	// Closed is the last call for a connection.
	Closed(c *Conn)
}

type limits struct {
	connections int
	// refusals bounds the connections over the limit that are kept open to be told so.
	refusals int
	// readBytes is shared by all read buffers. One frame at a time may go beyond it.
	readBytes int
	// frameTime is how long a client may take over one frame, and contendedFrameTime how long
	// while another client waits for the memory that the frame holds.
	frameTime, contendedFrameTime time.Duration
	// replyBytes of backlog stop a connection's requests; a subscriber gets one event more.
	replyBytes int
	// backlogBytes bounds all backlogs together.
	backlogBytes int64
	// drainTime is how long a closing connection may take to read what is left.
	drainTime time.Duration
	// operators are the users who may make an operator's requests.
	operators []int
}

// Server accepts connections and reads their requests.
type Server struct {
	listener net.Listener
	handler  Handler
	limits   limits
	budget   budget
	backlog  atomic.Int64 // the sum of each connection's counted
	workers  sync.WaitGroup

	mu      sync.Mutex
	conns   map[*Conn]struct{}
	served  int // of conns; the others are being refused or closed
	lastID  uint64
	closing bool
}

// New makes a Server on a Unix listener, which it then owns.
func New(listener net.Listener, handler Handler) *Server {
	return newServer(listener, handler, defaultLimits())
}

func defaultLimits() limits {
	return limits{
		connections: ipc.MaxConnections, refusals: 128, readBytes: 64<<20 - ipc.MaxFrameBytes,
		frameTime: 30 * time.Second, contendedFrameTime: 2 * time.Second,
		replyBytes: 4 << 20, backlogBytes: 128 << 20, drainTime: 2 * time.Second,
		operators: []int{0, os.Geteuid()},
	}
}

func newServer(listener net.Listener, handler Handler, limits limits) *Server {
	return &Server{
		listener: listener, handler: handler, limits: limits,
		budget: budget{limit: limits.readBytes}, conns: map[*Conn]struct{}{},
	}
}

// Serve accepts connections. It returns nil after Close.
func (s *Server) Serve() error {
	for {
		socket, err := s.listener.Accept()
		switch {
		case err == nil:
			s.accept(socket)
		case errors.Is(err, net.ErrClosed):
			return nil
		case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE),
			errors.Is(err, syscall.ENOBUFS), errors.Is(err, syscall.ENOMEM):
			time.Sleep(50 * time.Millisecond) // until something has been closed
		default:
			return err
		}
	}
}

func (s *Server) accept(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, err := newConn(s, socket, s.lastID+1)
	if err != nil || s.closing {
		_ = socket.Close()
		return
	}
	admitted := s.served < s.limits.connections
	if admitted {
		s.served++
		s.lastID++
	} else {
		// This is all that the connection will ever be sent, so it needs no place in the backlog.
		c.outbox.Send(closedEvent(ipc.Errorf(ipc.Busy,
			"the daemon has its limit of %d connections: close some, or share one", s.limits.connections)))
		if len(s.conns) >= s.limits.connections+s.limits.refusals {
			_ = socket.Close()
			return
		}
	}
	s.conns[c] = struct{}{}
	s.workers.Go(func() {
		if admitted {
			s.serve(c)
		}
		c.linger()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
	})
}

func (s *Server) serve(c *Conn) {
	s.handler.Opened(c)
	c.notifyDrained(true)
	newReader(c).run()
	c.Close()
	c.notifyDrained(false)
	s.mu.Lock()
	s.served--
	s.mu.Unlock()
	s.handler.Closed(c)
}

// Close stops accepting, gives each connection a moment to drain, and waits until the handler has
// heard the last of them.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.mu.Lock()
	s.closing = true
	for c := range s.conns {
		c.Close()
	}
	s.mu.Unlock()
	s.workers.Wait()
}

// shed drops the connections that have left the most unread for the longest, until all backlogs
// together are within the limit.
func (s *Server) shed() {
	type debtor struct {
		conn *Conn
		debt float64 // in byte-seconds
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var debtors []debtor
	for c := range s.conns {
		// The sum runs high, since a backlog that only shrinks is not counted again until it has gone.
		if backlog := c.recount(); backlog > 0 {
			debtors = append(debtors, debtor{c, float64(backlog) * c.backloggedFor().Seconds()})
		}
	}
	slices.SortFunc(debtors, func(a, b debtor) int { return cmp.Compare(b.debt, a.debt) })
	for _, worst := range debtors {
		if s.backlog.Load() <= s.limits.backlogBytes {
			return
		}
		worst.conn.abort()
	}
}

func closedEvent(cause *ipc.Error) []byte {
	return ipc.AppendEvent(nil, ipc.ClosedEvent{Scope: ipc.ScopeConnection, Error: cause})
}
