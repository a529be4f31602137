package sim

import (
	"fmt"
	"time"

	"raftsidecar/ipc"
)

// client is what every model client shares: a connection that it makes again whenever it is lost.
type client struct {
	*world
	name      string
	home      *machine
	pinned    bool   // it never moves to another machine
	cluster   string // that its stored state belongs to
	conn      *connection
	ready     bool // its hello has been answered
	slowness  time.Duration
	deafUntil time.Duration
	streams   bool // it subscribes, and asks for nothing large

	onReady  func()
	onEvent  func(*ipc.Message)
	onForget func() // its stored state is of another cluster
}

// connection is a socket: each direction is in order, and loses only its end.
type connection struct {
	*client
	id      uint64
	daemon  *process
	waiting map[int64]func(reply)
	lastID  int64
	arrival time.Duration // of the last thing sent to the daemon

	unread           []byte
	capacity         int
	reading, backlog bool
	closed           bool
}

// reply is borrowed until its handler returns.
type reply struct {
	*ipc.Message
	frame   []byte
	history *history // of the node that gave it; nil if that is blank
}

func (r reply) is(code ipc.Code) bool { return r.Error != nil && r.Error.Code == code }

func (w *world) startClients() {
	for range pick(w, 1, 2, 2, 3) {
		w.writers = append(w.writers, newSessionWriter(w.newClient("session")))
	}
	for range pick(w, 0, 1, 1, 2) {
		newPlainWriter(w.newClient("writer"))
	}
	for range pick(w, 0, 1, 2, 3) {
		newReader(w.newClient("reader"))
	}
	for range pick(w, 0, 0, 2, 3) {
		w.contenders = append(w.contenders, newContender(w.newClient("contender")))
	}
	for range pick(w, 0, 1, 2) {
		newSubscriber(w.newClient("subscriber"), false)
	}
	for nth := range pick(w, 1, 2, w.machineCount) {
		if w.replicas {
			c := w.newClient("replica")
			c.home = w.machines[nth%w.machineCount]
			newSubscriber(c, true)
		}
	}
	newOperator(w.newClient("operator"))
	if w.seedCount == 1 {
		newFounder(w.newClient("founder"))
	}
}

func (w *world) newClient(kind string) *client {
	w.connections++
	c := &client{
		world: w, name: fmt.Sprint(kind, w.connections), home: pick(w, w.machines...), slowness: pick(w, ms/20, ms/20, ms),
		onReady: func() {}, onEvent: func(*ipc.Message) {}, onForget: func() {},
	}
	w.clients = append(w.clients, c)
	w.after(w.upTo(20*ms), c.connect)
	return c
}

func (c *client) connect() {
	p := c.home.process
	if p == nil {
		c.connectLater()
		return
	}
	c.connections++
	conn := &connection{client: c, id: c.connections, daemon: p, capacity: c.socketBytes, waiting: map[int64]func(reply){}}
	c.conn = conn
	conn.toDaemon(func() { p.node.Connected(conn.id) })
	p.clients[conn.id] = conn
	c.ask(ipc.Request{Op: ipc.OpHello, Version: ipc.Version, Cluster: c.cluster}, func(r reply) {
		if c.ready = r.Error == nil; c.ready {
			c.onReady()
		}
	})
}

func (c *client) connectLater() {
	pause := c.upTo(40 * ms)
	if stale := c.deposedLeader(); !c.pinned && stale != nil && c.chance(0.5) {
		c.home, pause = stale.machine, c.upTo(ms)
	} else if !c.pinned && c.chance(c.restlessness) {
		c.home = pick(c.world, c.machines...)
	}
	c.after(pause, c.connect)
}

// reconnect closes the connection, with whatever is unread or unanswered, and makes another.
func (c *client) reconnect() {
	conn := c.conn
	if conn == nil {
		return
	}
	if c.Messages {
		c.tell(c.name, "leaves %s", conn.daemon.name)
	}
	c.conn, c.ready = nil, false
	conn.toDaemon(func() {
		delete(conn.daemon.clients, conn.id)
		conn.daemon.node.Disconnected(conn.id)
	})
	c.connectLater()
}

// every calls do now and then while the client is connected, until the faults end.
func (c *client) every(mean time.Duration, do func()) {
	c.repeat(mean, func() bool {
		if c.ready && !c.healed {
			do()
		}
		return !c.healed
	})
}

// wander moves the client now and then, as a restart of the app would.
func (c *client) wander() { c.every(pick(c.world, 400*ms, 3*time.Second), c.reconnect) }

func (c *client) someTimeout() time.Duration {
	return pick(c.world, 30*ms, 150*ms, 400*ms, time.Second, 3*time.Second)
}

