package ledger

import (
	"slices"
	"time"

	"raftsidecar/consensus/record"
)

// Verdict is the leader's decision on a proposal. The numbers are on the wire.
type Verdict uint8

// The verdicts. Only the first lets anything into the log.
const (
	Admitted  Verdict = iota
	Repeat            // the original is in the log, and the answer comes with its commit
	Gap               // an earlier number of the session is missing
	NoSession         // the session has expired or never was
	NotNow            // try again later
)

// Admission is the ledger as it will be at the end of the leader's log. It lasts for one term.
type Admission struct {
	applied *Ledger
	// ahead has its own sessions and locks, but only the keys that applied does not have yet.
	ahead *Ledger

	nextLockCheck, nextSessionCheck time.Duration
}

// NewAdmission must be given the ledger at a time when the log holds no request past it. Every
// session and lock gets a full term of life, since this leader cannot know how much was left.
func NewAdmission(applied *Ledger, now time.Duration) *Admission {
	ahead := New(applied.limits)
	ahead.results, ahead.claims, ahead.tokenBase = applied.results, applied.claims, applied.tokenBase
	for id, s := range applied.sessions {
		// A result never changes, so the two can share them until this one appends.
		ahead.sessions[id] = &session{s.next, s.used, slices.Clip(s.results), now, s.own}
	}
	for name, k := range applied.locks {
		ahead.locks[name] = &lock{k.holder, k.token, k.renewed, newQueue(k.waiters.list()), now}
	}
	return &Admission{applied: applied, ahead: ahead}
}

// Check gives the record to append for a proposal: itself, or a hidden refusal in its place.
func (a *Admission) Check(proposal record.Record) (record.Record, Verdict) {
	if proposal.Session() == 0 {
		return proposal, Admitted
	}
	s := a.ahead.sessions[proposal.Session()]
	switch {
	case s == nil || s.own != proposal.OnBehalf():
		return nil, NoSession
	case proposal.Seq() < s.next:
		return nil, Repeat // before all else, so that it is answered as the original was
	case proposal.Seq() > max(s.next, proposal.Settled()+1):
		return nil, Gap
	case a.ahead.Crowded(proposal.Session(), proposal.Settled()):
		return nil, NotNow
	}
	outcome, index := a.judge(proposal)
	if outcome == Done {
		return proposal, Admitted
	}
	// The refusal is logged, because another copy of the request must not meet a different state.
	refusal := Op{Kind: Refuse, Outcome: outcome, Numbers: proposal.Count(), Index: index}.Fields()
	refusal.Session, refusal.Seq, refusal.Settled = proposal.Session(), proposal.Seq(), proposal.Settled()
	return record.New(refusal), Admitted
}

func (a *Admission) judge(proposal record.Record) (Outcome, uint64) {
	key := proposal.Key()
	if len(key) > 0 {
		if first, known := a.findKey(hashKey(key)); known && first.digest == digest(proposal) {
			return Duplicate, first.index
		} else if known {
			return KeyMismatch, first.index
		}
	}
	if name, token := proposal.Fence(); len(name) > 0 {
		if k := a.ahead.locks[string(name)]; k == nil || k.token != token {
			return Fenced, 0
		}
	}
	if len(key) > 0 && len(a.applied.keys.rows)+len(a.ahead.keys.rows) >= a.applied.limits.Keys {
		return TableFull, 0
	}
	return Done, 0
}

func (a *Admission) findKey(hash keyHash) (keyEntry, bool) {
	entry, known := a.ahead.keys.find(hash)
	if !known {
		entry, known = a.applied.keys.find(hash)
	}
	return entry, known && entry.index > a.ahead.keys.expired
}

// Appended takes each record that the leader puts in its log for a proposal or an expiry.
func (a *Admission) Appended(placed record.Record, now time.Duration) {
	a.ahead.now = now
	change, err := a.ahead.Apply(placed)
	if err != nil {
		panic(err) // made here, or checked when it came off the wire
	}
	if k := a.ahead.locks[change.Lock]; k != nil {
		a.nextLockCheck = min(a.nextLockCheck, k.deadline())
	}
}

// CatchUp says that the applied ledger has reached index.
func (a *Admission) CatchUp(index uint64) { a.ahead.keys.drop(index) }
