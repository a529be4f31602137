package discovery

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"raftsidecar/discovery/plan"
	"raftsidecar/sidecar/peer"
)

const maxPacketBytes = 1400

// transport carries memberlist's streams inside the peer port's TLS, and its packets sealed over
// UDP on the same port number. Neither crosses from one cluster to another.
//
// memberlist knows a node by one IP address for its whole life, but ours may be host names that
// move. So it is given a placeholder, and the real address travels in each node's gossip name.
type transport struct {
	network *peer.Network
	socket  *net.UDPConn
	names   nameCache
	keys    atomic.Pointer[keyring]
	packets chan *memberlist.Packet
	streams chan net.Conn

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

func newTransport(network *peer.Network, keys keyring, lookup lookupFunc) (*transport, error) {
	bound, _ := network.Addr().(*net.TCPAddr)
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(bound.AddrPort()))
	if err != nil {
		return nil, fmt.Errorf("cannot open the peer port (cluster.listen) for gossip: %w", err)
	}
	t := &transport{
		network: network,
		socket:  socket,
		names:   nameCache{lookup: lookup},
		packets: make(chan *memberlist.Packet),
		streams: make(chan net.Conn),
	}
	t.keys.Store(&keys)
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.workers.Go(t.readPackets)
	t.workers.Go(t.passStreams)
	return t, nil
}

func (t *transport) readPackets() {
	buffer := make([]byte, 64<<10)
	for t.ctx.Err() == nil {
		count, from, err := t.socket.ReadFrom(buffer)
		if err != nil {
			continue
		}
		sender, message, ok := t.keys.Load().open(buffer[:count])
		if !ok || !plan.MayMeet(sender, t.network.Self().Cluster) {
			continue
		}
		select {
		case t.packets <- &memberlist.Packet{Buf: message, From: from, Timestamp: time.Now()}:
		case <-t.ctx.Done():
		}
	}
}

func (t *transport) passStreams() {
	for {
		select {
		case conn := <-t.network.Streams():
			select {
			case t.streams <- t.own(conn):
			case <-t.ctx.Done():
			}
		case <-t.ctx.Done():
			return
		}
	}
}

// stream closes at shutdown too, since memberlist would wait for its timeout.
type stream struct {
	net.Conn
	disown func() bool
}

func (t *transport) own(conn net.Conn) stream {
	return stream{conn, context.AfterFunc(t.ctx, func() { _ = conn.Close() })}
}

func (s stream) Close() error {
	s.disown()
	return s.Conn.Close()
}

func (t *transport) WriteToAddress(message []byte, to memberlist.Address) (time.Time, error) {
	packet := t.keys.Load().seal(t.network.Self().Cluster, message)
	// A name may have an address of each family, and there is no telling which of them listens.
	var err error
	sentIPv4 := map[bool]bool{}
	for _, address := range t.names.resolve(t.ctx, addressIn(to.Name)) {
		if family := address.Addr().Is4(); !sentIPv4[family] {
			_, err = t.socket.WriteToUDPAddrPort(packet, address)
			sentIPv4[family] = err == nil
		}
	}
	if sentIPv4[true] || sentIPv4[false] {
		err = nil
	}
	return time.Now(), err
}

func (t *transport) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(t.ctx, timeout)
	defer cancel()
	conn, err := t.network.DialStream(ctx, addressIn(to.Name))
	if err != nil {
		return nil, err
	}
	return t.own(conn), nil
}

func (t *transport) WriteTo(message []byte, address string) (time.Time, error) {
	return t.WriteToAddress(message, memberlist.Address{Name: address})
}

func (t *transport) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	return t.DialAddressTimeout(memberlist.Address{Name: address}, timeout)
}

func (t *transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return net.IPv4zero, 1, nil
}

func (t *transport) PacketCh() <-chan *memberlist.Packet { return t.packets }

func (t *transport) StreamCh() <-chan net.Conn { return t.streams }

func (t *transport) Shutdown() error {
	t.cancel()
	err := t.socket.Close()
	t.workers.Wait()
	return err
}
