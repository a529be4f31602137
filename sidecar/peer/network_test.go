package peer

import (
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"raftsidecar/consensus/quorum"
	"raftsidecar/discovery/plan"
	"raftsidecar/internal/nettest"
)

func TestFramesOfEverySizeArriveWholeAndInOrder(t *testing.T) {
	a, b := linkedPair(t)
	random := rand.New(rand.NewPCG(1, 2))
	var want []received
	for _, size := range append(random.Perm(300), recordBytes-4, recordBytes, 1<<20, MaxPayloadBytes, 0, 70_000) {
		payload := strings.Repeat(string(rune('a'+size%26)), size)
		a.Send(2, Bulk, framed(payload, "next"))
		want = append(want, received{1, 7, payload}, received{1, 7, "next"})
	}
	nettest.Await(t, "all frames", func() bool { return len(b.seen().frames) >= len(want) })
	if !slices.Equal(b.seen().frames, want) {
		t.Error("the frames differ")
	}
	if logged := a.log.String() + b.log.String(); logged != "" {
		t.Errorf("healthy nodes logged %s", logged)
	}
}

func TestSimultaneousDialsEndInOneLinkAndLoseNothing(t *testing.T) {
	for range 20 {
		a, b := startNode(t, 1, 7, "s", anyPort), startNode(t, 2, 7, "s", anyPort)
		members := []quorum.Member{a.member(), b.member()}
		a.SetMembers(members)
		b.SetMembers(members)
		sent := 0
		nettest.Await(t, "first contact", func() bool {
			a.Send(2, Bulk, framed("x"))
			b.Send(1, Bulk, framed("x"))
			sent++
			return a.got("x") && b.got("x")
		})
		awaitLinked(t, a, b)
		nettest.Await(t, "every frame", func() bool { return len(a.seen().frames) == sent && len(b.seen().frames) == sent })
		if len(a.seen().refused)+len(b.seen().refused) > 0 || len(a.seen().ups) == 0 || len(b.seen().ups) == 0 {
			t.Fatalf("events: %+v and %+v", a.seen(), b.seen())
		}
		a.Close()
		b.Close()
	}
}

func TestStalledBulkLaneHoldsUpNoHeartbeatAndIsDropped(t *testing.T) {
	a, b := linkedPair(t)
	b.stall.Lock()
	defer b.stall.Unlock()
	ups := len(a.seen().ups)
	megabyte := framed(strings.Repeat("!", 1<<20))
	for range 16 {
		a.Send(2, Bulk, megabyte)
	}
	awaitDelivery(t, a, b, Control, "heartbeat")
	for range 64 {
		a.Send(2, Bulk, megabyte)
		for _, link := range a.openLinks() {
			if backlog := link.wire.outbox.Backlog(); backlog > maxBacklogBytes+len(megabyte)*2 {
				t.Fatalf("the backlog is %d bytes", backlog)
			}
		}
	}
	nettest.Await(t, "a new bulk link", func() bool { return len(a.seen().ups) > ups })
	if len(a.seen().refused) > 0 {
		t.Error("a live node was reported gone")
	}
}

func TestAStoppedNodeIsReportedOnceAndRelinkedOnItsReturn(t *testing.T) {
	a, b := linkedPair(t)
	address := b.Addr().String()
	b.Close()
	nettest.Await(t, "the refusal", func() bool { return len(a.seen().refused) > 0 })
	b = startNode(t, 2, 7, "s", address) // it knows no members, so it does not dial
	awaitLinked(t, a, b)
	if refused := a.seen().refused; !slices.Equal(refused, []quorum.ID{2}) {
		t.Errorf("refused: %v", refused)
	}
}

func TestALinkIsBoundToNodeAndCluster(t *testing.T) {
	for name, squatter := range map[string]plan.Peer{"a wiped node": {ID: 3}, "another cluster": {ID: 2, Cluster: 8}} {
		t.Run(name, func(t *testing.T) {
			a, b := startNode(t, 1, 7, "s", anyPort), startNode(t, squatter.ID, squatter.Cluster, "s", anyPort)
			a.update(func() { a.remote(2).routes[Control].lost, a.remote(2).member = true, true })
			a.SetMembers([]quorum.Member{{ID: 2, Address: b.Addr().String()}})
			a.Send(2, Control, framed("private"))
			nettest.Await(t, "the refusal", func() bool { return len(a.seen().refused) == 1 })
			if len(a.openLinks())+len(b.openLinks())+len(b.seen().frames) > 0 {
				t.Error("there is a link")
			}
			if warned := strings.Contains(a.log.String(), "another cluster"); warned != (squatter.Cluster != 0) {
				t.Errorf("logged %q", a.log.String())
			}
		})
	}
}

