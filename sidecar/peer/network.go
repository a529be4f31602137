package peer

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"raftsidecar/consensus/quorum"
	"raftsidecar/discovery/plan"
)

// Lane picks one of the TCP connections to a node, so that heartbeats never queue behind data.
type Lane uint8

// The lanes.
const (
	Control Lane = iota
	Bulk

	laneCount = 2
)

// Handler is called from the network's goroutines, several at once, with no lock held.
type Handler interface {
	// Frames gets the payloads of all whole frames of one read, borrowed until it returns. The
	// cluster is the link's: a blank node may have links from several.
	Frames(from quorum.ID, cluster quorum.ClusterID, frames [][]byte)
	// LinkUp says that there is a new bulk link to the node. Earlier frames may have been lost.
	LinkUp(id quorum.ID)
	// Refused says that the node's link closed, and that nothing listens at its address or another
	// node does: its process is gone.
	Refused(id quorum.ID)
}

// Options are what Listen needs.
type Options struct {
	Listen string
	// Self is what this node says in handshakes. Its address defaults to the one that was bound.
	Self plan.Peer
	// Secrets have 32 bytes each. The first is used, and all are accepted.
	Secrets [][]byte
	Handler Handler
	Logger  zerolog.Logger
}

// Network is one node's peer port and links. Its methods may be called from any goroutine. Only
// Probe, DialStream and Close wait for anything, and none calls the Handler.
type Network struct {
	handler     Handler
	logger      zerolog.Logger
	listener    net.Listener
	streams     chan net.Conn
	credentials atomic.Pointer[credentials]
	complaints  complaints
	strangers   strangers
	ctx         context.Context
	cancel      context.CancelFunc
	workers     sync.WaitGroup

	mu      sync.Mutex
	running bool
	self    plan.Peer
	members []quorum.Member
	gossip  []plan.Peer
	remotes map[quorum.ID]*remote
	// links holds every link that has a reader, retired ones too.
	links map[*connection]struct{}
}

// Listen binds the port. Nothing is accepted or dialled before Start.
func Listen(options Options) (*Network, error) {
	credentials, err := newCredentials(options.Secrets)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", options.Listen)
	if err != nil {
		return nil, fmt.Errorf("cannot open the peer port (cluster.listen): %w", err)
	}
	n := &Network{
		handler:    options.Handler,
		logger:     options.Logger,
		listener:   listener,
		streams:    make(chan net.Conn, plan.MaxMembers),
		complaints: complaints{logger: options.Logger},
		self:       options.Self,
		remotes:    map[quorum.ID]*remote{},
		links:      map[*connection]struct{}{},
	}
	n.self.Address = cmp.Or(n.self.Address, listener.Addr().String())
	n.credentials.Store(credentials)
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n, nil
}

// Addr gives the address that was bound.
func (n *Network) Addr() net.Addr { return n.listener.Addr() }

// Start begins to accept connections and to keep links up.
func (n *Network) Start() {
	n.update(func() {
		if !n.running && n.ctx.Err() == nil {
			n.running = true
			n.workers.Go(n.acceptLoop)
		}
	})
}

// Close ends every connection and waits for Handler calls in progress, so the caller must not hold
// a lock that they take.
func (n *Network) Close() {
	n.cancel()
	// The port closes before the links, so that a peer's redial is refused.
	_ = n.listener.Close()
	n.update(func() { n.running = false })
	n.workers.Wait()
	for {
		select {
		case stream := <-n.streams:
			_ = stream.Close()
		default:
			return
		}
	}
}

// Send encrypts and writes frames, each a 4-byte big-endian length and a payload. The caller may
// reuse them afterwards. With no link they wait for one attempt to make one, if they are few.
func (n *Network) Send(to quorum.ID, lane Lane, frames []byte) {
	n.mu.Lock()
	route := &n.remote(to).routes[lane]
	link := route.current()
	if link == nil {
		n.enqueue(route, frames)
		n.mu.Unlock()
		return
	}
	link.senders.Add(1)
	n.mu.Unlock()
	link.send(frames)
	link.senders.Done()
}

// Self gives what this node now says about itself.
func (n *Network) Self() plan.Peer {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.self
}

// Members gives what SetMembers last set. The caller must not change it.
func (n *Network) Members() []quorum.Member {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.members
}

// SetCluster gives a blank node its cluster. Links from any other close.
func (n *Network) SetCluster(cluster quorum.ClusterID) {
	n.update(func() { n.self.Cluster, n.self.HeardState = cluster, n.self.HeardState && cluster == 0 })
}

// Introduce sets the parts of Self that discovery works out.
func (n *Network) Introduce(address string, seedsHash uint64) {
	n.update(func() { n.self.Address, n.self.SeedsHash = address, seedsHash })
}

// SetSecrets changes the secrets. A link that relied on a dropped one ends. A link that we opened
// with what is no longer the first is replaced while it still works, so a rotation ends none.
func (n *Network) SetSecrets(secrets [][]byte) error {
	credentials, err := newCredentials(secrets)
	if err == nil {
		n.update(func() { n.credentials.Store(credentials) })
	}
	return err
}

// SetMembers gives the members in the log. Links to them are kept up.
func (n *Network) SetMembers(members []quorum.Member) {
	n.update(func() {
		n.members = slices.Clone(members)
		for _, r := range n.remotes {
			r.member = false
		}
		for _, member := range members {
			r := n.remote(member.ID)
			r.member = true
			r.learn(fromLog, member.Address)
		}
	})
}

// SetGossip gives the nodes that are alive in gossip, for their addresses.
func (n *Network) SetGossip(peers []plan.Peer) {
	n.update(func() {
		n.gossip = slices.Clone(peers)
		for _, peer := range peers {
			if r := n.remotes[peer.ID]; r != nil {
				r.learn(fromGossip, peer.Address)
			}
		}
	})
	n.heardFrom(peers...)
}

// heardFrom remembers for the life of the process that a cluster exists, which rules out founding.
func (n *Network) heardFrom(peers ...plan.Peer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.self.Cluster == 0 && slices.ContainsFunc(peers, func(p plan.Peer) bool { return p.Cluster != 0 }) {
		n.self.HeardState = true
	}
}

// update makes a change, and then brings the links into line with it.
func (n *Network) update(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	for link := range n.links {
		if !n.permits(link) {
			link.close()
		}
	}
	for _, r := range n.remotes {
		n.tend(r)
	}
}

func (n *Network) permits(link *connection) bool {
	credentials := n.credentials.Load()
	return n.running && plan.MayMeet(n.self.Cluster, link.cluster) &&
		credentials.accepts(link.ours) && credentials.accepts(link.theirs)
}
