package server

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = time.Minute

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until " + what)
		}
	}
}

// socketPath is short, since a test's own folder may be too long for a socket.
func socketPath(t *testing.T) string {
	folder := must(os.MkdirTemp("", "ipc"))
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	return filepath.Join(folder, "s")
}

// harness is a server whose handler answers each request with the size of its commands, and a
// backup with as many bytes as its offset. It checks the order of the handler's calls.
type harness struct {
	*Server
	t    *testing.T
	path string

	calls    sync.Mutex
	open     map[uint64]*Conn
	requests int
	drained  int
	rejected []ipc.Code
}

func start(t *testing.T, adjust func(*limits)) *harness {
	h, limits := &harness{t: t, path: socketPath(t), open: map[uint64]*Conn{}}, defaultLimits()
	limits.frameTime, limits.drainTime = patience, patience
	if adjust != nil {
		adjust(&limits)
	}
	h.Server = newServer(must(Listen(h.path, "")), h, limits)
	served := make(chan error)
	go func() { served <- h.Serve() }()
	t.Cleanup(func() {
		h.Close()
		if err := <-served; err != nil || len(h.open) > 0 || h.budget.used != 0 || h.budget.overdrawn || h.backlog.Load() != 0 {
			t.Errorf("left over: %v, %d connections, %d bytes read, %d to write", err, len(h.open), h.budget.used, h.backlog.Load())
		}
	})
	return h
}

func (h *harness) note(c *Conn, change func()) {
	h.calls.Lock()
	defer h.calls.Unlock()
	if h.open[c.ID()] != c {
		h.t.Errorf("a call for connection %d, which is not open", c.ID())
	}
	change()
}

func (h *harness) holds(condition func() bool) func() bool {
	return func() bool {
		h.calls.Lock()
		defer h.calls.Unlock()
		h.budget.mu.Lock()
		defer h.budget.mu.Unlock()
		return condition()
	}
}

func (h *harness) conn(id uint64) (c *Conn) {
	eventually(h.t, "it is open", h.holds(func() bool { c = h.open[id]; return c != nil }))
	return c
}

func (h *harness) Opened(c *Conn) {
	h.calls.Lock()
	defer h.calls.Unlock()
	h.open[c.ID()] = c
}

func (h *harness) Closed(c *Conn)  { h.note(c, func() { delete(h.open, c.ID()) }) }
func (h *harness) Drained(c *Conn) { h.note(c, func() { h.drained++ }) }
func (h *harness) Rejected(c *Conn, code ipc.Code) {
	h.note(c, func() { h.rejected = append(h.rejected, code) })
}

func (h *harness) Requests(c *Conn, requests []ipc.Request) {
	h.note(c, func() { h.requests += len(requests) })
	for _, request := range requests {
		if request.Op == ipc.OpBackup {
			c.Send(bulk(request.ID, int(request.Offset)))
		} else {
			c.Send(ipc.AppendIndexReply(nil, request.ID, uint64(len(request.Proposal.Body)), false))
		}
	}
}

func bulk(id int64, size int) []byte {
	return ipc.AppendReply(nil, id, ipc.BackupReply{Data: make([]byte, size)})
}

// peer is a client with no logic of its own.
type peer struct {
	net.Conn
	t *testing.T
}

func (h *harness) dial() peer {
	conn := must(net.Dial("unix", h.path))
	_ = conn.SetDeadline(time.Now().Add(patience))
	h.t.Cleanup(func() { _ = conn.Close() })
	return peer{conn, h.t}
}

func (h *harness) greet() peer {
	p := h.dial()
	p.expect(ipc.Request{Op: ipc.OpHello, Version: 1}, "")
	return p
}

func (p peer) send(request ipc.Request) { must(p.Write(ipc.AppendRequest(nil, &request))) }

func (p peer) receive() (m ipc.Message) {
	header := make([]byte, ipc.LengthBytes)
	must(io.ReadFull(p, header))
	frame := make([]byte, ipc.FrameLength(header))
	must(io.ReadFull(p, frame))
	must(0, ipc.DecodeMessage(frame, &m))
	return m
}

func (p peer) expect(request ipc.Request, code ipc.Code) {
	p.t.Helper()
	p.send(request)
	if m := p.receive(); m.ID != request.ID || (m.Error == nil) != (code == "") || m.Error != nil && m.Error.Code != code {
		p.t.Fatalf("%s got %+v, %v; want %q", request.Op, m, m.Error, code)
	}
}

func (p peer) expectClosed(code ipc.Code) {
	p.t.Helper()
	if m := p.receive(); m.Event != ipc.EventClosed || m.Scope != ipc.ScopeConnection || m.Error.Code != code {
		p.t.Fatalf("got %+v, %v; want closed with %s", m, m.Error, code)
	}
	if rest, err := io.ReadAll(p); len(rest) > 0 || os.IsTimeout(err) {
		p.t.Fatalf("then %d bytes came, and %v", len(rest), err)
	}
}

// proposeFrame is a request of about size bytes. Its reply's index is bodyBytes.
func proposeFrame(id int64, size int) (frame []byte, bodyBytes uint64) {
	var fields record.Fields
	for ; size >= 0; size -= 1 << 20 {
		part := min(size, 1<<20)
		command := append(binary.BigEndian.AppendUint32([]byte{0xc6}, uint32(part)), make([]byte, part)...)
		fields.Body, fields.Count = ipc.AppendCommand(fields.Body, command), fields.Count+1
	}
	return ipc.AppendRequest(nil, &ipc.Request{Op: ipc.OpPropose, ID: id, Proposal: fields}), uint64(len(fields.Body))
}
