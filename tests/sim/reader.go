package sim

import (
	"raftsidecar/ipc"
)

func newReader(c *client) {
	c.onReady = func() { c.read(func(bool) {}) }
	c.wander()
	c.every(c.clientPause, func() {
		switch h := c.conn.daemon.history; {
		case len(c.conn.waiting) >= 6:
		case h != nil && c.chance(0.15):
			c.wait(h)
		default:
			c.read(func(bool) {})
		}
	})
}

// read must reflect all that was committed anywhere when it was sent, acknowledged or not.
func (c *client) read(then func(answered bool)) {
	var least uint64
	if h := c.conn.daemon.history; h != nil {
		least = h.tip().last
	}
	c.ask(ipc.Request{Op: ipc.OpRead, Timeout: c.someTimeout()}, func(r reply) {
		if r.Error == nil {
			c.reach(pathRead)
			if r.Index < least || r.Index > r.history.tip().last {
				c.failf("%s read index %d; %d was committed when it asked, and %d is now", c.name, r.Index, least, r.history.tip().last)
			}
		}
		then(r.Error == nil)
	})
}

func (c *client) wait(h *history) {
	request := ipc.Request{Op: ipc.OpWait, Index: h.tip().last + c.random.Uint64N(4) + 1, Applied: c.chance(0.4), Timeout: c.someTimeout()}
	target := c.conn.daemon.machine
	if other := pick(c.world, c.machines...); other.id != 0 && c.chance(0.5) {
		target, request.Node = other, other.id.String()
	}
	id := target.id
	c.ask(request, func(r reply) {
		if r.Error != nil {
			return
		}
		c.reach(pathWait)
		reached := h.member(id).applied
		if request.Applied {
			reached = min(reached, target.appApplied)
		}
		if r.Index < request.Index || r.Index > reached {
			c.failf("%s waited for index %d on %s and was told %d, but that has only reached %d", c.name, request.Index, target.name, r.Index, reached)
		}
	})
}
