package sim

import (
	"slices"

	"raftsidecar/ipc"
)

// sessionWriter follows the "Exactly once" section of docs/protocol.md.
type sessionWriter struct {
	*client
	session, nextSeq uint64
	order            *stream
	expired          bool // the session is gone, and its requests are being wound up
	opening          *connection
	resending        bool

	depth   int
	giveUp  float64
	queued  []*call // not in a session yet
	pending []*numbered
}

type numbered struct {
	*submission
	attempts int
}

func newSessionWriter(c *client) *sessionWriter {
	s := &sessionWriter{client: c, depth: pick(c.world, 1, 4, 12), giveUp: pick(c.world, 0, 0.1, 0.5)}
	c.onReady = s.resend
	c.onForget = func() { s.session, s.expired, s.pending, s.queued = 0, false, nil, nil }
	c.wander()
	idleUntil := c.now
	c.every(c.clientPause, func() {
		if c.chance(0.01) {
			idleUntil = c.now + c.upTo(2*c.settings.Bounds.SessionTTL)
		}
		for burst := pick(c.world, 1, 1, 1, 3); burst > 0 && c.now >= idleUntil && len(s.queued)+len(s.pending) < s.depth; burst-- {
			s.queued = append(s.queued, c.newCall())
		}
		s.advance()
	})
	return s
}

func (s *sessionWriter) idle() bool { return len(s.queued)+len(s.pending) == 0 }

// advance numbers and sends the calls that wait for a session.
func (s *sessionWriter) advance() {
	if s.expired && len(s.pending) == 0 {
		s.session, s.expired = 0, false
	}
	switch {
	case !s.ready || s.expired || len(s.queued) == 0:
	case s.session == 0:
		s.openSession()
	default:
		for _, c := range s.queued {
			next := &numbered{submission: c.submit(s.order)}
			next.session, next.seq = s.session, s.nextSeq
			s.pending, s.nextSeq = append(s.pending, next), s.nextSeq+uint64(c.fields.Count)
			s.send(next)
		}
		s.queued = nil
	}
}

func (s *sessionWriter) openSession() {
	if s.opening == s.conn {
		return
	}
	s.opening = s.conn
	s.ask(ipc.Request{Op: ipc.OpSession, Timeout: s.someTimeout()}, func(r reply) {
		if s.opening = nil; r.Error != nil {
			s.retry()
			return
		}
		var opened ipc.SessionReply
		s.decode(r, &opened)
		s.session, s.cluster, s.nextSeq, s.order = opened.Session, opened.Cluster, 1, &stream{}
		if !s.healed && s.chance(0.2) {
			s.reconnect() // perhaps to a node that has not heard of the session
		}
		s.advance()
	})
}

func (s *sessionWriter) send(request *numbered) {
	request.attempts++
	attempt := request.attempts
	s.propose(request.submission, s.pending[0].seq-1, s.someTimeout(), func(r reply, final bool) {
		switch {
		case !slices.Contains(s.pending, request):
		case final:
			s.drop(request)
		case attempt != request.attempts:
		case r.is(ipc.SessionExpired):
			s.checkExpired(r.history)
			s.expired = true
			if !request.mayLand() || request.keyed() {
				s.reach(pathNewSession)
				s.queued = append(s.queued, request.call)
			}
			s.drop(request)
		case !s.healed && s.chance(s.giveUp):
			s.reach(pathGivenUp)
			s.drop(request)
			s.retry()
		default:
			s.retry()
		}
	})
}

// checkExpired matters because an app whose session is said to be gone loses its exactly-once retries.
func (s *sessionWriter) checkExpired(h *history) {
	if _, live := h.ledger.NextSeq(s.session); live {
		s.failf("%s was told that session %d has expired, but it is live", s.name, s.session)
	}
}

func (s *sessionWriter) drop(request *numbered) {
	s.pending = slices.DeleteFunc(s.pending, func(other *numbered) bool { return other == request })
	s.advance()
}

func (s *sessionWriter) retry() {
	if s.resending {
		return
	}
	s.resending = true
	s.after(ms+s.upTo(80*ms), func() {
		if s.resending = false; s.chance(0.15) {
			s.reconnect()
		} else if s.ready {
			s.resend()
		}
	})
}

func (s *sessionWriter) resend() {
	for _, request := range s.pending {
		s.send(request)
	}
	s.advance()
}

// plainWriter has no session. It sends a call again only if that has a key, and then even after a
// success, as an app that crashed before it noted the answer would.
type plainWriter struct {
	*client
	order *stream
	keyed []*call // the recent ones
}

func newPlainWriter(c *client) {
	p := &plainWriter{client: c}
	c.onReady = func() { p.order = &stream{} }
	c.wander()
	c.every(c.clientPause, func() {
		for burst := pick(c.world, 1, 1, 1, 3); burst > 0 && len(c.conn.waiting) < 8; burst-- {
			c.propose(p.next().submit(p.order), 0, c.someTimeout(), func(reply, bool) {})
		}
	})
}

func (p *plainWriter) next() *call {
	if len(p.keyed) > 0 && p.chance(0.2) {
		return pick(p.world, p.keyed...)
	}
	c := p.newCall()
	if c.keyed() {
		p.keyed = append(p.keyed[max(len(p.keyed)-3, 0):], c)
	}
	return c
}
