package peer

import (
	"errors"
	"syscall"
	"time"
)

const (
	firstRedialDelay = 2 * time.Millisecond
	maxRedialDelay   = 250 * time.Millisecond
	// A node that has been gone this long is dialled less often. It dials us when it starts.
	longGone            = time.Minute
	longGoneRedialDelay = time.Second
)

// keepDialling runs for as long as the route needs a link.
func (n *Network) keepDialling(route *route) {
	began := time.Now()
	for delay := firstRedialDelay; ; delay = min(2*delay, maxRedialDelay) {
		addresses, needed := n.nextAttempt(route)
		if !needed {
			return
		}
		if n.attempt(route, addresses) {
			// Stop now, so that the loss of this link is followed by a redial with no delay.
			if _, needed := n.nextAttempt(route); !needed {
				return
			}
		}
		if time.Since(began) > longGone {
			delay = longGoneRedialDelay
		}
		select {
		case <-n.ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

func (n *Network) nextAttempt(route *route) (addresses []string, needed bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.needsLink(route) {
		return route.remote.addressesToTry(), true
	}
	route.dialling, route.queue = false, nil
	n.tend(route.remote)
	return nil, false
}

func (n *Network) attempt(route *route, addresses []string) (connected bool) {
	for i, address := range addresses {
		link, err := n.dial(n.ctx, address, purpose(route.lane), route.remote.id)
		if err == nil {
			n.adopt(link, address)
			return true
		}
		// Only the freshest address tells: the node may have left the others long ago.
		gone := errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, errOtherNode) || errors.Is(err, errOtherCluster)
		if gone && i == 0 && route.lane == Control && n.takeLoss(route) {
			n.handler.Refused(route.remote.id)
		}
	}
	n.mu.Lock()
	route.queue = nil
	n.mu.Unlock()
	return false
}

// takeLoss is true once for each lost link. The refusal need not come at the first redial: a dying
// process may close its links a moment before its port.
func (n *Network) takeLoss(route *route) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	lost := route.lost
	route.lost = false
	return lost && n.running
}
