package faults

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
	"raftsidecar/tests/cluster"
)

func sized[T any](scaled, whole T) T {
	if *full {
		return whole
	}
	return scaled
}

// The tables are filled first, so that the crowd meets a daemon with the least memory to spare.
func TestOverloadEndsInWaitingOrRefusals(t *testing.T) {
	memoryCap := sized(1024, 1536) << 20
	c := cluster.New(t, 3, cluster.Options{})
	for _, n := range c.Nodes {
		// Past this limit an allocation fails, and the daemon with it. The race detector needs far more.
		if !cluster.Race() {
			n.Prefix = []string{"prlimit", fmt.Sprint("--data=", memoryCap)}
		}
	}
	c.Start(c.Nodes...)
	replicas := cluster.StartReplicas(cluster.ReplicaOptions{}, c.Nodes...)
	// These clients behave well, and none of their calls may fail.
	load := c.StartLoad(cluster.LoadOptions{Pause: 100 * time.Millisecond}, c.Nodes...)
	load.Progress()
	f := newFlood(t)
	report := func() {
		for _, n := range c.Nodes {
			status := n.Status()
			t.Logf("%s, %s in term %d: peak memory %d MiB", n, status.Role, status.Term, n.PeakRSS()>>20)
		}
		load.Progress()
	}

	floodTables(c, f)
	report()
	floodConnections(f, c.Follower())
	report()
	if *full {
		floodConnections(f, c.Leader())
		report()
	}

	// Even with full tables, there is service for a new client that needs no key, session or lock.
	for i, n := range c.Nodes {
		command := blob(i, 16)
		result, err := n.Dial().Propose(c.Context(), client.Proposal{Commands: [][]byte{command}})
		cluster.Must(t, err)
		f.acknowledged[result.Index] = command
	}
	load.Verify(replicas...)
	if got, want := replicas[0].Read()[0], f.tally(); got != want {
		t.Fatalf("the replicas applied %+v of the floods, and %+v were acknowledged", got, want)
	}
}

func floodTables(c *cluster.Cluster, f *flood) {
	command := blob(0, 9)
	keyed := proposalOf(command)
	for _, table := range []struct {
		name    string
		limit   int
		size    func(ipc.Status) int
		command []byte
		request func(name string) ipc.Request
	}{
		{"keys", ipc.MaxKeys, func(s ipc.Status) int { return s.Keys }, command, func(name string) ipc.Request {
			request := keyed
			request.Proposal.Key = []byte(name)
			return request
		}},
		{"locks", ipc.MaxLocks, func(s ipc.Status) int { return s.Locks }, nil, func(name string) ipc.Request {
			return ipc.Request{Op: ipc.OpLock, Name: name, Owner: name, TTL: time.Hour}
		}},
		{"sessions", ipc.MaxSessions, func(s ipc.Status) int { return s.Sessions }, nil, func(string) ipc.Request {
			return ipc.Request{Op: ipc.OpSession}
		}},
	} {
		var made atomic.Int64
		count := int64(sized(table.limit/50, table.limit+table.limit/10))
		for _, n := range c.Nodes {
			f.send(f.connect(n), table.command, func() (ipc.Request, bool) {
				number := made.Add(1)
				return table.request(fmt.Sprintf("%0*d", ipc.MaxNameBytes, number)), number <= count
			})
		}
		answers := f.finish(table.name, ipc.Busy, ipc.TableFull)
		const daemonsOwnSessions = 3
		if size := table.size(c.Leader().Status()); size > table.limit+daemonsOwnSessions || *full && answers[ipc.TableFull] == 0 {
			f.t.Fatalf("the table of %s holds %d, and its cap is %d", table.name, size, table.limit)
		}
	}
}

// floodConnections opens 1,000 to one node. 600 offer commands at any rate that it will take, so
// at far more than ten times what it can commit, and the rest are broken in one way or another.
func floodConnections(f *flood, n *cluster.Node) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	frame := func(request ipc.Request) []byte {
		request.ID, request.Timeout = 1, time.Hour
		return ipc.AppendRequest(nil, &request)
	}
	halfFrame := append(binary.BigEndian.AppendUint32(nil, ipc.MaxFrameBytes), make([]byte, ipc.MaxFrameBytes/2)...)
	waits := bytes.Repeat(frame(ipc.Request{Op: ipc.OpWait, Index: ipc.MaxInteger}), 100)
	reads := bytes.Repeat(frame(ipc.Request{Op: ipc.OpRead}), 100)
	subscribe := frame(ipc.Request{Op: ipc.OpSubscribe, After: n.Status().Commit, Span: record.Always()})
	for range 100 {
		f.misbehave(ctx, f.connect(n), halfFrame, false)
		f.misbehave(ctx, f.connect(n), halfFrame[:100], false)
	}
	for range 180 {
		f.misbehave(ctx, f.connect(n), subscribe, false)
	}
	for range 10 {
		f.misbehave(ctx, f.connect(n), waits, true)
		f.misbehave(ctx, f.connect(n), reads, true)
	}
	begin := make(chan struct{})
	for number := range 600 {
		command := blob(number, 8000)
		request := proposalOf(command)
		f.send(f.connect(n), command, func() (ipc.Request, bool) { <-begin; return request, ctx.Err() == nil })
	}
	close(begin)
	time.Sleep(sized(2*time.Second, 20*time.Second))
	status := n.Status()
	stop()
	answers := f.finish(fmt.Sprintf("%d connections to the %s", status.Connections, status.Role), ipc.Busy)
	f.t.Logf("the longest wait for the socket was %v", f.longestWrite.Round(time.Millisecond))
	if answers[""] == 0 {
		f.t.Error("the node committed nothing under overload")
	}
}
