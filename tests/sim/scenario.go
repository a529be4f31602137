package sim

import (
	"time"

	"raftsidecar/discovery/plan"
	"raftsidecar/sidecar/ledger"
	"raftsidecar/sidecar/node"
)

const (
	ms              = time.Millisecond
	electionTimeout = 100 * ms
	// epoch is the wall clock at the start, in Unix milliseconds.
	epoch = 1_800_000_000_000
)

// scenario is what a seed decides before anything runs. Each seed leaves out most kinds of fault
// and pushes a few hard, which reaches more corners than a little of everything would.
type scenario struct {
	machineCount, seedCount int
	stormLength             time.Duration
	settings                node.Options

	networkDelay, diskDelay     time.Duration
	drop, repeats, lag, ioError float64 // of each message, or of each write

	diskBytes  int64 // zero for no limit
	slowToHeal bool  // every disk is slower than the election timeout when the faults end

	faultPause time.Duration
	ambushes   [momentCount]float64
	strikes    []fault // of an ambush

	clientPause  time.Duration
	restlessness float64 // that a client which connects again does so on another machine
	commandBytes int
	stateBytes   int
	socketBytes  int
	replicas     bool
}

func (w *world) drawScenario() {
	machines := pick(w, 1, 2, 3, 3, 3, 3, 4, 4, 4, 5, 5, 5, 6, 7)
	w.scenario = scenario{
		machineCount: machines, seedCount: min(machines, pick(w, 1, 2, 3, 3, 3, 5)), stormLength: 50 * electionTimeout,
		settings:     w.drawSettings(),
		networkDelay: pick(w, ms/5, ms, 4*ms, 12*ms), diskDelay: pick(w, ms/5, ms, 5*ms, 15*ms),
		drop: pick(w, 0, 0, 0.005, 0.03, 0.12), repeats: pick(w, 0, 0, 0.01, 0.08), lag: pick(w, 0, 0, 0.01, 0.08),
		ioError:     pick(w, 0, 0, 0, 0.002),
		faultPause:  pick(w, 120*ms, 250*ms, 250*ms, 500*ms),
		clientPause: pick(w, 25*ms, 50*ms, 50*ms, 100*ms), restlessness: pick(w, 0.1, 0.5, 1),
		commandBytes: pick(w, 1, 40, 200, 700), stateBytes: pick(w, 0, 100, 1500, 3000, 6000),
		socketBytes: pick(w, 256, 4096, 1<<20), replicas: w.chance(0.9),
	}
	if !w.replicas && w.chance(0.7) || w.chance(0.05) {
		w.settings.Retention = pick(w, 200*ms, time.Second)
	}
	if w.slowToHeal = w.chance(0.05); w.replicas && w.settings.Retention == 0 && w.chance(0.15) {
		w.diskBytes = 48<<10 + 10*int64(w.settings.SegmentSize)
	}
	w.strikes = pick(w, []fault{powerCut}, []fault{turnTables}, []fault{powerCut, kill, isolate, turnTables, split, cutOneWay, pause, holdLanes})
	for moment := range w.ambushes {
		if w.chance(0.35) {
			w.ambushes[moment] = ambushOdds[moment] * pick(w, 0.3, 1)
		}
	}
	w.tell("scenario", "%d machines, %d of them seeds; network delay %v, drop %v, repeats %v, lag %v; disk delay %v, size %d; replicas %t; %+v",
		machines, w.seedCount, w.networkDelay, w.drop, w.repeats, w.lag, w.diskDelay, w.diskBytes, w.replicas, w.settings)
}

func (w *world) drawSettings() node.Options {
	return node.Options{
		ElectionTimeout: electionTimeout, Heartbeat: pick(w, 20*ms, 33*ms, 33*ms),
		Membership: plan.Settings{
			MaxVoters: pick(w, 1, 2, 3, 3, 3, 4, 5, 5, 5), PromoteAfter: pick(w, 0, 50*ms, 200*ms),
			ReplaceAfter: pick(w, 200*ms, 400*ms, 800*ms), ForgetAfter: pick(w, 300*ms, 800*ms),
		},
		SnapshotAfter: pick[uint64](w, 1<<10, 3<<10, 8<<10), SegmentSize: pick[uint64](w, 4<<10, 4<<10, 8<<10, 16<<10),
		PartitionWindow: pick(w, 100*ms, time.Second, time.Hour), KeyTTL: pick(w, 300*ms, 2*time.Second, time.Hour),
		Bounds: node.Bounds{
			Ledger: ledger.Limits{
				Sessions: pick(w, 6, 100, 100), Unsettled: pick(w, 3, 100, 100), Results: pick(w, 8, 1000, 1000),
				Keys: pick(w, 4, 1000, 1000), Locks: pick(w, 2, 100, 100),
			},
			SessionTTL: pick(w, 300*ms, 800*ms, 2*time.Second),
			TailBytes:  pick(w, 0, 500, 4<<10, 64<<10), InflightBytes: pick(w, 256, 2<<10, 64<<10),
			PendingBytes: pick(w, 600, 4<<10, 64<<10), QueueBytes: pick(w, 1500, 8<<10, 64<<10), ForwardBytes: pick(w, 300, 2<<10, 64<<10),
			WindowBytes: pick(w, 512, 4<<10, 64<<10), ChunkBytes: pick(w, 400, 1500, 16<<10), PartitionBytes: pick(w, 500, 4<<10, 1<<20),
			ReserveBytes:     pick[uint64](w, 0, 8<<10),
			SnapshotDeadline: pick(w, 300*ms, 600*ms), Patience: pick(w, 100*ms, 300*ms),
		},
	}
}
