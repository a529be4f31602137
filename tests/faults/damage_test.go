package faults

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"raftsidecar/ipc"
	"raftsidecar/tests/cluster"
)

func TestADamagedNodeSaysSoAndResetRefillsIt(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{Settings: smallLog()})
	replicas := cluster.StartReplicas(cluster.ReplicaOptions{SnapshotBytes: 100_000}, c.Nodes...)
	load := c.StartLoad(cluster.LoadOptions{CommandBytes: 1000}, c.Nodes...)
	random := rand.New(rand.NewPCG(1, 1))

	flip := func(n *cluster.Node, pattern string) {
		_, err := n.FlipBit(random, pattern)
		cluster.Must(t, err)
	}
	shorten := func(n *cluster.Node, pattern string) {
		paths, _ := filepath.Glob(filepath.Join(n.DataDir, pattern))
		for _, path := range paths {
			cluster.Must(t, os.Truncate(path, 4096))
		}
	}
	for _, damage := range []struct {
		spoil func(*cluster.Node, string)
		file  string
	}{{flip, "segment-"}, {flip, "snapshot-"}, {shorten, "segment-"}} {
		victim := c.Leader()
		formerID := victim.Await("a snapshot", func(status ipc.Status) bool { return status.SnapshotIndex > 0 }).ID
		victim.Stop()
		// Spare segments and former snapshots are in no use, so one flip may miss.
		cluster.Await(t, "damage that matters", func() bool {
			damage.spoil(victim, damage.file+"*")
			return victim.Command("verify", "--config", victim.ConfigFile).Run() != nil
		})
		logged := len(victim.Log())
		victim.Launch()
		code, said := victim.AwaitExit(), victim.Log()[logged:]
		if code != cluster.ExitDamaged || !strings.Contains(said, damage.file) || !strings.Contains(said, "raftsidecar reset") {
			t.Fatalf("with a damaged %s file, it exited with %d and said: %s", damage.file, code, said)
		}
		load.Progress()

		victim.Run(nil, "reset", "--yes", "--config", victim.ConfigFile)
		if victim.Start().ID == formerID {
			t.Fatal("a node that lost its votes kept its ID")
		}
		c.AwaitVoters(c.Nodes...)
	}
	load.Verify(append(replicas, cluster.StartReplicas(cluster.ReplicaOptions{}, c.Nodes...)...)...)
}
