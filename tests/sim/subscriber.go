package sim

import (
	"bytes"
	"encoding/binary"
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
)

const appName = "app"

// subscriber follows the log, and checks every event against the history. A replica also holds the
// app's state, gives snapshots of it and takes restores.
type subscriber struct {
	*client
	replica    bool
	span       record.Span
	through    uint64
	subscribed *connection
	reporting  bool

	state      uint64
	restore    []byte // what has come of one
	unreliable float64
}

func newSubscriber(c *client, replica bool) *subscriber {
	s := &subscriber{client: c, replica: replica, span: record.Always(), unreliable: pick(c.world, 0, 0, 0.1, 0.6)}
	c.onReady, c.onEvent, c.onForget = s.subscribe, s.take, s.startOver
	c.streams, c.slowness = true, pick(c.world, ms/10, 3*ms, 30*ms)
	c.subscribers = append(c.subscribers, s)
	c.every(pick(c.world, 500*ms, 2*time.Second), func() {
		switch c.random.IntN(4) {
		case 0:
			s.fallAsleep()
		case 1:
			c.reconnect()
			s.startOver()
		default:
			c.reconnect()
		}
	})
	return s
}

func (s *subscriber) fallAsleep() { s.deafUntil = s.now + s.withinStorm(s.upTo(2*time.Second)) }

func (s *subscriber) startOver() {
	s.through, s.state, s.cluster = 0, 0, ""
	if s.replica {
		return
	}
	now := epoch + s.now.Milliseconds()
	low := now - 1500 + s.random.Int64N(2000)
	s.span = pick(s.world, record.Always(), record.Span{Low: low, High: record.Always().High}, record.Span{Low: low, High: low + s.random.Int64N(1500)})
}

func (s *subscriber) subscribe() {
	request := ipc.Request{Op: ipc.OpSubscribe, After: s.through, Span: s.span, Timeout: s.someTimeout()}
	if s.replica {
		request.Replica = appName
	}
	h := s.conn.daemon.history
	mistaken := h != nil && h.tip().summary.app != "" && !s.healed && s.chance(0.03)
	if mistaken && s.replica {
		request.Replica = "another app"
	} else if mistaken {
		request.After += 1 << 30
	}
	s.noteApplied()
	s.restore = nil
	s.ask(request, func(r reply) {
		switch {
		case r.Error == nil && mistaken, !mistaken && (r.is(ipc.WrongApp) || r.is(ipc.AheadOfLog)):
			s.failf("%s subscribed as %q after %d, and got: %v", s.name, request.Replica, request.After, r.Error)
		case r.Error == nil:
			s.subscribed, s.cluster = s.conn, r.history.cluster.String()
		case r.is(ipc.Compacted):
			s.compacted()
		default:
			s.reconnect()
		}
	})
}

// compacted skips ahead, perhaps into the middle of a request's commands.
func (s *subscriber) compacted() {
	h := s.conn.daemon.history
	if s.replica && !h.stateless {
		s.failf("the replica %s got compacted after %d, so commands are lost to it", s.name, s.through)
	}
	if h.tip().summary.lastCommand <= s.through {
		s.failf("%s got compacted after %d, though no command has come since", s.name, s.through)
	}
	if !s.replica {
		s.cluster, s.through = h.cluster.String(), s.through+1+s.random.Uint64N(h.tip().last-s.through)
	}
	s.reconnect()
}

func (s *subscriber) take(m *ipc.Message) {
	if m.Event != ipc.EventRole && s.subscribed != s.conn {
		s.failf("%s got %s with no subscription", s.name, m.Event)
	}
	switch h := s.conn.daemon.history; m.Event {
	case ipc.EventEntries:
		s.takeEntries(m, h)
	case ipc.EventRestore:
		s.takeRestore(m, h)
	case ipc.EventSnapshotRequest:
		s.giveSnapshot(m.Index)
	case ipc.EventClosed:
		s.compacted()
	default:
	}
}

func (s *subscriber) takeEntries(m *ipc.Message, h *history) {
	if m.Through < s.through || m.Through > h.tip().last || h.committed[m.Through].last != m.Through {
		s.failf("%s went from index %d to %d, which is back, not committed or inside a request", s.name, s.through, m.Through)
	}
	got := m.Entries
	for index := s.through + 1; index <= m.Through; index++ {
		want, wanted := s.expect(h.committed[index], index)
		if !wanted {
			continue
		}
		if len(got) == 0 || !sameEntry(got[0], want) {
			s.failf("%s should get %+v next, and got %+v", s.name, want, got[:min(len(got), 1)])
		}
		s.state, got = nextState(s.state, got[0].Command), got[1:]
	}
	if len(got) > 0 {
		s.failf("%s got index %d, which it should not, between %d and %d", s.name, got[0].Index, s.through, m.Through)
	}
	s.through = m.Through
	s.reportSoon()
}

