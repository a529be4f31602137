package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
	"raftsidecar/tests/cluster"
)

var background = context.Background()

// commandOf gives a msgpack bin value of the given size in all.
func commandOf(size int) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0xc6}, uint32(size-5)), make([]byte, size-5)...)
}

// counter is a replica whose state is the number of commands that it has applied.
type counter struct{ through atomic.Uint64 }

func startCounter(t cluster.T, node *cluster.Node, replica string) *counter {
	c, connection := &counter{}, node.Dial()
	stream := must(connection.Subscribe(background, client.SubscribeOptions{Replica: replica}))(t)
	go func() {
		count := 0
		for event, err := stream.Next(background); err == nil; event, err = stream.Next(background) {
			switch event.Event {
			case ipc.EventEntries:
				for _, entry := range event.Entries {
					count += min(len(entry.Command), 1)
				}
				c.through.Store(event.Through)
			case ipc.EventSnapshotRequest:
				go func(index uint64, state string) {
					_ = connection.UploadSnapshot(background, index, strings.NewReader(state)) // the daemon asks again
				}(event.Index, fmt.Sprint(count))
			}
		}
	}()
	return c
}

// startWithReplicas starts a cluster with default settings, and a replica on each node.
func startWithReplicas(t cluster.T, size int, options cluster.Options, prefix ...string) func() *cluster.Cluster {
	return lazy(func() *cluster.Cluster {
		c := cluster.New(t, size, options)
		for _, node := range c.Nodes {
			node.Prefix = prefix
		}
		c.Start(c.Nodes...)
		for _, node := range c.Nodes {
			startCounter(t, node, "counter")
		}
		return c
	})
}

func write(node *cluster.Node, inFlight, size int) (sample, error) {
	session, command := node.Session(), commandOf(size)
	defer session.Close()
	return pipelined(inFlight, *span, func(done func(uint64, error)) error { return session.Submit(background, command, done) })
}

func pids(c *cluster.Cluster) (all []int) {
	for _, node := range c.Nodes {
		all = append(all, node.PID())
	}
	return all
}

// settleTime lets a cluster go idle before its memory is read.
const settleTime = 2 * time.Second

func ourWrites(t cluster.T) []work {
	c := startWithReplicas(t, 3, cluster.Options{})
	return []work{
		{"raftsidecar: MiB idle", func() (sample, error) {
			nodes := pids(c())
			time.Sleep(settleTime)
			return memory("VmRSS", nodes...)
		}},
		{"raftsidecar: MiB idle, without its program file", func() (sample, error) { return memory("RssAnon", pids(c())...) }},
		{"raftsidecar: write, 1024 in flight", func() (sample, error) { return write(c().Leader(), 1024, commandBytes) }},
		{"raftsidecar: write, 64 in flight", func() (sample, error) { return write(c().Leader(), 64, commandBytes) }},
		{"raftsidecar: write, 1 in flight", func() (sample, error) { return write(c().Leader(), 1, commandBytes) }},
		{"raftsidecar: write through a follower, 1024 in flight", func() (sample, error) { return write(c().Follower(), 1024, commandBytes) }},
		{"raftsidecar: MiB at the peak", func() (sample, error) { return memory("VmHWM", pids(c())...) }},
		{"raftsidecar: read, 1024 in flight", func() (sample, error) {
			connection := c().Leader().Dial()
			return blocking(1024, *span, func(int) error {
				_, err := connection.Read(background)
				return err
			})
		}},
	}
}

// ourCatchUp has no replica, so that the whole log stays.
func ourCatchUp(t cluster.T) []work {
	c := lazy(func() *cluster.Cluster {
		c := cluster.Start(t, 3, cluster.Options{})
		must(write(c.Leader(), 1024, commandBytes))(t)
		return c
	})
	timeTo := func(last uint64, began time.Time, reached func() uint64) (sample, error) {
		for reached() < last {
			time.Sleep(5 * time.Millisecond)
		}
		return sample{Rate: float64(last) / time.Since(began).Seconds()}, nil
	}
	return []work{
		{"raftsidecar: replay", func() (sample, error) {
			follower := c().Follower()
			last := follower.Status().Commit
			return timeTo(last, time.Now(), startCounter(t, follower, "").through.Load)
		}},
		{"raftsidecar: a new node's catch-up", func() (sample, error) {
			last, node := c().Leader().Status().Commit, c().Add()
			node.Start()
			began, connection := time.Now(), node.Dial()
			return timeTo(last, began, func() uint64 {
				status := must(connection.Status(background))(t)
				return status.Commit
			})
		}},
	}
}

func ourClient(language string) suite {
	return func(t cluster.T) []work {
		leader := lazy(func() *cluster.Node {
			c := cluster.Start(t, 3, cluster.Options{})
			leader := c.Leader()
			for _, node := range c.Except(leader) {
				spawn(t, script(language, "replica", node.Socket))
				node.Await("a replica", func(status ipc.Status) bool { return len(status.Subscribers) > 0 })
			}
			return leader
		})
		load := func(system string, inFlight int) func() (sample, error) {
			return func() (sample, error) { return runScript(language, system, leader().Socket, inFlight) }
		}
		if *others {
			return []work{{"blocking Python, 1 thread", load("threads", 1)}, {"blocking Python, 64 threads", load("threads", 64)}}
		}
		return []work{
			{"raftsidecar: " + language + ", 1 in flight", load("raftsidecar", 1)},
			{"raftsidecar: " + language + ", 1024 in flight", load("raftsidecar", 1024)},
		}
	}
}

func ourFailover(t cluster.T) []work {
	c := lazy(func() *cluster.Cluster { return cluster.Start(t, 3, cluster.Options{}) })
	failover := func(fault func(*cluster.Node)) (sample, error) {
		leader, connection := c().Leader(), c().Follower().Dial()
		attempt := func(patience time.Duration) error {
			ctx, cancel := context.WithTimeout(background, patience)
			defer cancel()
			_, err := connection.Propose(ctx, client.Proposal{Commands: [][]byte{commandOf(commandBytes)}})
			return err
		}
		cluster.Must(t, attempt(time.Minute))
		time.Sleep(time.Second)
		defer c().Start(leader)
		defer leader.Kill()
		return outage(func() error { fault(leader); return nil }, attempt)
	}
	return []work{
		{"raftsidecar: ms from SIGSTOP to a write", func() (sample, error) { return failover((*cluster.Node).Pause) }},
		{"raftsidecar: ms from SIGKILL to a write", func() (sample, error) { return failover((*cluster.Node).Kill) }},
	}
}
