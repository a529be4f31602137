package peer

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"raftsidecar/consensus/quorum"
	"raftsidecar/discovery/plan"
	"raftsidecar/internal/nettest"
)

func TestAWrongSecretGetsNothingAndBothSidesSayWhyOnce(t *testing.T) {
	for _, secrets := range [][2]string{{"a", "b"}, {"ab", "b"}, {"a", "ba"}} {
		a, b := startNode(t, 1, 7, secrets[0], anyPort), startNode(t, 2, 0, secrets[1], anyPort)
		for range 5 {
			if found, err := a.Probe(t.Context(), b.Addr().String()); !errors.Is(err, errWrongSecret) || found.ID != 0 {
				t.Fatalf("%v: got %+v, %v", secrets, found, err)
			}
		}
		nettest.Await(t, "the acceptor's warning", func() bool { return b.log.String() != "" })
		a.Close()
		b.Close()
		for _, node := range []*testNode{a, b} {
			if logged := node.log.String(); strings.Count(logged, "secrets differ") != 1 {
				t.Errorf("%v: logged %q", secrets, logged)
			}
		}
		if b.Self().HeardState {
			t.Errorf("%v: it believed a stranger", secrets)
		}
	}
}

func TestAClientWithNoCertificateLearnsNothing(t *testing.T) {
	node := startNode(t, 1, 7, "s", anyPort)
	config := node.credentials.Load().config.Clone()
	config.Certificates = nil
	if reply, err := exchange(t, node, config, hello{purposeProbe, 0, plan.Peer{ID: 2}}.encode()); err == nil {
		t.Fatalf("got %+v", reply)
	}
}

func TestAnotherVersionIsAnsweredAndReported(t *testing.T) {
	node := startNode(t, 1, 7, "s", anyPort)
	if reply, err := exchange(t, node, node.credentials.Load().config, []byte{0, 2, 0, 99}); err != nil || reply.from.ID != 1 {
		t.Fatalf("got %+v, %v", reply, err)
	}
	nettest.Await(t, "the warning", func() bool { return strings.Contains(node.log.String(), "protocol is 99") })
}

func exchange(t *testing.T, node *testNode, config *tls.Config, request []byte) (hello, error) {
	conn := tls.Client(connect(t, node), config)
	if _, err := conn.Write(request); err != nil {
		return hello{}, err
	}
	return readHello(conn)
}

func connect(t *testing.T, node *testNode) net.Conn {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", node.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestIdleStrangersAreBoundedAndLockNobodyOut(t *testing.T) {
	t.Parallel()
	a, b := startNode(t, 1, 7, "s", anyPort), startNode(t, 2, 7, "s", anyPort)
	var last net.Conn
	for range maxStrangers + 20 {
		last = connect(t, b)
	}
	if _, err := io.WriteString(connect(t, b), "GET / HTTP/1.1\r\n\r\n"); err != nil {
		t.Fatal(err)
	}
	if found, err := a.Probe(t.Context(), b.Addr().String()); err != nil || found != b.Self() {
		t.Fatalf("got %+v, %v", found, err)
	}
	b.strangers.mu.Lock()
	held := len(b.strangers.sockets)
	b.strangers.mu.Unlock()
	if _, err := last.Read(make([]byte, 1)); held > maxStrangers || !errors.Is(err, io.EOF) {
		t.Errorf("it held %d, and the last ended with %v", held, err)
	}
	if logged := b.log.String(); logged != "" {
		t.Errorf("logged %s", logged)
	}
}

func setSecrets(t *testing.T, node *testNode, letters string) {
	if err := node.SetSecrets(nettest.Secrets(letters)); err != nil {
		t.Fatal(err)
	}
}

func TestRotationLosesNoFrame(t *testing.T) {
	a, b := linkedPair(t)
	sent := 0
	send := func() {
		a.Send(2, Control, framed("x"))
		b.Send(1, Control, framed("x"))
		sent++
	}
	for _, step := range []string{"sn", "ns", "n"} {
		for _, node := range []*testNode{b, a} {
			setSecrets(t, node, step)
			nettest.Await(t, "links on the first secret", func() bool {
				send()
				first := node.credentials.Load().authorities[0]
				return !slices.ContainsFunc(node.openLinks(), func(c *connection) bool { return c.ours != first })
			})
			awaitLinked(t, a, b)
		}
	}
	send()
	nettest.Await(t, "every frame", func() bool { return len(a.seen().frames) == sent && len(b.seen().frames) == sent })
	if logged := a.log.String() + b.log.String(); logged != "" {
		t.Errorf("logged %s", logged)
	}
}

func TestDroppingASecretEndsTheLinksThatReliedOnIt(t *testing.T) {
	a, b := startNode(t, 1, 7, "ns", anyPort), startNode(t, 2, 7, "sn", anyPort)
	a.SetMembers([]quorum.Member{b.member()})
	awaitLinked(t, a, b)
	setSecrets(t, a, "n")
	nettest.Await(t, "the links to end", func() bool {
		return len(a.openLinks())+len(b.openLinks()) == 0 && strings.Contains(b.log.String(), "secrets differ")
	})
}

func TestBadSecretsAreRefusedAndChangeNothing(t *testing.T) {
	a, b := linkedPair(t)
	for _, secrets := range [][][]byte{nil, {[]byte("short")}} {
		if err := a.SetSecrets(secrets); err == nil || !strings.Contains(err.Error(), "keygen") {
			t.Errorf("got %v", err)
		}
	}
	awaitDelivery(t, a, b, Control, "still here")
}
