package proposal

import (
	"math"
	"slices"
	"sort"
	"time"

	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/ledger"
	"raftsidecar/sidecar/wire"
)

// Forwarder holds this node's requests until they are answered.
type Forwarder struct {
	Options
	gate  *Gate
	arena record.Arena

	queues    []*queue // the first is own
	bySession map[uint64]*queue
	bytes     int
	earliest  time.Duration // no deadline is before this
	attempts  uint64
	term      uint64 // in which the current attempts began
	sampled   time.Duration

	// own is the daemon's session, for the clients that have none and for its own operations.
	own     queue
	ownNext uint64
	nonce   uint64 // of the request to open it
}

// NewForwarder makes a Forwarder.
func NewForwarder(options Options, gate *Gate) *Forwarder {
	f := &Forwarder{Options: options, gate: gate, bySession: map[uint64]*queue{}, earliest: math.MaxInt64}
	f.queues = []*queue{&f.own}
	f.nonce = f.Nonce()
	f.attempts = f.nonce >> 2 // so that a refusal meant for an earlier life matches nothing
	f.rewind(&f.own, 0)
	return f
}

// Congested reports whether a new proposal would get busy.
func (f *Forwarder) Congested() bool { return f.bytes >= f.QueueBytes }

// Idle reports whether no request is waiting.
func (f *Forwarder) Idle() bool { return f.bytes == 0 }

// Propose takes a client's commands, or its claim of a key.
func (f *Forwarder) Propose(asker effects.Asker, fields *record.Fields, timeout time.Duration) {
	if f.Congested() {
		f.Out.Fail(asker, ipc.Errorf(ipc.Busy, "too many proposals are waiting on this node; try again shortly"))
		return
	}
	next := f.newRequest(fields, timeout)
	next.asker, next.seq = asker, fields.Seq
	if fields.Session == 0 {
		f.own.requests = append(f.own.requests, next)
		return
	}
	q := f.bySession[fields.Session]
	if q == nil {
		q = &queue{session: fields.Session}
		f.rewind(q, 0)
		f.bySession[q.session], f.queues = q, append(f.queues, q)
	}
	if first, _ := f.Ledger.NextSeq(q.session); next.seq >= first && f.Ledger.Crowded(q.session, fields.Settled) {
		f.finish(next, ledger.Result{}, ipc.Errorf(ipc.Busy, "this session has too many unsettled requests; raise settled"))
		return
	}
	f.insert(q, next)
	f.resolve(q, true)
}

// Submit logs one of the ledger's operations exactly once, and calls then with what came of it.
func (f *Forwarder) Submit(op ledger.Op, timeout time.Duration, then func(ledger.Result, *ipc.Error)) {
	f.submit(op, timeout, nil, then)
}

func (f *Forwarder) submit(op ledger.Op, timeout time.Duration, unwanted *bool, then func(ledger.Result, *ipc.Error)) {
	// A renewal gets a place in the queue when commands no longer do.
	if f.bytes >= 2*f.QueueBytes {
		then(ledger.Result{}, ipc.Errorf(ipc.Busy, "too many requests are waiting on this node; try again shortly"))
		return
	}
	fields := op.Fields()
	next := f.newRequest(&fields, timeout)
	next.then, next.unwanted = then, unwanted
	f.own.requests = append(f.own.requests, next)
}

func (f *Forwarder) newRequest(fields *record.Fields, timeout time.Duration) request {
	next := request{record: f.arena.New(fields), began: f.Clock.Now, deadline: f.Clock.Now + timeout}
	f.bytes += next.bytes()
	f.earliest = min(f.earliest, next.deadline)
	return next
}

func (f *Forwarder) insert(q *queue, next request) {
	if len(q.requests) == 0 || q.requests[len(q.requests)-1].seq < next.seq {
		q.requests = append(q.requests, next)
		return
	}
	at := sort.Search(len(q.requests), func(i int) bool { return q.requests[i].seq >= next.seq })
	if at < q.cursor {
		f.rewind(q, 0)
	}
	if earlier := q.requests[at]; earlier.seq == next.seq {
		next.sent = earlier.sent
		q.requests[at] = next
		f.finish(earlier, ledger.Result{}, ipc.Errorf(ipc.Timeout, "a later copy of this request took its place"))
		return
	}
	q.requests = slices.Insert(q.requests, at, next)
}

