package sim

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
)

// call is some commands that an app wants applied. Each command carries the call's number.
type call struct {
	number   int
	fields   record.Fields
	commands [][]byte
	owner    string // of the lock that fences it

	// chances is how often it may be committed: once for each submission that is not known to have
	// failed. Only a call with a key ever has more than one.
	chances  int
	timedOut bool

	stream *stream // nil if it has no place in any order
	place  uint64
}

// stream is an order that must be kept: a session's, or a connection's.
type stream struct{ sent, landed uint64 }

// submission is a call under one number of one session, or sent once with no session.
type submission struct {
	*call
	session, seq uint64
	open         int // attempts that were not refused as not applied
	refused      bool
}

// commandHeader is a msgpack bin 16 header and the call's number.
const commandHeader = 3 + 4

func (w *world) newCall() *call {
	c := &call{number: len(w.calls), fields: record.Fields{Kind: record.Commands, Count: pick(w, 1, 1, 1, 2, 4)}}
	w.calls = append(w.calls, c)
	timed := w.chance(0.3)
	for nth := range c.fields.Count {
		command := make([]byte, commandHeader+1+w.random.IntN(w.commandBytes))
		command[0], command[commandHeader] = 0xc5, byte(nth)
		binary.BigEndian.PutUint16(command[1:], uint16(len(command)-3))
		binary.BigEndian.PutUint32(command[3:], uint32(c.number))
		c.commands, c.fields.Body = append(c.commands, command), ipc.AppendCommand(c.fields.Body, command)
		if timed {
			now := epoch + w.now.Milliseconds()
			c.fields.EventTimes = append(c.fields.EventTimes, pick(w, now, now, now-w.random.Int64N(2000), now+w.random.Int64N(500), record.NoTime))
		}
	}
	if !slices.ContainsFunc(c.fields.EventTimes, func(t int64) bool { return t != record.NoTime }) {
		c.fields.EventTimes = nil
	}
	if w.chance(0.2) {
		c.fields.Key = fmt.Append(nil, "key", pick(w, c.number, c.number, w.random.IntN(4)))
	}
	return c
}

func (c *call) keyed() bool { return len(c.fields.Key) > 0 }

// callOf finds the call in a record, which must hold exactly what was sent.
func (w *world) callOf(r record.Record) *call {
	if r.Kind() != record.Commands {
		return nil
	}
	command, _ := record.NextCommand(r.Body())
	c := w.calls[binary.BigEndian.Uint32(command[3:])]
	if !bytes.Equal(r.Body(), c.fields.Body) || !bytes.Equal(r.Key(), c.fields.Key) || r.Count() != uint64(c.fields.Count) {
		w.failf("index %d is not what call %d proposed", r.Index(), c.number)
	}
	return c
}

// submit puts the call next in an order. One with a key has no order, since it may be in several.
func (c *call) submit(order *stream) *submission {
	if order.sent++; !c.keyed() {
		c.stream, c.place = order, order.sent
	}
	return &submission{call: c}
}

func (s *submission) mayLand() bool { return s.open > 0 && !s.refused }

func (s *submission) update(change func()) {
	if s.mayLand() {
		s.chances--
	}
	if change(); s.mayLand() {
		s.chances++
	}
}

// propose makes one attempt and checks its answer. That is final if it came from the log.
func (c *client) propose(s *submission, settled uint64, timeout time.Duration, then func(r reply, final bool)) {
	request := ipc.Request{Op: ipc.OpPropose, Proposal: s.fields, Timeout: timeout}
	request.Proposal.Session, request.Proposal.Seq, request.Proposal.Settled = s.session, s.seq, settled
	s.update(func() { s.open++ })
	h := c.conn.daemon.history
	landedBefore := h != nil && h.landings[s.call] > 0
	c.ask(request, func(r reply) {
		final := r.Error == nil || r.is(ipc.Fenced) || r.is(ipc.KeyMismatch) || r.is(ipc.TableFull)
		switch {
		case r.Error == nil:
			c.checkIndex(s, r)
			if landedBefore && !r.Duplicate {
				c.reach(pathResent)
			}
		case r.is(ipc.KeyMismatch) && r.history.keys[string(s.fields.Key)] == nil:
			c.failf("call %d got key_mismatch for a key that was never used", s.number)
		case r.is(ipc.Timeout):
			s.timedOut = true
		}
		s.update(func() {
			s.refused = s.refused || final && (r.Error != nil || r.Duplicate)
			if r.Error != nil && r.Error.NotApplied {
				s.open--
			}
		})
		if r.history != nil && r.history.landings[s.call] > s.chances {
			c.failf("call %d is in the log, but %s was told that it is not: %v", s.number, c.name, r.Error)
		}
		then(r, final)
	})
}

func (c *client) checkIndex(s *submission, r reply) {
	if r.Index > r.history.tip().last {
		c.failf("call %d is acknowledged at index %d, which is not committed", s.number, r.Index)
	}
	if e := r.history.committed[r.Index]; e.call != s.call || e.record.Index() != r.Index {
		c.failf("call %d is acknowledged at index %d, which holds something else", s.number, r.Index)
	}
	if r.Duplicate {
		c.reach(pathDuplicate)
	}
}
