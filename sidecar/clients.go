package sidecar

import (
	"time"

	"raftsidecar/ipc"
	"raftsidecar/ipc/server"
)

// connection is one client of the socket.
type connection struct {
	*server.Conn
	backup *backup // touched only by the connection's reader
}

// clients brings the node what happens on the socket.
type clients struct{ *daemon }

// maxCongestionWait bounds how long a proposal holds up what was sent after it on its connection.
const maxCongestionWait = time.Second

func (c clients) Opened(conn *server.Conn) {
	c.step(func() {
		c.connections[conn.ID()] = &connection{Conn: conn}
		c.node.Connected(conn.ID())
	})
}

func (c clients) Requests(conn *server.Conn, requests []ipc.Request) {
	if !c.enter() {
		return
	}
	patient, busy := true, c.node.Busy()
	for i := range requests {
		request := &requests[i]
		if request.Op == ipc.OpBackup {
			client := c.connections[conn.ID()]
			c.leave()
			c.serveBackup(client, request)
			if !c.enter() {
				return
			}
			continue
		}
		for request.Op == ipc.OpPropose && patient && c.node.Congested() {
			if patient = c.awaitRelief(conn); !c.enter() {
				return
			}
		}
		c.node.Request(conn.ID(), request)
	}
	// While earlier requests are under way, other connections are likely to have more. They can then
	// share one flush, and so one message to each follower. A reply that is ready goes out now, since
	// this connection may be about to close.
	if busy && !c.node.HasReplies() {
		c.leaveForLater()
	} else {
		c.leave()
	}
}

// awaitRelief ends the step and leaves the socket unread, which slows the client down to what the
// cluster can commit. It reports whether the congestion ended in time.
func (c clients) awaitRelief(conn *server.Conn) bool {
	if c.relieved == nil {
		c.relieved = make(chan struct{})
	}
	relieved := c.relieved
	c.leave()
	select {
	case <-relieved:
		return true
	case <-time.After(maxCongestionWait):
	case <-conn.Done():
	}
	return false
}

func (c clients) Rejected(_ *server.Conn, code ipc.Code) { c.step(func() { c.node.Rejected(code) }) }

func (c clients) Drained(conn *server.Conn) { c.step(func() { c.node.Drained(conn.ID()) }) }

func (c clients) Closed(conn *server.Conn) {
	c.mu.Lock()
	client := c.connections[conn.ID()]
	delete(c.connections, conn.ID())
	c.mu.Unlock()
	if client != nil {
		client.endBackup()
		c.step(func() { c.node.Disconnected(conn.ID()) })
	}
}
