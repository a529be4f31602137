package client

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
	"raftsidecar/ipc/server"
)

func TestEachMethodSendsItsRequestAndReadsItsReply(t *testing.T) {
	var sent, reply []byte
	var body any
	d := startDaemon(t, func(c *server.Conn, r *ipc.Request) bool {
		if r.Op == ipc.OpHello {
			return false
		}
		if reply = ipc.AppendIndexReply(nil, r.ID, 7, true); body != nil {
			reply = ipc.AppendReply(nil, r.ID, body)
		}
		r.ID = 0
		sent = ipc.AppendRequest(nil, r)
		return c.Send(reply) >= 0
	})
	c, ctx, nodes := d.dial(t), t.Context(), []string{"a", "b"}
	elections := []ipc.Election{{Term: 3, Votes: []ipc.Vote{{Voter: "a"}}}}
	type R = ipc.Request
	for _, step := range []struct {
		call       func() any
		request    ipc.Request
		body, want any
	}{
		{func() any {
			return must(c.Propose(ctx, Proposal{[][]byte{{1}}, "k", Fence{"l", 2}, []int64{5}, 3, 4, 1}))
		}, R{Op: ipc.OpPropose, Proposal: record.Fields{
			Count: 1, Body: []byte{0xc4, 1, 1}, Key: []byte("k"), FenceLock: []byte("l"), FenceToken: 2,
			EventTimes: []int64{5}, Session: 3, Seq: 4, Settled: 1,
		}}, nil, Result{7, true}},
		{func() any { return must(c.Claim(ctx, "k", Fence{})) }, R{Op: ipc.OpClaim, Proposal: record.Fields{Key: []byte("k")}}, nil, Result{7, true}},
		{func() any { return must(c.Read(ctx)) }, R{Op: ipc.OpRead}, nil, uint64(7)},
		{func() any { return must(c.Wait(ctx, 3, WaitOptions{"b", true})) }, R{Op: ipc.OpWait, Index: 3, Node: "b", Applied: true}, nil, uint64(7)},
		{
			func() any { return must(c.Lock(ctx, "l", LockOptions{"me", time.Second, true})) },
			R{Op: ipc.OpLock, Name: "l", Owner: "me", TTL: time.Second, Wait: true}, ipc.LockReply{Token: 9}, uint64(9),
		},
		{func() any { return c.Renew(ctx, "l", 9) }, R{Op: ipc.OpRenew, Name: "l", Token: 9}, nil, nil},
		{func() any { return c.Unlock(ctx, "l", 9) }, R{Op: ipc.OpUnlock, Name: "l", Token: 9}, nil, nil},
		{func() any { return c.Release(ctx, "l", "me") }, R{Op: ipc.OpUnlock, Name: "l", Owner: "me"}, nil, nil},
		{func() any { return must(c.Status(ctx)).ID }, R{Op: ipc.OpStatus}, ipc.Status{ID: "id"}, "id"},
		{func() any { return must(c.Elections(ctx)) }, R{Op: ipc.OpElections}, ipc.ElectionsReply{Elections: elections}, elections},
		{func() any { return must(c.Init(ctx)) }, R{Op: ipc.OpInit}, ipc.InitReply{Cluster: "c"}, "c"},
		{func() any { return must(c.Transfer(ctx, "b")) }, R{Op: ipc.OpTransfer, Node: "b"}, ipc.TransferReply{Leader: "b"}, "b"},
		{func() any { return must(c.Voters(ctx, nodes)) }, R{Op: ipc.OpVoters, Nodes: nodes}, nil, uint64(7)},
		{func() any { return must(c.Remove(ctx, nodes)) }, R{Op: ipc.OpRemove, Nodes: nodes}, nil, uint64(7)},
		{func() any { return must(c.Snapshot(ctx)) }, R{Op: ipc.OpSnapshot}, nil, uint64(7)},
	} {
		d.with(func() { body = step.body })
		got := step.call()
		d.with(func() {
			if !reflect.DeepEqual(got, step.want) || !bytes.Equal(sent, ipc.AppendRequest(nil, &step.request)) {
				t.Errorf("%s sent %q and gave %v", step.request.Op, sent, got)
			}
		})
	}
}

