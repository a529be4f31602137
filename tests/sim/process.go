package sim

import (
	"maps"
	"math"
	"slices"
	"time"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/storage"
	"raftsidecar/discovery/plan"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/node"
)

// process is one life of a daemon. It drives the node as package sidecar does, and is its Host.
type process struct {
	*machine
	node     *node.Node
	store    *storage.Store
	origin   time.Duration // of its monotonic clock
	timerDue time.Duration
	clients  map[uint64]*connection

	dead, stopping bool
	pausedUntil    time.Duration
	deferred       []func() // the events that came while it was paused

	write                 *disk.Write // handed over, and not yet on disk
	reads, snapshotWrites lane
	preparing             bool

	cluster    quorum.ClusterID // as its links know it
	contacted  bool             // a node with a cluster has a link to it
	heardState bool
	peers      []plan.Peer

	observed
}

func (p *process) clock() time.Duration { return p.origin + p.now }

func (p *process) paused() bool { return p.now < p.pausedUntil || len(p.deferred) > 0 }

func (p *process) begin() {
	p.step(p.node.Tick)
	p.repeat(250*ms, func() bool {
		p.requestPrepare()
		return !p.dead
	})
	p.requestPrepare()
	for _, other := range p.machines {
		p.linkUp(other)
	}
}

// step gives the node an event, and flushes it.
func (p *process) step(event func()) {
	switch {
	case p.dead:
	case p.paused():
		p.deferred = append(p.deferred, event)
	default:
		p.node.SetTime(p.clock(), p.wall())
		event()
		p.flush()
	}
}

func (p *process) flush() {
	if p.node.Flush() {
		p.after(p.upTo(ms/10), func() { p.step(func() {}) })
	}
	if err := p.node.Failure(); err != nil {
		p.failf("%s failed: %v", p.name, err)
	}
	p.observe()
	if write := p.node.NextWrite(); write != nil {
		p.startWrite(write)
	}
	if due := p.node.Deadline(); due < p.timerDue {
		p.timerDue = due
		p.after(max(due-p.clock(), 0)+p.upTo(ms/5), func() {
			if p.timerDue == due {
				p.step(p.tick)
			}
		})
	}
}

func (p *process) tick() {
	p.timerDue = math.MaxInt64
	p.node.Tick()
}

// pause is SIGSTOP, or a long collection. What gathered comes in order, with flushes in between or
// none.
func (p *process) pause(length time.Duration) {
	if p.dead || p.paused() {
		return
	}
	p.tell(p.name, "is PAUSED for %v", length)
	p.pausedUntil = p.now + length
	p.after(length, func() {
		events := p.deferred
		p.deferred = nil
		for batch := range slices.Chunk(events, pick(p.world, 1, 1, 3, 1000)) {
			p.step(func() {
				for _, event := range batch {
					event()
				}
			})
		}
	})
}

// exit ends the process. If its machine lives on, peers soon find its port closed.
func (p *process) exit(portCloses bool) {
	p.countPaths()
	p.dead, p.process = true, nil // the second is its machine's
	for _, id := range slices.Sorted(maps.Keys(p.clients)) {
		p.clients[id].hangUp()
	}
	if portCloses {
		p.reportGone()
	}
}

func (p *process) countPaths() {
	counters := p.node.Status().Counters
	p.Paths[pathSnapshotTaken] += counters.SnapshotsTaken
	p.Paths[pathSnapshotFetched] += counters.SnapshotsFetched
	p.Paths[pathSnapshotInstalled] += counters.SnapshotsInstalled
	p.Paths[pathSnapshotFailed] += counters.SnapshotsFailed
}

// SendClient implements effects.Host.
func (p *process) SendClient(client uint64, frames []byte) int {
	// The keys of a map in a status reply come in any order, so only the sum of the bytes repeats.
	for _, b := range frames {
		p.Digest += uint32(b)
	}
	if c := p.clients[client]; c != nil {
		return c.take(frames)
	}
	return 0
}

// CloseClient implements effects.Host.
func (p *process) CloseClient(client uint64) {
	if c := p.clients[client]; c != nil {
		c.hangUp()
	}
}

// ClusterChanged implements effects.Host.
func (p *process) ClusterChanged(cluster quorum.ClusterID, _ []quorum.Member) {
	if durable := p.store.State().Cluster; durable != cluster {
		p.failf("%s announces cluster %s while its disk has %q", p.name, cluster, durable)
	}
	p.cluster = cluster
}

// ObserveCommit implements effects.Host.
func (p *process) ObserveCommit(time.Duration) {}

// Log implements effects.Host.
func (p *process) Log(_ effects.Level, message string) { p.tell(p.name, "logs: %s", message) }