// rewind starts a new attempt, which sends the whole queue again after a pause.
func (f *Forwarder) rewind(q *queue, pause time.Duration) {
	f.attempts++
	q.attempt, q.cursor, q.cursorBytes, q.notBefore = f.attempts, 0, 0, f.Clock.Now+pause
}

// LinkReset says that what was sent to a peer may have been lost.
func (f *Forwarder) LinkReset(peer quorum.ID) {
	if peer == f.Raft.Leader() {
		f.term = 0
	}
}

// Flush sends what has not been sent to this leader.
func (f *Forwarder) Flush() {
	// An applied entry of this term shows that its leader is admitting.
	if f.bytes == 0 || f.Raft.Leader() == 0 || f.Raft.Checkpoint().End.Term != f.Raft.Term() {
		return
	}
	newLeader := f.term != f.Raft.Term()
	f.term = f.Raft.Term()
	for _, q := range f.queues {
		if newLeader {
			q.retries = 0
			f.rewind(q, 0)
		}
		if q.cursor < len(q.requests) && f.Clock.Now >= q.notBefore {
			f.sendQueue(q)
		}
	}
}

func (f *Forwarder) sendQueue(q *queue) {
	if q.session == 0 {
		f.openOwnSession()
		return
	}
	if q.cursor == 0 {
		q.progressed = f.Clock.Now
	}
	for q.cursor < len(q.requests) && q.cursorBytes < f.WindowBytes {
		next := &q.requests[q.cursor]
		seq := next.seq
		if seq == 0 && next.unwanted != nil && *next.unwanted {
			f.sweep(q, func(r *request) (bool, *ipc.Error) { return r.seq == 0 && r.unwanted != nil && *r.unwanted, nil })
			continue
		}
		if q == &f.own {
			// A request is numbered only as it leaves, so one that never does leaves no gap.
			if seq == 0 {
				seq = f.ownNext
			}
			settled := seq - 1
			if q.cursor > 0 {
				settled = q.requests[0].seq - 1
			}
			next.record.NumberOnBehalf(q.session, seq, settled)
		}
		if verdict := f.send(q, next.record); verdict == ledger.NotNow {
			return
		} else if verdict != ledger.Admitted && verdict != ledger.Repeat {
			f.Refused(wire.Refusal{Attempt: q.attempt, Session: q.session, Seq: seq, Verdict: verdict})
			return
		}
		if next.seq == 0 {
			next.seq, f.ownNext = seq, seq+next.record.Count()
		}
		next.sent = true
		q.cursor, q.cursorBytes = q.cursor+1, q.cursorBytes+next.bytes()
	}
}

// send gives the verdict if this node leads. Otherwise it takes the copy for admitted.
func (f *Forwarder) send(q *queue, proposal record.Record) ledger.Verdict {
	if f.Raft.Leader() == f.ID {
		return f.gate.admit(proposal, f.PendingBytes)
	}
	f.Out.SendForward(f.Raft.Leader(), wire.Forward{Attempt: q.attempt, Record: proposal})
	return ledger.Admitted
}

// openOwnSession may open several, if it has to ask again. The first is used and the rest expire.
func (f *Forwarder) openOwnSession() {
	if f.send(&f.own, record.New(ledger.Op{Kind: ledger.OpenOwnSession, Nonce: f.nonce}.Fields())) == ledger.Admitted {
		f.own.notBefore = f.Clock.Now + f.ElectionTimeout
	}
}

// Refused takes a leader's refusal of one copy. That proves nothing about the other copies, so it
// never yields an error that says "not applied".
func (f *Forwarder) Refused(refusal wire.Refusal) {
	q := f.bySession[refusal.Session]
	if refusal.Session == f.own.session {
		q = &f.own
	}
	if q == nil || q.attempt != refusal.Attempt || len(q.requests) == 0 {
		return
	}
	f.rewind(q, f.Heartbeat/2)
	switch {
	case q == &f.own:
	case refusal.Verdict == ledger.Gap && refusal.Seq == q.requests[0].seq:
		f.failAll(q, func(*request) *ipc.Error {
			return ipc.Errorf(ipc.BadSeq, "a number before %d is missing from this session; resend every request above settled, in order", refusal.Seq)
		})
	case refusal.Verdict == ledger.NoSession && q.doubt == 0:
		q.doubt = f.Raft.Read() // a deposed leader may not have heard of the session
	}
}

// Unsent reports whether some request has yet to leave in the current attempt.
func (f *Forwarder) Unsent() bool {
	return slices.ContainsFunc(f.queues, func(q *queue) bool { return q.cursor < len(q.requests) })
}