func TestABlankNodeTakesLinksFromAnyClusterUntilItHasOne(t *testing.T) {
	a, b, blank := startNode(t, 1, 7, "s", anyPort), startNode(t, 2, 8, "s", anyPort), startNode(t, 3, 0, "s", anyPort)
	blank.SetMembers([]quorum.Member{a.member()})
	blank.Send(1, Control, framed("too early"))
	for _, node := range []*testNode{a, b} {
		node.SetMembers([]quorum.Member{blank.member()})
		awaitDelivery(t, node, blank, Control, node.Self().Name)
	}
	for _, frame := range blank.seen().frames {
		if uint64(frame.cluster) != uint64(frame.from)+6 {
			t.Errorf("got %+v", frame)
		}
	}
	awaitDelivery(t, blank, a, Control, "reply")
	if a.got("too early") || !blank.Self().HeardState {
		t.Errorf("it dialled, or did not notice state: %+v", blank.Self())
	}
	blank.SetCluster(7)
	nettest.Await(t, "the other cluster to be cut off", func() bool { return len(b.openLinks()) == 0 })
	awaitLinked(t, a, blank)
}

func TestGossipFindsANodeThatHasMoved(t *testing.T) {
	a, b := linkedPair(t)
	b.Close()
	b = startNode(t, 2, 7, "s", anyPort)
	_, port, _ := net.SplitHostPort(b.Addr().String())
	a.SetGossip([]plan.Peer{{ID: 2, Address: "localhost:" + port}})
	awaitLinked(t, a, b)
}

func TestNodesOutsideTheMembershipAreDialledOnDemandAndForgotten(t *testing.T) {
	t.Parallel()
	a, b := startNode(t, 1, 7, "s", anyPort), startNode(t, 2, 7, "s", anyPort)
	a.SetGossip([]plan.Peer{b.Self()})
	a.Send(2, Control, framed("queued"))
	a.Send(99, Control, framed("nowhere"))
	nettest.Await(t, "the queued frame", func() bool { return b.got("queued") })
	b.Close()
	nettest.Await(t, "both to be forgotten", func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return len(a.remotes) == 0
	})
}

func TestAnOversizeFrameEndsTheLink(t *testing.T) {
	a, b := linkedPair(t)
	ups := len(b.seen().ups)
	a.Send(2, Bulk, append(framed("before"), 0xff, 0xff, 0xff, 0xff))
	nettest.Await(t, "a new link", func() bool { return len(b.seen().ups) > ups && b.got("before") })
	awaitDelivery(t, a, b, Bulk, "after")
}

// sink takes frames and counts them, with no allocation.
type sink struct{ frames chan int }

func (s sink) Frames(_ quorum.ID, _ quorum.ClusterID, frames [][]byte) { s.frames <- len(frames) }
func (sink) LinkUp(quorum.ID)                                          {}
func (sink) Refused(quorum.ID)                                         {}

// BenchmarkSend sends one frame at a time, and waits until the other node has it.
func BenchmarkSend(b *testing.B) {
	for _, size := range []int{128, 128 << 10} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			from, counter := startNode(b, 1, 7, "s", anyPort), sink{make(chan int, 1)}
			to, err := Listen(Options{Listen: anyPort, Self: plan.Peer{ID: 2}, Secrets: nettest.Secrets("s"), Handler: counter})
			if err != nil {
				b.Fatal(err)
			}
			defer to.Close()
			to.Start()
			from.SetMembers([]quorum.Member{{ID: 2, Address: to.Addr().String()}})
			frame := framed(fmt.Sprintf("%*s", size, ""))
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				from.Send(2, Bulk, frame)
				<-counter.frames
			}
		})
	}
}
