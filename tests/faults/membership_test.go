package faults

import (
	"testing"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/tests/cluster"
)

func TestTwoBlankNodesOfThreeFoundNothingOverTheSurvivor(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{Settings: smallLog()})
	survivor := c.Leader()
	write(t, survivor, "kept")
	original, blank := *survivor.Status().Cluster, c.Except(survivor)
	cluster.Kill(c.Nodes...)
	for _, n := range blank {
		n.Wipe()
		n.Start()
	}
	wantNoWrite := func() {
		t.Helper()
		if _, err := blank[0].Dial().Propose(within(t, 2*time.Second), text("usurper")); err == nil {
			t.Fatal("a blank node took a write")
		}
		for _, n := range blank {
			if joined := n.Status().Cluster; joined != nil && *joined != original {
				t.Fatalf("%s is in a new cluster, %s", n, *joined)
			}
		}
	}
	wantNoWrite() // while the survivor is down
	survivor.Start()
	wantNoWrite() // and when it is back, since the blank nodes cannot vote in their old selves' place

	survivor.Stop()
	survivor.Run(nil, "recover", "--yes", "--config", survivor.ConfigFile)
	survivor.Start()
	c.AwaitVoters(c.Nodes...)
	for _, n := range c.Nodes {
		if count := n.Replay().Count(); count != 1 {
			t.Fatalf("%s has %d commands, and not the survivor's one", n, count)
		}
	}
}

func TestClustersStayApartWhenOnesNodeTakesTheOthersAddress(t *testing.T) {
	t.Parallel()
	ours := cluster.Start(t, 3, cluster.Options{Settings: smallLog()})
	// The same secret and the same names, so that only the clusters' IDs tell them apart.
	theirs := cluster.Start(t, 3, cluster.Options{Settings: cluster.Settings{"cluster.secret_file": ours.SecretFile}})
	gone, stranger := ours.Nodes[2], theirs.Nodes[2]
	ourLoad := ours.StartLoad(cluster.LoadOptions{}, ours.Except(gone)...)
	theirLoad := theirs.StartLoad(cluster.LoadOptions{}, theirs.Nodes...)
	goneID := gone.Status().ID

	gone.Kill()
	stranger.Stop()
	stranger.Address = gone.Address
	stranger.Start()
	for _, n := range ours.Running() {
		n.Await("word of the other cluster", notices("belongs to another cluster"))
	}
	theirs.AwaitVoters(theirs.Nodes...)
	for c, load := range map[*cluster.Cluster]*cluster.Load{ours: ourLoad, theirs: theirLoad} {
		load.Progress()
		load.Verify()
		own := map[string]bool{goneID: c == ours}
		for _, n := range c.Running() {
			own[n.Status().ID] = true
		}
		for _, n := range c.Running() {
			wantOnly(t, n.Status(), own)
		}
		if writers := len(c.Nodes[0].Replay()); writers != len(load.Acknowledged()) {
			t.Fatalf("a log has the commands of %d writers", writers)
		}
	}
}

func wantOnly(t *testing.T, status ipc.Status, own map[string]bool) {
	t.Helper()
	for _, member := range status.Members {
		if !own[member.ID] || len(status.Members) != 3 {
			t.Fatalf("%s has the members %+v", status.Node, status.Members)
		}
	}
}