// ask sends a request. If the connection is lost first, then is never called.
func (c *client) ask(request ipc.Request, then func(reply)) {
	conn := c.conn
	if then != nil {
		conn.lastID++
		request.ID, conn.waiting[conn.lastID] = conn.lastID, then
	}
	if c.Messages {
		f := request.Proposal
		c.tell(c.name, "-> %s: %s %d, session %d, seq %d, settled %d, index %d, token %d, timeout %v", conn.daemon.name,
			request.Op, request.ID, f.Session, f.Seq, f.Settled, request.Index+request.After, request.Token, request.Timeout)
	}
	frame := ipc.AppendRequest(make([]byte, 0, 128+len(request.Proposal.Body)), &request)[ipc.LengthBytes:]
	conn.toDaemon(func() {
		if err := ipc.DecodeRequest(frame, &c.scratch.request); err != nil {
			c.failf("%s's request was refused: %v", c.name, err)
		}
		conn.daemon.node.Request(conn.id, &c.scratch.request)
		clear(frame) // the node must have copied what it keeps
	})
}

func (conn *connection) toDaemon(event func()) {
	conn.arrival = max(conn.arrival, conn.now+conn.upTo(ms/10))
	conn.after(conn.arrival-conn.now, func() { conn.daemon.step(event) })
}

// take is the daemon's write to the socket. It gives the bytes that do not fit.
func (conn *connection) take(frames []byte) (backlog int) {
	if conn.conn != conn {
		return 0
	}
	conn.unread = append(conn.unread, frames...)
	conn.readSoon()
	backlog = max(len(conn.unread)-conn.capacity, 0)
	// The slack is for replies, role events and one large request's commands.
	if bounds := conn.settings.Bounds; conn.streams && backlog > bounds.WindowBytes+2*bounds.ChunkBytes+16<<10 {
		conn.failf("%s holds %d bytes for %s, which does not read", conn.daemon.name, backlog, conn.name)
	}
	if backlog > 0 && !conn.backlog {
		conn.reach(pathBacklog)
		conn.backlog = true
	}
	return backlog
}

// hangUp is the daemon's close. The client still reads what was sent.
func (conn *connection) hangUp() {
	conn.closed = true
	conn.readSoon()
}

func (conn *connection) readSoon() {
	if !conn.reading {
		conn.reading = true
		conn.after(conn.upTo(conn.slowness)+max(conn.deafUntil-conn.now, 0), conn.read)
	}
}

func (conn *connection) read() {
	conn.reading = false
	frames := conn.unread
	conn.unread = conn.unread[:0] // nothing adds to it before this returns
	for frame, rest, ok := ipc.NextFrame(frames); ok && conn.conn == conn; frame, rest, ok = ipc.NextFrame(rest) {
		conn.handle(frame)
	}
	switch {
	case conn.conn != conn:
	case conn.closed:
		conn.reconnect()
	case conn.backlog:
		conn.backlog = false
		conn.toDaemon(func() {
			if !conn.backlog {
				conn.daemon.node.Drained(conn.id)
			}
		})
	}
}

func (conn *connection) handle(frame []byte) {
	m := &conn.scratch.message
	if err := ipc.DecodeMessage(frame, m); err != nil {
		conn.failf("%s cannot read a frame: %v: %x", conn.name, err, frame)
	}
	if conn.Messages {
		conn.tell(conn.name, "<- %s: %s %d, index %d, %d entries through %d, error %v", conn.daemon.name, m.Event, max(m.ID, 0), m.Index, len(m.Entries), m.Through, m.Error)
	}
	if m.Error != nil {
		conn.checkError(m.Error)
	}
	if m.Event != "" {
		if m.Scope == ipc.ScopeConnection {
			conn.reconnect()
		} else {
			conn.onEvent(m)
		}
		return
	}
	then := conn.waiting[m.ID]
	if then == nil {
		conn.failf("%s got a second reply to request %d", conn.name, m.ID)
	}
	delete(conn.waiting, m.ID)
	then(reply{m, frame, conn.daemon.history})
}

func (conn *connection) checkError(err *ipc.Error) {
	p, expected := errorPaths[err.Code]
	if !expected {
		conn.failf("%s, which keeps to the protocol, got: %v", conn.name, err)
	}
	conn.reach(p)
	if err.Code == ipc.WrongCluster && conn.cluster != "" {
		if conn.cluster == conn.daemon.history.cluster.String() {
			conn.failf("%s got wrong_cluster from its own cluster", conn.name)
		}
		conn.cluster = ""
		conn.onForget()
	}
}

func (c *client) decode(r reply, into any) {
	if err := ipc.DecodeBody(r.frame, into); err != nil {
		c.failf("%s cannot read a reply: %v", c.name, err)
	}
}
