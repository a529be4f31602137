package daemon

import (
	"context"
	"testing"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
	"raftsidecar/tests/cluster"
)

func TestWithNoMajorityReplayAndStatusWorkAndCallsEndTruthfully(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{})
	survivor := c.Leader()
	load := fill(c, survivor, 100*kibibyte, kibibyte)
	connection := survivor.Dial()
	cluster.Kill(c.Except(survivor)...)

	// It may still believe that it leads, and then this command is in its log.
	_, early := connection.Propose(briefly(t), proposal("early"))
	if early == nil {
		t.Fatal("one node of three acknowledged a command")
	}
	status := survivor.Await("stepping down", func(s ipc.Status) bool { return s.Leader == nil })
	if status.Ready || status.FailureTolerance != 0 || len(status.Notices) == 0 || len(status.Members) != 3 {
		t.Errorf("the status hides the trouble: %+v", status)
	}
	late := timedOut(t, func(ctx context.Context) error {
		_, err := connection.Propose(ctx, proposal("late"))
		return err
	})
	if wantCode(t, late, ipc.NoLeader); !client.NotApplied(late) {
		t.Errorf("a command that never left is called unknown: %v", late)
	}
	wantCode(t, timedOut(t, func(ctx context.Context) error { _, err := connection.Read(ctx); return err }), ipc.NoLeader)

	replayed := func() cluster.State {
		state := cluster.State{}
		replay(t, survivor, client.SubscribeOptions{}, func(entry ipc.Entry) { cluster.Must(t, state.Apply(entry.Index, entry.Command)) })
		return state
	}
	cluster.Must(t, load.Check(replayed(), load.Acknowledged()))
	survivor.Stop()
	survivor.Start()
	if state := replayed(); state.Count() != 100 {
		t.Fatalf("after a restart with no majority it replays %d of 100 commands", state.Count())
	}

	// With one other node, the survivor's longer log wins, so what it called unknown gets committed.
	c.Start(c.Except(survivor)[0])
	if others := survivor.Replay()[0].Count; others > 1 || others == 1 && client.NotApplied(early) {
		t.Fatalf("%d commands were applied, after the errors %q and %q", others, early, late)
	}
}

func TestWaitReturnsOnlyOnceTheNamedNodeHasTheIndex(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{})
	away := c.Follower()
	connection := c.Except(away)[0].Dial()
	away.Stop()
	index := must(c.Except(away)[0].Session().Propose(c.Context(), proposal(1)))(t).Index
	wait := func(options client.WaitOptions) func(context.Context) error {
		return func(ctx context.Context) error {
			reached, err := connection.Wait(ctx, index, options)
			if err == nil && reached < index {
				t.Errorf("a wait for %d ended at %d", index, reached)
			}
			return err
		}
	}
	committed, applied := wait(client.WaitOptions{Node: away.Name}), wait(client.WaitOptions{Node: away.Name, Applied: true})
	wantCode(t, wait(client.WaitOptions{Node: "nobody"})(c.Context()), ipc.UnknownNode)
	wantCode(t, timedOut(t, committed), ipc.Timeout)

	away.Launch()
	cluster.Must(t, committed(c.Context()))
	if commit := away.Status().Commit; commit < index {
		t.Fatalf("the wait for %d ended with the node at %d", index, commit)
	}
	wantCode(t, timedOut(t, applied), ipc.Timeout)
	replica := away.StartReplica(cluster.ReplicaOptions{})
	cluster.Must(t, applied(c.Context()))
	if replica.Through() < index {
		t.Fatalf("the wait for %d ended with the app at %d", index, replica.Through())
	}
}

func TestAKeyGetsItsFirstIndexOnEveryNodeAfterASnapshotAndARestart(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, with(compactOften()))
	replicas := cluster.StartReplicas(cluster.ReplicaOptions{}, c.Nodes...)
	order, other := proposal("order"), proposal("another")
	order.Key, other.Key = "order-17", "order-17"
	first := must(c.Nodes[0].Session().Propose(c.Context(), order))(t)
	load := c.StartLoad(cluster.LoadOptions{CommandBytes: kibibyte}, c.Nodes...)
	for _, n := range c.Nodes {
		n.Await("compaction", func(s ipc.Status) bool { return s.FirstIndex > first.Index })
	}
	cluster.Kill(c.Nodes...)
	c.Start(c.Nodes...)
	for _, n := range c.Nodes {
		session := n.Session()
		if again := must(session.Propose(c.Context(), order))(t); again != (client.Result{Index: first.Index, Duplicate: true}) {
			t.Errorf("%s answered %+v, after %+v", n, again, first)
		}
		_, err := session.Propose(c.Context(), other)
		wantCode(t, err, ipc.KeyMismatch)
	}
	load.Verify(replicas...)
	if count := replicas[0].Read()[0].Count; count != 1 {
		t.Fatalf("the key was applied %d times", count)
	}
}

func TestAReplicaOfAnotherAppClusterOrHistoryIsRefused(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{})
	must(c.Nodes[0].Dial().Subscribe(c.Context(), client.SubscribeOptions{Replica: "bank"}))(t)
	for _, n := range c.Nodes {
		status := n.Status()
		connection := must(client.Dial(c.Context(), n.Socket, client.Options{Cluster: *status.Cluster}))(t)
		t.Cleanup(connection.Close)
		_, err := connection.Subscribe(c.Context(), client.SubscribeOptions{Replica: "shop"})
		wantCode(t, err, ipc.WrongApp)
		_, err = connection.Subscribe(c.Context(), client.SubscribeOptions{Replica: "bank", After: status.Commit + 1000})
		wantCode(t, err, ipc.AheadOfLog)
		_, err = client.Dial(c.Context(), n.Socket, client.Options{Cluster: "0123456789abcdef"})
		wantCode(t, err, ipc.WrongCluster)
		must(connection.Subscribe(c.Context(), client.SubscribeOptions{Replica: "bank", After: status.Commit}))(t)
	}
}

func TestASubscriberAheadOfItsNodeWaitsForIt(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{Proxy: true})
	behind := c.Follower()
	c.Isolate(behind)
	first := must(c.Except(behind)[0].Session().Propose(c.Context(), proposal(1, 2)))(t).Index
	connection, subscribed := behind.Dial(), make(chan error)
	var subscription *client.Subscription
	go func() {
		var err error
		subscription, err = connection.Subscribe(c.Context(), client.SubscribeOptions{After: first})
		subscribed <- err
	}()
	behind.Await("the request", func(s ipc.Status) bool { return s.Counters.Reads > 0 })
	c.Heal()
	cluster.Must(t, <-subscribed)
	if event := must(subscription.Next(c.Context()))(t); len(event.Entries) != 1 || event.Entries[0].Index != first+1 {
		t.Fatalf("after %d came %+v", first, event.Entries)
	}
}
