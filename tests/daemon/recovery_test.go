package daemon

import (
	"path/filepath"
	"strings"
	"testing"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
	"raftsidecar/tests/cluster"
)

func wantToldOfANewCluster(t *testing.T, replica *cluster.Replica) {
	t.Helper()
	cluster.Await(t, "the app to be told", func() bool { return replica.Err() != nil })
	wantCode(t, replica.Stop(), ipc.WrongCluster)
}

func TestRecoverMakesAClusterOfTheSurvivorThatTheOldNodesCannotDisturb(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, with(eager()))
	survivor := c.Follower()
	lost, app := c.Except(survivor), startApps(survivor)[0]
	load := c.StartLoad(kibibyteCommands, c.Nodes...)
	before := survivor.Await("compaction", func(s ipc.Status) bool { return s.FirstIndex > 1 })
	lock := client.LockOptions{Owner: "old", TTL: ipc.MinLockTTL}
	oldToken := must(survivor.Dial().Lock(c.Context(), "job", lock))(t)
	// What has not reached the survivor is lost, as recover warns.
	reached := load.Acknowledged()
	app.Read()
	cluster.Kill(lost...)
	load.Abandon()
	survivor.Stop()

	survivor.Run(nil, "recover", "--yes", "--config", survivor.ConfigFile)
	current := []*cluster.Node{survivor, c.Add(), c.Add()}
	for _, n := range current {
		n.Settings["raft.election_timeout"] = steady
	}
	c.Start(current...)
	c.AwaitVoters(current...)
	wantToldOfANewCluster(t, app)
	replicas, after := startApps(current...), survivor.Status()
	cluster.Must(t, load.Check(replicas[2].Read(), reached))
	lock.Owner, lock.Wait = "new", true
	if token := must(survivor.Dial().Lock(c.Context(), "job", lock))(t); token <= oldToken+1_000_000 || *after.Cluster == *before.Cluster {
		t.Fatalf("token %d of cluster %s follows token %d of cluster %s", token, *after.Cluster, oldToken, *before.Cluster)
	}

	// The old nodes are a majority of their own cluster, and go on with it.
	newLoad := c.StartLoad(cluster.LoadOptions{}, current...)
	c.Start(lost...)
	must(lost[0].Session().Propose(c.Context(), proposal("of the old cluster")))(t)
	awaitNotice(lost[0], "belongs to another cluster")
	newLoad.Progress()
	newLoad.Verify(replicas...)
	wantTerm(t, after.Term, current...)
	if state, members := replicas[0].Read(), survivor.Status().Members; state[0].Count != 0 || len(members) != 3 {
		t.Fatalf("the clusters have mixed: %v %+v", state, members)
	}
}

func TestABackupUnderLoadRestoresAllThatWasAcknowledgedBeforeIt(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, with(eager()))
	apps := startApps(c.Nodes...)
	load := c.StartLoad(cluster.LoadOptions{CommandBytes: 200, InFlight: 8, Pause: -1}, c.Nodes...)
	source, file := c.Follower(), filepath.Join(c.Folder, "backup")
	source.Await("compaction", func(s ipc.Status) bool { return s.FirstIndex > 1 })
	load.Progress()
	before := load.Acknowledged()
	source.Run(nil, "backup", file)
	load.Progress()
	load.Verify(apps...)
	cluster.Kill(c.Nodes...)

	target := c.Except(source)[0]
	if output := target.Run(nil, "restore", file, "--yes", "--config", target.ConfigFile); !strings.Contains(output, "new cluster") {
		t.Error(output)
	}
	for _, n := range c.Except(target) {
		n.Run(nil, "reset", "--yes", "--config", n.ConfigFile)
	}
	c.Start(c.Nodes...)
	c.AwaitVoters(c.Nodes...)
	for _, app := range apps {
		wantToldOfANewCluster(t, app)
	}
	apps = startApps(c.Nodes...)
	cluster.Must(t, load.Check(apps[0].Read(), before))
	newLoad := c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
	newLoad.Progress()
	newLoad.Verify(apps...)
}
