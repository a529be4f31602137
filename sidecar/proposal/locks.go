package proposal

import (
	"cmp"
	"math"
	"slices"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/ledger"
)

// Locks answers this node's lock requests. The queue itself is in the ledger.
type Locks struct {
	forwarder *Forwarder
	waits     map[claim][]*lockWait
	byClient  map[uint64]int
	count     int
	serial    uint64
	earliest  time.Duration
}

type claim struct{ name, owner string }

// lockWait is a request that waits for a lock.
type lockWait struct {
	claim
	op       ledger.Op
	asker    effects.Asker
	serial   uint64
	deadline time.Duration
	queued   bool // the ledger has taken it
	over     bool
}

// NewLocks makes a Locks.
func NewLocks(forwarder *Forwarder) *Locks {
	return &Locks{forwarder: forwarder, waits: map[claim][]*lockWait{}, byClient: map[uint64]int{}, earliest: math.MaxInt64}
}

// Lock takes a lock request.
func (l *Locks) Lock(asker effects.Asker, request *ipc.Request) {
	const maxRepeats = 64
	f := l.forwarder
	l.serial++
	wait := &lockWait{claim: claim{request.Name, request.Owner}, asker: asker, serial: l.serial, deadline: f.Clock.Now + request.Timeout}
	if request.Wait {
		if l.count >= ipc.MaxLocks || len(l.waits[wait.claim]) >= maxRepeats {
			f.Out.Fail(asker, ipc.Errorf(ipc.Busy, "too many requests are waiting on this node, for locks in all or as this one owner"))
			return
		}
		l.waits[wait.claim], l.count = append(l.waits[wait.claim], wait), l.count+1
		l.byClient[asker.Client]++
	}
	wait.op = ledger.Op{Kind: ledger.Lock, Name: wait.name, Owner: wait.owner, TTLMs: request.TTL.Milliseconds(), Wait: request.Wait}
	l.ask(wait)
}

func (l *Locks) ask(wait *lockWait) {
	wait.queued = false
	l.forwarder.submit(wait.op, wait.deadline-l.forwarder.Clock.Now, &wait.over, func(result ledger.Result, err *ipc.Error) {
		switch {
		case wait.over:
		case err != nil:
			l.fail(wait, err, wait.op.Wait && err.Code == ipc.Timeout)
		case result.Outcome == ledger.LockQueued:
			wait.queued, l.earliest = true, min(l.earliest, wait.deadline)
			l.recheck(wait)
		default:
			l.grant(wait, result.Value)
		}
	})
}

// Update takes a renew or an unlock request.
func (l *Locks) Update(asker effects.Asker, request *ipc.Request) {
	op := ledger.Op{Kind: ledger.Renew, Name: request.Name, Token: request.Token}
	if request.Op == ipc.OpUnlock {
		op.Kind = ledger.Unlock
		if op.Token == 0 {
			op.Owner = request.Owner
		}
	}
	l.forwarder.Submit(op, request.Timeout, func(_ ledger.Result, err *ipc.Error) {
		if err != nil {
			l.forwarder.Out.Fail(asker, err)
		} else {
			l.forwarder.Out.Reply(asker, nil)
		}
	})
}

// Changed says that the ledger may have given a lock to this owner, or taken it out of the queue.
func (l *Locks) Changed(name, owner string) {
	for _, wait := range slices.Clone(l.waits[claim{name, owner}]) {
		if !l.inPlace(wait) {
			l.fail(wait, ipc.Errorf(ipc.LockLost, "this owner was taken out of the lock's queue"), false)
		}
	}
}

// inPlace answers a wait that has the lock. It is false for one that has neither that nor a place.
func (l *Locks) inPlace(wait *lockWait) bool {
	if !wait.queued {
		return true
	}
	token, queued := l.forwarder.Ledger.Standing(wait.name, wait.owner)
	if token != 0 {
		l.grant(wait, token)
	}
	return token != 0 || queued
}

// recheck queues a wait again if its turn came and went inside a snapshot.
func (l *Locks) recheck(wait *lockWait) {
	if !l.inPlace(wait) {
		l.ask(wait)
	}
}

// Skipped says that the ledger has jumped to a snapshot.
func (l *Locks) Skipped() {
	for _, wait := range l.find(func(*lockWait) bool { return true }) {
		l.recheck(wait)
	}
}

// Tick ends the waits whose time is over.
func (l *Locks) Tick() {
	now := l.forwarder.Clock.Now
	if now < l.earliest {
		return
	}
	l.earliest = math.MaxInt64
	for _, wait := range l.find(func(wait *lockWait) bool {
		if wait.queued && now < wait.deadline {
			l.earliest = min(l.earliest, wait.deadline)
		}
		return wait.queued && now >= wait.deadline
	}) {
		l.fail(wait, ipc.Errorf(ipc.Timeout, "the lock did not come free in time"), true)
	}
}

// Disconnected takes a client that has gone out of every queue.
func (l *Locks) Disconnected(client uint64) {
	if l.byClient[client] > 0 {
		for _, wait := range l.find(func(wait *lockWait) bool { return wait.asker.Client == client }) {
			l.fail(wait, ipc.Errorf(ipc.Timeout, "the connection closed"), true)
		}
	}
	delete(l.byClient, client)
}

// Stop answers every wait, but leaves its place in the queue for the owner to take up again.
func (l *Locks) Stop() {
	for _, wait := range l.find(func(*lockWait) bool { return true }) {
		l.fail(wait, ipc.Stopping(), false)
	}
}

// find gives the chosen waits in the order in which they came.
func (l *Locks) find(chosen func(*lockWait) bool) (found []*lockWait) {
	for _, waits := range l.waits {
		for _, wait := range waits {
			if chosen(wait) {
				found = append(found, wait)
			}
		}
	}
	slices.SortFunc(found, func(a, b *lockWait) int { return cmp.Compare(a.serial, b.serial) })
	return found
}

func (l *Locks) grant(wait *lockWait, token uint64) {
	l.drop(wait)
	l.forwarder.Out.Reply(wait.asker, ipc.LockReply{Token: token})
}

func (l *Locks) fail(wait *lockWait, err *ipc.Error, withdraw bool) {
	l.drop(wait)
	l.forwarder.Out.Fail(wait.asker, err)
	// The owner may have asked again on a new connection, and then keeps its place. If the
	// withdrawal fails, the lock only stands idle for one time to live.
	if withdraw && len(l.waits[wait.claim]) == 0 {
		l.forwarder.Submit(ledger.Op{Kind: ledger.Withdraw, Name: wait.name, Owner: wait.owner}, ipc.MaxTimeout, func(ledger.Result, *ipc.Error) {})
	}
}

func (l *Locks) drop(wait *lockWait) {
	wait.over = true
	waits := l.waits[wait.claim]
	place := slices.Index(waits, wait)
	if place < 0 {
		return
	}
	l.waits[wait.claim], l.count = slices.Delete(waits, place, place+1), l.count-1
	l.byClient[wait.asker.Client]--
	if len(waits) == 1 {
		delete(l.waits, wait.claim)
	}
}
