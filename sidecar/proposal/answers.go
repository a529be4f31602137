package proposal

import (
	"math"
	"slices"
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/ledger"
)

// Applied takes each committed record, just after the ledger has.
func (f *Forwarder) Applied(applied record.Record, change ledger.Change) {
	if change.Nonce == f.nonce && f.own.session == 0 {
		f.own.session, f.ownNext = applied.Index(), 1
		f.rewind(&f.own, 0)
	}
	for _, session := range [...]uint64{applied.Session(), change.ExpiredSession} {
		if session == 0 {
			continue
		}
		if session == f.own.session {
			f.resolve(&f.own, true)
		} else if q := f.bySession[session]; q != nil {
			f.resolve(q, true)
		}
	}
}

// Skipped says that the ledger has jumped to a snapshot, over records that this node never saw.
func (f *Forwarder) Skipped() {
	for _, q := range f.queues {
		f.resolve(q, false)
	}
}

// resolve answers what the ledger has decided. If this node has seen every record since the
// requests came, then those left in a session that has ended were certainly not applied.
func (f *Forwarder) resolve(q *queue, sawAll bool) {
	next, live := f.Ledger.NextSeq(q.session)
	if !live || q != &f.own && f.Ledger.IsOwn(q.session) {
		if q.session != 0 && q.session <= f.Raft.Applied() {
			f.endSession(q, sawAll)
		}
		return
	}
	for len(q.requests) > 0 && q.requests[0].seq != 0 && q.requests[0].seq < next {
		first := q.popFirst()
		q.progressed, q.retries = f.Clock.Now, 0
		if result, kept := f.Ledger.Result(q.session, first.seq); kept && result.Numbers == first.record.Count() {
			f.finish(first, result, nil)
		} else {
			f.finish(first, result, ipc.Errorf(ipc.BadSeq, "number %d is settled, or was used by a different request; the session's next is %d", first.seq, next))
		}
	}
}

func (f *Forwarder) endSession(q *queue, sawAll bool) {
	if q != &f.own {
		f.failAll(q, func(r *request) *ipc.Error { return sessionExpired(q.session, sawAll || !r.sent) })
		return
	}
	// What is certainly not applied moves to a new session, and its client never knows.
	ended := q.session
	q.session, f.nonce = 0, f.Nonce()
	f.sweep(q, func(r *request) (bool, *ipc.Error) {
		if r.answered || r.sent && !sawAll {
			return true, sessionExpired(ended, false)
		}
		r.seq, r.sent = 0, false
		return false, nil
	})
	f.rewind(q, 0)
}

func sessionExpired(session uint64, notApplied bool) *ipc.Error {
	err := ipc.Errorf(ipc.SessionExpired, "session %d has expired or was never opened; open a new one", session)
	err.NotApplied = notApplied
	return err
}

// Tick ends the requests whose time is over, and sends again what seems to have been lost.
func (f *Forwarder) Tick() {
	now := f.Clock.Now
	if now >= f.earliest {
		f.earliest = math.MaxInt64
		for _, q := range f.queues {
			f.timeOut(q)
		}
	}
	f.queues = slices.DeleteFunc(f.queues, func(q *queue) bool {
		if batch, index := f.Raft.ReadIndex(); q.doubt != 0 && batch >= q.doubt && index < q.session {
			f.failAll(q, func(*request) *ipc.Error { return sessionExpired(q.session, false) })
		}
		// The wait grows with the size and with each try, so that a slow link does not fill with copies.
		if patience := 2 * f.ElectionTimeout * time.Duration(1+q.cursorBytes>>20); q.cursor > 0 && now-q.progressed > patience<<q.retries {
			q.retries = min(q.retries+1, 3)
			f.rewind(q, 0)
		}
		done := q != &f.own && len(q.requests) == 0
		if done {
			delete(f.bySession, q.session)
		}
		return done
	})
}

