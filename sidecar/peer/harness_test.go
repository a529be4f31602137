package peer

import (
	"encoding/binary"
	"slices"
	"sync"
	"testing"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"raftsidecar/consensus/quorum"
	"raftsidecar/discovery/plan"
	"raftsidecar/internal/nettest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const anyPort = "127.0.0.1:0"

type received struct {
	from    quorum.ID
	cluster quorum.ClusterID
	payload string
}

type events struct {
	frames       []received
	ups, refused []quorum.ID
}

type testNode struct {
	*Network
	log nettest.Log
	// stall holds up the delivery of frames that begin with '!'.
	stall sync.Mutex

	eventsMu sync.Mutex
	events   events
}

func (n *testNode) Frames(from quorum.ID, cluster quorum.ClusterID, frames [][]byte) {
	if len(frames[0]) > 0 && frames[0][0] == '!' {
		n.stall.Lock()
		defer n.stall.Unlock()
		return
	}
	n.record(func(e *events) {
		for _, payload := range frames {
			e.frames = append(e.frames, received{from, cluster, string(payload)})
		}
	})
}

func (n *testNode) LinkUp(id quorum.ID) { n.record(func(e *events) { e.ups = append(e.ups, id) }) }

func (n *testNode) Refused(id quorum.ID) {
	n.record(func(e *events) { e.refused = append(e.refused, id) })
}

func (n *testNode) record(change func(*events)) {
	n.eventsMu.Lock()
	defer n.eventsMu.Unlock()
	change(&n.events)
}

func (n *testNode) seen() (copied events) {
	n.record(func(e *events) { copied = *e })
	return copied
}

func (n *testNode) got(payload string) bool {
	return slices.ContainsFunc(n.seen().frames, func(r received) bool { return r.payload == payload })
}

func (n *testNode) member() quorum.Member {
	return quorum.Member{ID: n.Self().ID, Address: n.Addr().String()}
}

func (n *testNode) openLinks() (links []*connection) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for link := range n.links {
		links = append(links, link)
	}
	return links
}

func startNode(t testing.TB, id quorum.ID, cluster quorum.ClusterID, secrets, listen string) *testNode {
	t.Helper()
	node := &testNode{}
	var err error
	node.Network, err = Listen(Options{
		Listen:  listen,
		Self:    plan.Peer{ID: id, Cluster: cluster, Name: "n" + id.String()},
		Secrets: nettest.Secrets(secrets),
		Handler: node,
		Logger:  zerolog.New(&node.log).Level(zerolog.InfoLevel),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(node.Close)
	node.Start()
	return node
}

// linkedPair makes both nodes dial at once.
func linkedPair(t testing.TB) (a, b *testNode) {
	a, b = startNode(t, 1, 7, "s", anyPort), startNode(t, 2, 7, "s", anyPort)
	members := []quorum.Member{a.member(), b.member()}
	a.SetMembers(members)
	b.SetMembers(members)
	awaitLinked(t, a, b)
	return a, b
}

// awaitLinked waits until both nodes hold the same one connection for each lane, and nothing else.
func awaitLinked(t testing.TB, a, b *testNode) {
	t.Helper()
	ends := func(n *testNode, end func(*connection) string) (list []string) {
		n.mu.Lock()
		defer n.mu.Unlock()
		for link := range n.links {
			if n.remotes[link.peer.ID] == nil || n.remotes[link.peer.ID].routes[link.purpose].dialling {
				return nil
			}
			list = append(list, end(link))
		}
		return slices.Sorted(slices.Values(list))
	}
	nettest.Await(t, "one link a lane", func() bool {
		ours := ends(a, func(c *connection) string { return c.wire.LocalAddr().String() + c.wire.RemoteAddr().String() })
		theirs := ends(b, func(c *connection) string { return c.wire.RemoteAddr().String() + c.wire.LocalAddr().String() })
		a.strangers.mu.Lock()
		b.strangers.mu.Lock()
		defer a.strangers.mu.Unlock()
		defer b.strangers.mu.Unlock()
		return len(ours) == laneCount && slices.Equal(ours, theirs) && len(a.strangers.sockets)+len(b.strangers.sockets) == 0
	})
}

// awaitDelivery sends until a frame gets through, as Raft would.
func awaitDelivery(t testing.TB, from, to *testNode, lane Lane, payload string) {
	t.Helper()
	nettest.Await(t, "the frame "+payload, func() bool {
		from.Send(to.Self().ID, lane, framed(payload))
		return to.got(payload)
	})
}

func framed(payloads ...string) (frames []byte) {
	for _, payload := range payloads {
		frames = append(binary.BigEndian.AppendUint32(frames, uint32(len(payload))), payload...)
	}
	return frames
}
