package peer

import (
	"net"
	"slices"
	"time"

	"raftsidecar/consensus/quorum"
	"raftsidecar/internal/nowait"
	"raftsidecar/internal/outbox"
)

const (
	maxQueueBytes = 256 << 10
	// interestPeriod is how long a node outside the membership is dialled after it was last needed.
	interestPeriod = 2 * time.Second
)

// Where an address came from.
const (
	fromHandshake = iota
	fromGossip
	fromLog
	sourceCount
)

// remote is another node. Network.mu guards it and its routes.
type remote struct {
	id         quorum.ID
	member     bool
	lastNeeded time.Time
	addresses  [sourceCount]string
	// freshest is the address that last changed or worked.
	freshest string
	routes   [laneCount]route
}

// route is one lane to one node.
type route struct {
	remote *remote
	lane   Lane
	// links has one link, or two for the moment that it takes to agree on one. The last is used.
	links    []*connection
	queue    []byte
	dialling bool
	// lost is set from the loss of the link until there is another, or the node is reported gone.
	lost bool
}

func (r *route) current() *connection {
	if len(r.links) == 0 {
		return nil
	}
	return r.links[len(r.links)-1]
}

func (r *remote) learn(source int, address string) {
	previous := r.addresses[source]
	r.addresses[source] = address
	// The log lags behind the other sources, so its first word does not outrank them.
	if address != previous && (source != fromLog || previous != "" || r.freshest == "") {
		r.freshest = address
	}
}

func (r *remote) addressesToTry() []string {
	var addresses []string
	for _, address := range append([]string{r.freshest}, r.addresses[:]...) {
		if address != "" && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func (n *Network) remote(id quorum.ID) *remote {
	r := n.remotes[id]
	if r != nil {
		return r
	}
	r = &remote{id: id}
	for lane := range r.routes {
		r.routes[lane] = route{remote: r, lane: Lane(lane)}
	}
	for _, peer := range n.gossip {
		if peer.ID == id {
			r.learn(fromGossip, peer.Address)
		}
	}
	n.remotes[id] = r
	return r
}

func (n *Network) enqueue(route *route, frames []byte) {
	route.remote.lastNeeded = time.Now()
	n.tend(route.remote)
	if route.dialling && len(route.queue)+len(frames) <= maxQueueBytes {
		route.queue = append(route.queue, frames...)
	}
}

// tend starts the diallers that a node needs, and forgets a node that nothing refers to.
func (n *Network) tend(r *remote) {
	inUse := r.member
	for lane := range r.routes {
		route := &r.routes[lane]
		if !route.dialling && n.needsLink(route) {
			route.dialling = true
			n.workers.Go(func() { n.keepDialling(route) })
		}
		inUse = inUse || route.dialling || len(route.links) > 0
	}
	if !inUse {
		delete(n.remotes, r.id)
	}
}

func (n *Network) needsLink(route *route) bool {
	r := route.remote
	if !n.running || n.self.Cluster == 0 || r.id == n.self.ID {
		return false
	}
	if link := route.current(); link != nil {
		return link.ours != n.credentials.Load().authorities[0]
	}
	return r.member || time.Since(r.lastNeeded) < interestPeriod
}

// adopt makes a connection the link of its route, and starts its reader.
//
// When both nodes dial at once, each may see the two links in another order. So only the node with
// the lower ID chooses: it keeps its newest and retires the other. The other node holds on to both
// until one closes.
func (n *Network) adopt(link *connection, address string) {
	socket, _ := link.wire.Conn.(*net.TCPConn)
	err := watchForSilence(socket)
	if err == nil {
		link.wire.outbox, err = outbox.New(socket, func() {})
	}
	if err == nil {
		link.wire.source, err = nowait.NewReader(socket)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err != nil || !n.permits(link) {
		link.close()
		return
	}
	r := n.remote(link.peer.ID)
	r.addresses[fromHandshake], r.freshest = link.peer.Address, address
	route := &r.routes[link.purpose]
	if len(route.links) == 2 || (len(route.links) == 1 && n.self.ID < r.id) {
		route.links[0].retire()
		route.links = slices.Delete(route.links, 0, 1)
	}
	route.links, route.lost = append(route.links, link), false
	n.links[link] = struct{}{}
	if len(route.queue) > 0 {
		link.send(route.queue)
		route.queue = nil
	}
	n.workers.Go(func() { n.run(route, link) })
	n.tend(r)
}

// run reads a link until it ends.
func (n *Network) run(route *route, link *connection) {
	id := link.peer.ID
	if route.lane == Bulk {
		n.handler.LinkUp(id)
	}
	err := link.receive(func(frames [][]byte) { n.handler.Frames(id, link.cluster, frames) })
	// The link closes last: if it was retired, the other side still reads what is sent until then.
	replaced := n.release(route, link)
	link.senders.Wait()
	link.close()
	n.logger.Debug().Str("peer", link.peer.Name).Uint8("lane", uint8(route.lane)).Err(err).Msg("link closed")
	// Even when a spare link takes over, what was still on its way through this one may be lost.
	if replaced && route.lane == Bulk {
		n.handler.LinkUp(id)
	}
}

// release forgets a link that has ended, and reports whether a spare takes over from it.
func (n *Network) release(route *route, link *connection) (replaced bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.links, link)
	wasCurrent := route.current() == link
	route.links = slices.DeleteFunc(route.links, func(other *connection) bool { return other == link })
	if !wasCurrent {
		return false
	}
	route.lost, route.remote.lastNeeded = len(route.links) == 0, time.Now()
	n.tend(route.remote)
	return n.running && !route.lost
}
