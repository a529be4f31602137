package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"
	bolt "github.com/hashicorp/raft-boltdb/v2"

	"raftsidecar/tests/cluster"
)

// hashicorp/raft is a library, so this program is also its nodes, and the load runs inside the leader.
const hashicorpNodeCommand = "hashicorp-node"

type hashicorpOrder struct {
	InFlight int
	Span     time.Duration
}

// hashicorpSuite gives all nodes one pipe for orders and one for answers. Only the leader uses them.
func hashicorpSuite(t cluster.T) (list []work) {
	ask := lazy(func() func(hashicorpOrder) (sample, error) {
		ordersIn, orders, err := os.Pipe()
		cluster.Must(t, err)
		answers, answersOut, err := os.Pipe()
		cluster.Must(t, err)
		addresses := threeAddresses(t)
		for _, address := range addresses {
			node := exec.Command(must(os.Executable())(t), append([]string{hashicorpNodeCommand, scratch(t), address}, addresses...)...)
			node.Stdin, node.Stdout, node.Stderr = ordersIn, answersOut, os.Stderr
			spawn(t, node)
		}
		decoder := json.NewDecoder(answers)
		return func(order hashicorpOrder) (measured sample, err error) {
			err = errors.Join(json.NewEncoder(orders).Encode(order), answers.SetReadDeadline(time.Now().Add(order.Span+time.Minute)), decoder.Decode(&measured))
			return measured, err
		}
	})
	for _, inFlight := range []int{1024, 64, 1} {
		list = append(list, work{fmt.Sprintf("hashicorp/raft: write, %d in flight", inFlight), func() (sample, error) {
			return ask()(hashicorpOrder{inFlight, *span})
		}})
	}
	return list
}

// stateless is a state machine that keeps nothing, and its snapshot.
type stateless struct{}

func (stateless) Apply(*raft.Log) any                  { return nil }
func (stateless) Snapshot() (raft.FSMSnapshot, error)  { return stateless{}, nil }
func (stateless) Restore(from io.ReadCloser) error     { return from.Close() }
func (stateless) Persist(into raft.SnapshotSink) error { return into.Close() }
func (stateless) Release()                             {}

func serveHashicorp(args []string) {
	node, err := startHashicorp(args[0], args[1], args[2:])
	if err != nil {
		log.Fatal(err)
	}
	for node.Barrier(0).Error() != nil {
		time.Sleep(100 * time.Millisecond)
	}
	payload, order := make([]byte, commandBytes), hashicorpOrder{}
	for orders := json.NewDecoder(os.Stdin); orders.Decode(&order) == nil; {
		measured, err := blocking(order.InFlight, order.Span, func(int) error { return node.Apply(payload, 0).Error() })
		if err = errors.Join(err, json.NewEncoder(os.Stdout).Encode(measured)); err != nil {
			log.Fatal(err)
		}
	}
}

func startHashicorp(folder, self string, all []string) (*raft.Raft, error) {
	config := raft.DefaultConfig()
	config.LocalID, config.LogOutput = raft.ServerID(self), io.Discard
	config.BatchApplyCh, config.MaxAppendEntries = true, 1024 // the most batching that it allows
	store, storeErr := bolt.NewBoltStore(filepath.Join(folder, "log.db"))
	cache, cacheErr := raft.NewLogCache(1<<13, store)
	transport, transportErr := raft.NewTCPTransport(self, nil, 3, 10*time.Second, io.Discard)
	if err := errors.Join(storeErr, cacheErr, transportErr); err != nil {
		return nil, err
	}
	var members raft.Configuration
	for _, address := range all {
		members.Servers = append(members.Servers, raft.Server{ID: raft.ServerID(address), Address: raft.ServerAddress(address)})
	}
	snapshots := raft.NewInmemSnapshotStore()
	if err := raft.BootstrapCluster(config, cache, store, snapshots, transport, members); err != nil {
		return nil, err
	}
	return raft.NewRaft(config, stateless{}, cache, store, snapshots, transport)
}
