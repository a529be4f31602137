package client

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"go.uber.org/goleak"

	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
	"raftsidecar/ipc/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = time.Minute

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func number(value int) []byte { return must(msgpack.Marshal(value)) }

// daemon is a scripted daemon behind the real server, for the faults that a real one makes only
// by chance. It keeps the protocol's rules for sessions, and its log survives a restart.
type daemon struct {
	path   string
	server *server.Server

	mu      sync.Mutex
	cluster string
	// script sees each request first, and reports whether it has dealt with it.
	script      func(c *server.Conn, r *ipc.Request) bool
	log         []string
	sessions    map[uint64]*fakeSession
	lastSession uint64
	proposes    int
}

type fakeSession struct {
	next, settled uint64
	answers       map[uint64]uint64
}

func startDaemon(t testing.TB, script func(*server.Conn, *ipc.Request) bool) *daemon {
	folder := must(os.MkdirTemp("", "ipc"))
	d := &daemon{path: filepath.Join(folder, "s"), cluster: "first", script: script, sessions: map[uint64]*fakeSession{}}
	d.start()
	t.Cleanup(func() { d.server.Close(); _ = os.RemoveAll(folder) })
	return d
}

func (d *daemon) start() {
	started := server.New(must(server.Listen(d.path, "")), d)
	d.server = started
	go func() { must(0, started.Serve()) }()
}

func (d *daemon) with(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
}

func (d *daemon) dial(t testing.TB) *Client {
	c := must(Dial(patient(t), d.path, Options{}))
	t.Cleanup(c.Close)
	return c
}

func (d *daemon) open(t testing.TB, options SessionOptions) *Session {
	if options.Timeout == 0 {
		options.Timeout = patience
	}
	s := must(OpenSession(patient(t), d.path, options))
	t.Cleanup(s.Close)
	return s
}

func (*daemon) Opened(*server.Conn)             {}
func (*daemon) Rejected(*server.Conn, ipc.Code) {}
func (*daemon) Drained(*server.Conn)            {}
func (*daemon) Closed(*server.Conn)             {}

func (d *daemon) Requests(c *server.Conn, requests []ipc.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for nth := range requests {
		if r := &requests[nth]; d.script == nil || !d.script(c, r) {
			c.Send(d.answer(r))
		}
	}
}

func refusal(r *ipc.Request, code ipc.Code) []byte {
	return ipc.AppendError(nil, r.ID, ipc.Errorf(code, "scripted"))
}

func (d *daemon) answer(r *ipc.Request) []byte {
	switch r.Op {
	case ipc.OpHello:
		if r.Cluster != "" && r.Cluster != d.cluster {
			return refusal(r, ipc.WrongCluster)
		}
		return ipc.AppendReply(nil, r.ID, ipc.HelloReply{Version: 1, Cluster: d.cluster, Limits: ipc.Limits{WindowBytes: 2 << 20}})
	case ipc.OpSession:
		d.lastSession++
		d.sessions[d.lastSession] = &fakeSession{next: 1, answers: map[uint64]uint64{}}
		return ipc.AppendReply(nil, r.ID, ipc.SessionReply{Session: d.lastSession, Cluster: d.cluster})
	case ipc.OpSubscribe:
		return ipc.AppendReply(nil, r.ID, ipc.SubscribeReply{Cluster: d.cluster, Commit: 5})
	case ipc.OpApplied:
		return nil
	case ipc.OpPropose:
		return d.propose(r)
	default:
		return ipc.AppendIndexReply(nil, r.ID, r.Index, false)
	}
}

func (d *daemon) propose(r *ipc.Request) []byte {
	d.proposes++
	p, s := &r.Proposal, d.sessions[r.Proposal.Session]
	if s == nil {
		return ipc.AppendError(nil, r.ID, &ipc.Error{Code: ipc.SessionExpired, NotApplied: true})
	}
	s.settled = max(s.settled, p.Settled)
	s.next = max(s.next, s.settled+1)
	if p.Seq == s.next {
		s.next, s.answers[p.Seq] = s.next+uint64(p.Count), uint64(len(d.log)+1)
		for command, rest := record.NextCommand(p.Body); command != nil && p.FenceToken == 0; command, rest = record.NextCommand(rest) {
			d.log = append(d.log, string(command))
		}
	}
	switch {
	case p.Seq <= s.settled || s.answers[p.Seq] == 0:
		return refusal(r, ipc.BadSeq)
	case p.FenceToken != 0:
		return refusal(r, ipc.Fenced)
	default:
		return ipc.AppendIndexReply(nil, r.ID, s.answers[p.Seq], false)
	}
}
