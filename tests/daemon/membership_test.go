package daemon

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"raftsidecar/ipc"
	"raftsidecar/tests/cluster"
)

// eager has learners promoted quickly, and snapshots taken often so that joiners need one.
func eager() cluster.Settings {
	settings := compactOften()
	settings["cluster.promote_after"] = "200ms"
	return settings
}

func startApps(nodes ...*cluster.Node) []*cluster.Replica {
	return cluster.StartReplicas(cluster.ReplicaOptions{SnapshotBytes: 10 * kibibyte}, nodes...)
}

var kibibyteCommands = cluster.LoadOptions{CommandBytes: kibibyte}

func awaitNotice(n *cluster.Node, text string) ipc.Status {
	return n.Await("a notice with "+text, func(s ipc.Status) bool { return strings.Contains(strings.Join(s.Notices, "\n"), text) })
}

func TestOneNodeGrowsToFiveVotersAndALearnerAndShrinksAgain(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 1, with(eager()))
	first := c.Nodes[0]
	replicas := startApps(first)
	load := c.StartLoad(kibibyteCommands, first)
	alone := first.Await("compaction", func(s ipc.Status) bool { return s.FirstIndex > 1 })
	first.Stop()
	first.Alone = false
	c.Start(first)

	for range 2 {
		replicas = append(replicas, startApps(c.Grow(2)...)...)
		c.AwaitVoters(c.Nodes...)
		load.Progress()
	}
	voters, sixth := c.Nodes[:5], c.Grow(1)[0]
	replicas = append(replicas, startApps(sixth)...)
	status := sixth.Await("a reason", func(s ipc.Status) bool { return strings.Contains(member(s, sixth).Reason, "max_voters") })
	if status.Role != ipc.Learner || *status.Cluster != *alone.Cluster {
		t.Fatalf("the sixth node says %+v", status)
	}
	acknowledged := load.Acknowledged()
	cluster.Must(t, load.Check(replicas[5].Read(), acknowledged))
	c.AwaitVoters(voters...)

	// The writer's node stays, so another must lead.
	leaving := c.Nodes[3:5]
	first.Run(nil, "transfer", leaving[0].Name)
	sixth.Run(nil, "remove", leaving[0].Name, leaving[1].Name)
	load.Progress()
	c.AwaitVoters(c.Except(leaving...)...)
	first.Run(nil, "remove", sixth.Name)
	c.AwaitVoters(c.Nodes[:3]...)
	load.Progress()
	if members := first.Status().Members; len(members) != 3 {
		t.Fatalf("removed nodes came back: %+v", members)
	}
	load.Verify(replicas[:3]...)
}

func TestVotersMovesTheClusterToThreeOtherNodesInOneChange(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, with(cluster.Settings{"cluster.max_voters": 3, "cluster.promote_after": "200ms"}))
	next := c.Grow(3)
	old := c.Except(next...)
	load := c.StartLoad(cluster.LoadOptions{}, next...)
	load.Progress()
	c.Leader().Await("three standbys", func(s ipc.Status) bool {
		return !slices.ContainsFunc(next, func(n *cluster.Node) bool { return !strings.Contains(member(s, n).Reason, "max_voters") })
	})
	changes := func() (count int) {
		for _, n := range c.Nodes {
			count += strings.Count(n.Log(), "changing the members")
		}
		return count
	}
	before := changes()
	old[0].Run(nil, append([]string{"voters"}, cluster.Names(next...)...)...)
	c.AwaitVoters(next...)
	for _, n := range old {
		n.Await("demotion", func(s ipc.Status) bool { return s.Role == ipc.Learner && s.Ready })
	}
	if made := changes() - before; made != 1 {
		t.Errorf("it took %d changes", made)
	}
	cluster.Kill(append(old, next[0])...)
	load.Progress()
	c.Start(next[0])
	load.Verify()
}

func TestAWipedVoterTakesItsOwnPlaceWithNoOperator(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, with(eager()))
	replicas := startApps(c.Nodes...)
	load := c.StartLoad(kibibyteCommands, c.Nodes...)
	c.Leader().Await("compaction", func(s ipc.Status) bool { return s.FirstIndex > 1 })
	// In the end no node has its first data directory.
	for _, n := range c.Nodes {
		formerID := n.Status().ID
		n.Wipe()
		if n.Start().ID == formerID {
			t.Fatal("a wiped node kept its ID")
		}
		c.AwaitVoters(c.Nodes...)
		n.Await("its former self to be dropped", func(s ipc.Status) bool { return len(s.Members) == 3 })
		load.Progress()
	}
	load.Verify(append(replicas, startApps(c.Nodes[0])...)...)
}

func TestAStandbyReplacesADeadVoterAndAReadReplicaNeverDoes(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, with(cluster.Settings{
		"cluster.max_voters": 3, "cluster.promote_after": "200ms", "cluster.replace_after": "2s", "cluster.forget_after": "4s",
	}))
	reader := c.Add()
	reader.Settings["cluster.voter"] = false
	c.Start(reader)
	c.Grow(1)
	dead := c.Leader()
	load := c.StartLoad(cluster.LoadOptions{}, c.Except(dead)...)
	load.Progress()
	dead.Kill()
	c.AwaitVoters(c.Except(dead, reader)...)
	reader.Await("the dead node to be forgotten", func(s ipc.Status) bool { return len(s.Members) == 4 })

	next := c.Leader()
	next.Kill()
	load.Progress()
	c.Start(next, dead)
	load.Verify()
}

func TestSixBlankNodesMakeOneClusterInAnyOrder(t *testing.T) {
	t.Parallel()
	for seed := range sized[uint64](2, 20) {
		t.Run("", func(t *testing.T) {
			c := cluster.New(t, 6, with(cluster.Settings{"cluster.promote_after": "200ms"}))
			c.Seeds = c.Seeds[:3+3*(seed%2)]
			order := slices.Clone(c.Nodes)
			rand.New(rand.NewPCG(seed, 0)).Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
			c.Start(order...)
			load := c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
			founded := 0
			for _, n := range c.Nodes {
				n.Await("all six", func(s ipc.Status) bool { return len(s.Members) == 6 && s.FailureTolerance == 2 })
				founded += strings.Count(n.Log(), "founded cluster")
			}
			if founded != 1 {
				t.Fatalf("%d clusters were founded", founded)
			}
			load.Progress()
			load.Verify()
		})
	}
}

func TestNodesWithOneSeedWaitForInitWhichWorksOnlyOnce(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 3, with(cluster.Settings{"cluster.promote_after": "200ms"}))
	c.Seeds = c.Seeds[:1]
	for _, n := range c.Nodes {
		n.Launch()
	}
	for _, n := range c.Nodes {
		if status := awaitNotice(n, "raftsidecar init"); status.Cluster != nil || status.Role != ipc.Joining {
			t.Fatalf("%s did not wait: %+v", n, status)
		}
	}
	// Apps may start first.
	replicas, load := startApps(c.Nodes...), c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
	c.Nodes[0].Run(nil, "init")
	c.AwaitVoters(c.Nodes...)
	for _, n := range c.Nodes {
		_, err := n.Dial().Init(c.Context())
		wantCode(t, err, ipc.Refused)
	}
	load.Progress()
	load.Verify(replicas...)
}
