package client

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/ipc/server"
)

func one(value int) Proposal { return Proposal{Commands: [][]byte{number(value)}} }

// misbehave makes every fault that the protocol allows.
func (d *daemon) misbehave(random *rand.Rand, expire bool) {
	d.with(func() {
		d.script = func(c *server.Conn, r *ipc.Request) bool {
			if r.Op == ipc.OpHello {
				return false
			}
			switch fault := random.IntN(60); {
			case fault < 4:
				c.Send(refusal(r, []ipc.Code{ipc.Busy, ipc.NoLeader, ipc.Timeout, ipc.ShuttingDown}[fault]))
			case fault == 4:
				d.answer(r)
				c.Send(refusal(r, ipc.Timeout))
			case fault == 5:
				d.answer(r)
				c.Close()
			case fault == 6:
				c.Close()
			case fault == 7 && expire:
				clear(d.sessions)
				return false
			default:
				return false
			}
			return true
		}
	})
}

func TestOutcomesAreTrueThroughAnyFault(t *testing.T) {
	for seed := range uint64(8) {
		d, ctx, expire := startDaemon(t, nil), patient(t), seed%2 == 1
		d.misbehave(rand.New(rand.NewPCG(seed, 1)), expire)
		s, random := d.open(t, SessionOptions{MaxBytes: 4000}), rand.New(rand.NewPCG(seed, 2))
		var indexes []uint64
		var errs []error
		done := func(index uint64, err error) { indexes, errs = append(indexes, index), append(errs, err) }
		const count = 600
		for value := range count {
			if value%200 == 100 {
				d.server.Close()
				d.start()
			}
			if random.IntN(5) == 0 {
				must(0, s.SubmitProposal(ctx, one(value), func(r Result, err error) { done(r.Index, err) }))
			} else {
				must(0, s.Submit(ctx, number(value), done))
			}
		}
		must(0, s.Flush(ctx))
		s.Close()
		d.server.Close()
		applied := 0
		for value := range count {
			isNext := applied < len(d.log) && d.log[applied] == string(number(value))
			if isNext {
				applied++
			}
			err := errs[value]
			if err == nil && (!isNext || indexes[value] != uint64(applied)) ||
				err != nil && (!expire || Code(err) != ipc.SessionExpired || NotApplied(err)) {
				t.Fatalf("seed %d: command %d got %d, %v; applied: %v, at %d", seed, value, indexes[value], err, isNext, applied)
			}
		}
		if applied != len(d.log) || len(errs) != count {
			t.Fatalf("seed %d: the log repeats or reorders from %d on, or %d callbacks ran", seed, applied, len(errs))
		}
	}
}

func TestAFailureSaysWhetherItIsCertain(t *testing.T) {
	for name, c := range map[string]struct {
		answers    []ipc.Code // the last repeats; "" drops the connection
		code       ipc.Code
		notApplied bool
	}{
		"refused each time":        {[]ipc.Code{ipc.Busy, ipc.NoLeader}, ipc.NoLeader, true},
		"refused after a timeout":  {[]ipc.Code{ipc.Timeout, ipc.NoLeader}, ipc.Timeout, false},
		"refused after bad_seq":    {[]ipc.Code{ipc.BadSeq, ipc.Busy}, ipc.Timeout, false},
		"bad after a lost reply":   {[]ipc.Code{"", ipc.BadRequest}, ipc.BadRequest, false},
		"fenced after a timeout":   {[]ipc.Code{ipc.Timeout, ipc.Fenced}, ipc.Fenced, true},
		"expired after lost reply": {[]ipc.Code{"", ipc.SessionExpired}, ipc.SessionExpired, false},
		"an unknown code":          {[]ipc.Code{"later"}, "later", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := startDaemon(t, func(conn *server.Conn, r *ipc.Request) bool {
				if r.Op != ipc.OpPropose || r.Proposal.Seq != 2 {
					return false
				}
				if c.answers[0] == "" {
					conn.Close()
				}
				conn.Send(refusal(r, c.answers[0]))
				c.answers = c.answers[min(1, len(c.answers)-1):]
				return true
			})
			s := d.open(t, SessionOptions{Timeout: 2 * time.Second})
			must(s.Propose(patient(t), one(1)))
			if _, err := s.Propose(patient(t), one(2)); Code(err) != c.code || NotApplied(err) != c.notApplied {
				t.Errorf("got %v, and not applied is %v", err, NotApplied(err))
			}
			if result, err := s.Propose(patient(t), one(3)); err != nil || result.Index != 2 {
				t.Errorf("the next command got %v, %v", result, err)
			}
		})
	}
}

func TestAFailureGivesTheWholeWaitAndNotTheLastAttempt(t *testing.T) {
	for _, code := range []ipc.Code{ipc.NoLeader, ipc.Timeout} {
		t.Run(string(code), func(t *testing.T) {
			t.Parallel()
			d := startDaemon(t, func(conn *server.Conn, r *ipc.Request) bool {
				if r.Op == ipc.OpSession {
					conn.Send(refusal(r, code))
				}
				return r.Op == ipc.OpSession
			})
			_, err := d.open(t, SessionOptions{Timeout: 2 * time.Second}).Propose(patient(t), one(1))
			if Code(err) != code || !NotApplied(err) || !strings.Contains(err.Error(), "within 2s") {
				t.Errorf("got %v, and not applied is %v", err, NotApplied(err))
			}
		})
	}
}

