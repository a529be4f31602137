package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"raftsidecar/consensus/quorum"
	"raftsidecar/discovery/plan"
)

const (
	connectTimeout   = 2 * time.Second
	handshakeTimeout = 5 * time.Second
)

// Probe asks whoever listens at address who it is. Any node with the secret answers.
func (n *Network) Probe(ctx context.Context, address string) (plan.Peer, error) {
	conn, err := n.dial(ctx, address, purposeProbe, 0)
	if err != nil {
		return plan.Peer{}, err
	}
	conn.close()
	return conn.peer, nil
}

// DialStream opens a stream to a node that is blank or in this cluster. It comes out of that
// node's Streams.
func (n *Network) DialStream(ctx context.Context, address string) (net.Conn, error) {
	conn, err := n.dial(ctx, address, purposeStream, 0)
	if err != nil {
		return nil, err
	}
	return conn.tls, nil
}

// Streams gives the streams that other nodes opened. The receiver closes them.
func (n *Network) Streams() <-chan net.Conn { return n.streams }

func (n *Network) dial(ctx context.Context, address string, purpose purpose, to quorum.ID) (*connection, error) {
	dialer := net.Dialer{Timeout: connectTimeout}
	socket, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return n.handshake(ctx, socket, tls.Client, func(conn *connection) error {
		request := hello{purpose, to, n.Self()}
		// If this fails so does the read, which may also bring the other side's reason.
		_, _ = conn.tls.Write(request.encode())
		reply, err := readHello(conn.tls)
		if err != nil {
			return err
		}
		conn.purpose, conn.peer, conn.cluster = purpose, reply.from, request.from.Cluster
		n.heardFrom(reply.from)
		return judge(request, reply.from)
	})
}

func (n *Network) answer(conn *connection) error {
	request, err := readHello(conn.tls)
	if err != nil && !errors.Is(err, errVersion) {
		return err
	}
	n.heardFrom(request.from)
	// Even a dialler that is turned away gets the reply, from which it learns why.
	self := n.Self()
	_, writeErr := conn.tls.Write(hello{request.purpose, request.from.ID, self}.encode())
	if err != nil || writeErr != nil {
		return errors.Join(err, writeErr)
	}
	conn.purpose, conn.peer, conn.cluster = request.purpose, request.from, request.from.Cluster
	return judge(request, self)
}

// handshake secures the socket and runs greet on it, within a deadline. On failure it closes it.
func (n *Network) handshake(ctx context.Context, socket net.Conn, side func(net.Conn, *tls.Config) *tls.Conn, greet func(*connection) error) (*connection, error) {
	credentials := n.credentials.Load()
	conn := &connection{wire: &wire{Conn: socket, source: socket}, ours: credentials.authorities[0]}
	conn.tls = side(conn.wire, credentials.config)

	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	keep := context.AfterFunc(ctx, conn.close)
	err := conn.tls.HandshakeContext(context.WithoutCancel(ctx))
	if err == nil {
		conn.theirs = provenBy(conn.tls)
		err = greet(conn)
	}
	if !keep() {
		err = ctx.Err()
	}
	if err == nil {
		return conn, nil
	}
	conn.close()
	if isCertificateProblem(err) {
		err = errWrongSecret
	}
	n.complaints.report(socket.RemoteAddr(), err)
	return nil, err
}

// isCertificateProblem recognises both our refusal of a certificate and the other side's of ours.
// crypto/tls gives a received alert no exported type, only its text.
func isCertificateProblem(err error) bool {
	if _, ours := errors.AsType[*tls.CertificateVerificationError](err); ours {
		return true
	}
	const badCertificate, unknownAuthority = tls.AlertError(42), tls.AlertError(48)
	alert, theirs := errors.AsType[*net.OpError](err)
	return theirs && (alert.Err.Error() == badCertificate.Error() || alert.Err.Error() == unknownAuthority.Error())
}
