package sim

import (
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"time"
)

// Options say what a run tells about itself.
type Options struct {
	// Story, if set, gets a line for each fault, election, change of members and log message.
	Story io.Writer
	// Messages adds every message, write, request and reply to the story.
	Messages bool
}

// Result is what came of one seed.
type Result struct {
	Failure string // empty if every check passed
	Digest  uint32 // of all that the nodes sent, and when
	Events  int
	Elapsed time.Duration // of simulated time
	Paths   Paths
}

// maxEvents ends a run that spins. An ordinary one has some tens of thousands.
const maxEvents = 3_000_000

// world is one run.
type world struct {
	Options
	Result
	scenario
	random *rand.Rand

	now       time.Duration
	queue     []event // a heap
	scheduled uint64
	healed    bool
	settled   bool
	slowSync  time.Duration // half to all of this is added to every write of a log or a vote

	machines  []*machine
	seeds     []*machine
	histories []*history
	current   *history // the cluster that is meant to survive; nil until something is committed

	calls       []*call
	clients     []*client
	contenders  []*contender
	subscribers []*subscriber
	writers     []*sessionWriter
	connections uint64
	scratch     scratch
}

type event struct {
	at    time.Duration
	order uint64
	do    func()
}

func (e *event) before(other *event) bool {
	return e.at < other.at || e.at == other.at && e.order < other.order
}

// violation is the panic that ends a run whose check has failed.
type violation string

// Run simulates one seed.
func Run(seed uint64, options Options) (result Result) {
	w := &world{Options: options, random: rand.New(rand.NewPCG(seed, 0x51dec4))}
	w.Paths = make(Paths, len(pathNames))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			w.Failure = fmt.Sprintf("at %v: %s\n%s", w.now, cause, w.describeMachines())
		default:
			w.Failure = fmt.Sprintf("at %v: panic: %v\n%s", w.now, cause, debug.Stack())
		}
		w.Elapsed = w.now
		result = w.Result
	}()
	w.drawScenario()
	w.startMachines()
	w.startClients()
	w.startFaults()
	w.after(w.stormLength+1, w.heal)
	for ; !w.settled; w.Events++ {
		if w.Events == maxEvents {
			w.failf("%d events did not end the run: something spins", maxEvents)
		}
		next := w.pop()
		w.now = next.at
		next.do()
	}
	return w.Result
}

func (w *world) after(delay time.Duration, do func()) {
	w.scheduled++
	next := event{w.now + max(delay, 0), w.scheduled, do}
	w.queue = append(w.queue, next)
	place := len(w.queue) - 1
	for ; place > 0 && next.before(&w.queue[(place-1)/2]); place = (place - 1) / 2 {
		w.queue[place] = w.queue[(place-1)/2]
	}
	w.queue[place] = next
}

// pop is written out because container/heap would allocate for every event.
func (w *world) pop() event {
	first, size := w.queue[0], len(w.queue)-1
	moved, place := w.queue[size], 0
	for child := 1; child < size; place, child = child, 2*child+1 {
		if child+1 < size && w.queue[child+1].before(&w.queue[child]) {
			child++
		}
		if moved.before(&w.queue[child]) {
			break
		}
		w.queue[place] = w.queue[child]
	}
	w.queue[place] = moved
	w.queue = w.queue[:size]
	return first
}

// repeat calls do at random times, a mean apart, for as long as it returns true.
func (w *world) repeat(mean time.Duration, do func() bool) {
	var again func()
	again = func() {
		if do() {
			w.after(w.upTo(2*mean), again)
		}
	}
	w.after(w.upTo(2*mean), again)
}

func (w *world) chance(probability float64) bool {
	return probability > 0 && w.random.Float64() < probability
}

func (w *world) upTo(limit time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(limit) + 1))
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (w *world) digest(sent []byte) {
	w.Digest = crc32.Update(w.Digest+uint32(w.now), castagnoli, sent)
}

func (w *world) failf(format string, args ...any) { panic(violation(fmt.Sprintf(format, args...))) }

func (w *world) tell(who, format string, args ...any) {
	if w.Story != nil {
		_, _ = fmt.Fprintf(w.Story, "%10.3f ms  %-10s %s\n", w.now.Seconds()*1000, who, fmt.Sprintf(format, args...))
	}
}
