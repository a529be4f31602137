package ledger_test

import (
	"maps"
	"slices"
	"time"

	"raftsidecar/sidecar/ledger"
)

// model is the ledger's rules as the protocol states them, with no log, no counters and no running
// ahead. It counts by looking.
type model struct {
	limits   ledger.Limits
	now      time.Duration
	sessions map[uint64]*modelSession
	keys     map[string]modelKey
	locks    map[string]*modelLock
}

type modelSession struct {
	next    uint64
	answers map[uint64]ledger.Result
	touched time.Duration
}

type modelKey struct {
	index    uint64
	commands string
}

// modelLock is held by the first in its line.
type modelLock struct {
	line    []string
	ttl     map[string]int64
	token   uint64
	touched time.Duration
}

func isSettled(answer ledger.Result, settled uint64) bool {
	return answer.Seq+answer.Numbers-1 <= settled
}

func (m *model) verdict(r request) ledger.Verdict {
	s := m.sessions[r.session]
	switch {
	case s == nil:
		return ledger.NoSession
	case r.seq < s.next:
		return ledger.Repeat
	case r.seq != s.next && r.seq > r.settled+1:
		return ledger.Gap
	}
	own, all := 0, 0
	for _, other := range m.sessions {
		for _, answer := range other.answers {
			if other != s {
				all++
			} else if !isSettled(answer, r.settled) {
				own, all = own+1, all+1
			}
		}
	}
	if own >= m.limits.Unsettled || own > 0 && all >= m.limits.Results {
		return ledger.NotNow
	}
	return ledger.Admitted
}

// take carries out an admitted request at an index. Keys that are about to expire still take room,
// so the caller says how many count toward the cap.
func (m *model) take(r request, index uint64, keysCounted int) ledger.Result {
	answer := ledger.Result{Seq: r.seq, Numbers: r.numbers()}
	answer.Outcome, answer.Value = m.outcome(r, index, keysCounted)
	s := m.sessions[r.session]
	maps.DeleteFunc(s.answers, func(_ uint64, kept ledger.Result) bool { return isSettled(kept, r.settled) })
	s.answers[r.seq], s.next, s.touched = answer, r.seq+r.numbers(), m.now
	return answer
}

func (m *model) outcome(r request, index uint64, keysCounted int) (ledger.Outcome, uint64) {
	first, known := m.keys[r.key]
	fence := m.locks[r.fence]
	switch {
	case known && first.commands == r.commands:
		return ledger.Duplicate, first.index
	case known:
		return ledger.KeyMismatch, first.index
	case r.fence != "" && (fence == nil || fence.token != r.token):
		return ledger.Fenced, 0
	case r.key != "" && keysCounted >= m.limits.Keys:
		return ledger.TableFull, 0
	case r.key != "":
		m.keys[r.key] = modelKey{index, r.commands}
	case r.op.Kind == ledger.OpenSession && len(m.sessions) >= m.limits.Sessions:
		return ledger.TableFull, index
	case r.op.Kind == ledger.OpenSession:
		m.open(index)
	case r.op.Kind == ledger.Lock:
		return m.lock(r.op, index)
	case r.op.Name != "":
		return m.updateLock(r.op, index), 0
	}
	return ledger.Done, index
}

func (m *model) open(index uint64) {
	m.sessions[index] = &modelSession{next: 1, answers: map[uint64]ledger.Result{}, touched: m.now}
}

func (m *model) lock(op ledger.Op, index uint64) (ledger.Outcome, uint64) {
	k, claims := m.locks[op.Name], 0
	for _, other := range m.locks {
		claims += len(other.line)
	}
	if k == nil {
		k = &modelLock{ttl: map[string]int64{}, token: index}
	} else if k.line[0] != op.Owner && !op.Wait {
		return ledger.LockHeld, 0
	}
	if !slices.Contains(k.line, op.Owner) {
		if claims >= m.limits.Locks {
			return ledger.TableFull, 0
		}
		k.line, k.ttl[op.Owner] = append(k.line, op.Owner), 0
	}
	m.locks[op.Name], k.ttl[op.Owner] = k, max(k.ttl[op.Owner], op.TTLMs)
	if k.line[0] != op.Owner {
		return ledger.LockQueued, 0
	}
	k.touched = m.now
	return ledger.Done, k.token
}

func (m *model) updateLock(op ledger.Op, index uint64) ledger.Outcome {
	k := m.locks[op.Name]
	switch {
	case op.Owner == "" && (k == nil || k.token != op.Token):
		return ledger.LockLost
	case k == nil:
	case op.Kind == ledger.Renew:
		k.touched = m.now
	case op.Kind == ledger.Unlock && (op.Owner == "" || op.Owner == k.line[0]):
		m.release(op.Name, index)
	case op.Owner != k.line[0]:
		k.line = slices.DeleteFunc(k.line, func(owner string) bool { return owner == op.Owner })
	}
	return ledger.Done
}

func (m *model) release(name string, index uint64) {
	k := m.locks[name]
	if k.line, k.token, k.touched = k.line[1:], index, m.now; len(k.line) == 0 {
		delete(m.locks, name)
	}
}

func (m *model) overdue(k *modelLock) bool {
	return m.now-k.touched >= time.Duration(k.ttl[k.line[0]])*time.Millisecond
}

func (m *model) newLeader() {
	for _, s := range m.sessions {
		s.touched = m.now
	}
	for _, k := range m.locks {
		k.touched = m.now
	}
}
