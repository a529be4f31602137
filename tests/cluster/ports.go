package cluster

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// These ports lie below those of `raftsidecar dev` and those that systems give to outgoing
// connections, so nothing takes one while its node is down.
const (
	firstPort = 15000
	portCount = 5000
)

// FreeAddress gives an address on host that is free for TCP and UDP, and that no other caller, in
// any process, gets before the test ends. The claim is a socket held open portCount lower down.
func FreeAddress(t T, host string) string {
	t.Helper()
	var err error
	for range 200 {
		port := firstPort + rand.IntN(portCount)
		var claim *net.UDPConn
		if claim, err = net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port - portCount}); err != nil {
			continue
		}
		address := net.JoinHostPort(host, strconv.Itoa(port))
		var opened *peerPort
		if opened, err = openPort(address); err == nil {
			opened.close()
			t.Cleanup(func() { _ = claim.Close() })
			return address
		}
		_ = claim.Close()
	}
	t.Fatalf("found no free port on %s: %v", host, err)
	return ""
}

// peerPort is one port number, open for both protocols.
type peerPort struct {
	streams net.Listener
	packets net.PacketConn
}

func openPort(address string) (*peerPort, error) {
	streams, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	packets, err := net.ListenPacket("udp", address)
	if err != nil {
		_ = streams.Close()
		return nil, fmt.Errorf("for gossip: %w", err)
	}
	return &peerPort{streams, packets}, nil
}

func (p *peerPort) close() {
	_ = p.streams.Close()
	_ = p.packets.Close()
}
