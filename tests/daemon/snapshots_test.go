package daemon

import (
	"testing"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
	"raftsidecar/tests/cluster"
)

func TestAFollowerPastCompactionAndAFreshAppCatchUpUnderLoad(t *testing.T) {
	large(t)
	size := sized[int64](96*mebibyte, gibibyte)
	c := cluster.Start(t, 3, with(cluster.Settings{
		"log.snapshot_after": "1MiB", "log.segment_size": "1MiB", "raft.election_timeout": sized[any](steady, nil),
	}))
	leader, away := c.Leader(), c.Follower()
	term, had := leader.Status().Term, away.Status().LastIndex
	away.Stop()
	backlog := fill(c, leader, 4*mebibyte, kibibyte)
	load := c.StartLoad(cluster.LoadOptions{}, c.Running()...)
	app := cluster.ReplicaOptions{SnapshotBytes: size}
	replicas := cluster.StartReplicas(app, c.Running()...)
	leader.Await("compaction", func(s ipc.Status) bool { return s.FirstIndex > had+1000 })

	began := time.Now()
	away.Start()
	fresh := away.StartReplica(app)
	fresh.Await(leader.Status().Commit)
	t.Logf("caught up with a snapshot of %d MiB in %v", size/mebibyte, time.Since(began).Round(time.Millisecond))
	load.Progress()
	load.Verify(append(replicas, fresh)...)
	backlog.Verify(fresh)

	status := away.Status()
	if status.Counters.SnapshotsInstalled != 1 || status.SnapshotBytes < uint64(size) || fresh.Restores.Load() != 1 {
		t.Errorf("the app had %d restores, and its node says %+v", fresh.Restores.Load(), status)
	}
	wantTerm(t, term, c.Nodes...)
	// A daemon that held the snapshot whole would be over the limit.
	wantMemoryUnder(t, min(150*mebibyte, uint64(size)), c.Nodes...)
}

func TestNodesWhoseAppIsDownOrDeclinesCompactUnderAPeersSnapshot(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, with(compactOften()))
	giving, declining, down := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	giver := giving.StartReplica(cluster.ReplicaOptions{SnapshotBytes: 10 * kibibyte})
	decliner := declining.StartReplica(cluster.ReplicaOptions{Decline: true})
	load := c.StartLoad(cluster.LoadOptions{CommandBytes: 4 * kibibyte}, c.Nodes...)
	// More than once, and with writes going on.
	for range 2 {
		goal := giving.Status().Commit + 500
		for _, n := range c.Nodes {
			n.Await("compaction", func(s ipc.Status) bool { return s.FirstIndex > goal })
		}
	}
	load.Stop()
	awaitDiskUnder(t, smallDisk, c.Nodes...)
	for _, n := range []*cluster.Node{declining, down} {
		if counters := n.Status().Counters; counters.SnapshotsFetched == 0 {
			t.Errorf("%s fetched no snapshot: %+v", n, counters)
		}
	}
	late := down.StartReplica(cluster.ReplicaOptions{})
	load.Verify(giver, decliner, late)
	if decliner.Declines.Load() == 0 || late.Restores.Load() == 0 {
		t.Errorf("there were %d declines and %d restores", decliner.Declines.Load(), late.Restores.Load())
	}
}

func TestNoCommandIsDiscardedUntilAReplicaGivesASnapshot(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 1, with(compactOften()))
	n := c.Nodes[0]
	load := fill(c, n, 2*smallDisk, 4*kibibyte)
	n.Await("a notice", func(s ipc.Status) bool { return len(s.Notices) > 0 })
	_, err := n.Dial().Snapshot(c.Context())
	wantCode(t, err, ipc.Refused)
	load.Verify()

	// The notice goes as soon as a replica is at work, for its upload may be long.
	slow := dialBare(t, n)
	slow.call(map[string]any{"op": "subscribe", "id": 2, "after": 0, "replica": "model"})
	for message := slow.next(); message.Event != ipc.EventSnapshotRequest; message = slow.next() {
		slow.applied(message.Through)
	}
	if notices := n.Status().Notices; len(notices) > 0 {
		t.Errorf("while a replica gives its state: %q", notices)
	}
	cluster.Must(t, slow.Close())

	replica := n.StartReplica(cluster.ReplicaOptions{})
	replica.Read()
	commit := n.Status().Commit
	if index := must(n.Dial().Snapshot(c.Context()))(t); index < commit {
		t.Fatalf("the snapshot is at %d, before %d", index, commit)
	}
	awaitDiskUnder(t, smallDisk, n)
	_, err = n.Dial().Subscribe(c.Context(), client.SubscribeOptions{})
	wantCode(t, err, ipc.Compacted)
	n.Kill()
	c.Start(n)
	load.Verify(replica, n.StartReplica(cluster.ReplicaOptions{}))
}

func TestRetentionAloneDiscardsOldCommandsWhereThereIsNoReplica(t *testing.T) {
	t.Parallel()
	const retention = 2 * time.Second
	c := cluster.Start(t, 3, with(cluster.Settings{"log.segment_size": "64KiB", "log.retention": retention.String()}))
	began := time.Now()
	fill(c, c.Nodes[0], 2*smallDisk, 4*kibibyte)
	for _, n := range c.Nodes {
		n.Await("compaction", func(s ipc.Status) bool { return s.FirstIndex > 1 })
		if age := time.Since(began); age < retention {
			t.Errorf("%s discarded commands after %v", n, age)
		}
	}
	// With nothing more written, too.
	awaitDiskUnder(t, smallDisk, c.Nodes...)

	joiner := c.Grow(1)[0]
	since := time.Now().UnixMilli()
	index := must(joiner.Session().Propose(c.Context(), proposal("recent")))(t).Index
	var got []uint64
	replay(t, joiner, client.SubscribeOptions{Since: &since}, func(entry ipc.Entry) { got = append(got, entry.Index) })
	if len(got) != 1 || got[0] != index {
		t.Errorf("a replay of what is recent gave %v, not %d", got, index)
	}
	for _, options := range []client.SubscribeOptions{{}, {Replica: "late"}} {
		_, err := joiner.Dial().Subscribe(c.Context(), options)
		wantCode(t, err, ipc.Compacted)
	}
}

func TestRetentionKeepsCommandsThatASnapshotCovers(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 1, with(compactOften()))
	n := c.Nodes[0]
	n.Settings["log.retention"] = "1h"
	c.Start(n)
	replica := n.StartReplica(cluster.ReplicaOptions{})
	load := fill(c, n, 2*smallDisk, 4*kibibyte)
	must(n.Dial().Snapshot(c.Context()))(t)
	load.Verify()

	n.Stop()
	n.Settings["log.retention"] = "1s"
	c.Start(n)
	awaitDiskUnder(t, smallDisk, n)
	load.Verify(replica, n.StartReplica(cluster.ReplicaOptions{}))
}
