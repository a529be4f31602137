package daemon

import (
	"math/rand/v2"
	"slices"
	"testing"

	"raftsidecar/consensus"
	"raftsidecar/ipc"
	"raftsidecar/tests/cluster"
)

func TestAcknowledgedCommandsSurviveKillingEveryNode(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{})
	load := c.StartLoad(cluster.LoadOptions{InFlight: 16, Pause: -1}, c.Nodes...)
	for range sized(3, 20) {
		load.Progress()
		cluster.Kill(c.Nodes...)
		c.Start(c.Nodes...)
	}
	load.Verify()
}

func TestEachCommandIsAppliedOnceThroughKillsOfLeadersAndOwnDaemons(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, with(compactOften()))
	replicas := cluster.StartReplicas(cluster.ReplicaOptions{SnapshotBytes: 10 * kibibyte}, c.Nodes...)
	// With no pause, every kill finds requests in flight.
	load := c.StartLoad(cluster.LoadOptions{InFlight: 8, Pause: -1}, c.Nodes...)
	random := rand.New(rand.NewPCG(1, 1))
	for round := range sized(12, 150) {
		victim := c.Leader()
		if round%2 == 1 {
			victim = c.Nodes[random.IntN(3)]
		}
		victim.Kill()
		load.Progress()
		victim.Start()
		load.Progress()
	}
	load.Verify(replicas...)
}

func TestANewLeaderIsElectedWithoutWaitingForTheTimeout(t *testing.T) {
	t.Parallel()
	for name, how := range map[string]struct {
		end   func(*cluster.Node)
		cause consensus.Cause
	}{
		"SIGKILL": {(*cluster.Node).Kill, consensus.CauseLeaderGone},
		"SIGTERM": {(*cluster.Node).Stop, consensus.CauseTransfer},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := cluster.Start(t, 3, with(cluster.Settings{"raft.election_timeout": steady}))
			load := c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
			load.Progress()
			old := c.Leader()
			how.end(old)
			load.Progress()

			next := c.Leader()
			elections, term := must(next.Dial().Elections(c.Context()))(t), next.Status().Term
			if !slices.ContainsFunc(elections, func(e ipc.Election) bool {
				return e.Term == term && e.Outcome == "won" && !e.PreVote && e.Cause == string(how.cause)
			}) {
				t.Fatalf("term %d did not begin because %s: %+v", term, how.cause, elections)
			}
			c.Start(old)
			load.Verify()
		})
	}
}

func TestAPausedLeaderIsReplacedAndFollowsWhenItWakes(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{})
	load := c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
	load.Progress()
	old := c.Leader()
	old.Pause()
	load.Progress()
	old.Resume()
	load.Progress()
	load.Verify()
}

func TestARollingRestartFailsNoCall(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, with(compactOften()))
	replicas := cluster.StartReplicas(cluster.ReplicaOptions{}, c.Nodes...)
	load := c.StartLoad(cluster.LoadOptions{CommandBytes: kibibyte}, c.Nodes...)
	for _, n := range slices.Repeat(c.Nodes, sized(2, 10)) {
		n.Stop()
		load.Progress()
		c.Start(n)
		load.Progress()
	}
	load.Verify(replicas...)
}
