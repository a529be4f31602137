// Package daemon tests the product's promises on real daemons. The large cases run scaled down
// unless -full is given:
//
//	go test ./tests/daemon -v -timeout 30m -full
package daemon

import (
	"context"
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
	"raftsidecar/tests/cluster"
)

const (
	kibibyte = 1 << 10
	mebibyte = 1 << 20
	gibibyte = 1 << 30
)

var full = flag.Bool("full", false, "run the large cases at full size, one at a time")

func TestMain(m *testing.M) {
	// Most of these tests wait for a timeout to pass, which needs no core.
	_ = flag.Set("test.parallel", "6")
	flag.Parse()
	cluster.Patience = sized(2*time.Minute, 5*time.Minute)
	cluster.Main(m)
}

// sized gives the scaled-down value, or with -full the other.
func sized[T any](scaled, whole T) T {
	if *full {
		return whole
	}
	return scaled
}

// large lets a large case have the machine to itself when it runs at full size.
func large(t *testing.T) {
	if !*full {
		t.Parallel()
	}
}

// steady is for tests that count elections: no pause of a busy machine causes one.
const steady = "5s"

func with(settings cluster.Settings) cluster.Options { return cluster.Options{Settings: settings} }

// smallDisk is the most that a node keeps with 64 KiB segments, once it has compacted: the newest
// of the log, the files kept for reuse, and bbolt's.
const smallDisk = 2 * mebibyte

// compactOften makes a snapshot due after every few dozen commands of a kibibyte.
func compactOften() cluster.Settings {
	return cluster.Settings{"log.snapshot_after": "64KiB", "log.segment_size": "64KiB"}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		cluster.Must(t, err)
		return value
	}
}

func wantCode(t *testing.T, err error, want ...ipc.Code) {
	t.Helper()
	if !slices.Contains(want, client.Code(err)) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// briefly is for a call that is expected to time out.
func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

// timedOut makes a call until the daemon, and not the client's own deadline, has ended it.
func timedOut(t *testing.T, call func(context.Context) error) (err error) {
	t.Helper()
	cluster.Await(t, "the daemon's answer", func() bool {
		err = call(briefly(t))
		return err == nil || client.Code(err) != ""
	})
	return err
}

func proposal(values ...any) (p client.Proposal) {
	for _, value := range values {
		command, _ := msgpack.Marshal(value)
		p.Commands = append(p.Commands, command)
	}
	return p
}

// replay gives visit each entry that was committed before the call.
func replay(t *testing.T, n *cluster.Node, options client.SubscribeOptions, visit func(ipc.Entry)) {
	t.Helper()
	connection := n.Dial()
	defer connection.Close()
	ctx, cancel := context.WithTimeout(t.Context(), cluster.Patience)
	defer cancel()
	subscription := must(connection.Subscribe(ctx, options))(t)
	for through := options.After; through < subscription.Commit; {
		event := must(subscription.Next(ctx))(t)
		for _, entry := range event.Entries {
			visit(entry)
		}
		through = event.Through
	}
}

// fill writes about so many bytes through the node, as fast as it takes them.
func fill(c *cluster.Cluster, n *cluster.Node, bytes, commandBytes int) *cluster.Load {
	load := c.StartLoad(cluster.LoadOptions{CommandBytes: commandBytes, Commands: bytes / commandBytes, Pause: -1}, n)
	load.Stop()
	return load
}

func member(status ipc.Status, n *cluster.Node) ipc.MemberStatus {
	if at := slices.IndexFunc(status.Members, func(m ipc.MemberStatus) bool { return m.Name == n.Name }); at >= 0 {
		return status.Members[at]
	}
	return ipc.MemberStatus{}
}

func wantTerm(t *testing.T, term uint64, nodes ...*cluster.Node) {
	t.Helper()
	for _, n := range nodes {
		if got := n.Status().Term; got != term {
			t.Errorf("%s went from term %d to %d", n, term, got)
		}
	}
}

func wantMemoryUnder(t *testing.T, limit uint64, nodes ...*cluster.Node) {
	t.Helper()
	for _, n := range nodes {
		peak := n.PeakRSS()
		t.Logf("%s: peak memory %d MiB", n, peak/mebibyte)
		// The race detector multiplies a program's memory.
		if peak > limit && !cluster.Race() {
			t.Errorf("%s used more than %d MiB", n, limit/mebibyte)
		}
	}
}

func awaitDiskUnder(t *testing.T, limit uint64, nodes ...*cluster.Node) {
	t.Helper()
	for _, n := range nodes {
		cluster.Await(t, n.Name+" to give its disk back", func() bool { return n.DiskBytes() <= limit })
		t.Logf("%s: %d KiB on disk", n, n.DiskBytes()/kibibyte)
	}
}
