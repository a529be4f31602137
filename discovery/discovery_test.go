package discovery

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"raftsidecar/consensus/quorum"
	"raftsidecar/discovery/plan"
	"raftsidecar/internal/nettest"
)

func reasonHas(text string) func(report) bool {
	return func(r report) bool {
		_, _, reason := plan.Found(r.self, r.seeds)
		return strings.Contains(reason, text)
	}
}

func TestBlankSeedsAgreeOnOneFounderAndThenSeeItsCluster(t *testing.T) {
	a, b, c := startNode(t, 1, 0), startNode(t, 2, 0), startNode(t, 3, 0)
	a.SetSeeds([]string{a.address(), b.address(), c.address()})
	b.SetSeeds([]string{c.address(), b.address(), " " + a.address(), b.address()})
	a.await(t, "the odd list to be noticed", reasonHas("another seed list"))
	c.SetSeeds([]string{b.address(), a.address(), c.address()})
	a.await(t, "the founding", func(r report) bool {
		config, found, _ := plan.Found(r.self, r.seeds)
		return found && len(config.Voters) == 3
	})
	b.await(t, "the wait for the founder", reasonHas("to found the cluster"))
	a.SetCluster(7)
	c.await(t, "the news", func(r report) bool { return r.self.HeardState && r.peers[0].Cluster == 7 })
	if logged := a.log.String() + b.log.String() + c.log.String(); logged != "" {
		t.Errorf("healthy nodes logged %s", logged)
	}
}

func TestOneLiveSeedIntroducesANodeToEveryone(t *testing.T) {
	leader := startNode(t, 1, 7)
	seed := startNode(t, 2, 7, leader.address())
	leader.awaitPeers(t, 1, 2)
	fresh := startNode(t, 3, 0, "unknown.invalid:1", seed.address())
	leader.awaitPeers(t, 1, 2, 3)
	if got := leader.latest.Load().peers[2]; got.Address != fresh.address() || got.Name != fresh.network.Self().Name {
		t.Errorf("got %+v", got)
	}
	fresh.await(t, "both outcomes", func(r report) bool {
		return len(r.seeds) == 2 && r.seeds[0].Peer != nil && r.seeds[1].Problem == "its name does not resolve"
	})
}

func TestClustersStayApartEvenThroughABlankNode(t *testing.T) {
	a := startNode(t, 1, 7)
	b := startNode(t, 2, 8, a.address())
	blank := startNode(t, 3, 0, a.address(), b.address())
	blank.awaitPeers(t, 1, 2, 3)
	for _, node := range []*testNode{a, b} { // hand each the other's record, as gossip soon would
		if _, err := blank.list.Join([]string{joinTarget(node.address())}); err != nil {
			t.Fatal(err)
		}
	}
	b.await(t, "the foreign seed", func(r report) bool {
		return len(r.seeds) == 1 && r.seeds[0].Peer != nil && r.seeds[0].Peer.Cluster == 7
	})
	a.awaitPeers(t, 1, 3)
	b.awaitPeers(t, 2, 3)
	if a.list.NumMembers() != 2 || b.list.NumMembers() != 2 {
		t.Errorf("the pools hold %d and %d", a.list.NumMembers(), b.list.NumMembers())
	}
	blank.SetCluster(7)
	blank.awaitPeers(t, 1, 3)
	t.Parallel()
	b.awaitPeers(t, 2)
}

func TestARestartElsewhereAndAWipeAreSeenAtOnce(t *testing.T) {
	a := startNode(t, 1, 7)
	b := startNode(t, 2, 7, a.address())
	a.awaitPeers(t, 1, 2)
	b.stop()
	b = startNode(t, 2, 7, a.address())
	a.await(t, "the new address", func(r report) bool { return len(r.peers) == 2 && r.peers[1].Address == b.address() })
	b.stop()
	startAt(t, b.address(), 3, 0, a.address())
	a.await(t, "the wiped node alone at that address", func(r report) bool {
		return slices.ContainsFunc(r.peers, func(p plan.Peer) bool { return p.ID == 3 })
	})
	at := func(p plan.Peer) bool { return p.ID == 2 && p.Address == b.address() }
	if peers := a.latest.Load().peers; slices.ContainsFunc(peers, at) {
		t.Errorf("got %+v", peers)
	}
}

func TestSeedNamesAreResolvedAfresh(t *testing.T) {
	t.Parallel()
	b := startNode(t, 2, 7)
	_, port, _ := net.SplitHostPort(b.address())
	a := startNode(t, 1, 7, "Seed.invalid:"+port)
	a.await(t, "the failure", func(r report) bool { return len(r.seeds) == 1 && r.seeds[0].Problem != "" })
	a.names.hosts.Store("seed.invalid", []string{"127.0.0.1"})
	b.awaitPeers(t, 1, 2)
}

func TestMembersInTheLogAreRejoinedWithNoSeeds(t *testing.T) {
	a, b := startNode(t, 1, 7), startNode(t, 2, 7)
	a.network.SetMembers([]quorum.Member{{ID: 2, Address: b.address()}})
	a.SetSeeds(nil)
	b.awaitPeers(t, 1, 2)
}

