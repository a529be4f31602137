package cluster

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"raftsidecar/ipc/client"
)

// LoadOptions shape each writer of a Load. The defaults are light: about 400 small commands a second.
type LoadOptions struct {
	CommandBytes int
	InFlight     int           // default: 64
	Pause        time.Duration // after every fourth command; default: 10 ms; negative: none
	Commands     int           // default: until Stop
}

// Load writes numbered commands through one session on each of some nodes, and remembers the index
// that each was given. No call may fail. A State then shows whether any was lost, repeated or moved.
type Load struct {
	cluster *Cluster
	writers []*writer
	stop    context.CancelFunc
	workers sync.WaitGroup
}

type writer struct {
	id      uint64
	node    *Node
	session *client.Session
	options LoadOptions

	mu        sync.Mutex
	submitted int
	indexes   []uint64 // of the acknowledged commands
	err       error
}

// StartLoad starts a writer on each of the nodes, which must be running. A node may be given twice.
func (c *Cluster) StartLoad(options LoadOptions, nodes ...*Node) *Load {
	c.t.Helper()
	options.InFlight, options.Pause = cmp.Or(options.InFlight, 64), cmp.Or(options.Pause, 10*time.Millisecond)
	ctx, stop := context.WithCancel(context.Background())
	l := &Load{cluster: c, stop: stop}
	c.t.Cleanup(l.Abandon)
	for _, n := range nodes {
		// Longer than any one wait, so that a call outlasts whatever the test is waiting for.
		session, err := client.OpenSession(c.Context(), n.Socket, client.SessionOptions{Timeout: 3 * Patience})
		Must(c.t, err)
		w := &writer{id: rand.Uint64() | 1, node: n, session: session, options: options}
		l.writers = append(l.writers, w)
		l.workers.Go(func() { w.write(ctx) })
	}
	return l
}

func (w *writer) write(ctx context.Context) {
	window := make(chan struct{}, w.options.InFlight)
	done := func(index uint64, err error) { w.complete(index, err); <-window }
	command := newCommand(w.id, w.options.CommandBytes)
	for number := 1; ctx.Err() == nil && (w.options.Commands == 0 || number <= w.options.Commands); number++ {
		select {
		case window <- struct{}{}:
		case <-ctx.Done():
			return
		}
		w.setSubmitted(number)
		if w.session.Submit(ctx, numbered(command, uint64(number)), done) != nil {
			w.setSubmitted(number - 1)
			return
		}
		if number%4 == 0 {
			time.Sleep(w.options.Pause)
		}
	}
}

func (w *writer) setSubmitted(count int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.submitted = count
}

func (w *writer) complete(index uint64, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil && w.err == nil {
		w.err = fmt.Errorf("command %d of the writer on %s failed: %w", len(w.indexes)+1, w.node.Name, err)
	}
	if w.err == nil {
		w.indexes = append(w.indexes, index)
	}
}

func (w *writer) progress() (submitted int, indexes []uint64, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.submitted, w.indexes, w.err
}

func (l *Load) await(w *writer, count int) {
	t := l.cluster.t
	t.Helper()
	// Patience is for each step, as the whole may be large.
	for acknowledged := -1; acknowledged < count; {
		before := acknowledged
		Await(t, "progress of the writer on "+w.node.Name, func() bool {
			_, indexes, err := w.progress()
			Must(t, err)
			acknowledged = len(indexes)
			return acknowledged > before
		})
	}
}

// Progress waits until every writer whose node runs, or else those on the given nodes, has had a
// command acknowledged that it sent after this call.
func (l *Load) Progress(on ...*Node) {
	l.cluster.t.Helper()
	if len(on) == 0 {
		on = l.cluster.Running()
	}
	for _, n := range on {
		for _, w := range l.writers {
			if w.node == n {
				submitted, _, _ := w.progress()
				l.await(w, submitted+1)
			}
		}
	}
}

// Acknowledged gives the number of each writer's commands that have been.
func (l *Load) Acknowledged() (counts []int) {
	for _, w := range l.writers {
		_, indexes, _ := w.progress()
		counts = append(counts, len(indexes))
	}
	return counts
}

// Stop waits for LoadOptions.Commands if that is set, ends the writing, and waits until every
// command is acknowledged.
func (l *Load) Stop() {
	l.cluster.t.Helper()
	for _, w := range l.writers {
		l.await(w, w.options.Commands)
	}
	l.stop()
	l.workers.Wait()
	for _, w := range l.writers {
		l.await(w, w.submitted)
	}
}

// Abandon ends the writing and leaves the outcome of the commands in flight unknown.
func (l *Load) Abandon() {
	l.stop()
	l.workers.Wait()
	for _, w := range l.writers {
		w.session.Close()
	}
}

// Verify stops the load, and demands that each replica has every command once, at its index, and
// that they all agree. With no replicas it replays the log of each running node.
func (l *Load) Verify(replicas ...*Replica) {
	t := l.cluster.t
	t.Helper()
	l.Stop()
	var states []State
	for _, r := range replicas {
		states = append(states, r.Read())
	}
	if len(replicas) == 0 {
		for _, n := range l.cluster.Running() {
			states = append(states, n.Replay())
		}
	}
	Must(t, l.Check(states[0], l.Acknowledged()))
	for nth, state := range states {
		if !state.Equal(states[0]) {
			t.Fatalf("state %d is %v, and the first is %v", nth+1, state, states[0])
		}
	}
}

// Check says whether the state holds a prefix of each writer's commands, no shorter than what
// Acknowledged once gave. The indexes are checked too, unless the prefix has unacknowledged commands.
func (l *Load) Check(state State, atLeast []int) error {
	for nth, w := range l.writers {
		submitted, indexes, _ := w.progress()
		got := state[w.id]
		count := int(got.Count)
		if count < atLeast[nth] || count > submitted {
			return fmt.Errorf("the state has %d commands of the writer on %s, which sent %d and had %d acknowledged", count, w.node.Name, submitted, atLeast[nth])
		}
		if count > len(indexes) {
			continue
		}
		var want Tally
		command := newCommand(w.id, w.options.CommandBytes)
		for _, index := range indexes[:count] {
			want = want.with(index, numbered(command, want.Count+1))
		}
		if got != want {
			return fmt.Errorf("the commands of the writer on %s are altered, or not at the indexes that it was told", w.node.Name)
		}
	}
	return nil
}
