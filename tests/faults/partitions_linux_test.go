package faults

import (
	"testing"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/tests/cluster"
)

func TestOneCutLinkOfThreeCausesAtMostOneElection(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{Proxy: true, Settings: cluster.Settings{"raft.election_timeout": "1s"}})
	load := c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
	leader, cutOff := c.Leader(), c.Follower()
	term := leader.Status().Term
	c.Cut(leader, cutOff)
	connection, campaigns := cutOff.Dial(), map[int64]bool{}
	cluster.Await(t, "three campaigns of the node that lost its leader", func() bool {
		elections, err := connection.Elections(c.Context())
		cluster.Must(t, err)
		for _, election := range elections {
			if election.Candidate == cutOff.Name && election.Term > term {
				campaigns[election.Time] = true // each try takes the place of the one before
			}
		}
		return len(campaigns) >= 3
	})
	load.Progress(c.Except(cutOff)...)
	c.Heal()
	load.Verify()
	if got := c.Leader().Status().Term; got > term+1 {
		t.Fatalf("the term went from %d to %d", term, got)
	}
}

func TestAnIsolatedLeaderCannotRemoveTheOthers(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{Proxy: true, Settings: cluster.Settings{"raft.election_timeout": "1s"}})
	load := c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
	load.Progress()
	isolated := c.Leader()
	operator, others := isolated.Dial(), c.Except(isolated)
	c.Isolate(isolated)
	// At once, while it still believes that the others are up.
	if index, err := operator.Remove(within(t, time.Second), cluster.Names(others...)); err == nil {
		t.Fatalf("it removed them at index %d", index)
	}
	load.Progress(others...)
	c.Heal()
	c.AwaitVoters(c.Nodes...)
	load.Verify()
}

func TestASnapshotReplacesALogThatConflictsWithIt(t *testing.T) {
	t.Parallel()
	settings := smallLog()
	settings["raft.election_timeout"] = "1s"
	c := cluster.Start(t, 3, cluster.Options{Proxy: true, Settings: settings})
	replicas := cluster.StartReplicas(cluster.ReplicaOptions{}, c.Nodes...)
	load := c.StartLoad(cluster.LoadOptions{CommandBytes: 1000}, c.Nodes...)
	load.Progress()
	former := c.Leader()
	c.Isolate(former)
	stranded := former.Await("entries that will never commit", func(status ipc.Status) bool {
		return status.Role != ipc.Leader && status.LastIndex > status.Commit
	})
	for _, n := range c.Except(former) {
		n.Await("compaction past them", func(status ipc.Status) bool { return status.FirstIndex > stranded.LastIndex+1 })
	}
	c.Heal()
	load.Progress()
	load.Verify(replicas...)
	if installed := former.Status().Counters.SnapshotsInstalled; installed != 1 {
		t.Fatalf("it installed %d snapshots", installed)
	}
	former.Kill()
	former.Start()
	load.Verify(replicas[0], former.StartReplica(cluster.ReplicaOptions{}))
}
