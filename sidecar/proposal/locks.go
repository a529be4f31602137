package proposal

import (
	"maps"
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
	waits     map[string][]*lockWait
	count     int
	earliest  time.Duration
}

// lockWait is a request that waits for a lock.
type lockWait struct {
	asker    effects.Asker
	owner    string
	deadline time.Duration
	queued   bool // the ledger has taken it
	over     bool
}

// NewLocks makes a Locks.
func NewLocks(forwarder *Forwarder) *Locks {
	return &Locks{forwarder: forwarder, waits: map[string][]*lockWait{}, earliest: math.MaxInt64}
}

// Lock takes a lock request.
func (l *Locks) Lock(asker effects.Asker, request *ipc.Request) {
	f, name := l.forwarder, request.Name
	wait := &lockWait{asker: asker, owner: request.Owner, deadline: f.Clock.Now + request.Timeout}
	if request.Wait {
		if l.count >= ipc.MaxLocks {
			f.Out.Fail(asker, TableFull())
			return
		}
		l.waits[name], l.count = append(l.waits[name], wait), l.count+1
	}
	op := ledger.Op{Kind: ledger.Lock, Name: name, Owner: wait.owner, TTLMs: request.TTL.Milliseconds(), Wait: request.Wait}
	f.Submit(op, request.Timeout, func(result ledger.Result, err *ipc.Error) {
		switch {
		case wait.over:
		case err != nil:
			l.fail(name, wait, err, op.Wait && err.Code == ipc.Timeout)
		case result.Outcome == ledger.LockQueued:
			wait.queued, l.earliest = true, min(l.earliest, wait.deadline)
			l.Changed(name)
		default:
			l.grant(name, wait, result.Value)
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

// Changed says that the ledger may have given the named lock to a waiter.
func (l *Locks) Changed(name string) {
	for _, wait := range slices.Clone(l.waits[name]) {
		if !wait.queued {
			continue
		}
		if token, queued := l.forwarder.Ledger.Standing(name, wait.owner); token != 0 {
			l.grant(name, wait, token)
		} else if !queued {
			l.fail(name, wait, ipc.Errorf(ipc.LockLost, "this owner is no longer in the lock's queue"), false)
		}
	}
}

// Skipped says that the ledger has jumped to a snapshot.
func (l *Locks) Skipped() {
	for _, name := range slices.Sorted(maps.Keys(l.waits)) {
		l.Changed(name)
	}
}

// Tick ends the waits whose time is over.
func (l *Locks) Tick() {
	now := l.forwarder.Clock.Now
	if now < l.earliest {
		return
	}
	l.earliest = math.MaxInt64
	l.each(func(name string, wait *lockWait) {
		if wait.queued && now >= wait.deadline {
			l.fail(name, wait, ipc.Errorf(ipc.Timeout, "the lock did not come free in time"), true)
		} else if wait.queued {
			l.earliest = min(l.earliest, wait.deadline)
		}
	})
}

// Disconnected takes a client that has gone out of every queue.
func (l *Locks) Disconnected(client uint64) {
	l.each(func(name string, wait *lockWait) {
		if wait.asker.Client == client {
			l.fail(name, wait, ipc.Errorf(ipc.Timeout, "the connection closed"), true)
		}
	})
}

// Stop answers every wait, but leaves its place in the queue for the owner to take up again.
func (l *Locks) Stop() {
	l.each(func(name string, wait *lockWait) {
		l.fail(name, wait, ipc.Errorf(ipc.ShuttingDown, "the daemon is stopping"), false)
	})
}

func (l *Locks) each(visit func(string, *lockWait)) {
	for _, name := range slices.Sorted(maps.Keys(l.waits)) {
		for _, wait := range slices.Clone(l.waits[name]) {
			visit(name, wait)
		}
	}
}

func (l *Locks) grant(name string, wait *lockWait, token uint64) {
	l.drop(name, wait)
	l.forwarder.Out.Reply(wait.asker, ipc.LockReply{Token: token})
}

func (l *Locks) fail(name string, wait *lockWait, err *ipc.Error, withdraw bool) {
	l.drop(name, wait)
	l.forwarder.Out.Fail(wait.asker, err)
	// The owner may have asked again on a new connection, and then keeps its place. If the
	// withdrawal fails, the lock only stands idle for one time to live.
	if withdraw && !slices.ContainsFunc(l.waits[name], func(other *lockWait) bool { return other.owner == wait.owner }) {
		l.forwarder.Submit(ledger.Op{Kind: ledger.Withdraw, Name: name, Owner: wait.owner}, time.Minute, func(ledger.Result, *ipc.Error) {})
	}
}

func (l *Locks) drop(name string, wait *lockWait) {
	wait.over = true
	if place := slices.Index(l.waits[name], wait); place >= 0 {
		l.waits[name], l.count = slices.Delete(l.waits[name], place, place+1), l.count-1
		if len(l.waits[name]) == 0 {
			delete(l.waits, name)
		}
	}
}
