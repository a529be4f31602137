package ledger_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/sidecar/ledger"
)

var roomy = ledger.Limits{Sessions: 100, Unsettled: 100, Results: 100, Keys: 100, Locks: 100}

func lockFor(owner string) request {
	return request{op: ledger.Op{Kind: ledger.Lock, Name: "job", Owner: owner, TTLMs: 1000, Wait: true}}
}

func (l *leader) token(owner string) uint64 {
	token, _ := l.applied.Standing("job", owner)
	return token
}

func TestRepeatIsRecognisedFromASnapshotAndGetsTheFirstAnswer(t *testing.T) {
	l := newLeader(t, roomy)
	first := l.ask(request{commands: "ab"})
	l.succeed()
	_, verdict := l.admission.Check(request{session: l.own, seq: 1, commands: "ab"}.record())
	expect(t, "the verdict", verdict, ledger.Repeat)
	again, _ := l.applied.Result(l.own, 1)
	expect(t, "the answer", again, first)
}

func TestKnownKeyGetsItsFirstIndexFromASnapshotEvenWithAStaleFence(t *testing.T) {
	l := newLeader(t, roomy)
	first := l.ask(request{commands: "a", key: "order"})
	l.succeed()
	again := l.ask(request{commands: "a", key: "order", fence: "job", token: 99})
	expect(t, "the answer", again, ledger.Result{Seq: 2, Numbers: 1, Outcome: ledger.Duplicate, Value: first.Value})
	expect(t, "the last command", l.applied.LastCommand(), first.Value)
}

func TestLockAndItsQueueComeThroughASnapshot(t *testing.T) {
	l := newLeader(t, roomy)
	token := l.ask(lockFor("ann")).Value
	l.ask(lockFor("bo"))
	l.succeed()
	expect(t, "the unlock", l.ask(request{op: ledger.Op{Kind: ledger.Unlock, Name: "job", Token: token}}).Outcome, ledger.Done)
	expect(t, "the waiter's token", l.token("bo"), l.end.Index)
}

func TestStaleFenceIsRefusedAndTakesNoKey(t *testing.T) {
	l := newLeader(t, roomy)
	stale := l.ask(lockFor("ann")).Value
	l.ask(lockFor("bo"))
	l.log(ledger.Op{Kind: ledger.ExpireLock, Name: "job", Index: stale})
	expect(t, "the old holder's write", l.ask(request{commands: "a", key: "k", fence: "job", token: stale}).Outcome, ledger.Fenced)
	expect(t, "the new holder's", l.ask(request{commands: "b", key: "k", fence: "job", token: l.token("bo")}).Outcome, ledger.Done)
}

func TestNewLeaderGrantsLocksAndSessionsAFullTerm(t *testing.T) {
	l := newLeader(t, roomy)
	l.ask(lockFor("ann"))
	l.now = time.Hour
	l.succeed()
	expect(t, "expiries just before the lock's term", len(l.admission.Expired(l.now+time.Second-1, sessionTTL)), 0)
	expect(t, "expiries at its end", len(l.admission.Expired(l.now+time.Second, sessionTTL)), 1)
}

func TestExpiryThatARenewalOvertookEndsNothing(t *testing.T) {
	l := newLeader(t, roomy)
	token := l.ask(lockFor("ann")).Value
	late := l.admission.Expired(time.Hour, sessionTTL)
	expect(t, "expiries", len(late), 2)
	l.ask(request{op: ledger.Op{Kind: ledger.Renew, Name: "job", Token: token}})
	for _, op := range late {
		l.log(op)
	}
	_, live := l.applied.NextSeq(l.own)
	expect(t, "whether the session lives", live, true)
	expect(t, "the token", l.token("ann"), token)
}

func TestRecoverEndsSessionsAndLocksKeepsKeysAndRaisesTokens(t *testing.T) {
	l := newLeader(t, roomy)
	l.ask(lockFor("ann"))
	l.ask(request{commands: "a", key: "order"})
	l.log(ledger.Op{Kind: ledger.Recover, Token: 1 << 50})
	l.log(ledger.Op{Kind: ledger.Recover, Token: 5}) // on a clock that is behind
	l.succeed()
	sessions, keys, locks := l.applied.Sizes()
	expect(t, "sessions, keys and locks", [...]int{sessions, keys, locks}, [...]int{0, 1, 0})
	token := l.ask(lockFor("bo")).Value
	expect(t, "whether the token has jumped", token > 1<<50, true)
	expect(t, "a write under it", l.ask(request{commands: "b", fence: "job", token: token}).Outcome, ledger.Done)
}

func TestFloodOfSessionsLeavesRoomForADaemonsOwn(t *testing.T) {
	l := newLeader(t, ledger.Limits{Sessions: 1, Unsettled: 1, Results: 1})
	for _, test := range []struct {
		kind  ledger.OpKind
		opens bool
	}{{ledger.OpenSession, true}, {ledger.OpenSession, false}, {ledger.OpenOwnSession, true}} {
		_, live := l.applied.NextSeq(l.log(ledger.Op{Kind: test.kind}))
		expect(t, "whether it opened", live, test.opens)
	}
}

func TestFirstAppKeepsItsName(t *testing.T) {
	l := newLeader(t, roomy)
	l.log(ledger.Op{Kind: ledger.NameApp, Name: "bank"})
	l.succeed()
	l.log(ledger.Op{Kind: ledger.NameApp, Name: "shop"})
	expect(t, "the app", l.applied.App(), "bank")
}

func TestOperationFromANewerVersionIsAnErrorAndNeverSkipped(t *testing.T) {
	newField := record.Fields{Kind: record.Ledger, Body: []byte("\x82\xa1k\x02\xa3new\x01")}
	for want, fields := range map[string]record.Fields{"upgrade this node": ledger.Op{Kind: 200}.Fields(), `"new"`: newField} {
		if _, err := ledger.New(roomy).Apply(record.New(fields)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestKeysAgeOutNeverEarlyAndHardlyLate(t *testing.T) {
	const ttl = 640 * time.Second
	var ages ledger.Ages
	for second := range uint64(2000) { // index N is applied at second N
		old := ages.OlderThan(ttl, time.Duration(second)*time.Second, second)
		if due := max(second, 640) - 640; !slices.IsSorted([]uint64{old, due, old + 10}) {
			t.Fatalf("at second %d, the keys up to %d are old", second, old)
		}
	}
}
