package chaos

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"
)

// outcome is what a caller was told about a write. The words are the SDKs'.
type outcome string

const (
	notApplied outcome = "not_applied"
	unknown    outcome = "unknown"
	applied    outcome = "applied"
)

const never = time.Duration(math.MaxInt64)

// write swaps a register's value for one that no other write has.
type write struct {
	register       string
	value          int64
	sent, answered time.Duration
	outcome        outcome
	results        []int64 // the old value, as each successful attempt gave it

	caller *app  // nil for a write with a key, which several apps may send
	place  int64 // among the caller's calls
	token  int64 // of its fence
	fenced bool
}

type read struct {
	register       string
	value          int64
	sent, answered time.Duration
}

// tenure is a holding of the lock. Its app had the token by granted, and had yet to lose it at trusted.
type tenure struct {
	token            int64
	granted, trusted time.Duration
}

// entry is a write as the replicas applied it: value, old value, index and time.
type entry [4]int64

// history is one round's calls, and the little that is needed of the rounds before.
type history struct {
	mu      sync.Mutex
	writes  map[int64]*write // by value; a write in doubt stays, since it may be applied in any later round
	reads   []read
	tenures []tenure

	lastPlace map[*app]int64
	lastEntry entry
	lastToken int64
}

func newHistory() *history {
	return &history{writes: map[int64]*write{}, lastPlace: map[*app]int64{}}
}

func (h *history) record(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

var errNotLinearizable = errors.New("not linearizable")

// check judges the round against the replicas' journal of it, and forgets it. If Porcupine objects,
// its picture of the history goes to the file.
func (h *history) check(journal []entry, picture string) error {
	slices.SortFunc(h.tenures, func(a, b tenure) int { return cmp.Compare(a.token, b.token) })
	operations, err := h.takeApplied(journal)
	if err == nil {
		err = errors.Join(h.checkAbsent(), h.checkTenures(), h.checkLinearizable(operations, picture))
	}
	maps.DeleteFunc(h.writes, func(_ int64, w *write) bool { return w.outcome != unknown })
	h.reads, h.tenures = nil, h.tenures[max(0, len(h.tenures)-1):]
	return err
}

// takeApplied removes the journal's writes from the history, and gives them as Porcupine's operations.
func (h *history) takeApplied(journal []entry) (operations []porcupine.Operation, err error) {
	for _, e := range journal {
		value, old, index, stamp := e[0], e[1], e[2], e[3]
		w := h.writes[value]
		switch {
		case w == nil:
			return nil, fmt.Errorf("write %d at index %d is a repeat, or was called not applied in an earlier round", value, index)
		case w.outcome == notApplied:
			return nil, fmt.Errorf("write %d was called not applied, and is at index %d", value, index)
		case index <= h.lastEntry[2] || stamp < h.lastEntry[3]:
			return nil, fmt.Errorf("index or time went back from %v to %v", h.lastEntry, e)
		case slices.ContainsFunc(w.results, func(result int64) bool { return result != old }):
			return nil, fmt.Errorf("write %d gave its callers %v and the replicas %d", value, w.results, old)
		case w.caller != nil && w.place <= h.lastPlace[w.caller]:
			return nil, fmt.Errorf("write %d at index %d is out of order for %s", value, index, w.caller.name)
		case w.token != 0 && (w.token < h.lastToken || h.superseded(w.token, w.sent)):
			return nil, fmt.Errorf("write %d at index %d passed its fence with the stale token %d", value, index, w.token)
		}
		delete(h.writes, value)
		h.lastEntry, h.lastPlace[w.caller], h.lastToken = e, w.place, max(h.lastToken, w.token)
		// The journal tells which of the writes in doubt happened, so the search stays small.
		operations = append(operations, operation(step{w.register, value, old}, w.sent, w.answered))
	}
	return operations, nil
}

func (h *history) superseded(token int64, at time.Duration) bool {
	return slices.ContainsFunc(h.tenures, func(later tenure) bool { return later.token > token && later.granted < at })
}

func (h *history) checkAbsent() error {
	for _, w := range h.writes {
		stillTrusted := func(held tenure) bool { return held.token == w.token && held.trusted > w.answered }
		if w.outcome == applied {
			return fmt.Errorf("write %d was acknowledged, and is lost", w.value)
		}
		if w.fenced && slices.ContainsFunc(h.tenures, stillTrusted) {
			return fmt.Errorf("write %d was fenced while its app still held token %d", w.value, w.token)
		}
	}
	return nil
}

// checkTenures shows both that holders exclude each other and that tokens grow.
func (h *history) checkTenures() error {
	for i, earlier := range h.tenures {
		for _, later := range h.tenures[i+1:] {
			if later.token == earlier.token || later.granted < earlier.trusted {
				return fmt.Errorf("the lock had two holders: %+v and %+v", earlier, later)
			}
		}
	}
	return nil
}

// step finds a value in a register, and leaves one. For a read they are the same.
type step struct {
	register    string
	left, found int64
}

func operation(s step, sent, answered time.Duration) porcupine.Operation {
	return porcupine.Operation{Input: s, Call: int64(sent), Return: int64(answered)}
}

var registers = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(state, input, _ any) (bool, any) { return state == input.(step).found, input.(step).left },
	Partition: func(all []porcupine.Operation) [][]porcupine.Operation {
		parts := map[string][]porcupine.Operation{}
		for _, one := range all {
			register := one.Input.(step).register
			parts[register] = append(parts[register], one)
		}
		return slices.Collect(maps.Values(parts))
	},
	DescribeOperation: func(input, _ any) string { return fmt.Sprintf("%+v", input) },
}

func (h *history) checkLinearizable(operations []porcupine.Operation, picture string) error {
	for _, r := range h.reads {
		operations = append(operations, operation(step{r.register, r.value, r.value}, r.sent, r.answered))
	}
	const limit = time.Minute
	switch porcupine.CheckOperationsTimeout(registers, operations, limit) {
	case porcupine.Ok:
		return nil
	case porcupine.Illegal:
		_, partial := porcupine.CheckOperationsVerbose(registers, operations, limit)
		return errors.Join(errNotLinearizable, porcupine.VisualizePath(registers, partial, picture))
	default:
		return fmt.Errorf("no verdict on %d operations within %v", len(operations), limit)
	}
}
