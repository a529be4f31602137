package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"raftsidecar/tests/cluster"
)

type etcdCluster struct {
	t       cluster.T
	pids    []int
	clients []*etcd.Client // one for each node
}

func startEtcd(t cluster.T) etcdCluster {
	c, folder, clients, peers := etcdCluster{t: t}, scratch(t), threeAddresses(t), threeAddresses(t)
	for i, address := range clients {
		c.pids = append(c.pids, spawn(t, exec.Command(filepath.Join(*tools, "etcd"),
			"--name", fmt.Sprint("n", i), "--data-dir", filepath.Join(folder, strconv.Itoa(i)), "--log-level", "fatal",
			"--listen-client-urls", "http://"+address, "--advertise-client-urls", "http://"+address,
			"--listen-peer-urls", "http://"+peers[i], "--initial-advertise-peer-urls", "http://"+peers[i],
			"--initial-cluster", fmt.Sprintf("n0=http://%s,n1=http://%s,n2=http://%s", peers[0], peers[1], peers[2]))).Pid)
		connection := must(etcd.New(etcd.Config{Endpoints: []string{address}, Logger: zap.NewNop()}))(t)
		t.Cleanup(func() { _ = connection.Close() })
		c.clients = append(c.clients, connection)
	}
	c.leader()
	return c
}

func (c etcdCluster) leader() (leader int) {
	cluster.Await(c.t, "an etcd leader", func() bool {
		leader = (leader + 1) % len(c.clients)
		ctx, cancel := context.WithTimeout(background, 200*time.Millisecond)
		defer cancel()
		status, err := c.clients[leader].Status(ctx, c.clients[leader].Endpoints()[0])
		return err == nil && status.Leader == status.Header.MemberId
	})
	return leader
}

func etcdSuite(t cluster.T) []work {
	c, value := lazy(func() etcdCluster { return startEtcd(t) }), string(make([]byte, commandBytes))
	put := func(inFlight int) (sample, error) {
		leader := c().clients[c().leader()]
		return blocking(inFlight, *span, func(worker int) error {
			_, err := leader.Put(background, strconv.Itoa(worker), value)
			return err
		})
	}
	failover := func(signal syscall.Signal) (sample, error) {
		time.Sleep(settleTime)
		leader := c().leader()
		pid, follower := c().pids[leader], c().clients[(leader+1)%3]
		defer syscall.Kill(pid, syscall.SIGCONT) //nolint:errcheck // it may be dead
		return outage(func() error { return syscall.Kill(pid, signal) }, func(patience time.Duration) error {
			ctx, cancel := context.WithTimeout(background, patience)
			defer cancel()
			_, err := follower.Put(ctx, "0", value)
			return err
		})
	}
	return []work{
		{"etcd: MiB idle", func() (sample, error) {
			nodes := c().pids
			time.Sleep(settleTime)
			return memory("VmRSS", nodes...)
		}},
		{"etcd: MiB idle, without its program file", func() (sample, error) { return memory("RssAnon", c().pids...) }},
		{"etcd: write, 1024 in flight", func() (sample, error) { return put(1024) }},
		{"etcd: write, 64 in flight", func() (sample, error) { return put(64) }},
		{"etcd: write, 1 in flight", func() (sample, error) { return put(1) }},
		{"etcd: read, 1024 in flight", func() (sample, error) {
			leader := c().clients[c().leader()]
			return blocking(1024, *span, func(int) error {
				_, err := leader.Get(background, "0")
				return err
			})
		}},
		{"etcd: ms from SIGSTOP to a write", func() (sample, error) { return failover(syscall.SIGSTOP) }},
		{"etcd: ms from SIGKILL to a write", func() (sample, error) { return failover(syscall.SIGKILL) }},
	}
}
