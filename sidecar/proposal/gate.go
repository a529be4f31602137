package proposal

import (
	"time"

	"raftsidecar/consensus"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/ledger"
	"raftsidecar/sidecar/wire"
)

// Options are this package's settings and the parts that it works with.
type Options struct {
	ID              quorum.ID
	ElectionTimeout time.Duration
	Heartbeat       time.Duration
	KeyTTL          time.Duration
	SessionTTL      time.Duration
	QueueBytes      int // requests that wait for an answer on this node
	WindowBytes     int // of one session, on their way to the leader
	PendingBytes    int // of the leader's log, not yet both applied and durable

	Nonce  func() uint64
	Clock  *consensus.Clock
	Raft   *consensus.Raft
	Ledger *ledger.Ledger
	Out    *effects.Buffer
}

// Gate is the leader's side: the only way for a request into the log.
type Gate struct {
	Options
	admission *ledger.Admission
	term      uint64 // of the admission
	ages      ledger.Ages
}

// NewGate makes a Gate.
func NewGate(options Options) *Gate { return &Gate{Options: options} }

// open reports whether this node can admit. An admission is made before the first request of a
// term, when all that the log holds past the ledger is Raft's own.
func (g *Gate) open() bool {
	if g.term != g.Raft.Term() || !g.Raft.Established() {
		g.admission = nil
	}
	if !g.Raft.Accepting() {
		return false
	}
	if g.admission == nil {
		g.admission, g.term = ledger.NewAdmission(g.Ledger, g.Clock.Now), g.Raft.Term()
	}
	return true
}

func (g *Gate) admit(proposal record.Record, pendingBytes int) ledger.Verdict {
	if !g.open() || g.Raft.PendingBytes() >= pendingBytes {
		return ledger.NotNow
	}
	admitted, verdict := g.admission.Check(proposal)
	if verdict == ledger.Admitted {
		g.append(admitted)
	}
	return verdict
}

func (g *Gate) append(admitted record.Record) {
	g.admission.Appended(g.Raft.Propose(admitted), g.Clock.Now)
}

// Forwarded takes a proposal from another node. It has more room than a local one, which can wait
// where it is at no cost.
func (g *Gate) Forwarded(from quorum.ID, forward wire.Forward) {
	proposal := forward.Record
	if verdict := g.admit(proposal, 2*g.PendingBytes); verdict != ledger.Admitted && verdict != ledger.Repeat {
		g.Out.Send(from, wire.Refusal{Attempt: forward.Attempt, Session: proposal.Session(), Seq: proposal.Seq(), Verdict: verdict})
	}
}

// Applied says that the ledger has moved on.
func (g *Gate) Applied() {
	if g.admission != nil {
		g.admission.CatchUp(g.Raft.Applied())
	}
}

// Tick logs the end of what has outlived its time.
func (g *Gate) Tick() {
	oldKeys := g.ages.OlderThan(g.KeyTTL, g.Clock.Now, g.Raft.Applied())
	if !g.open() {
		return
	}
	expired := g.admission.Expired(g.Clock.Now, g.SessionTTL)
	if op, due := g.admission.ExpiredKeys(oldKeys); due {
		expired = append(expired, op)
	}
	for _, op := range expired {
		g.append(record.New(op.Fields()))
	}
}
