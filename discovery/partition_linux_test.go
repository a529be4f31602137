package discovery

import (
	"strings"
	"testing"

	"raftsidecar/internal/nettest"
)

func TestNodesThatGaveUpOnEachOtherMeetAgainOverIPv6(t *testing.T) {
	nettest.InNamespace(t, func(connect func(bool)) {
		a := startAt(t, "[::1]:0", 1, 7)
		b := startAt(t, "[::1]:0", 2, 7, a.address())
		a.awaitPeers(t, 1, 2)
		b.awaitPeers(t, 1, 2)
		connect(false)
		a.awaitPeers(t, 1)
		b.awaitPeers(t, 2)
		connect(true)
		a.awaitPeers(t, 1, 2)
		b.awaitPeers(t, 1, 2)
	})
}

func TestAWildcardWithNoPrivateAddressAsksForAdvertise(t *testing.T) {
	nettest.InNamespace(t, func(func(bool)) {
		if got, err := AdvertiseAddress("0.0.0.0:7380", ""); err == nil || !strings.Contains(err.Error(), "set cluster.advertise") {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
