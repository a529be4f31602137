package peer

import (
	"crypto/tls"
	"errors"
	"os"
	"sync"
	"time"

	"raftsidecar/consensus/quorum"
	"raftsidecar/discovery/plan"
)

const (
	maxBacklogBytes = 48 << 20
	// retireTimeout is how long a replaced link is still read, for frames that were on their way.
	retireTimeout = 2 * time.Second
)

// connection has passed both handshakes.
type connection struct {
	tls     *tls.Conn
	wire    *wire
	purpose purpose
	peer    plan.Peer
	// cluster is the dialler's.
	cluster quorum.ClusterID
	// ours and theirs are the secrets that each side proved.
	ours, theirs authority
	// senders are the calls of Send that chose this link and have not written to it yet.
	senders sync.WaitGroup
}

// close ends the connection at once. Its reader notices, and tidies up.
func (c *connection) close() { _ = c.wire.Close() }

func (c *connection) send(frames []byte) {
	_, err := c.tls.Write(frames)
	if err != nil || c.wire.flush() > maxBacklogBytes {
		c.close()
	}
}

// retire tells the other side, after all that was sent, to close this link.
func (c *connection) retire() {
	_ = c.tls.CloseWrite()
	c.wire.flush()
	_ = c.wire.SetReadDeadline(time.Now().Add(retireTimeout))
}

// receive waits for data, decrypts all that the same system call brought, and hands over the whole
// frames, until the connection ends.
func (c *connection) receive(handle func([][]byte)) error {
	var buffer frameBuffer
	for {
		c.wire.bufferedOnly = false
		err := buffer.readFrom(c.tls)
		for err == nil {
			c.wire.bufferedOnly = true
			err = buffer.readFrom(c.tls)
		}
		if err := buffer.deliver(handle); err != nil {
			return err
		}
		if !c.wire.bufferedOnly || !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
}
