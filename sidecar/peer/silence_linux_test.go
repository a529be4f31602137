package peer

import (
	"testing"

	"raftsidecar/consensus/quorum"
	"raftsidecar/internal/nettest"
)

func TestSilentLinksEndAndAreReplacedOverIPv6(t *testing.T) {
	nettest.InNamespace(t, func(connect func(bool)) {
		a, b := startNode(t, 1, 7, "s", "[::1]:0"), startNode(t, 2, 7, "s", "[::1]:0")
		a.SetMembers([]quorum.Member{b.member()})
		awaitLinked(t, a, b)
		connect(false)
		a.Send(2, Control, framed("unacknowledged")) // the other three ends are idle
		nettest.Await(t, "the links to end", func() bool { return len(a.openLinks())+len(b.openLinks()) == 0 })
		connect(true)
		awaitLinked(t, a, b)
		if len(a.seen().refused)+len(b.seen().refused) > 0 {
			t.Error("a partition was taken for a dead process")
		}
	})
}
