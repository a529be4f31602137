package ledger_test

import (
	"testing"
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/sidecar/ledger"
)

const sessionTTL = 1600 * time.Millisecond

// request is either commands, of one byte each, or an op.
type request struct {
	session, seq, settled uint64
	commands              string
	op                    ledger.Op
	key, fence            string
	token                 uint64
}

func (r request) numbers() uint64 { return uint64(max(len(r.commands), 1)) }

func (r request) record() record.Record {
	fields := record.Fields{Kind: record.Commands, Count: len(r.commands)}
	if r.commands == "" {
		fields = r.op.Fields()
	}
	for _, command := range []byte(r.commands) {
		fields.Body = append(fields.Body, 0xc4, 1, command)
	}
	fields.Session, fields.Seq, fields.Settled = r.session, r.seq, r.settled
	fields.Key, fields.FenceLock, fields.FenceToken = []byte(r.key), []byte(r.fence), r.token
	return record.New(fields)
}

// leader is a log with an Admission at its end, and a Ledger that applies only when told to.
type leader struct {
	*testing.T
	limits       ledger.Limits
	applied      *ledger.Ledger
	appliedIndex uint64
	admission    *ledger.Admission
	pending      []record.Record
	end          record.Position
	now          time.Duration
	own          uint64 // a session
}

func newLeader(t *testing.T, limits ledger.Limits) *leader {
	l := &leader{T: t, limits: limits, applied: ledger.New(limits)}
	l.succeed()
	return l
}

func (l *leader) append(next record.Record) record.Record {
	next.Place(l.end, 1, l.now.Milliseconds(), false)
	l.admission.Appended(next, l.now)
	l.pending, l.end = append(l.pending, next), next.End()
	return next
}

func (l *leader) applyOne() {
	if _, err := l.applied.Apply(l.pending[0]); err != nil {
		l.Fatal(err)
	}
	l.appliedIndex, l.pending = l.pending[0].Last(), l.pending[1:]
	l.admission.CatchUp(l.appliedIndex)
}

func (l *leader) applyAll() {
	for len(l.pending) > 0 {
		l.applyOne()
	}
}

// succeed puts in its place a leader that knows only a snapshot.
func (l *leader) succeed() {
	l.applyAll()
	frozen := l.applied.Freeze()
	l.applied = ledger.New(l.limits)
	if err := l.applied.Thaw(frozen); err != nil {
		l.Fatal(err)
	}
	l.admission = ledger.NewAdmission(l.applied, l.now)
}

// log commits one of the leader's own operations, and gives its index.
func (l *leader) log(op ledger.Op) uint64 {
	defer l.applyAll()
	return l.append(record.New(op.Fields())).Index()
}

// ask commits a request as the next of the leader's own session, and gives its answer.
func (l *leader) ask(r request) ledger.Result {
	if _, live := l.applied.NextSeq(l.own); !live {
		l.own = l.log(ledger.Op{Kind: ledger.OpenSession})
	}
	r.session = l.own
	r.seq, _ = l.applied.NextSeq(l.own)
	admitted, verdict := l.admission.Check(r.record())
	expect(l.T, "the verdict", verdict, ledger.Admitted)
	l.append(admitted)
	l.applyAll()
	answer, _ := l.applied.Result(r.session, r.seq)
	return answer
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	if got != want {
		t.Helper()
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}
