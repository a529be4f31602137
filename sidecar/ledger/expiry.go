package ledger

import (
	"cmp"
	"math"
	"slices"
	"time"
)

func (k *lock) deadline() time.Duration {
	return k.touched + time.Duration(k.holder.TTLMs)*time.Millisecond
}

// Expired gives the operations that end locks and sessions whose time is over. Each names the use
// that it ends, and takes effect only through the log, so a deposed leader can end nothing.
func (a *Admission) Expired(now, sessionTTL time.Duration) []Op {
	var ops []Op
	if now >= a.nextLockCheck {
		a.nextLockCheck = math.MaxInt64
		for name, k := range a.ahead.locks {
			if now >= k.deadline() {
				ops = append(ops, Op{Kind: ExpireLock, Name: name, Index: k.renewed})
			} else {
				a.nextLockCheck = min(a.nextLockCheck, k.deadline())
			}
		}
	}
	if now >= a.nextSessionCheck {
		a.nextSessionCheck = now + sessionTTL/16
		for id, s := range a.ahead.sessions {
			if now-s.touched >= sessionTTL {
				ops = append(ops, Op{Kind: ExpireSession, Session: id, Index: s.used})
			}
		}
	}
	// Map order must not reach the log, or a seed would not replay.
	slices.SortFunc(ops, func(a, b Op) int {
		return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Session, b.Session))
	})
	return ops
}

// ExpiredKeys gives the operation that ends the keys up to an index, if any is still live.
func (a *Admission) ExpiredKeys(through uint64) (Op, bool) {
	oldest := a.applied.keys.oldest()
	return Op{Kind: ExpireKeys, Index: through}, oldest != 0 && oldest <= through && through > a.ahead.keys.expired
}

// Ages remembers when this node had applied what, on its own monotonic clock. Every node keeps one,
// so that a change of leader does not start the keys' time to live again.
type Ages struct {
	marks []ageMark
	old   uint64
}

type ageMark struct {
	at    time.Duration
	index uint64
}

// OlderThan notes the applied index, and gives one that was applied at least ttl ago.
func (a *Ages) OlderThan(ttl, now time.Duration, applied uint64) uint64 {
	if len(a.marks) == 0 || now-a.marks[len(a.marks)-1].at >= ttl/64 {
		a.marks = append(a.marks, ageMark{now, applied})
	}
	for len(a.marks) > 0 && now-a.marks[0].at >= ttl {
		a.old, a.marks = a.marks[0].index, a.marks[1:]
	}
	return a.old
}
