package discovery

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/rs/zerolog"

	"raftsidecar/discovery/plan"
	"raftsidecar/sidecar/peer"
)

// gossipName is START-ID@ADDRESS. Each run has a new one, because memberlist ignores a known name
// that comes back elsewhere. Later runs sort later.
func gossipName(self plan.Peer, start time.Time) string {
	return fmt.Sprintf("%016x-%s@%s", start.UnixNano(), self.ID, self.Address)
}

func addressIn(name string) string { return name[strings.IndexByte(name, '@')+1:] }

// joinTarget is memberlist's NAME/IP:PORT. The transport goes by the name.
func joinTarget(address string) string { return "@" + address + "/0.0.0.0:1" }

// gossipMeta leaves out the address, which is in the name.
func gossipMeta(self plan.Peer) []byte {
	self.Address = ""
	return peer.AppendPeer(nil, self)
}

// pool mirrors the nodes that memberlist holds alive. memberlist calls it under its own lock, so it
// never blocks and never calls back.
type pool struct {
	network *peer.Network
	changed func()

	mu    sync.Mutex
	nodes map[string]plan.Peer // by gossip name
}

func (p *pool) config(transport *transport, logger zerolog.Logger) *memberlist.Config {
	config := memberlist.DefaultLANConfig()
	config.Name = gossipName(p.network.Self(), time.Now())
	config.Transport = transport
	config.Delegate, config.Events, config.Alive = p, p, p
	config.Logger = log.New(debugWriter{logger}, "", 0)
	config.UDPBufferSize = maxPacketBytes - sealBytes
	config.EnableCompression = false
	config.GossipInterval = 100 * time.Millisecond
	config.PushPullInterval = 10 * time.Second
	config.TCPTimeout = 3 * time.Second
	// A node that was cut off must not take long to probe again: that is how it finds its way back.
	config.AwarenessMaxMultiplier = 3
	config.SuspicionMaxTimeoutMult = 2
	return config
}

// peers gives the live nodes that this one may meet, itself included, by ID. An earlier run of a
// node, or of whatever had its address, lingers in memberlist for some seconds and is left out.
func (p *pool) peers(self plan.Peer) []plan.Peer {
	p.mu.Lock()
	defer p.mu.Unlock()
	peers := []plan.Peer{self}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(p.nodes))) {
		node := p.nodes[name]
		outdated := slices.ContainsFunc(peers, func(later plan.Peer) bool {
			return later.ID == node.ID || later.Address == node.Address
		})
		if !outdated && plan.MayMeet(node.Cluster, self.Cluster) {
			peers = append(peers, node)
		}
	}
	slices.SortFunc(peers, func(a, b plan.Peer) int { return cmp.Compare(a.ID, b.ID) })
	return peers
}

// NotifyAlive keeps other clusters out, also when a blank node that knows both passes them on.
func (p *pool) NotifyAlive(node *memberlist.Node) error {
	described, ok := peer.ParsePeer(node.Meta)
	if ok && plan.MayMeet(described.Cluster, p.network.Self().Cluster) {
		return nil
	}
	p.NotifyLeave(node) // it may be here from when it was blank
	return errors.New("it is not of this cluster")
}

func (p *pool) NotifyJoin(node *memberlist.Node) {
	described, _ := peer.ParsePeer(node.Meta) // NotifyAlive has checked it
	described.Address = addressIn(node.Name)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.nodes[node.Name] = described
	p.changed()
}

func (p *pool) NotifyUpdate(node *memberlist.Node) { p.NotifyJoin(node) }

func (p *pool) NotifyLeave(node *memberlist.Node) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, known := p.nodes[node.Name]; known {
		delete(p.nodes, node.Name)
		p.changed()
	}
}

func (p *pool) NodeMeta(int) []byte { return gossipMeta(p.network.Self()) }

// The rest of memberlist.Delegate is for messages of our own, and there are none.

func (*pool) NotifyMsg([]byte)                {}
func (*pool) GetBroadcasts(int, int) [][]byte { return nil }
func (*pool) LocalState(bool) []byte          { return nil }
func (*pool) MergeRemoteState([]byte, bool)   {}

// debugWriter logs all of memberlist's lines at debug level. Even its errors are routine: a node
// that stopped, or a partition, which Raft reports better.
type debugWriter struct{ logger zerolog.Logger }

func (w debugWriter) Write(line []byte) (int, error) {
	w.logger.Debug().Str("memberlist", strings.TrimSpace(string(line))).Msg("gossip")
	return len(line), nil
}
