package ledger

import (
	"math"
	"time"

	"raftsidecar/consensus/record"
)

// Limits cap the tables. They shape replicated state, so they are the same on every node.
type Limits struct {
	Sessions  int
	Unsettled int // results kept for one session
	Results   int // and for all of them
	Keys      int
	Locks     int // holders and waiters
}

// Ledger is the state at one index of the log.
type Ledger struct {
	limits Limits

	sessions map[uint64]*session
	results  int
	keys     keyTable
	locks    map[string]*lock
	claims   int // holders and waiters

	app         string
	tokenBase   uint64
	lastCommand uint64
	highTime    int64

	// now stamps what a record touches. Only a leader's Admission reads the stamps, and they are
	// no part of the replicated state.
	now time.Duration
}

// Change is what one record did, for those who wait on it.
type Change struct {
	Nonce          uint64 // of the daemon's session that it opened
	ExpiredSession uint64
	Lock           string // that it concerned
	Owner          string // the waiter that it gave that lock to, or took out of the queue
}

// New gives the state of an empty log.
func New(limits Limits) *Ledger {
	return &Ledger{
		limits: limits, sessions: map[uint64]*session{}, locks: map[string]*lock{},
		keys: keyTable{places: map[keyHash]uint32{}}, highTime: math.MinInt64,
	}
}

// Apply takes the next record of the log. It fails only for an operation that it cannot read.
func (l *Ledger) Apply(r record.Record) (Change, error) {
	var change Change
	result := Result{Seq: r.Seq(), Numbers: r.Count(), Value: r.Index()}
	switch r.Kind() {
	case record.Commands:
		l.lastCommand, l.highTime = r.Last(), max(l.highTime, r.Span().High)
		l.keys.add(r)
	case record.Ledger:
		op, err := DecodeOp(r)
		if err != nil {
			return change, err
		}
		change = l.applyOp(r, op, &result)
	case record.Noop, record.Config:
	}
	l.remember(r, result)
	return change, nil
}

func (l *Ledger) applyOp(r record.Record, op Op, result *Result) (change Change) {
	switch op.Kind {
	case OpenOwnSession, OpenSession:
		if result.Outcome = l.openSession(r.Index(), op.Kind == OpenOwnSession); result.Outcome == Done {
			change.Nonce = op.Nonce
		}
	case ExpireSession:
		if l.expireSession(op.Session, op.Index) {
			change.ExpiredSession = op.Session
		}
	case Refuse:
		result.Outcome, result.Numbers, result.Value = op.Outcome, op.Numbers, op.Index
	case Claim:
		l.keys.add(r)
	case ExpireKeys:
		l.keys.expire(op.Index)
	case Lock, Renew, Unlock, Withdraw, ExpireLock:
		result.Outcome, result.Value = l.applyLockOp(r.Index(), op)
		change.Lock, change.Owner = op.Name, op.Owner
		if k := l.locks[op.Name]; k != nil && k.token == l.tokenBase+r.Index() {
			change.Owner = k.holder.Owner
		}
	case NameApp:
		if l.app == "" {
			l.app = op.Name
		}
	case Recover:
		// The lost part of the old history may have given out tokens and used sessions.
		clear(l.sessions)
		clear(l.locks)
		l.results, l.claims, l.tokenBase = 0, 0, max(l.tokenBase, op.Token-min(op.Token, r.Index()))
	}
	return change
}

// App gives the name of the cluster's first replica, or nothing if it has never had one.
func (l *Ledger) App() string { return l.app }

// LastCommand gives the index of the latest command, or zero.
func (l *Ledger) LastCommand() uint64 { return l.lastCommand }

// HighTime gives the latest time of any command.
func (l *Ledger) HighTime() int64 { return l.highTime }

// Sizes counts the live sessions, keys and held locks.
func (l *Ledger) Sizes() (sessions, keys, locks int) {
	return len(l.sessions), len(l.keys.rows), len(l.locks)
}
