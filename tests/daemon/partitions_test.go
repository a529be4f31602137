package daemon

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
	"raftsidecar/tests/cluster"
)

const (
	hour    = int64(time.Hour / time.Millisecond)
	month   = 30 * 24 * hour
	century = 100 * 365 * 24 * hour
)

var newYear = time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()

// submit sends each batch of event times as one request, and waits for them all.
func submit(t *testing.T, c *cluster.Cluster, n *cluster.Node, batches [][]int64, reading any) {
	t.Helper()
	session, ctx, command := n.Session(), c.Context(), proposal(reading).Commands
	for _, times := range batches {
		request := client.Proposal{Commands: slices.Repeat(command, len(times)), EventTimes: times}
		cluster.Must(t, session.SubmitProposal(ctx, request, func(_ client.Result, err error) {
			if err != nil {
				t.Error(err)
			}
		}))
	}
	cluster.Must(t, session.Flush(ctx))
}

func TestAnHoursReplayIsExactAndReadsLittleOfAMonthsLog(t *testing.T) {
	large(t)
	count, batchSize := sized(500_000, 5_000_000), sized(100, 1000)
	for name, alone := range map[string]bool{"the stray reading among others": false, "the stray reading alone": true} {
		t.Run(name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(6, 3))
			times := make([]int64, count)
			for nth := range times {
				if times[nth] = newYear + month*int64(nth)/int64(count); random.IntN(100) == 0 {
					times[nth] -= random.Int64N(2 * hour)
				}
			}
			batches := slices.Collect(slices.Chunk(times, batchSize))
			strayAt, stray := len(batches)/4, newYear+century
			if alone {
				batches = slices.Insert(batches, strayAt, []int64{stray})
			} else {
				batches[strayAt][0] = stray
			}
			c := cluster.Start(t, 1, cluster.Options{})
			n := c.Nodes[0]
			submit(t, c, n, batches, []any{"sensor-17", 21.5})
			// Now nothing is in memory, so every byte that a replay needs is counted.
			n.Stop()
			c.Start(n)

			starts := []int64{newYear, newYear + month/4 + hour/2, newYear + month/2 + 1234, newYear + month - hour, stray}
			scanned, total := make([][]uint64, len(starts)), 0
			replay(t, n, client.SubscribeOptions{}, func(entry ipc.Entry) {
				for nth, since := range starts {
					if since <= entry.EventTime && entry.EventTime < since+hour {
						scanned[nth] = append(scanned[nth], entry.Index)
					}
				}
				total++
			})
			if total < count {
				t.Fatalf("the log has %d of %d readings", total, count)
			}
			for nth, since := range starts {
				var got []uint64
				before := n.Status()
				replay(t, n, client.SubscribeOptions{Since: &since, Until: new(since + hour)}, func(entry ipc.Entry) { got = append(got, entry.Index) })
				share := float64(n.Status().Counters.LogBytesRead-before.Counters.LogBytesRead) / float64(before.LogBytes)
				t.Logf("from %v: %d readings, and %.2f%% of %d MiB read", time.UnixMilli(since).UTC(), len(got), 100*share, before.LogBytes/mebibyte)
				if len(got) == 0 || !slices.Equal(got, scanned[nth]) || share == 0 || share >= 0.02 {
					t.Errorf("want the %d readings that a full scan gives, for under 2%% of the log", len(scanned[nth]))
				}
			}
		})
	}
}

func TestAFollowerManyPartitionsBehindCatchesUpAndReturnsToTheHotPath(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, with(cluster.Settings{"raft.election_timeout": steady}))
	leader, away := c.Leader(), c.Follower()
	left := away.Status()
	away.Stop()
	var batches [][]int64
	for nth := range int64(sized(300, 3000)) {
		batches = append(batches, slices.Repeat([]int64{newYear + nth*hour}, 16))
	}
	submit(t, c, leader, batches, make([]byte, 4*kibibyte))
	ahead := leader.Status()
	if behind := int(ahead.Partition - left.Partition); behind < len(batches)-1 {
		t.Fatalf("it is only %d partitions behind", behind)
	}

	load := c.StartLoad(cluster.LoadOptions{InFlight: 16, Pause: -1}, leader)
	away.Start()
	status := leader.Await("the hot path", func(s ipc.Status) bool {
		follower := member(s, away)
		return follower.Path == ipc.PathHot && follower.Partition == s.Partition && follower.Match > ahead.Commit
	})
	if status.Counters.LogBytesRead < ahead.LogBytes/2 || away.Status().Counters.SnapshotsInstalled != 0 {
		t.Errorf("it was not fed from the log on disk: %+v", status)
	}
	load.Progress()
	load.Verify()
	wantTerm(t, ahead.Term, c.Nodes...)
}