func TestConcurrentCallsGetTheirOwnReplies(t *testing.T) {
	var held [][]byte
	c, ctx := startDaemon(t, func(c *server.Conn, r *ipc.Request) bool {
		if r.Op == ipc.OpWait {
			if held = append(held, ipc.AppendIndexReply(nil, r.ID, r.Index, false)); len(held) == 500 {
				slices.Reverse(held)
				c.Send(slices.Concat(held...))
			}
		}
		return r.Op == ipc.OpWait
	}).dial(t), patient(t)
	var group sync.WaitGroup
	for index := range uint64(500) {
		group.Go(func() {
			if got, err := c.Wait(ctx, index, WaitOptions{}); got != index {
				t.Errorf("%d got %d, %v", index, got, err)
			}
		})
	}
	group.Wait()
}

func TestTheDeadlineIsSentAndTheDaemonsVerdictHeard(t *testing.T) {
	t.Parallel()
	timeouts := make(chan time.Duration, 1)
	c := startDaemon(t, func(c *server.Conn, r *ipc.Request) bool {
		if reply := refusal(r, ipc.NoLeader); r.Op == ipc.OpRead {
			timeouts <- r.Timeout
			time.AfterFunc(r.Timeout, func() { c.Send(reply) })
		}
		return r.Op != ipc.OpHello
	}).dial(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	silence := make(chan error)
	go func() { _, err := c.Propose(ctx, one(1)); silence <- err }()
	if _, err := c.Read(ctx); Code(err) != ipc.NoLeader || !NotApplied(err) || <-timeouts > time.Second {
		t.Errorf("the verdict was %v", err)
	}
	if err := <-silence; !errors.Is(err, context.DeadlineExceeded) || NotApplied(err) {
		t.Errorf("with no verdict: %v", err)
	}
}

func TestAClosedConnectionLeavesWaitingCallsUnknown(t *testing.T) {
	c := startDaemon(t, func(c *server.Conn, r *ipc.Request) bool {
		if r.Op == ipc.OpPropose {
			c.Send(ipc.AppendEvent(nil, ipc.ClosedEvent{Scope: ipc.ScopeConnection, Error: ipc.Errorf(ipc.Busy, "full")}))
		}
		return r.Op == ipc.OpPropose
	}).dial(t)
	if _, err := c.Propose(patient(t), Proposal{Commands: [][]byte{make([]byte, ipc.MaxFrameBytes)}}); Code(err) != ipc.TooLarge || c.Err() != nil {
		t.Errorf("too large a frame: %v, and the connection: %v", err, c.Err())
	}
	for _, notApplied := range []bool{false, true} {
		if _, err := c.Propose(patient(t), one(1)); Code(err) != ipc.Busy || NotApplied(err) != notApplied {
			t.Errorf("got %v, and not applied should be %v", err, notApplied)
		}
	}
}

func TestDialErrorsNameThePathAndTheCause(t *testing.T) {
	path := startDaemon(t, nil).path
	stale := must(net.Listen("unix", path+".stale")).(*net.UnixListener)
	stale.SetUnlinkOnClose(false)
	_ = stale.Close()
	silent := must(net.Listen("unix", path+".silent"))
	defer func() { _ = silent.Close() }()
	for socket, cause := range map[string]string{
		path + ".missing": "raftsidecar run", path + ".stale": "has stopped",
		path + ".silent": "did not answer", path + strings.Repeat("x", 200): "too long",
	} {
		ctx := patient(t)
		if cause == "did not answer" {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, 500*time.Millisecond)
			t.Cleanup(cancel)
		}
		if _, err := Dial(ctx, socket, Options{}); !NotApplied(err) || !strings.Contains(err.Error(), socket) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	if err := explainDial(path, syscall.EACCES); !strings.Contains(err.Error(), "[ipc] group") {
		t.Errorf("with no permission: %v", err)
	}
}

func TestASubscriptionKeepsOrderAndReportsWhatWasApplied(t *testing.T) {
	applied, roles, ctx := make(chan uint64, 100), make(chan ipc.RoleEvent, 1), patient(t)
	state := bytes.Repeat([]byte{7}, 512<<10)
	var conn *server.Conn
	d := startDaemon(t, func(c *server.Conn, r *ipc.Request) bool {
		if conn = c; r.Op == ipc.OpApplied {
			applied <- r.Index
		}
		return false
	})
	c := must(Dial(ctx, d.path, Options{OnRole: func(role ipc.RoleEvent) { roles <- role }}))
	defer c.Close()
	s := must(c.Subscribe(ctx, SubscribeOptions{Replica: "app"}))
	send := func(frames []byte) { d.with(func() { conn.Send(frames) }) }
	for nth := range 20 {
		send(ipc.AppendEvent(nil, ipc.RestoreEvent{Index: 5, Offset: uint64(nth * len(state)), Data: state, Done: nth == 19}))
	}
	for nth := range 20 {
		if e := must(s.Next(ctx)); e.Offset != uint64(nth*len(state)) || !bytes.Equal(e.Data, state) || s.Buffered() > 9 {
			t.Fatalf("piece %d is wrong, or %d are queued", nth, s.Buffered())
		}
	}
	if s.Applied(); <-applied != 5 || s.Commit != 5 {
		t.Error("the restore was not reported")
	}
	for index := uint64(6); index <= 50; index++ {
		rec := record.New(record.Fields{Kind: record.Commands, Count: 1, Body: ipc.AppendCommand(nil, []byte{byte(index)})})
		rec.Place(record.Position{Index: index - 1}, 1, 0, false)
		var b ipc.EntriesBuilder
		send(b.End(b.Add(b.Begin(nil), rec, 0, record.Always()), index))
	}
	send(ipc.AppendEvent(nil, ipc.RoleEvent{Role: ipc.Leader}))
	must(c.Read(ctx)) // replies and roles pass entries that nobody has taken
	for index := uint64(6); index <= 50; index++ {
		if e := must(s.Next(ctx)); e.Through != index || e.Entries[0].Command[0] != byte(index) {
			t.Fatalf("at %d came %+v", index, e.Message)
		}
	}
	// The last event is still in use, so it must not be reported.
	for index := range applied {
		if index > 49 {
			t.Fatal("an event was reported before it was applied")
		} else if index == 49 {
			break
		}
	}
	send(ipc.AppendEvent(nil, ipc.SnapshotRequestEvent{Index: 50}))
	send(ipc.AppendEvent(nil, ipc.ClosedEvent{Scope: ipc.ScopeSubscription, Error: ipc.Errorf(ipc.Compacted, "gone")}))
	must(c.Read(ctx))
	last := must(s.Next(ctx)).Event
	if _, err := s.Next(ctx); last != ipc.EventSnapshotRequest || Code(err) != ipc.Compacted || (<-roles).Role != ipc.Leader {
		t.Errorf("it ended with %s and %v", last, err)
	}
	s = must(c.Subscribe(ctx, SubscribeOptions{}))
	d.with(func() { conn.Close() })
	if _, err := s.Next(ctx); !errors.Is(err, ErrDisconnected) {
		t.Errorf("a lost connection gave %v", err)
	}
}

func TestSnapshotsAndBackupsTravelWhole(t *testing.T) {
	var stored []byte
	var done bool
	var declined string
	d := startDaemon(t, func(c *server.Conn, r *ipc.Request) bool {
		switch r.Op {
		case ipc.OpBackup:
			end := min(len(stored), int(r.Offset)+700_000)
			c.Send(ipc.AppendReply(nil, r.ID, ipc.BackupReply{Index: 9, Data: stored[r.Offset:end], Done: end == len(stored)}))
		case ipc.OpSnapshotChunk:
			stored, done, declined = append(stored[:r.Offset], r.Data...), r.Done, r.Decline
		default:
		}
		return r.Op == ipc.OpBackup
	})
	c, ctx := d.dial(t), patient(t)
	for _, size := range []int{0, 7, uploadBytes, 2*uploadBytes + 1} {
		state := bytes.Repeat([]byte("abcdefg"), size)[:size]
		must(0, c.UploadSnapshot(ctx, 9, iotest.HalfReader(bytes.NewReader(state))))
		var file bytes.Buffer
		index := must(c.Backup(ctx, &file))
		d.with(func() {
			if index != 9 || !done || !bytes.Equal(file.Bytes(), state) {
				t.Errorf("%d bytes came back as %d", size, file.Len())
			}
		})
	}
	err := c.UploadSnapshot(ctx, 9, io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	d.with(func() {
		if err == nil || done || declined == "" {
			t.Errorf("a state that was cut short gave %v; done: %v", err, done)
		}
	})
}
