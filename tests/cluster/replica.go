package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

// ReplicaOptions say how a model app behaves.
type ReplicaOptions struct {
	App           string // default: "model"
	SnapshotBytes int64  // of padding in each snapshot
	Decline       bool   // refuse every snapshot request
	// Plain subscribes as no replica: the app is never asked for a snapshot, and fails if the log
	// that it needs has been compacted.
	Plain bool
}

// Replica is a model app beside one node. It keeps its State across the daemon's restarts, and
// fails the test on a gap, a repeat or a damaged restore.
type Replica struct {
	// Restores and Snapshots count those that completed, and Declines the requests that it refused.
	Restores, Snapshots, Declines atomic.Int64

	node    *Node
	options ReplicaOptions
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	state   State
	through uint64
	cluster string
	err     error
}

// StartReplica starts a model app with no state. It connects whenever the daemon runs.
func (n *Node) StartReplica(options ReplicaOptions) *Replica {
	ctx, stop := context.WithCancel(context.Background())
	r := &Replica{node: n, options: options, stop: stop, state: State{}}
	r.workers.Go(func() {
		for ctx.Err() == nil && r.Err() == nil {
			err := r.follow(ctx)
			if code := client.Code(err); code == ipc.WrongApp || code == ipc.WrongCluster || code == ipc.AheadOfLog || code == ipc.Compacted {
				r.fail(err)
			}
			time.Sleep(20 * time.Millisecond)
		}
	})
	n.t.Cleanup(func() {
		if err := r.Stop(); err != nil {
			n.t.Errorf("the replica on %s: %v", n.Name, err)
		}
	})
	return r
}

// StartReplicas starts a model app beside each of the nodes.
func StartReplicas(options ReplicaOptions, nodes ...*Node) (replicas []*Replica) {
	for _, n := range nodes {
		replicas = append(replicas, n.StartReplica(options))
	}
	return replicas
}

// Stop ends the app. It gives the error that had stopped it, which then no longer fails the test.
func (r *Replica) Stop() (err error) {
	r.stop()
	r.workers.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	err, r.err = r.err, nil
	return err
}

// Err gives the error that stopped the app, if any.
func (r *Replica) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

// Through gives the index that the state has reached.
func (r *Replica) Through() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.through
}

// Await waits until the state has reached the index, and gives a copy of it.
func (r *Replica) Await(index uint64) State {
	t := r.node.t
	t.Helper()
	Await(t, fmt.Sprintf("the replica on %s to reach %d", r.node.Name, index), func() bool {
		Must(t, r.Err())
		return r.Through() >= index
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.state)
}

// Read gives the state after a linearizable read on the replica's node.
func (r *Replica) Read() State {
	n := r.node
	n.t.Helper()
	connection := n.Dial()
	defer connection.Close()
	index, err := connection.Read(n.cluster.Context())
	Must(n.t, err)
	return r.Await(index)
}

// Replay gives the state that the node's whole log makes, after a linearizable read.
func (n *Node) Replay() State {
	n.t.Helper()
	reader := n.StartReplica(ReplicaOptions{Plain: true})
	state := reader.Read()
	Must(n.t, reader.Stop())
	return state
}

func (r *Replica) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = cmp.Or(r.err, err)
}

// follow serves one connection.
func (r *Replica) follow(ctx context.Context) error {
	connection, err := client.Dial(ctx, r.node.Socket, client.Options{Name: "model", Cluster: r.cluster})
	if err != nil {
		return err
	}
	defer connection.Close()
	options := client.SubscribeOptions{After: r.Through()}
	if !r.options.Plain {
		options.Replica = cmp.Or(r.options.App, "model")
	}
	subscription, err := connection.Subscribe(ctx, options)
	if err != nil {
		return err
	}
	r.cluster = subscription.Cluster
	var restore restoration
	for {
		event, err := subscription.Next(ctx)
		if err != nil {
			return err
		}
		r.mu.Lock()
		switch event.Event {
		case ipc.EventEntries:
			err = r.apply(event)
		case ipc.EventRestore:
			err = r.restore(&restore, event)
		case ipc.EventSnapshotRequest:
			err = r.answer(ctx, connection, event.Index)
		default:
		}
		r.mu.Unlock()
		if err != nil {
			r.fail(err)
			return err
		}
	}
}

func (r *Replica) apply(event *client.Event) error {
	for _, entry := range event.Entries {
		if entry.Index <= r.through {
			return fmt.Errorf("index %d came after %d", entry.Index, r.through)
		}
		if err := r.state.Apply(entry.Index, entry.Command); err != nil {
			return err
		}
		r.through = entry.Index
	}
	if event.Through < r.through {
		return fmt.Errorf("through went back from %d to %d", r.through, event.Through)
	}
	r.through = event.Through
	return nil
}

func (r *Replica) restore(restore *restoration, event *client.Event) error {
	if event.Offset == 0 {
		*restore = restoration{}
	}
	if err := restore.add(event.Index, event.Offset, event.Data, event.Done); err != nil || !event.Done {
		return err
	}
	if event.Index < r.through {
		return errors.New("a restore took the state back")
	}
	r.state, r.through = restore.header.State, event.Index
	r.Restores.Add(1)
	return nil
}

func (r *Replica) answer(ctx context.Context, connection *client.Client, index uint64) error {
	if index != r.through {
		return fmt.Errorf("asked for the snapshot of index %d at %d", index, r.through)
	}
	frozen := snapshotHeader{index, r.options.SnapshotBytes, maps.Clone(r.state)}
	r.workers.Go(func() {
		if r.options.Decline {
			r.Declines.Add(1)
			_ = connection.DeclineSnapshot(ctx, index, "the test says so")
		} else if connection.UploadSnapshot(ctx, index, frozen.encode()) == nil {
			r.Snapshots.Add(1)
		}
	})
	return nil
}
