package daemon

import (
	"slices"
	"sync"
	"testing"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
	"raftsidecar/tests/cluster"
)

// watchDisks gives a function that ends the watch, and gives the most that any node had on disk.
func watchDisks(t *testing.T, nodes ...*cluster.Node) (finish func() uint64) {
	var watcher sync.WaitGroup
	var peak uint64
	stop := make(chan struct{})
	watcher.Go(func() {
		for {
			for _, n := range nodes {
				peak = max(peak, n.DiskBytes())
			}
			select {
			case <-stop:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	})
	finish = sync.OnceValue(func() uint64 { close(stop); watcher.Wait(); return peak })
	t.Cleanup(func() { finish() })
	return finish
}

func TestASubscriberThatReadsNothingCostsOthersNothing(t *testing.T) {
	large(t)
	written, snapshotAfter := sized(160*mebibyte, gibibyte), sized[uint64](8*mebibyte, 64*mebibyte)
	c := cluster.Start(t, 3, with(sized(
		cluster.Settings{"raft.election_timeout": steady, "log.snapshot_after": "8MiB", "log.segment_size": "2MiB"}, nil)))
	leader, term := c.Leader(), c.Leader().Status().Term
	replicas := cluster.StartReplicas(cluster.ReplicaOptions{SnapshotBytes: mebibyte}, c.Nodes...)
	watcher, replica := dialBare(t, leader), dialBare(t, leader)
	watcher.call(map[string]any{"op": "subscribe", "id": 2, "after": 0})
	replica.call(map[string]any{"op": "subscribe", "id": 2, "after": 0, "replica": "model"})

	peakDisk, began := watchDisks(t, c.Nodes...), time.Now()
	fill(c, leader, written, 16*kibibyte).Verify(replicas...)
	t.Logf("wrote %d MiB in %v; peak disk use %d MiB", written/mebibyte, time.Since(began).Round(time.Millisecond), peakDisk()/mebibyte)
	wantMemoryUnder(t, 150*mebibyte, c.Nodes...)
	wantTerm(t, term, c.Nodes...)
	awaitDiskUnder(t, 4*snapshotAfter, c.Nodes...)

	// When they read again they get an unbroken start, and are then told what they have missed.
	for ending, stuck := range map[ipc.Op]bareClient{ipc.EventClosed: watcher, ipc.EventRestore: replica} {
		state, message := cluster.State{}, stuck.next()
		for ; message.Event == ipc.EventEntries || message.Event == ipc.EventSnapshotRequest; message = stuck.next() {
			for _, entry := range message.Entries {
				cluster.Must(t, state.Apply(entry.Index, entry.Command))
			}
			stuck.applied(message.Through)
		}
		if message.Event != ending || ending == ipc.EventClosed && message.Error.Code != ipc.Compacted {
			t.Errorf("after %d commands came %s (%v), not %s", state.Count(), message.Event, message.Error, ending)
		}
	}
}

func TestASlowSubscriberDropsToTheColdPathAndComesBackWithNoGap(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 1, cluster.Options{})
	n := c.Nodes[0]
	subscription := must(n.Dial().Subscribe(c.Context(), client.SubscribeOptions{}))(t)
	onPath := func(path string) func(ipc.Status) bool {
		return func(s ipc.Status) bool {
			return slices.ContainsFunc(s.Subscribers, func(s ipc.SubscriberStatus) bool { return s.Path == path })
		}
	}
	backlog := fill(c, n, 16*mebibyte, 4*kibibyte)
	n.Await("the cold path", onPath(ipc.PathCold))

	state, through := cluster.State{}, uint64(0)
	catchUp := func() {
		for goal := n.Status().Commit; through < goal; {
			event := must(subscription.Next(c.Context()))(t)
			for _, entry := range event.Entries {
				cluster.Must(t, state.Apply(entry.Index, entry.Command))
			}
			through = event.Through
		}
	}
	load := c.StartLoad(cluster.LoadOptions{}, n)
	catchUp()
	load.Progress()
	n.Await("the hot path", onPath(ipc.PathHot))
	load.Stop()
	catchUp()
	cluster.Must(t, backlog.Check(state, backlog.Acknowledged()))
	cluster.Must(t, load.Check(state, load.Acknowledged()))
}
