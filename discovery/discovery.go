package discovery

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/rs/zerolog"

	"raftsidecar/consensus/quorum"
	"raftsidecar/discovery/plan"
	"raftsidecar/sidecar/peer"
)

// Options are what Start needs.
type Options struct {
	// Network lends its TCP port, and gossip binds the same address for UDP.
	Network *peer.Network
	// Self is what the Network was given. Listen and Advertise matter only if it has no address.
	Self              plan.Peer
	Listen, Advertise string
	Seeds             []string
	Secrets           [][]byte
	Logger            zerolog.Logger
	// Changed is called from one goroutine, after any change and after each round of seed probes.
	// The peers include this node. It may keep its arguments.
	Changed func(self plan.Peer, peers []plan.Peer, seeds []plan.Seed)
}

// Discovery is one node's search for others. Only Close waits for anything.
type Discovery struct {
	network   *peer.Network
	changed   func(self plan.Peer, peers []plan.Peer, seeds []plan.Seed)
	lookup    lookupFunc
	transport *transport
	pool      *pool
	list      *memberlist.Memberlist
	joining   sync.Map // addresses

	searchNow, reportNow signal
	ctx                  context.Context
	cancel               context.CancelFunc
	workers              sync.WaitGroup

	mu           sync.Mutex
	seeds        []plan.Seed // replaced, never changed in place
	seedsVersion int
	seedsFresh   bool // not yet reported
}

// signal wakes one goroutine, however often it is raised.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Start begins to probe the seeds and to gossip. Close it before the Network.
func Start(options Options) (*Discovery, error) {
	return start(options, net.DefaultResolver.LookupNetIP)
}

func start(options Options, lookup lookupFunc) (*Discovery, error) {
	self := options.Self
	keys, err := newKeyring(options.Secrets)
	if err == nil && self.Address == "" {
		self.Address, err = AdvertiseAddress(options.Listen, options.Advertise)
	}
	if err != nil {
		return nil, err
	}
	if excess := len(gossipMeta(self)) - memberlist.MetaMaxSize; excess > 0 {
		return nil, fmt.Errorf("node.name is %d bytes too long for gossip", excess)
	}
	d := &Discovery{
		network:   options.Network,
		changed:   options.Changed,
		lookup:    lookup,
		searchNow: make(signal, 1),
		reportNow: make(signal, 1),
	}
	d.pool = &pool{network: d.network, changed: d.wake, nodes: map[string]plan.Peer{}}
	d.network.Introduce(self.Address, 0)
	d.SetSeeds(options.Seeds)
	if d.transport, err = newTransport(d.network, keys, lookup); err != nil {
		return nil, err
	}
	announced := d.network.Self()
	if d.list, err = memberlist.Create(d.pool.config(d.transport, options.Logger)); err != nil {
		_ = d.transport.Shutdown()
		return nil, fmt.Errorf("cannot start gossip: %w", err)
	}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	d.workers.Go(d.search)
	d.workers.Go(func() { d.report(announced) })
	return d, nil
}

// SetCluster tells the Network and other nodes that this node now has a cluster.
func (d *Discovery) SetCluster(cluster quorum.ClusterID) {
	d.network.SetCluster(cluster)
	d.wake()
}

// SetSeeds replaces the seeds, and forgets what the old ones answered.
func (d *Discovery) SetSeeds(addresses []string) {
	addresses = tidySeeds(addresses)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.seeds = make([]plan.Seed, len(addresses))
	for i, address := range addresses {
		d.seeds[i] = plan.Seed{Address: address}
	}
	d.seedsVersion++
	d.network.Introduce(d.network.Self().Address, hashSeeds(addresses))
	d.wake()
}

// SetSecrets changes the secrets of gossip and of the Network, which carries its streams.
func (d *Discovery) SetSecrets(secrets [][]byte) error {
	keys, err := newKeyring(secrets)
	if err != nil {
		return err
	}
	d.transport.keys.Store(&keys)
	d.wake()
	return d.network.SetSecrets(secrets)
}

// Close stops without a farewell: other nodes notice, as they would a crash. It waits for a call
// of Changed in progress, so the caller must not hold a lock that Changed takes.
func (d *Discovery) Close() {
	d.cancel()
	_ = d.list.Shutdown()
	d.workers.Wait()
}

func (d *Discovery) wake() {
	d.searchNow.raise()
	d.reportNow.raise()
}

// report passes news on: of this node to gossip, and of others to the Network and to Changed.
func (d *Discovery) report(announced plan.Peer) {
	var reported []plan.Peer
	for {
		select {
		case <-d.ctx.Done():
			return
		case <-d.reportNow:
		}
		// The Network comes first, because what it hears of other nodes sets HeardState.
		d.network.SetGossip(d.pool.peers(d.network.Self()))
		d.mu.Lock()
		self, seeds, fresh := d.network.Self(), slices.Clone(d.seeds), d.seedsFresh
		d.seedsFresh = false
		d.mu.Unlock()

		if self != announced {
			announced = self
			// The update is queued at once. The timeout only says not to wait until it has spread.
			_ = d.list.UpdateNode(time.Nanosecond)
		}
		if peers := d.pool.peers(self); (fresh || !slices.Equal(peers, reported)) && d.ctx.Err() == nil {
			reported = slices.Clone(peers)
			d.changed(self, peers, seeds)
		}
	}
}
