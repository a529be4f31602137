package daemon

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"golang.org/x/sync/errgroup"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
	"raftsidecar/tests/cluster"
)

// tenure is a time in which a contender was entitled to believe that it held the lock.
type tenure struct {
	owner      string
	token      uint64
	from, till time.Time
}

// contest is contenders for one lock, which all read this process's clock.
type contest struct {
	mu      sync.Mutex
	tenures []tenure
}

func (c *contest) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.tenures)
}

// takeTurn holds the lock for a while, and writes its token under the fence. A holder that does not
// release it, or cannot, keeps it to the last moment that the protocol allows, and writes too late.
func (c *contest) takeTurn(ctx context.Context, n *cluster.Node, release bool) {
	const ttl = 700 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, 3*ttl)
	defer cancel()
	connection, err := client.Dial(ctx, n.Socket, client.Options{})
	if err != nil {
		return
	}
	defer connection.Close()
	token, err := connection.Lock(ctx, "job", client.LockOptions{Owner: n.Name, TTL: ttl, Wait: true})
	sent := time.Now()
	if err != nil || connection.Renew(ctx, "job", token) != nil {
		return
	}
	held := tenure{n.Name, token, time.Now(), sent.Add(ttl)}
	write := proposal(token)
	write.Fence = client.Fence{Lock: "job", Token: token}
	_, err = connection.Propose(ctx, write)
	if now := time.Now(); release && err == nil && now.Before(held.till) {
		held.till = now
		_ = connection.Unlock(ctx, "job", token)
	} else {
		time.Sleep(time.Until(held.till) + ttl/2)
		_, _ = connection.Propose(ctx, write)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if held.from.Before(held.till) {
		c.tenures = append(c.tenures, held)
	}
}

func TestContendersNeverHoldALockTogetherThroughKillsPartitionsAndLeaderChanges(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{Proxy: true})
	var game contest
	var contenders sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer contenders.Wait()
	defer stop()
	for _, n := range c.Nodes {
		contenders.Go(func() {
			for turn := 0; ctx.Err() == nil; turn++ {
				game.takeTurn(ctx, n, turn%3 != 0)
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	awaitTurns := func() {
		goal := game.count() + 3
		cluster.Await(t, "the lock to change hands", func() bool { return game.count() >= goal })
	}
	faults := []func(leader *cluster.Node){
		func(leader *cluster.Node) { leader.Kill(); awaitTurns(); leader.Start() },
		func(leader *cluster.Node) { c.Isolate(leader); awaitTurns(); c.Heal() },
		func(leader *cluster.Node) { leader.Pause(); awaitTurns(); leader.Resume() },
		func(leader *cluster.Node) { leader.Run(nil, "transfer") },
		func(*cluster.Node) { cluster.Kill(c.Nodes...); c.Start(c.Nodes...) },
	}
	for _, fault := range slices.Repeat(faults, sized(1, 8)) {
		c.AwaitVoters(c.Nodes...)
		fault(c.Leader())
		awaitTurns()
	}
	stop()
	contenders.Wait()

	slices.SortFunc(game.tenures, func(a, b tenure) int { return a.from.Compare(b.from) })
	for nth, next := range game.tenures[1:] {
		if last := game.tenures[nth]; next.from.Before(last.till) || next.token < last.token || next.token == last.token && next.owner != last.owner {
			t.Errorf("%+v was followed by %+v", last, next)
		}
	}
	var tokens []uint64
	replay(t, c.Leader(), client.SubscribeOptions{}, func(entry ipc.Entry) {
		var token uint64
		cluster.Must(t, msgpack.Unmarshal(entry.Command, &token))
		tokens = append(tokens, token)
	})
	if len(tokens) == 0 || !slices.IsSorted(tokens) {
		t.Errorf("the fenced writes have the tokens %v", tokens)
	}
	t.Logf("%d tenures, %d fenced writes", len(game.tenures), len(tokens))
}

func TestAHolderThatPausesPastItsTimeToLiveIsFenced(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, with(cluster.Settings{"raft.election_timeout": steady}))
	const ttl = 500 * time.Millisecond
	sleeper, next := c.Nodes[0].Dial(), c.Nodes[1].Dial()
	asked := time.Now()
	stale := must(sleeper.Lock(c.Context(), "job", client.LockOptions{Owner: "sleeper", TTL: ttl}))(t)
	fresh := must(next.Lock(c.Context(), "job", client.LockOptions{Owner: "next", TTL: time.Hour, Wait: true}))(t)
	if waited := time.Since(asked); waited < ttl || fresh <= stale {
		t.Fatalf("token %d followed token %d after %v", fresh, stale, waited)
	}
	write := proposal("work")
	write.Fence = client.Fence{Lock: "job", Token: stale}
	_, err := sleeper.Propose(c.Context(), write)
	wantCode(t, err, ipc.Fenced)
	wantCode(t, sleeper.Renew(c.Context(), "job", stale), ipc.LockLost)
	write.Fence.Token = fresh
	must(next.Propose(c.Context(), write))(t)
	if count := c.Nodes[2].Replay().Count(); count != 1 {
		t.Fatalf("%d writes were applied", count)
	}
}

func TestAClusterThatOnlyUsesLocksKeepsABoundedDiskAndItsLocks(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, with(compactOften()))
	keeper := client.LockOptions{Owner: "keeper", TTL: time.Hour}
	kept := must(c.Nodes[0].Dial().Lock(c.Context(), "kept", keeper))(t)

	// Each turn logs the long name twice: 4 MiB in all, or 100 at full size.
	var users errgroup.Group
	connections := []*client.Client{c.Nodes[0].Dial(), c.Nodes[1].Dial(), c.Nodes[2].Dial()}
	peakDisk := watchDisks(t, c.Nodes...)
	for user := range 192 {
		connection, name, ctx := connections[user%3], fmt.Sprint(strings.Repeat("x", 250), user), t.Context()
		users.Go(func() error {
			for range sized(44, 1100) {
				token, err := connection.Lock(ctx, name, client.LockOptions{Owner: "user", TTL: time.Hour})
				if err == nil {
					err = connection.Unlock(ctx, name, token)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	cluster.Must(t, users.Wait())
	t.Logf("peak disk use %d KiB, for %d records", peakDisk()/kibibyte, c.Leader().Status().Commit)
	awaitDiskUnder(t, smallDisk, c.Nodes...)

	cluster.Kill(c.Nodes...)
	c.Start(c.Nodes...)
	connection := c.Grow(1)[0].Dial()
	_, err := connection.Lock(c.Context(), "kept", client.LockOptions{Owner: "other", TTL: time.Hour})
	wantCode(t, err, ipc.LockHeld)
	cluster.Must(t, connection.Renew(c.Context(), "kept", kept))
}