func (s *subscriber) expect(e *entry, index uint64) (want ipc.Entry, wanted bool) {
	if e.call == nil {
		return want, false
	}
	nth := index - e.record.Index()
	want = ipc.Entry{Index: index, Term: e.term, Time: e.record.Time(), Command: e.call.commands[nth], EventTime: record.NoTime, Key: e.call.fields.Key}
	if !e.record.OnBehalf() {
		want.Session, want.Seq = e.record.Session(), e.record.Seq()+nth
	}
	at := want.Time
	if times := e.call.fields.EventTimes; len(times) > 0 && times[nth] != record.NoTime {
		want.EventTime, at = times[nth], times[nth]
	}
	if at < s.span.Low || at > s.span.High {
		s.reach(pathFiltered)
		return want, false
	}
	return want, true
}

func sameEntry(a, b ipc.Entry) bool {
	return a.Index == b.Index && a.Term == b.Term && a.Time == b.Time && a.Session == b.Session && a.Seq == b.Seq &&
		a.EventTime == b.EventTime && bytes.Equal(a.Command, b.Command) && bytes.Equal(a.Key, b.Key)
}

func (s *subscriber) reportSoon() {
	if s.reporting {
		return
	}
	s.reporting = true
	s.after(s.upTo(30*ms), func() {
		if s.reporting = false; s.conn != nil && s.subscribed == s.conn {
			s.noteApplied()
			s.ask(ipc.Request{Op: ipc.OpApplied, Index: s.through}, nil)
		}
	})
}

func (s *subscriber) noteApplied() {
	if m := s.conn.daemon.machine; s.replica {
		m.appApplied = max(m.appApplied, s.through)
	}
}

// encodeState gives a snapshot whose size and every byte depend on the state. A blank state is empty.
func (w *world) encodeState(state uint64) (data []byte) {
	if state == 0 {
		return nil
	}
	size := 8 + int(state>>40)%(w.stateBytes+1)
	for data = make([]byte, 0, size+8); len(data) < size; state = state*3 + 1 {
		data = binary.LittleEndian.AppendUint64(data, state)
	}
	return data[:size]
}

func (s *subscriber) takeRestore(m *ipc.Message, h *history) {
	if m.Offset == 0 && len(s.restore) > 0 {
		s.reach(pathRestoreRestarted)
		s.restore = nil
	}
	if !s.replica || m.Offset != uint64(len(s.restore)) || m.Index < s.through || m.Index > h.tip().last {
		s.failf("%s, at index %d with %d bytes of a restore, got offset %d of index %d", s.name, s.through, len(s.restore), m.Offset, m.Index)
	}
	if s.restore = append(s.restore, m.Data...); !m.Done {
		if s.chance(0.15) {
			s.fallAsleep()
			s.conn.capacity = 1
		}
		return
	}
	s.reach(pathRestore)
	s.through, s.state = m.Index, h.committed[m.Index].state
	if !bytes.Equal(s.restore, s.encodeState(s.state)) {
		s.failf("%s was restored at index %d to a state that a replay does not give", s.name, m.Index)
	}
	s.restore = nil
	s.reportSoon()
}

func (s *subscriber) giveSnapshot(index uint64) {
	if !s.replica || index != s.through {
		s.failf("%s, at index %d, is asked for a snapshot at %d", s.name, s.through, index)
	}
	s.upload(index, s.encodeState(s.state), 0)
}

func (s *subscriber) upload(index uint64, data []byte, offset int) {
	if !s.healed && s.chance(s.unreliable) {
		if s.chance(0.6) { // or else it just falls silent
			s.reach(pathDeclined)
			s.ask(ipc.Request{Op: ipc.OpSnapshotChunk, Index: index, Decline: "not now"}, func(reply) {})
		}
		return
	}
	end := min(len(data), offset+pick(s.world, 500, 2000, 1<<20))
	chunk := ipc.Request{Op: ipc.OpSnapshotChunk, Index: index, Offset: uint64(offset), Data: data[offset:end], Done: end == len(data)}
	s.ask(chunk, func(r reply) {
		if r.Error == nil && !chunk.Done {
			s.upload(index, data, end)
		}
	})
}
