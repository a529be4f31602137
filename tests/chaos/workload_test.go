package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"raftsidecar/tests/cluster"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit)))
}

func patientMs() int64 { return cluster.Patience.Milliseconds() }

// startWorkload keeps every app writing, reading and taking the lock, until stop has returned.
func (r *run) startWorkload(random *rand.Rand) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	for _, h := range r.hosts {
		for _, work := range []func(*app, *rand.Rand){r.writeBurst, r.writeBurst, r.writeWithKey, r.readOne, r.readOne, r.holdLock} {
			own := rand.New(rand.NewPCG(random.Uint64(), 0))
			workers.Go(func() {
				for ctx.Err() == nil {
					work(h.app.Load(), own)
					time.Sleep(upTo(own, 160*time.Millisecond))
				}
			})
		}
	}
	return func() { cancel(); workers.Wait() }
}

// Some timeouts are shorter than an election, so that many calls end in doubt.
func anyRequest(random *rand.Rand) request {
	return request{Register: pick(random, "a", "b", "c"), TimeoutMs: pick[int64](random, 20, 200, 1000, 3000)}
}

func (r *run) newWrite(call request) (*write, request) {
	call.Op, call.Value = "swap", r.lastValue.Add(1)
	call.Padding = int(call.Value * 7919 % 1000) // so that the log is soon compacted
	w := &write{register: call.Register, value: call.Value, sent: now(), answered: never, outcome: notApplied, token: call.Token}
	r.history.record(func() { r.history.writes[w.value] = w })
	return w, call
}

// sendWrite makes one call, and gives a wait for its end.
func (r *run) sendWrite(a *app, call request) (wait func() reply) {
	w, call := r.newWrite(call)
	place, answer := a.send(call)
	w.caller, w.place = a, place
	return func() reply { return r.noteAttempt(a, w, answer()) }
}

func (r *run) noteAttempt(a *app, w *write, answer reply) reply {
	r.expect(a, answer, "result_unavailable", "fenced")
	switch {
	case answer.ok():
		w.outcome, w.answered, w.results = applied, min(w.answered, answer.received), append(w.results, answer.number())
		r.counts.add("calls", "writes acknowledged", 1)
		return answer
	case answer.Outcome == applied:
		w.outcome, w.answered = applied, min(w.answered, answer.received)
	case answer.Code == "fenced" && answer.Outcome == notApplied:
		w.fenced, w.answered = true, answer.received
	case answer.Outcome != notApplied && w.outcome != applied:
		w.outcome = unknown
	}
	if answer.Code == "fenced" && w.token == 0 {
		r.t.Errorf("%s: write %d has no fence, and was fenced", a.name, w.value)
	}
	r.counts.add("calls", fmt.Sprintf("writes %s (%s)", answer.Outcome, answer.Code), 1)
	return answer
}

// expect fails on any error but those that a fault explains.
func (r *run) expect(a *app, answer reply, also ...string) {
	excused := append(also, "", codeAppKilled, "unreachable", "no_leader", "busy", "timeout", "shutting_down", "session_expired")
	if !slices.Contains(excused, answer.Code) {
		r.t.Errorf("%s failed a call with %s: %s", a.name, answer.Code, answer.Message)
	}
}

func (r *run) mustWrite(h *host) {
	if answer := r.sendWrite(h.app.Load(), request{Register: "a", TimeoutMs: patientMs()})(); !answer.ok() && answer.Outcome != applied {
		r.t.Fatalf("a write on %s failed with a majority at hand: %s: %s", h.Name, answer.Code, answer.Message)
	}
}

// writeBurst has several calls in flight, which must keep their order.
func (r *run) writeBurst(a *app, random *rand.Rand) {
	var waits []func() reply
	for range 1 + random.IntN(4) {
		waits = append(waits, r.sendWrite(a, anyRequest(random)))
	}
	for _, wait := range waits {
		wait()
	}
}

// writeWithKey repeats a call through other apps, as a web client would, whatever came of it.
func (r *run) writeWithKey(a *app, random *rand.Rand) {
	w, call := r.newWrite(anyRequest(random))
	call.Key = fmt.Sprint("key-", w.value)
	for range 1 + random.IntN(3) {
		r.noteAttempt(a, w, a.call(call))
		a = pick(random, r.hosts...).app.Load()
	}
	r.counts.add("calls", "repeats of a key answered", max(0, len(w.results)-1))
}

func (r *run) readOne(a *app, random *rand.Rand) { r.read(a, anyRequest(random)) }

func (r *run) read(a *app, call request) (answered bool) {
	call.Op = "read"
	answer := a.call(call)
	if r.expect(a, answer); answer.ok() {
		r.counts.add("calls", "reads", 1)
		r.history.record(func() {
			r.history.reads = append(r.history.reads, read{call.Register, answer.number(), answer.sent, answer.received})
		})
	}
	return answer.ok()
}

// holdLock writes behind its fence, and goes on doing so after the lock is lost or released.
func (r *run) holdLock(a *app, random *rand.Rand) {
	grant := a.call(request{Op: "lock", TimeoutMs: 2000})
	if r.expect(a, grant, "lock_lost"); !grant.ok() {
		return
	}
	held := tenure{token: grant.number(), granted: grant.received, trusted: grant.sent}
	fencedWrite := func() func() reply {
		call := anyRequest(random)
		call.Token = held.token
		return r.sendWrite(a, call)
	}
	// No write is waited for meanwhile, since it is when one hangs that the lock may pass on.
	var waits []func() reply
	for end := now() + pick(random, 0, 100*time.Millisecond, 1500*time.Millisecond); now() < end; time.Sleep(40 * time.Millisecond) {
		waits = append(waits, fencedWrite())
		answer := a.call(request{Op: "held", Token: held.token})
		if r.expect(a, answer); answer.number() != 1 {
			r.counts.add("rare paths", "locks lost by their holder", 1)
			break
		}
		held.trusted = answer.sent
	}
	r.expect(a, a.call(request{Op: "unlock", Token: held.token}), "lock_lost")
	for _, wait := range append(waits, fencedWrite()) {
		wait()
	}
	r.counts.add("calls", "locks granted", 1)
	r.history.record(func() { r.history.tenures = append(r.history.tenures, held) })
}
