package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"raftsidecar/ipc/client"
	"raftsidecar/tests/cluster"
)

// part is what a fault has to itself, on its host, while it lasts.
type part uint8

const (
	daemonPart part = 1 << iota
	diskPart
	appPart
)

// fault is a kind of trouble. Its begin gives the way to end it.
type fault struct {
	name     string
	weight   int
	takes    part
	everyone bool // it takes those parts on every host
	loses    bool // a node's data or membership
	network  bool
	kernel   bool // it needs the namespaces
	begin    func(*injection) (end func())
}

var faults = []fault{
	{name: "kill", weight: 5, takes: daemonPart, begin: func(i *injection) func() { i.target.Kill(); return i.target.Launch }},
	{name: "stop", weight: 2, takes: daemonPart, begin: func(i *injection) func() { i.stop(); return i.target.Launch }},
	{name: "pause", weight: 4, takes: daemonPart, begin: func(i *injection) func() { i.target.Pause(); return i.target.Resume }},
	{name: "kill all", weight: 1, takes: daemonPart, everyone: true, begin: killAll},
	{name: "kill app", weight: 2, takes: appPart, begin: killApp},
	{name: "pause app", weight: 2, takes: appPart, begin: pauseApp},

	{name: "isolate", weight: 3, network: true, begin: func(i *injection) func() { return i.cut(both(100, i.order[:1], i.order[1:])) }},
	{name: "split", weight: 2, network: true, begin: func(i *injection) func() { return i.cut(both(100, i.order[:2], i.order[2:])) }},
	{name: "cut a link", weight: 1, network: true, begin: func(i *injection) func() { return i.cut(both(100, i.order[:1], i.order[1:2])) }},
	{name: "bridge", weight: 2, network: true, begin: func(i *injection) func() { return i.cut(both(100, i.order[:2], i.order[3:])) }},
	{name: "mute", weight: 2, kernel: true, begin: func(i *injection) func() { return i.cut(oneWay(100, i.order[:1], i.order[1:])) }},
	{name: "deafen", weight: 2, kernel: true, begin: func(i *injection) func() { return i.cut(oneWay(100, i.order[1:], i.order[:1])) }},
	{name: "lose packets", weight: 3, kernel: true, begin: func(i *injection) func() { return i.cut(oneWay(5+i.random.IntN(25), i.order, i.order)) }},

	{name: "fill the disk", weight: 3, takes: diskPart, kernel: true, begin: fillDisk},
	{name: "wipe", weight: 2, takes: daemonPart | diskPart, loses: true, begin: func(i *injection) func() { i.target.Wipe(); return i.start }},
	{name: "flip a bit", weight: 3, takes: daemonPart | diskPart, loses: true, begin: flipBit},
	{name: "remove", weight: 2, takes: daemonPart | diskPart, loses: true, begin: remove},

	{name: "change voters", weight: 4, begin: changeVoters},
	{name: "transfer", weight: 2, begin: transfer},
}

// injection is one fault on one host.
type injection struct {
	*schedule
	random *rand.Rand
	target *host
	order  []*host // all the hosts, shuffled, with the target first
}

func (i *injection) start() { i.target.Start() }

func (i *injection) stop() {
	i.target.Status() // a daemon that has only just been launched has no handler for the signal
	i.target.Stop()
}

func killAll(i *injection) func() {
	cluster.Kill(i.cluster.Nodes...)
	return func() {
		for _, h := range i.order {
			h.Launch()
		}
	}
}

func killApp(i *injection) func() {
	i.target.app.Load().kill()
	return func() { i.target.app.Store(startApp(i.t, i.target.Node, i.target.appWords)) }
}

func pauseApp(i *injection) func() {
	i.target.app.Load().signal(syscall.SIGSTOP)
	return func() { i.target.app.Load().signal(syscall.SIGCONT) }
}

func oneWay(percent int, senders, receivers []*host) (drops []drop) {
	for _, from := range senders {
		for _, to := range receivers {
			if from != to {
				drops = append(drops, drop{from, to, percent})
			}
		}
	}
	return drops
}

func both(percent int, these, those []*host) []drop {
	return append(oneWay(percent, these, those), oneWay(percent, those, these)...)
}

func (i *injection) cut(drops []drop) func() {
	i.setDrops(i, drops)
	return func() { i.setDrops(i, nil) }
}

// fillDisk leaves not one byte.
func fillDisk(i *injection) func() {
	path := filepath.Join(i.target.smallDisk, "filler")
	if err := os.WriteFile(path, make([]byte, 64<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		i.t.Fatalf("the disk of %s did not fill: %v", i.target.Name, err)
	}
	return func() { cluster.Must(i.t, os.Remove(path)) }
}

// flipBit stops the daemon cleanly first, since damage to a write that was never sealed cannot be
// told from a torn one. The node must then refuse to start, or be none the worse.
func flipBit(i *injection) func() {
	h := i.target
	i.stop()
	_, err := h.FlipBit(i.random, pick(i.random, "segment-*", "segment-*", "snapshot-*", "state.db"))
	if !errors.Is(err, os.ErrNotExist) {
		cluster.Must(i.t, err)
	}
	return func() {
		h.Launch()
		cluster.Await(i.t, h.Name+" to start or exit", func() bool {
			_, err := h.TryStatus()
			return err == nil || h.Exited()
		})
		if !h.Exited() {
			i.counts.add("rare paths", "flipped bits that were in no use", 1)
			return
		}
		if code := h.AwaitExit(); code != cluster.ExitDamaged {
			i.t.Fatalf("%s exited with %d after a flipped bit", h.Name, code)
		}
		i.counts.add("rare paths", "flipped bits found, and the node reset", 1)
		i.reset()
	}
}

func (i *injection) reset() {
	i.target.Run(nil, "reset", "--yes", "--config", i.target.ConfigFile)
	aside, _ := filepath.Glob(filepath.Join(i.target.DataDir, "aside-*"))
	for _, folder := range aside {
		cluster.Must(i.t, os.RemoveAll(folder))
	}
	i.start()
}

// remove names the node by its ID, so that an order that lands late cannot hit its successor.
func remove(i *injection) func() {
	id := i.target.Status().ID
	i.instruct("removals", func(ctx context.Context, operator *client.Client) error {
		_, err := operator.Remove(ctx, []string{id})
		return err
	})
	return func() { i.target.Kill(); i.reset() }
}

func changeVoters(i *injection) func() {
	voters := slices.Clone(i.order)
	slices.Reverse(voters) // the target, which is often the leader, is the first to be left out
	var ids []string
	for _, h := range voters[:pick(i.random, 3, 3, 4, 5)] {
		ids = append(ids, h.status.Load().ID)
	}
	i.instruct("changes of voters", func(ctx context.Context, operator *client.Client) error {
		_, err := operator.Voters(ctx, ids)
		return err
	})
	return func() {}
}

func transfer(i *injection) func() {
	i.instruct("transfers", func(ctx context.Context, operator *client.Client) error {
		_, err := operator.Transfer(ctx, i.order[1].Name)
		return err
	})
	return func() {}
}

// instruct gives an operator's order to any node, and lets the next faults interrupt it.
func (i *injection) instruct(what string, order func(context.Context, *client.Client) error) {
	socket := pick(i.random, i.hosts...).Socket
	i.orders.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		operator, err := client.Dial(ctx, socket, client.Options{})
		if err == nil {
			defer operator.Close()
			err = order(ctx, operator)
		}
		if err == nil {
			i.counts.add("rare paths", what+" confirmed", 1)
		}
	})
}