func (f *Forwarder) timeOut(q *queue) {
	waitingAhead := false
	f.sweep(q, func(r *request) (bool, *ipc.Error) {
		if !r.answered && f.Clock.Now < r.deadline {
			f.earliest, waitingAhead = min(f.earliest, r.deadline), true
			return false, nil
		}
		// In the daemon's session, settled can pass a number only when none before it still waits.
		if q == &f.own && r.seq != 0 && waitingAhead {
			return false, f.timeoutError(r)
		}
		return true, f.timeoutError(r)
	})
}

func (f *Forwarder) timeoutError(r *request) *ipc.Error {
	waited := (r.deadline - r.began).Round(time.Millisecond)
	switch {
	case r.sent:
		return ipc.Errorf(ipc.Timeout, "not committed within %v; it may still be", waited)
	case f.Raft.Leader() == 0 || f.Raft.Checkpoint().End.Term != f.Raft.Term():
		return ipc.Errorf(ipc.NoLeader, "no leader within %v, so nothing was applied; `raftsidecar status` shows which nodes are missing", waited)
	default:
		return ipc.Errorf(ipc.Busy, "the leader had no room for this within %v, so nothing was applied", waited)
	}
}

// Stop answers every request, because the daemon is about to exit.
func (f *Forwarder) Stop() {
	for _, q := range f.queues {
		f.failAll(q, func(r *request) *ipc.Error {
			err := ipc.Stopping()
			err.NotApplied = !r.sent
			return err
		})
	}
}

func (f *Forwarder) failAll(q *queue, cause func(*request) *ipc.Error) {
	f.sweep(q, func(r *request) (bool, *ipc.Error) { return true, cause(r) })
}

// sweep asks of each request whether to drop it, and whether to fail it. The answers go out
// afterwards, because they may add requests.
func (f *Forwarder) sweep(q *queue, judge func(*request) (drop bool, cause *ipc.Error)) {
	type failure struct {
		request request
		cause   *ipc.Error
	}
	var failures []failure
	kept, rewind := q.requests[:0], false
	for place, r := range q.requests {
		drop, cause := judge(&r)
		if cause != nil && !r.answered {
			failures = append(failures, failure{r, cause})
			r.answered = true
		}
		if drop {
			f.bytes -= r.bytes()
			rewind = rewind || place < q.cursor
		} else {
			kept = append(kept, r)
		}
	}
	clear(q.requests[len(kept):])
	q.requests = kept
	if rewind {
		f.rewind(q, 0)
	}
	for _, failed := range failures {
		f.answer(failed.request, ledger.Result{}, failed.cause)
	}
}

// finish answers a request that has left its queue.
func (f *Forwarder) finish(r request, result ledger.Result, cause *ipc.Error) {
	f.bytes -= r.bytes()
	if !r.answered {
		f.answer(r, result, cause)
	}
}

func (f *Forwarder) answer(r request, result ledger.Result, cause *ipc.Error) {
	if cause == nil {
		cause = refusalOf(result)
	}
	switch {
	case r.then != nil:
		r.then(result, cause)
	case cause != nil:
		f.Out.Fail(r.asker, cause)
	default:
		f.Out.ReplyIndex(r.asker, result.Value, result.Outcome == ledger.Duplicate)
		if f.sampled != f.Clock.Now {
			f.sampled = f.Clock.Now
			f.Out.Host.ObserveCommit(f.Clock.Now - r.began)
		}
	}
}

func refusalOf(result ledger.Result) *ipc.Error {
	switch result.Outcome {
	case ledger.KeyMismatch:
		return ipc.Errorf(ipc.KeyMismatch, "this key was used for other commands, at index %d", result.Value)
	case ledger.Fenced:
		return ipc.Errorf(ipc.Fenced, "the fence's token no longer holds its lock")
	case ledger.TableFull:
		return TableFull()
	case ledger.LockHeld:
		return ipc.Errorf(ipc.LockHeld, "another owner holds the lock")
	case ledger.LockLost:
		return ipc.Errorf(ipc.LockLost, "this token no longer holds the lock")
	default:
		return nil
	}
}

// TableFull is the error for a request that needs one more key, session or lock than the cap.
func TableFull() *ipc.Error {
	return ipc.Errorf(ipc.TableFull, "the cluster is at its limit of live keys, sessions or locks (`raftsidecar status` counts them); there is room again as they expire")
}
