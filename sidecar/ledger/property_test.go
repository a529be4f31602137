package ledger_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/sidecar/ledger"
)

var lockNames, owners = []string{"x", "y"}, []string{"ann", "bo", "cy"}

// trial holds three things against each other: the model, a follower that applies each record at
// once and never sees a snapshot, and a leader that lags, runs ahead and is replaced from snapshots.
type trial struct {
	*leader
	random   *rand.Rand
	model    *model
	follower *ledger.Ledger
	reached  map[any]bool
}

func TestLedgerAndAdmissionMatchANaiveModel(t *testing.T) {
	limits := ledger.Limits{Sessions: 3, Unsettled: 4, Results: 8, Keys: 3, Locks: 4}
	reached := map[any]bool{}
	for seed := range uint64(40) {
		passed := t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			x := trial{newLeader(t, limits), rand.New(rand.NewPCG(seed, 0)), &model{
				limits: limits, sessions: map[uint64]*modelSession{}, keys: map[string]modelKey{}, locks: map[string]*modelLock{},
			}, ledger.New(limits), reached}
			for range 500 {
				x.step()
				x.compare()
			}
		})
		if !passed {
			return
		}
	}
	for _, path := range []any{
		ledger.Admitted, ledger.Repeat, ledger.Gap, ledger.NoSession, ledger.NotNow,
		ledger.Done, ledger.Duplicate, ledger.KeyMismatch, ledger.Fenced, ledger.TableFull, ledger.LockHeld, ledger.LockQueued, ledger.LockLost,
		ledger.ExpireSession, ledger.ExpireLock, ledger.ExpireKeys,
	} {
		expect(t, fmt.Sprintf("whether any seed reached %T %[1]v", path), reached[path], true)
	}
}

func pick[T any](x *trial, choices ...T) T { return choices[x.random.IntN(len(choices))] }

func (x *trial) step() {
	switch roll := x.random.IntN(100); {
	case len(x.model.sessions) == 0:
		x.model.open(x.replicate(record.New(ledger.Op{Kind: ledger.OpenSession}.Fields())))
	case roll < 65:
		x.propose(x.draw())
	case roll < 85:
		for range x.random.IntN(len(x.pending) + 1) {
			x.applyOne()
		}
	case roll < 95:
		x.now += pick[time.Duration](x, 1, 50, 100, 100, 300, 900) * time.Millisecond
		x.model.now = x.now
		x.expire()
	case roll < 98:
		x.expireKeys(x.random.Uint64N(x.appliedIndex + 1))
	default:
		x.succeed()
		x.model.newLeader()
		expect(x.T, "the state that came through snapshots", string(x.applied.Freeze()), string(x.follower.Freeze()))
	}
}

func (x *trial) replicate(next record.Record) (index uint64) {
	if _, err := x.follower.Apply(x.append(next)); err != nil {
		x.Fatal(err)
	}
	return next.Index()
}

func (x *trial) draw() request {
	r := request{session: pick(x, slices.Sorted(maps.Keys(x.model.sessions))...)}
	next := x.model.sessions[r.session].next
	r.seq = pick(x, next, next, next, next, next, next+1, next+3, 1+x.random.Uint64N(next))
	r.settled = pick(x, 0, r.seq-1, x.random.Uint64N(r.seq))
	if x.random.IntN(40) == 0 {
		r.session = 1 + x.random.Uint64N(x.end.Index)
	}
	name, owner, token := pick(x, lockNames...), pick(x, owners...), x.random.Uint64N(x.end.Index)+1
	if k := x.model.locks[name]; k != nil {
		token = pick(x, k.token, k.token, k.token-1, token)
	}
	lock := ledger.Op{Kind: ledger.Lock, Name: name, Owner: owner, TTLMs: pick[int64](x, 100, 400, 1000), Wait: pick(x, true, true, false)}
	switch x.random.IntN(5) {
	case 0:
		r.op = lock
	case 1:
		r.op = pick(x, lock, ledger.Op{Kind: ledger.OpenSession}, ledger.Op{Kind: ledger.Renew, Name: name, Token: token},
			ledger.Op{Kind: ledger.Unlock, Name: name, Token: token}, ledger.Op{Kind: ledger.Unlock, Name: name, Owner: owner},
			ledger.Op{Kind: ledger.Withdraw, Name: name, Owner: owner})
	default:
		r.commands, r.key = pick(x, "a", "a", "b", "ab", "ba", ""), pick(x, "", "", "k1", "k2", "k3", "k4", "k5")
		r.fence, r.token = pick(x, "", name), token
		if r.commands == "" {
			r.op, r.key = ledger.Op{Kind: ledger.Claim}, pick(x, "k1", "k6")
		}
	}
	return r
}

func (x *trial) propose(r request) {
	admitted, verdict := x.admission.Check(r.record())
	expect(x.T, fmt.Sprintf("the verdict on %+v", r), verdict, x.model.verdict(r))
	if x.reached[verdict] = true; verdict != ledger.Admitted {
		return
	}
	_, keysCounted, _ := x.applied.Sizes()
	for _, next := range x.pending {
		keysCounted += min(len(next.Key()), 1)
	}
	answer := x.model.take(r, x.replicate(admitted), keysCounted)
	x.reached[answer.Outcome] = true
	expect(x.T, "whether apps get commands", admitted.Kind() == record.Commands, r.commands != "" && answer.Outcome == ledger.Done)
}

func (x *trial) expire() {
	for _, op := range x.admission.Expired(x.now, sessionTTL) {
		x.reached[op.Kind] = true
		if index := x.replicate(record.New(op.Fields())); op.Kind == ledger.ExpireLock {
			expect(x.T, "whether an expired lock was overdue", x.model.overdue(x.model.locks[op.Name]), true)
			x.model.release(op.Name, index)
		} else {
			expect(x.T, "whether an expired session was idle", x.now-x.model.sessions[op.Session].touched >= sessionTTL, true)
			delete(x.model.sessions, op.Session)
		}
	}
	for _, k := range x.model.locks {
		expect(x.T, "whether a live lock is overdue", x.model.overdue(k), false)
	}
	for _, s := range x.model.sessions {
		expect(x.T, "whether a live session is long overdue", x.now-s.touched > sessionTTL+sessionTTL/16, false)
	}
}

func (x *trial) expireKeys(through uint64) {
	if op, due := x.admission.ExpiredKeys(through); due {
		x.reached[op.Kind] = true
		x.replicate(record.New(op.Fields()))
	}
	maps.DeleteFunc(x.model.keys, func(_ string, key modelKey) bool { return key.index <= through })
}

func (x *trial) compare() {
	m := x.model
	sessions, keys, locks := x.follower.Sizes()
	expect(x.T, "the counts of sessions, keys and locks", [...]int{sessions, keys, locks}, [...]int{len(m.sessions), len(m.keys), len(m.locks)})
	expect(x.T, "whether the keys are within their cap", keys <= x.limits.Keys, true)
	for id, s := range m.sessions {
		next, _ := x.follower.NextSeq(id)
		expect(x.T, "a session's next number", next, s.next)
		for seq := max(next, 24) - 23; seq <= next; seq++ {
			answer, _ := x.follower.Result(id, seq)
			expect(x.T, "a kept answer", answer, s.answers[seq])
		}
	}
	for name, k := range m.locks {
		for _, owner := range owners {
			token, queued := x.follower.Standing(name, owner)
			expect(x.T, "whether an owner holds the token", token == k.token, k.line[0] == owner)
			expect(x.T, "whether an owner waits", queued, slices.Contains(k.line[1:], owner))
		}
	}
}
