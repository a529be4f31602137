package cluster

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"
)

// linkTimeout is how long a stream survives a cut, much as TCP would give up on it.
const linkTimeout = 5 * time.Second

// Cut drops all traffic between a and b, both ways, with no word to either.
func (c *Cluster) Cut(a, b *Node) {
	c.t.Helper()
	if !c.options.Proxy {
		c.t.Fatalf("cutting a link needs Options.Proxy")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cuts[[2]*Node{a, b}], c.cuts[[2]*Node{b, a}] = true, true
}

// Isolate cuts the group off from all other nodes.
func (c *Cluster) Isolate(group ...*Node) {
	c.t.Helper()
	for _, outside := range c.Except(group...) {
		for _, inside := range group {
			c.Cut(inside, outside)
		}
	}
}

// Heal undoes every cut.
func (c *Cluster) Heal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.cuts)
}

// proxy stands at a node's address for as long as its daemon runs, so a dial to a dead node is
// still refused.
type proxy struct {
	*peerPort
	node    *Node
	target  string
	context context.Context
	workers sync.WaitGroup
}

func (n *Node) openProxy() (closeProxy func()) {
	n.t.Helper()
	if !n.cluster.options.Proxy {
		return func() {}
	}
	port, err := openPort(n.Address)
	Must(n.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	p := &proxy{peerPort: port, node: n, target: n.listen, context: ctx}
	p.workers.Go(p.passPackets)
	p.workers.Go(func() {
		for conn, err := p.streams.Accept(); err == nil; conn, err = p.streams.Accept() {
			p.workers.Go(func() { p.passStream(conn) })
		}
	})
	return func() { port.close(); cancel(); p.workers.Wait() }
}

// cutFrom asks who the sender is only if that matters, since finding out may be slow. An unknown
// sender counts as cut off.
func (p *proxy) cutFrom(sender func() *Node) bool {
	c := p.node.cluster
	c.mu.Lock()
	anyCut := slices.ContainsFunc(c.Nodes, func(n *Node) bool { return c.cuts[[2]*Node{n, p.node}] })
	c.mu.Unlock()
	if !anyCut {
		return false
	}
	from := sender()
	c.mu.Lock()
	defer c.mu.Unlock()
	return from == nil || c.cuts[[2]*Node{from, p.node}]
}

// passPackets relays one way only: gossip answers at a node's advertised address.
func (p *proxy) passPackets() {
	c := p.node.cluster
	target, _ := net.ResolveUDPAddr("udp", p.target)
	buffer := make([]byte, 64<<10)
	for size, from, err := p.packets.ReadFrom(buffer); err == nil; size, from, err = p.packets.ReadFrom(buffer) {
		sender := func() *Node {
			c.mu.Lock()
			defer c.mu.Unlock()
			if at := slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.listen == from.String() }); at >= 0 {
				return c.Nodes[at]
			}
			return nil
		}
		if !p.cutFrom(sender) {
			_, _ = p.packets.WriteTo(buffer[:size], target)
		}
	}
}

func (p *proxy) passStream(outer net.Conn) {
	defer func() { _ = outer.Close() }()
	var mu sync.Mutex
	var dialler *Node
	sender := func() *Node {
		mu.Lock()
		defer mu.Unlock()
		if dialler == nil {
			dialler = p.node.cluster.diallerOf(outer)
		}
		return dialler
	}
	if !p.awaitPassage(sender) {
		return
	}
	inner, err := new(net.Dialer).DialContext(p.context, "tcp", p.target)
	if err != nil {
		return
	}
	relay := func(from, to net.Conn) {
		defer func(to net.Conn) { _, _ = from.Close(), to.Close() }(to)
		if delay := p.node.cluster.options.Delay; delay > 0 {
			line := delayed(to, delay)
			defer line.drain()
			to = line
		}
		buffer := make([]byte, 64<<10)
		for {
			// The end of the stream, too, must wait for the cut to heal.
			size, err := from.Read(buffer)
			if !p.awaitPassage(sender) || err != nil {
				return
			}
			if _, err := to.Write(buffer[:size]); err != nil {
				return
			}
		}
	}
	defer context.AfterFunc(p.context, func() { _ = outer.SetWriteDeadline(time.Now()) })()
	p.workers.Go(func() { relay(outer, inner) })
	relay(inner, outer)
}

// awaitPassage holds a stream during a cut, and reports whether it survived.
func (p *proxy) awaitPassage(sender func() *Node) bool {
	for began := time.Now(); p.cutFrom(sender); time.Sleep(20 * time.Millisecond) {
		if p.context.Err() != nil || time.Since(began) > linkTimeout {
			return false
		}
	}
	return true
}

func (c *Cluster) diallerOf(conn net.Conn) *Node {
	var pids []int
	nodes := map[int]*Node{}
	c.mu.Lock()
	for _, n := range c.Nodes {
		if !n.Exited() {
			pids, nodes[n.PID()] = append(pids, n.PID()), n
		}
	}
	c.mu.Unlock()
	return nodes[dialledBy(conn, pids)]
}
