package discovery

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"raftsidecar/consensus/quorum"
	"raftsidecar/discovery/plan"
	"raftsidecar/internal/nettest"
	"raftsidecar/sidecar/peer"
)

func TestMain(m *testing.M) {
	code := m.Run()
	// A probe of memberlist's outlives its shutdown until its own timeout.
	for deadline := time.Now().Add(20 * time.Second); code == 0; {
		err := goleak.Find()
		if err == nil {
			break
		}
		if time.Now().After(deadline) {
			fmt.Println(err)
			code = 1
		}
	}
	os.Exit(code)
}

// names is a DNS of the test's own.
type names struct{ hosts sync.Map }

func (n *names) lookup(_ context.Context, _, host string) (ips []netip.Addr, err error) {
	entry, found := n.hosts.Load(host)
	if !found {
		return nil, &net.DNSError{IsNotFound: true}
	}
	for _, text := range entry.([]string) {
		ips = append(ips, netip.MustParseAddr(text))
	}
	return ips, nil
}

type report struct {
	self  plan.Peer
	peers []plan.Peer
	seeds []plan.Seed
}

type testNode struct {
	*Discovery
	names  names
	log    nettest.Log
	latest atomic.Pointer[report]
}

func (*testNode) Frames(quorum.ID, quorum.ClusterID, [][]byte) {}
func (*testNode) LinkUp(quorum.ID)                             {}
func (*testNode) Refused(quorum.ID)                            {}

func (n *testNode) address() string { return n.network.Addr().String() }

func (n *testNode) stop() {
	n.Close()
	n.network.Close()
}

func (n *testNode) await(t *testing.T, what string, condition func(report) bool) {
	t.Helper()
	nettest.Await(t, what, func() bool { return condition(*n.latest.Load()) })
}

func (n *testNode) awaitPeers(t *testing.T, want ...quorum.ID) {
	t.Helper()
	n.await(t, fmt.Sprintf("the peers %d", want), func(r report) bool {
		return slices.EqualFunc(r.peers, want, func(p plan.Peer, id quorum.ID) bool { return p.ID == id })
	})
}

func startNode(t *testing.T, id quorum.ID, cluster quorum.ClusterID, seeds ...string) *testNode {
	t.Helper()
	return startAt(t, "127.0.0.1:0", id, cluster, seeds...)
}

func startAt(t *testing.T, listen string, id quorum.ID, cluster quorum.ClusterID, seeds ...string) *testNode {
	t.Helper()
	node := &testNode{}
	node.latest.Store(&report{})
	logger := zerolog.New(&node.log).Level(zerolog.InfoLevel)
	self := plan.Peer{ID: id, Cluster: cluster, Name: "n" + id.String()}
	network, err := peer.Listen(peer.Options{Listen: listen, Self: self, Secrets: nettest.Secrets("s"), Handler: node, Logger: logger})
	if err != nil {
		t.Fatal(err)
	}
	network.Start()
	node.Discovery, err = start(Options{
		Network: network, Self: network.Self(), Seeds: seeds, Secrets: nettest.Secrets("s"), Logger: logger,
		Changed: func(self plan.Peer, peers []plan.Peer, seeds []plan.Seed) {
			node.latest.Store(&report{self, peers, seeds})
		},
	}, node.names.lookup)
	if errors.Is(err, syscall.EADDRINUSE) && listen != network.Addr().String() { // the kernel chose the port for TCP only
		network.Close()
		return startAt(t, listen, id, cluster, seeds...)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(node.stop)
	return node
}
