package peer

import (
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	maxStrangers     = 128
	acceptRetryDelay = 50 * time.Millisecond
)

// strangers are the connections that have proved nothing yet, oldest first.
type strangers struct {
	mu      sync.Mutex
	sockets []net.Conn
}

// add makes room by closing the oldest, so that idle connections cannot lock real nodes out.
func (s *strangers) add(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.sockets) == maxStrangers {
		_ = s.sockets[0].Close()
		s.sockets = slices.Delete(s.sockets, 0, 1)
	}
	s.sockets = append(s.sockets, socket)
}

func (s *strangers) remove(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sockets = slices.DeleteFunc(s.sockets, func(other net.Conn) bool { return other == socket })
}

func (n *Network) acceptLoop() {
	for n.ctx.Err() == nil {
		socket, err := n.listener.Accept()
		if err != nil { // closed, or out of file descriptors for now
			select {
			case <-n.ctx.Done():
			case <-time.After(acceptRetryDelay):
			}
			continue
		}
		n.strangers.add(socket)
		n.workers.Go(func() { n.serve(socket) })
	}
}

func (n *Network) serve(socket net.Conn) {
	conn, err := n.handshake(n.ctx, socket, tls.Server, n.answer)
	n.strangers.remove(socket)
	if err != nil {
		return
	}
	switch conn.purpose {
	case purposeProbe:
		conn.close()
	case purposeStream:
		select {
		case n.streams <- conn.tls:
		default:
			conn.close()
		}
	default:
		n.adopt(conn, conn.peer.Address)
	}
}
