package ledger

import (
	"sort"
	"time"

	"raftsidecar/consensus/record"
)

// session is named by the index of the record that opened it, so an ID is never used twice.
type session struct {
	next    uint64   // the only number that may enter the log now
	used    uint64   // the index of its last record
	results []Result // in order, from the first that is not settled
	touched time.Duration
	own     bool // a daemon's, which no client may name
}

// Daemons may open this many sessions past the cap, so that a flood of sessions cannot shut out
// the clients that have none.
const ownSessionRoom = 1024

// SessionsFull reports whether a client's request for a session would be refused.
func (l *Ledger) SessionsFull() bool { return len(l.sessions) >= l.limits.Sessions }

func (l *Ledger) openSession(index uint64, own bool) Outcome {
	if l.SessionsFull() && (!own || len(l.sessions) >= l.limits.Sessions+ownSessionRoom) {
		return TableFull
	}
	l.sessions[index] = &session{next: 1, used: index, touched: l.now, own: own}
	return Done
}

func (l *Ledger) expireSession(id, lastUse uint64) bool {
	s := l.sessions[id]
	if s == nil || s.used != lastUse {
		return false
	}
	l.results -= len(s.results)
	delete(l.sessions, id)
	return true
}

func (l *Ledger) remember(r record.Record, result Result) {
	s := l.sessions[r.Session()]
	if s == nil {
		return
	}
	settled := s.countSettled(r.Settled())
	s.results = append(s.results[settled:], result)
	l.results += 1 - settled
	s.next, s.used, s.touched = result.Seq+result.Numbers, r.Index(), l.now
}

// countSettled counts the results that lie wholly at or below settled.
func (s *session) countSettled(settled uint64) int {
	return sort.Search(len(s.results), func(i int) bool { return s.results[i].Seq+s.results[i].Numbers-1 > settled })
}

// NextSeq gives the first number that a session has neither used nor skipped.
func (l *Ledger) NextSeq(id uint64) (next uint64, live bool) {
	if s := l.sessions[id]; s != nil {
		return s.next, true
	}
	return 0, false
}

// IsOwn reports whether a session is some daemon's own.
func (l *Ledger) IsOwn(id uint64) bool { return l.sessions[id] != nil && l.sessions[id].own }

// Result gives the answer to the request that began at seq, unless that has been settled.
func (l *Ledger) Result(id, seq uint64) (Result, bool) {
	if s := l.sessions[id]; s != nil {
		if at := s.countSettled(seq - 1); at < len(s.results) && s.results[at].Seq == seq {
			return s.results[at], true
		}
	}
	return Result{}, false
}

// Crowded reports whether a new request must wait until its client settles more. One that settles
// all of its session never has to.
func (l *Ledger) Crowded(id, settled uint64) bool {
	s := l.sessions[id]
	if s == nil {
		return false
	}
	freed := s.countSettled(settled)
	kept := len(s.results) - freed
	return kept >= l.limits.Unsettled || kept > 0 && l.results-freed >= l.limits.Results
}
