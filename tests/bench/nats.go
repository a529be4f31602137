package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"raftsidecar/tests/cluster"
)

type natsCluster struct {
	pids   []int
	leader string
	stream jetstream.JetStream // connected to the stream's leader
}

// startNATS starts JetStream with three replicas, each synced before a publish is acknowledged.
func startNATS(t cluster.T) (c natsCluster) {
	folder, clients, routes := scratch(t), threeAddresses(t), threeAddresses(t)
	for i := range clients {
		config := filepath.Join(folder, fmt.Sprint(i, ".conf"))
		cluster.Must(t, os.WriteFile(config, fmt.Appendf(nil,
			"server_name: \"%d\"\nlisten: %q\njetstream { store_dir: %q, sync_interval: always }\ncluster { name: bench, listen: %q, routes: [\"nats://%s\"] }\n",
			i, clients[i], filepath.Join(folder, strconv.Itoa(i)), routes[i], strings.Join(routes, `", "nats://`)), 0o600))
		c.pids = append(c.pids, spawn(t, exec.Command(filepath.Join(*tools, "nats-server"), "--config", config)).Pid)
	}
	connect := func(address string) jetstream.JetStream {
		connection := must(nats.Connect(address, nats.RetryOnFailedConnect(true), nats.ReconnectWait(50*time.Millisecond)))(t)
		t.Cleanup(connection.Close)
		return must(jetstream.New(connection))(t)
	}
	first := connect(clients[0])
	cluster.Await(t, "a JetStream leader", func() bool {
		ctx, cancel := context.WithTimeout(background, time.Second)
		defer cancel()
		stream, err := first.CreateStream(ctx, jetstream.StreamConfig{Name: "bench", Subjects: []string{"bench"}, Replicas: 3})
		if err != nil {
			return false
		}
		leader, err := strconv.Atoi(stream.CachedInfo().Cluster.Leader)
		c.leader = clients[leader]
		return err == nil
	})
	c.stream = connect(c.leader)
	return c
}

func natsSuite(t cluster.T) []work {
	c, payload := lazy(func() natsCluster { return startNATS(t) }), make([]byte, commandBytes)
	var list []work
	for _, inFlight := range []int{1024, 64, 1} {
		list = append(list, work{fmt.Sprintf("NATS: write, %d in flight", inFlight), func() (sample, error) {
			stream := c().stream
			return blocking(inFlight, *span, func(int) error {
				_, err := stream.Publish(background, "bench", payload)
				return err
			})
		}})
	}
	list = append(list, work{"NATS: MiB at the peak", func() (sample, error) { return memory("VmHWM", c().pids...) }})
	for _, language := range []string{"python", "node"} {
		for _, inFlight := range []int{1, 1024} {
			list = append(list, work{fmt.Sprintf("NATS: %s, %d in flight", language, inFlight), func() (sample, error) {
				return runScript(language, "nats", c().leader, inFlight)
			}})
		}
	}
	return list
}
