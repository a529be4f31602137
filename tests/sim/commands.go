package sim

import (
	"bytes"
	"hash/crc32"

	"raftsidecar/consensus/record"
	"raftsidecar/sidecar/ledger"
)

// outcomes is what a history's committed log adds up to.
type outcomes struct {
	// ledger has taken every record once, and has never been through a snapshot or a restart.
	ledger   *ledger.Ledger
	sessions []uint64 // that are live
	landings map[*call]int
	keys     map[string]*entry // the latest use of each
	keysGone uint64            // the index up to which keys have expired
	locks    map[string]*lockBook
	// stateless is set if commands may have been discarded with no snapshot to stand for them.
	stateless bool
}

// ledgerSummary is the part of a ledger that is cheap enough to compare at every step.
type ledgerSummary struct {
	sessions, keys, locks int
	lastCommand           uint64
	highTime              int64
	app                   string
}

func summarise(l *ledger.Ledger) ledgerSummary {
	summary := ledgerSummary{lastCommand: l.LastCommand(), highTime: l.HighTime(), app: l.App()}
	summary.sessions, summary.keys, summary.locks = l.Sizes()
	return summary
}

// judge checks that a record may be committed next.
func (h *history) judge(e *entry) {
	if e.record.Kind() == record.Ledger {
		h.judgeExpiry(e)
	}
	if r := e.record; r.Session() != 0 {
		if next, live := h.ledger.NextSeq(r.Session()); !live || r.Seq() < next || r.Seq() > max(next, r.Settled()+1) {
			h.failf("index %d has number %d, with %d settled, but the next of session %d is %d", r.Index(), r.Seq(), r.Settled(), r.Session(), next)
		}
	}
	c := e.call
	if c == nil {
		return
	}
	h.reach(pathCommand)
	switch landed := h.landings[c]; {
	case c.chances == 0:
		h.failf("call %d is committed at index %d, though it was said not to be applied", c.number, e.record.Index())
	case landed >= c.chances:
		h.failf("call %d is committed again at index %d", c.number, e.record.Index())
	case c.timedOut:
		h.reach(pathUnknownLands)
	}
	if first := h.keys[string(c.fields.Key)]; first != nil && first.record.Index() > h.keysGone {
		h.failf("the key %q of index %d is applied again at index %d", c.fields.Key, first.record.Index(), e.record.Index())
	} else if first != nil {
		h.reach(pathKeyExpired)
	}
	if c.stream != nil {
		if c.place <= c.stream.landed {
			h.failf("call %d is committed at index %d, after one that its client sent later", c.number, e.record.Index())
		}
		c.stream.landed = c.place
	}
	if name := string(c.fields.FenceLock); name != "" {
		token, _ := h.ledger.Standing(name, c.owner)
		if highest := h.lockBook(name).highest; token != c.fields.FenceToken || highest > token {
			h.failf("call %d is committed under token %d, though its owner has %d and %d has been given out", c.number, c.fields.FenceToken, token, highest)
		}
		h.reach(pathFencedWrite)
	}
}

// judgeExpiry checks that no key or session ends early. Locks are judged by their holders.
func (h *history) judgeExpiry(e *entry) {
	op, _ := ledger.DecodeOp(e.record)
	life := h.settings.KeyTTL
	if op.Kind == ledger.ExpireSession {
		life = h.settings.Bounds.SessionTTL
	}
	if (op.Kind == ledger.ExpireSession || op.Kind == ledger.ExpireKeys) && e.born-h.committed[op.Index].born < life {
		h.failf("index %d ends a key or session of index %d before its %v are over", e.last, op.Index, life)
	}
}

func (h *history) apply(e *entry) {
	if _, err := h.ledger.Apply(e.record); err != nil {
		h.failf("index %d cannot be applied: %v", e.last, err)
	}
	e.summary, e.state, e.totalBytes = summarise(h.ledger), e.parent.state, e.parent.totalBytes+len(e.record)
	if e.summary.sessions > e.parent.summary.sessions {
		h.sessions = append(h.sessions, e.last)
	}
	if e.record.Kind() == record.Ledger {
		if op, _ := ledger.DecodeOp(e.record); op.Kind == ledger.ExpireKeys {
			h.keysGone = max(h.keysGone, op.Index)
		}
	}
	if e.call == nil {
		return
	}
	h.landings[e.call]++
	if key := e.record.Key(); len(key) > 0 {
		h.keys[string(key)] = e
	}
	h.stateless = h.stateless || h.settings.Retention > 0 && e.summary.app == ""
	for _, command := range e.call.commands {
		e.state = nextState(e.state, command)
	}
}

// nextState is the app: a hash of all its commands, in order.
func nextState(state uint64, command []byte) uint64 {
	return (state+1)*0x9e3779b97f4a7c15 ^ uint64(crc32.Checksum(command, castagnoli))
}

// compareLedger checks that a node's ledger is a function of the log alone, whatever snapshots and
// restarts it has been through.
func (p *process) compareLedger() {
	h, own := p.history, p.node.Ledger()
	if got, want := summarise(own), h.committed[p.applied].summary; got != want {
		p.failf("at index %d, %s's ledger is %+v, not %+v", p.applied, p.name, got, want)
	}
	if p.applied == h.tip().last && p.applied >= p.compareAt {
		p.compareAt = p.applied + 64
		p.compareWholeLedger()
	}
}

// compareWholeLedger needs the node to be at the end of the committed log. It asks questions too,
// because what Freeze forgets is missing from both sides.
func (p *process) compareWholeLedger() {
	h, own := p.history, p.node.Ledger()
	if !bytes.Equal(own.Freeze(), h.ledger.Freeze()) {
		p.failf("at index %d, %s's ledger differs from a replay of the log", p.applied, p.name)
	}
	live := h.sessions[:0]
	for _, session := range h.sessions {
		want, isLive := h.ledger.NextSeq(session)
		if !isLive {
			continue
		}
		live = append(live, session)
		got, _ := own.NextSeq(session)
		gotResult, _ := own.Result(session, want-1)
		if wantResult, _ := h.ledger.Result(session, want-1); got != want || gotResult != wantResult {
			p.failf("at index %d, %s has session %d at number %d after %+v, not %d after %+v", p.applied, p.name, session, got, gotResult, want, wantResult)
		}
	}
	h.sessions = live
	for _, c := range p.contenders {
		gotToken, gotQueued := own.Standing(c.lock, c.owner)
		if token, queued := h.ledger.Standing(c.lock, c.owner); gotToken != token || gotQueued != queued {
			p.failf("at index %d, %s is wrong about %s and the lock %s", p.applied, p.name, c.owner, c.lock)
		}
	}
}
