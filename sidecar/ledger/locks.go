package ledger

import "time"

// lock exists only while it is held.
type lock struct {
	holder  contender
	token   uint64
	renewed uint64 // the index of the grant or of the last renewal
	waiters queue
	touched time.Duration
}

type contender struct {
	Owner string `msgpack:"owner"`
	TTLMs int64  `msgpack:"ttl_ms"`
}

// Standing says whether owner holds the named lock, with which token, or waits for it.
func (l *Ledger) Standing(name, owner string) (token uint64, queued bool) {
	k := l.locks[name]
	if k == nil {
		return 0, false
	}
	if k.holder.Owner == owner {
		return k.token, false
	}
	return 0, k.waiters.byOwner[owner] != nil
}

func (l *Ledger) applyLockOp(index uint64, op Op) (Outcome, uint64) {
	k := l.locks[op.Name]
	if op.Kind == Lock {
		return l.acquire(index, k, op)
	}
	byOwner := op.Owner != ""
	switch {
	case k == nil && byOwner:
	case k == nil:
		return LockLost, 0
	case op.Kind == ExpireLock:
		if k.renewed == op.Index {
			l.release(index, op.Name, k)
		}
	case op.Kind == Unlock && (k.token == op.Token || k.holder.Owner == op.Owner):
		l.release(index, op.Name, k)
	case byOwner:
		if k.waiters.remove(op.Owner) {
			l.claims--
		}
	case op.Kind == Renew && k.token == op.Token:
		k.renewed, k.touched = index, l.now
	default:
		return LockLost, 0
	}
	return Done, 0
}

func (l *Ledger) acquire(index uint64, k *lock, op Op) (Outcome, uint64) {
	asker := contender{op.Owner, op.TTLMs}
	switch {
	case k != nil && k.holder.Owner == op.Owner:
		// The time to live never shrinks, because the owner may still count on the earlier one.
		k.holder.TTLMs, k.renewed, k.touched = max(k.holder.TTLMs, op.TTLMs), index, l.now
		return Done, k.token
	case k != nil && !op.Wait:
		return LockHeld, 0
	case k != nil && k.waiters.byOwner[op.Owner] != nil:
		waiter := k.waiters.byOwner[op.Owner]
		waiter.TTLMs = max(waiter.TTLMs, op.TTLMs)
		return LockQueued, 0
	case l.claims >= l.limits.Locks:
		return TableFull, 0
	}
	l.claims++
	if k != nil {
		k.waiters.add(asker)
		return LockQueued, 0
	}
	k = &lock{}
	l.locks[op.Name] = k
	l.grant(index, k, asker)
	return Done, k.token
}

// grant takes the token from the index, so tokens only grow though a free lock leaves no trace.
func (l *Ledger) grant(index uint64, k *lock, to contender) {
	k.holder, k.token, k.renewed, k.touched = to, l.tokenBase+index, index, l.now
}

func (l *Ledger) release(index uint64, name string, k *lock) {
	l.claims--
	if first := k.waiters.first; first == nil {
		delete(l.locks, name)
	} else {
		l.grant(index, k, first.contender)
		k.waiters.remove(first.Owner)
	}
}
