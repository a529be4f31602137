package sim

import (
	"fmt"
	"time"

	"raftsidecar/ipc"
)

// contender takes a lock, writes under its fence, renews it and gives it up, or is too slow to.
type contender struct {
	*client
	lock, owner string // each round has a new owner
	round       int
	ttl         time.Duration
	asking      *connection
	sleepUntil  time.Duration

	// The token must exceed floor, the highest of floorIn when this round began.
	floor   uint64
	floorIn *history

	token      uint64
	heldIn     *history
	validUntil time.Duration // by its own count
}

// lockBook is what contenders have been told about one lock.
type lockBook struct {
	highest uint64
	owners  map[uint64]string // by token
}

func (h *history) lockBook(name string) *lockBook {
	if h.locks[name] == nil {
		h.locks[name] = &lockBook{owners: map[uint64]string{}}
	}
	return h.locks[name]
}

func newContender(base *client) *contender {
	c := &contender{client: base, lock: pick(base.world, "a", "a", "a", "b")}
	c.nextRound()
	c.wander()
	c.every(c.clientPause, c.act)
	return c
}

func (c *contender) nextRound() {
	c.round++
	c.owner, c.ttl = fmt.Sprint(c.name, ".", c.round), pick(c.world, 100*ms, 250*ms, 700*ms)
	c.token, c.validUntil, c.floorIn, c.asking = 0, 0, c.current, nil
	if c.current != nil {
		c.floor = c.current.lockBook(c.lock).highest
	}
}

func (c *contender) act() {
	switch roll := c.random.IntN(100); {
	case c.now < c.sleepUntil || len(c.conn.waiting) > 5:
	case roll < 8:
		c.unlock()
	case c.token == 0 || roll < 12:
		c.acquire()
	case roll < 17:
		c.sleepUntil = c.now + c.upTo(2*c.ttl) // and then it writes as if nothing had happened
	case roll < 55:
		c.renew()
	default:
		write := c.newCall()
		write.fields.FenceLock, write.fields.FenceToken, write.owner = []byte(c.lock), c.token, c.owner
		c.propose(write.submit(&stream{}), 0, c.someTimeout(), func(reply, bool) {})
	}
}

func (c *contender) acquire() {
	if c.asking == c.conn {
		return
	}
	c.asking = c.conn
	owner, sent := c.owner, c.now
	c.ask(ipc.Request{Op: ipc.OpLock, Name: c.lock, Owner: owner, TTL: c.ttl, Wait: c.chance(0.7), Timeout: c.someTimeout()}, func(r reply) {
		if owner != c.owner {
			return
		}
		if c.asking = nil; r.Error != nil {
			return
		}
		var granted ipc.LockReply
		c.decode(r, &granted)
		c.checkToken(granted.Token, r.history)
		if granted.Token != c.token {
			c.token, c.validUntil = granted.Token, 0
		}
		if sent+c.ttl < c.now {
			c.reach(pathLockWaited)
		}
		c.hold(sent, r.history)
	})
}

func (c *contender) checkToken(token uint64, h *history) {
	book := h.lockBook(c.lock)
	c.reach(pathLockGranted)
	if other := book.owners[token]; other != "" && other != c.owner {
		c.failf("token %d went to both %s and %s", token, other, c.owner)
	}
	// The tokens of a recovered cluster are above all of the old one's.
	if (h == c.floorIn || h == c.current) && token <= c.floor {
		c.failf("%s got token %d, after %d had been given out", c.owner, token, c.floor)
	}
	book.owners[token], book.highest = c.owner, max(book.highest, token)
}

// hold counts the lock's life from when the request was sent.
func (c *contender) hold(sent time.Duration, h *history) {
	if c.heldIn, c.validUntil = h, max(c.validUntil, sent+c.ttl); c.validUntil <= c.now {
		return
	}
	for _, other := range c.contenders {
		if other != c && other.lock == c.lock && other.heldIn == h && other.validUntil > c.now {
			c.failf("%s (token %d) and %s (token %d) both hold the lock %s", c.owner, c.token, other.owner, other.token, c.lock)
		}
	}
}

func (c *contender) renew() {
	token, sent := c.token, c.now
	c.ask(ipc.Request{Op: ipc.OpRenew, Name: c.lock, Token: token, Timeout: c.someTimeout()}, func(r reply) {
		switch {
		case token != c.token:
		case r.Error == nil:
			c.hold(sent, r.history)
		case r.is(ipc.LockLost) && r.history == c.heldIn && c.validUntil > c.now:
			c.failf("%s lost the lock %v before its time was over", c.owner, c.validUntil-c.now)
		case r.is(ipc.LockLost):
			c.nextRound()
		}
	})
}

func (c *contender) unlock() {
	request := ipc.Request{Op: ipc.OpUnlock, Name: c.lock, Token: c.token, Timeout: c.someTimeout()}
	if c.token == 0 || c.chance(0.3) {
		request.Owner = c.owner
	}
	c.nextRound()
	c.ask(request, func(reply) {})
}