func TestABadCommandCostsItsNeighboursNothing(t *testing.T) {
	d, ctx := startDaemon(t, nil), patient(t)
	s := d.open(t, SessionOptions{})
	if err := s.Submit(ctx, []byte(`{"a":1}`), nil); Code(err) != ipc.BadRequest || !NotApplied(err) {
		t.Errorf("JSON text got %v", err)
	}
	var codes []ipc.Code
	huge := Proposal{Commands: [][]byte{make([]byte, ipc.MaxFrameBytes)}}
	fenced := Proposal{Commands: one(0).Commands, Fence: Fence{"lock", 1}}
	unnamed := Proposal{Commands: one(0).Commands, Fence: Fence{Token: 1}}
	for _, p := range []Proposal{one(1), {}, one(2), huge, fenced, unnamed, one(3)} {
		must(0, s.SubmitProposal(ctx, p, func(_ Result, err error) { codes = append(codes, Code(err)) }))
	}
	must(0, s.Flush(ctx))
	d.with(func() {
		if !slices.Equal(codes, []ipc.Code{"", ipc.BadRequest, "", ipc.TooLarge, ipc.Fenced, ipc.BadRequest, ""}) || len(d.log) != 3 {
			t.Errorf("got %q, and the log %q", codes, d.log)
		}
	})
}

func TestAnIdleSessionThatExpiredIsReplacedUnseen(t *testing.T) {
	d := startDaemon(t, nil)
	s := d.open(t, SessionOptions{})
	must(s.Propose(patient(t), one(1)))
	d.with(func() { clear(d.sessions) })
	if result, err := s.Propose(patient(t), one(2)); err != nil || result.Index != 2 {
		t.Errorf("got %v, %v", result, err)
	}
}

func TestASessionNeverResumesInAnotherCluster(t *testing.T) {
	d := startDaemon(t, nil)
	s := d.open(t, SessionOptions{})
	must(s.Propose(patient(t), one(1)))
	d.server.Close()
	d.cluster = "second"
	d.start()
	for range 2 {
		if _, err := s.Propose(patient(t), one(2)); Code(err) != ipc.WrongCluster {
			t.Errorf("got %v", err)
		}
	}
}

func TestWithNoDaemonTheErrorSaysSo(t *testing.T) {
	t.Parallel()
	d := startDaemon(t, nil)
	s := d.open(t, SessionOptions{Timeout: 2 * time.Second})
	d.server.Close()
	if _, err := s.Propose(patient(t), one(1)); !NotApplied(err) || !strings.Contains(err.Error(), "no daemon") {
		t.Errorf("got %v", err)
	}
}

func TestQueuedCommandsShareARequest(t *testing.T) {
	d, ctx := startDaemon(t, nil), patient(t)
	s := d.open(t, SessionOptions{})
	submitted := make(chan struct{})
	must(0, s.Submit(ctx, number(0), func(uint64, error) {
		for value := range 1000 {
			must(0, s.Submit(ctx, number(value), nil))
		}
		close(submitted)
	}))
	<-submitted
	must(0, s.Flush(ctx))
	d.with(func() {
		if d.proposes != 2 || len(d.log) != 1001 {
			t.Errorf("%d commands came in %d requests", len(d.log), d.proposes)
		}
	})
}

func TestSubmitWaitsAtTheBoundAndCloseEndsTheRest(t *testing.T) {
	seen := make(chan struct{}, 1)
	d := startDaemon(t, func(_ *server.Conn, r *ipc.Request) bool {
		if r.Op == ipc.OpPropose {
			seen <- struct{}{}
		}
		return r.Op == ipc.OpPropose
	})
	s := d.open(t, SessionOptions{MaxBytes: 1})
	var outcome error
	must(0, s.Submit(patient(t), number(1), func(_ uint64, err error) { outcome = err }))
	<-seen
	brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := s.Submit(brief, number(2), nil); !errors.Is(err, context.DeadlineExceeded) || !NotApplied(err) {
		t.Errorf("at the bound: %v", err)
	}
	if s.Close(); !errors.Is(outcome, ErrClosed) || NotApplied(outcome) {
		t.Errorf("in flight: %v", outcome)
	}
	if err := s.Submit(patient(t), number(3), nil); !errors.Is(err, ErrClosed) || !NotApplied(err) {
		t.Errorf("after Close: %v", err)
	}
}

// BenchmarkSession keeps 1,024 commands of 128 bytes in flight, before a daemon that only answers.
func BenchmarkSession(b *testing.B) {
	d, ctx := startDaemon(b, func(c *server.Conn, r *ipc.Request) bool {
		return r.Op == ipc.OpPropose && c.Send(ipc.AppendIndexReply(nil, r.ID, 1, false)) >= 0
	}), patient(b)
	s, command := d.open(b, SessionOptions{}), append([]byte{0xc4, 126}, bytes.Repeat([]byte{1}, 126)...)
	completed, finished := 0, make(chan struct{})
	var done func(uint64, error)
	done = func(_ uint64, err error) {
		if completed++; completed == b.N {
			close(finished)
		} else if completed < b.N {
			must(0, errors.Join(err, s.Submit(ctx, command, done)))
		}
	}
	b.ReportAllocs()
	for range min(b.N, 1024) {
		must(0, s.Submit(ctx, command, done))
	}
	<-finished
}
