package faults

import (
	"testing"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
	"raftsidecar/tests/cluster"
)

func TestAStaleNodeThatRestartsFirstLosesTheElection(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{})
	stale := c.Follower()
	stale.Kill()
	fresh := c.Leader()
	index, term := write(t, fresh, "missed"), fresh.Status().Term
	cluster.Kill(c.Nodes...)

	stale.Launch()
	stale.Await("a campaign", func(status ipc.Status) bool { return status.Role == ipc.Candidate })
	if got := fresh.Start().Term; got < term {
		t.Fatalf("the term went back from %d to %d", term, got)
	}
	if c.Leader() != fresh || stale.Replay().Count() != 1 {
		t.Fatalf("the node that lacked index %d won, or never got it", index)
	}
}

func TestAReadRightAfterARestartIsNeverStale(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{})
	for _, reader := range c.Nodes {
		index := write(t, c.Leader(), "latest")
		cluster.Kill(c.Nodes...) // too soon for the commit index to have been stored
		reader.Start()
		connection := reader.Dial()
		if got, err := connection.Read(within(t, 100*time.Millisecond)); err == nil {
			t.Fatalf("%s answered a read, with index %d, on its own", reader, got)
		}
		for _, n := range c.Except(reader) {
			n.Launch()
		}
		if got, err := connection.Read(c.Context()); err != nil || got < index {
			t.Fatalf("after index %d was acknowledged, a read on %s gave %d, %v", index, reader, got, err)
		}
	}
}

func TestWritesResumeAfterAnInterruptedTransfer(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{Settings: cluster.Settings{"raft.election_timeout": "1s"}})
	load := c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
	load.Progress()
	operator, heir := c.Leader().Dial(), c.Follower()
	heir.Pause()
	if leader, err := operator.Transfer(within(t, 2*time.Second), heir.Name); err == nil {
		t.Fatalf("a transfer to a paused node succeeded, and gave %q", leader)
	}
	load.Progress()
	heir.Resume()
	load.Verify()
}

func TestAFormerLeaderThatWakesExpiresNoLiveLock(t *testing.T) {
	t.Parallel()
	const ttl = 4 * time.Second
	c := cluster.Start(t, 3, cluster.Options{})
	former := c.Leader()
	holder := c.Except(former)[0].Dial()
	token, err := holder.Lock(c.Context(), "job", client.LockOptions{Owner: "holder", TTL: ttl})
	cluster.Must(t, err)
	keepHolding := func(length time.Duration) {
		for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
			cluster.Must(t, holder.Renew(c.Context(), "job", token))
		}
	}
	former.Pause()
	keepHolding(ttl + ttl/10) // by the former leader's clock, the lock is now overdue
	former.Resume()
	keepHolding(300 * time.Millisecond)
	_, err = former.Dial().Lock(c.Context(), "job", client.LockOptions{Owner: "rival", TTL: ttl})
	if client.Code(err) != ipc.LockHeld {
		t.Fatalf("a rival beside the former leader got %v", err)
	}
	cluster.Must(t, holder.Unlock(c.Context(), "job", token))
}