func TestAWrongSecretIsShownAndRotationKeepsPacketsFlowing(t *testing.T) {
	a := startNode(t, 1, 7)
	b := startNode(t, 2, 7, a.address())
	a.awaitPeers(t, 1, 2)
	use := func(node *testNode, letters string) {
		if err := node.SetSecrets(nettest.Secrets(letters)); err != nil {
			t.Fatal(err)
		}
	}
	pings := func() bool {
		_, err := b.list.Ping(a.list.LocalNode().Name, a.network.Addr())
		return err == nil
	}
	for _, step := range []string{"sn", "ns", "n"} {
		for _, node := range []*testNode{a, b} {
			use(node, step)
			nettest.Await(t, "a ping over UDP", pings)
		}
	}
	use(b, "s")
	b.SetSeeds([]string{a.address()})
	b.await(t, "the reason", func(r report) bool { return strings.Contains(r.seeds[0].Problem, "secrets differ") })
	if pings() {
		t.Error("a packet got through with a dropped secret")
	}
}

func TestNoAlteredPacketOpens(t *testing.T) {
	keys, err := newKeyring(nettest.Secrets("s"))
	if err != nil {
		t.Fatal(err)
	}
	packet := keys.seal(7, []byte("message"))
	if sender, message, ok := keys.open(packet); !ok || sender != 7 || string(message) != "message" || len(packet) != 7+sealBytes {
		t.Fatalf("got %v, %q from %d bytes", sender, message, len(packet))
	}
	for i := range packet {
		altered := slices.Clone(packet)
		altered[i] ^= 1
		for _, bad := range [][]byte{altered, packet[:i]} {
			if _, _, ok := keys.open(bad); ok {
				t.Fatalf("%x opened", bad)
			}
		}
	}
}

func TestCachedNamesFollowAMoveAndOutliveAnOutage(t *testing.T) {
	var dns names
	cache := nameCache{lookup: dns.lookup}
	for _, step := range []struct{ record, want string }{{"127.0.0.1", "127.0.0.1:1"}, {"::1", "[::1]:1"}, {"", "[::1]:1"}} {
		if dns.hosts.Clear(); step.record != "" {
			dns.hosts.Store("a", []string{step.record})
		}
		got := cache.resolve(t.Context(), "a:1")
		if len(got) != 1 || got[0].String() != step.want {
			t.Fatalf("got %v, want %s", got, step.want)
		}
		cache.names["a:1"] = cachedName{addresses: got, expires: time.Now()}
	}
}

func TestWhichNamesAreAmbiguous(t *testing.T) {
	v4, other, v6 := netip.MustParseAddrPort("127.0.0.1:1"), netip.MustParseAddrPort("127.0.0.2:1"), netip.MustParseAddrPort("[::1]:1")
	for _, c := range []struct {
		name      string
		addresses []netip.AddrPort
		answers   []plan.Peer
		failures  []error
		ambiguous bool
		want      quorum.ID
	}{
		{"one host with both families", []netip.AddrPort{v4, v6}, []plan.Peer{{ID: 1}, {}}, []error{nil, net.ErrClosed}, false, 1},
		{"two of a family, one silent", []netip.AddrPort{v4, other}, []plan.Peer{{}, {ID: 2}}, []error{net.ErrClosed, nil}, true, 2},
		{"two nodes, one with state", []netip.AddrPort{v4, v6}, []plan.Peer{{ID: 1}, {ID: 2, Cluster: 7}}, []error{nil, nil}, true, 2},
	} {
		if seed := summarise("name", c.addresses, c.answers, c.failures); seed.Ambiguous != c.ambiguous || seed.Peer.ID != c.want || seed.Problem != "" {
			t.Errorf("%s: got %+v", c.name, seed)
		}
	}
}

func TestAdvertiseAddress(t *testing.T) {
	for _, c := range []struct{ listen, advertise, want, problem string }{
		{"0.0.0.0:7380", "a.invalid:1", "a.invalid:1", ""},
		{"localhost:7380", "", "localhost:7380", ""},
		{"[::1]:7380", "", "[::1]:7380", ""},
		{"0.0.0.0:7380", "[::]:7380", "", "names no host"},
		{"0.0.0.0:7380", "::1", "", "cluster.advertise must be HOST:PORT"},
	} {
		got, err := AdvertiseAddress(c.listen, c.advertise)
		if got != c.want || (err != nil && !strings.Contains(err.Error(), c.problem)) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
	var own []netip.Addr
	for _, step := range [][2]string{{"127.0.0.1", "invalid IP"}, {"192.0.2.1", "invalid IP"}, {"fd00::1", "fd00::1"}, {"100.64.0.1", "100.64.0.1"}} {
		if own = append(own, netip.MustParseAddr(step[0])); firstPrivate(own).String() != step[1] {
			t.Errorf("chose %s of %s", firstPrivate(own), own)
		}
	}
}
