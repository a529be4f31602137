// Package waits holds the requests that wait for an index: linearizable reads, and waits for a node
// to have committed or applied one. It is pure.
package waits

import (
	"math"
	"slices"
	"time"

	"raftsidecar/consensus"
	"raftsidecar/consensus/quorum"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/wire"
)

// Then takes the end of a wait: the index that was reached, or why none was.
type Then func(index uint64, err *ipc.Error)

// Level says what a node must have done with an index.
type Level uint8

// The levels.
const (
	Committed Level = iota
	Applied         // by the node's replicas
	Stored          // committed, and on this node's own disk
)

const (
	maxReads = 1 << 18
	maxWaits = 1 << 14
)

// Options are the parts that this package works with.
type Options struct {
	ID    quorum.ID
	Clock *consensus.Clock
	Raft  *consensus.Raft
	Out   *effects.Buffer
	// AppApplied gives the index that this node's replicas have applied.
	AppApplied func() uint64
}

// Waits is the table of waiting requests.
type Waits struct {
	Options
	reads    []waiter // in the order of their batches
	waits    []waiter
	earliest time.Duration // no deadline is before this
	checked  [3]uint64     // what the levels stood at when waits was last gone through
}

type waiter struct {
	asker    effects.Asker
	then     Then // takes the answer in place of the asker
	deadline time.Duration
	target   uint64 // a batch of reads, or an index
	node     quorum.ID
	level    Level
}

// New makes an empty table.
func New(options Options) *Waits { return &Waits{Options: options, earliest: math.MaxInt64} }

// Idle reports whether nothing waits.
func (w *Waits) Idle() bool { return len(w.reads)+len(w.waits) == 0 }

// Read answers with an index at which state is linearizable. If then is not nil, it gets the answer.
func (w *Waits) Read(asker effects.Asker, timeout time.Duration, then Then) {
	w.Out.Counters.Reads++
	w.add(&w.reads, maxReads, waiter{asker: asker, then: then, deadline: w.Clock.Now + timeout, target: w.Raft.Read()})
}

// Wait answers once a node has reached index. If then is not nil, it gets the answer.
func (w *Waits) Wait(asker effects.Asker, node quorum.ID, level Level, index uint64, timeout time.Duration, then Then) {
	next := waiter{asker, then, w.Clock.Now + timeout, index, node, level}
	if reached := w.levels()[level]; node == w.ID && reached >= index {
		w.answer(next, reached, nil)
		return
	}
	if node != w.ID && !slices.ContainsFunc(w.waits, func(other waiter) bool { return other.node == node }) {
		w.Out.Send(node, wire.PositionQuery{})
	}
	w.add(&w.waits, maxWaits, next)
}

func (w *Waits) add(list *[]waiter, limit int, next waiter) {
	if len(*list) >= limit {
		w.answer(next, 0, ipc.Errorf(ipc.Busy, "too many reads or waits are open on this node; try again shortly"))
		return
	}
	*list, w.earliest = append(*list, next), min(w.earliest, next.deadline)
}

func (w *Waits) levels() [3]uint64 {
	return [3]uint64{Committed: w.Raft.Applied(), Applied: w.AppApplied(), Stored: min(w.Raft.Applied(), w.Raft.Durable())}
}

// Flush answers what has been reached.
func (w *Waits) Flush() {
	batch, index := w.Raft.ReadIndex()
	done := 0
	for ; done < len(w.reads) && w.reads[done].target <= batch; done++ {
		w.answer(w.reads[done], index, nil)
	}
	w.reads = slices.Delete(w.reads, 0, done)
	if len(w.waits) == 0 {
		w.checked = [3]uint64{}
	} else if levels := w.levels(); levels != w.checked {
		w.checked = levels
		w.reached(w.ID, levels)
	}
}

// Position gives this node's answer to a PositionQuery.
func (w *Waits) Position() wire.Position {
	return wire.Position{Commit: w.Raft.Applied(), Applied: w.AppApplied()}
}

// Heard takes another node's position.
func (w *Waits) Heard(from quorum.ID, position wire.Position) {
	w.reached(from, [3]uint64{Committed: position.Commit, Applied: position.Applied})
}

func (w *Waits) reached(node quorum.ID, levels [3]uint64) {
	for _, done := range take(&w.waits, func(wait waiter) bool { return wait.node == node && levels[wait.level] >= wait.target }) {
		w.answer(done, levels[done.level], nil)
	}
}

// Tick ends the waits whose time is over, and asks the other nodes that are waited for.
func (w *Waits) Tick() {
	if now := w.Clock.Now; now >= w.earliest {
		w.earliest = math.MaxInt64
		over := func(wait waiter) bool {
			if now < wait.deadline {
				w.earliest = min(w.earliest, wait.deadline)
			}
			return now >= wait.deadline
		}
		for _, read := range take(&w.reads, over) {
			w.answer(read, 0, ipc.Errorf(ipc.NoLeader, "no leader with a majority confirmed the read in time; `raftsidecar status` shows which nodes are missing"))
		}
		for _, wait := range take(&w.waits, over) {
			w.answer(wait, 0, timedOut(wait))
		}
	}
	var asked []quorum.ID
	for _, wait := range w.waits {
		if wait.node != w.ID && !slices.Contains(asked, wait.node) {
			asked = append(asked, wait.node)
			w.Out.Send(wait.node, wire.PositionQuery{})
		}
	}
}

func timedOut(wait waiter) *ipc.Error {
	if wait.level == Applied {
		return ipc.Errorf(ipc.Timeout, "index %d was not applied in time; that needs a replica on the node", wait.target)
	}
	return ipc.Errorf(ipc.Timeout, "index %d was not committed on the node in time", wait.target)
}

// Disconnected ends the waits of a client that has gone.
func (w *Waits) Disconnected(client uint64) {
	w.end(func(wait waiter) bool { return wait.asker.Client == client }, ipc.Errorf(ipc.Timeout, "the connection closed"))
}

// Stop answers every wait, because the daemon is about to exit.
func (w *Waits) Stop() {
	w.end(func(waiter) bool { return true }, ipc.Stopping())
}

func (w *Waits) end(chosen func(waiter) bool, cause *ipc.Error) {
	for _, wait := range append(take(&w.reads, chosen), take(&w.waits, chosen)...) {
		w.answer(wait, 0, cause)
	}
}

// take moves the chosen waiters out of the list, so that answering them may add to it.
func take(list *[]waiter, chosen func(waiter) bool) (taken []waiter) {
	*list = slices.DeleteFunc(*list, func(wait waiter) bool {
		if !chosen(wait) {
			return false
		}
		taken = append(taken, wait)
		return true
	})
	return taken
}

func (w *Waits) answer(wait waiter, index uint64, err *ipc.Error) {
	switch {
	case wait.then != nil:
		wait.then(index, err)
	case err != nil:
		w.Out.Fail(wait.asker, err)
	default:
		w.Out.ReplyIndex(wait.asker, index, false)
	}
}
