package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"raftsidecar/ipc/client"
	"raftsidecar/tests/cluster"
)

// otherSuites is work that no peer is run on: it shows where raftsidecar is at its worst.
func otherSuites() []suite {
	slowSync := strings.Fields("strace -D -f -qq -o /dev/null --seccomp-bpf -e trace=fdatasync -e inject=fdatasync:delay_exit=5000")
	return []suite{
		shapesOfWork, ourClient("python"), commandLine, snapshotDuringLoad, growth,
		setting("5 nodes", 5, cluster.Options{}),
		setting("2 ms each way on every link", 3, cluster.Options{Proxy: true, Delay: 2 * time.Millisecond}),
		setting("5 ms more for every sync", 3, cluster.Options{}, slowSync...),
	}
}

func setting(name string, size int, options cluster.Options, prefix ...string) suite {
	return func(t cluster.T) (list []work) {
		c := startWithReplicas(t, size, options, prefix...)
		for _, inFlight := range []int{1, 1024, 16384} {
			list = append(list, work{fmt.Sprintf("%s, %d in flight", name, inFlight), func() (sample, error) {
				return write(c().Leader(), inFlight, commandBytes)
			}})
		}
		return list
	}
}

func shapesOfWork(t cluster.T) []work {
	c, command := startWithReplicas(t, 3, cluster.Options{}), [][]byte{commandOf(commandBytes)}
	locks := func(contenders int, name func(worker int) string) (sample, error) {
		connection := c().Leader().Dial()
		return blocking(contenders, *span, func(worker int) error {
			token, err := connection.Lock(background, name(worker), client.LockOptions{Owner: strconv.Itoa(worker), TTL: time.Minute, Wait: true})
			if err != nil {
				return err
			}
			return connection.Unlock(background, name(worker), token)
		})
	}
	return []work{
		{"percent of a core, idle leader", func() (sample, error) { return idleCPU(c().Leader().PID()) }},
		{"16 B, 1024 in flight", func() (sample, error) { return write(c().Leader(), 1024, 16) }},
		{"4 KiB, 1024 in flight", func() (sample, error) { return write(c().Leader(), 1024, 4<<10) }},
		{"1 MiB, 8 in flight", func() (sample, error) { return write(c().Leader(), 8, 1<<20) }},
		{"500 connections, 1 in flight each", func() (sample, error) {
			leader, connections := c().Leader(), make([]*client.Client, 500)
			for i := range connections {
				connections[i] = leader.Dial()
				defer connections[i].Close()
			}
			return blocking(len(connections), *span, func(worker int) error {
				_, err := connections[worker].Propose(background, client.Proposal{Commands: command})
				return err
			})
		}},
		{"lock and unlock, 1 owner", func() (sample, error) { return locks(1, strconv.Itoa) }},
		{"lock and unlock, 256 locks", func() (sample, error) { return locks(256, strconv.Itoa) }},
		{"lock and unlock, 256 owners of one", func() (sample, error) { return locks(256, func(int) string { return "one" }) }},
		{"a key on every command, 1024 in flight", func() (sample, error) {
			session, keys := c().Leader().Session(), 0
			return pipelined(1024, min(*span, 2*time.Second), func(done func(uint64, error)) error { // within the cap on keys
				keys++
				return session.SubmitProposal(background, client.Proposal{Commands: command, Key: strconv.Itoa(keys)}, func(result client.Result, err error) { done(result.Index, err) })
			})
		}},
	}
}

func idleCPU(pid int) (sample, error) {
	used := func() (nanoseconds float64) {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
		for _, path := range threads {
			if text, err := os.ReadFile(path); err == nil {
				ran, _ := strconv.ParseFloat(strings.Fields(string(text))[0], 64)
				nanoseconds += ran
			}
		}
		return nanoseconds
	}
	time.Sleep(settleTime)
	before := used()
	time.Sleep(*span)
	return sample{Value: 100 * (used() - before) / float64(*span)}, nil
}

func commandLine(t cluster.T) []work {
	const lines = 500_000
	c := lazy(func() *cluster.Cluster { return cluster.Start(t, 3, cluster.Options{}) })
	timed := func(input io.Reader, args ...string) (sample, error) {
		command := c().Follower().Command(args...)
		command.Stdin, command.Stdout = input, io.Discard
		began := time.Now()
		err := command.Run()
		return sample{Rate: lines / time.Since(began).Seconds()}, err
	}
	line := `{"sensor": "boiler-room-17", "celsius": 21.5, "tags": ["north", "basement"], "sequence": 123456789, "calibrated": true}` + "\n"
	return []work{
		{"command line: propose -", func() (sample, error) {
			return timed(bytes.NewReader(bytes.Repeat([]byte(line), lines)), "propose", "-")
		}},
		{"command line: log --json", func() (sample, error) { return timed(nil, "log", "--json") }},
	}
}

func snapshotDuringLoad(t cluster.T) []work {
	return []work{{"256 MiB snapshots on every node, 1024 in flight", func() (sample, error) {
		c := cluster.Start(t, 3, cluster.Options{})
		cluster.StartReplicas(cluster.ReplicaOptions{SnapshotBytes: 256 << 20}, c.Nodes...)
		return write(c.Leader(), 1024, commandBytes)
	}}}
}

// growth lets the log grow to ten times snapshot_after, with no replica to compact it.
func growth(t cluster.T) (list []work) {
	c := lazy(func() *cluster.Cluster { return cluster.Start(t, 3, cluster.Options{}) })
	for _, mebibytes := range []uint64{64, 640} {
		name := fmt.Sprintf("log past %d MiB: ", mebibytes)
		list = append(list, work{name + "1024 in flight", func() (sample, error) {
			for {
				last, err := write(c().Leader(), 1024, commandBytes)
				if err != nil || c().Leader().Status().LogBytes >= mebibytes<<20 {
					return last, err
				}
			}
		}}, work{name + "MiB of memory", func() (sample, error) {
			return memory("VmHWM", pids(c())...)
		}}, work{name + "ms to start, for each 100 MiB", func() (sample, error) {
			node := c().Follower()
			node.Stop()
			began := time.Now()
			status := node.Start()
			return sample{Value: float64(time.Since(began).Milliseconds()) / (float64(status.LogBytes) / (100 << 20))}, nil
		}})
	}
	return list
}
