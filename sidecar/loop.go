package sidecar

import (
	"runtime"
	"sync"
	"time"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/storage"
	"raftsidecar/discovery"
	"raftsidecar/ipc/server"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/node"
	"raftsidecar/sidecar/peer"
	"raftsidecar/sidecar/web"
)

// daemon is the node with all that it is connected to.
type daemon struct {
	options   Options
	store     *storage.Store
	server    *server.Server
	network   *peer.Network        // nil on a node with no [cluster]
	discovery *discovery.Discovery // likewise
	web       *web.Server
	metrics   *web.Metrics
	began     time.Time

	mu          sync.Mutex // guards this group
	node        *node.Node
	connections map[uint64]*connection
	timer       *time.Timer
	timerDue    time.Duration
	now         time.Duration
	relieved    chan struct{} // closed when congestion ends; nil if nobody waits for that
	lastWaitID  uint64
	stopped     bool

	writes                chan *disk.Write
	reads, snapshotWrites *lane
	prepare, flushes      chan struct{}
	workers               sync.WaitGroup
	failed                chan error
	quit                  chan struct{}
}

// enter begins a step, and reports whether the node still runs. If so, leave must follow.
func (d *daemon) enter() bool {
	d.mu.Lock()
	if d.stopped {
		d.mu.Unlock()
		return false
	}
	now := time.Now()
	d.now = now.Sub(d.began)
	d.node.SetTime(d.now, now.UnixMilli())
	return true
}

// leave ends a step: it flushes the node, and starts the write and the timer that it asks for.
func (d *daemon) leave() {
	defer d.mu.Unlock()
	if d.node.Flush() {
		signal(d.flushes)
	}
	if err := d.node.Failure(); err != nil {
		d.stopped = true
		d.fail(err)
		return
	}
	if write := d.node.NextWrite(); write != nil {
		d.writes <- write // never full: there is one write at a time
	}
	if due := d.node.Deadline(); due < d.timerDue {
		d.timerDue = due
		d.timer.Reset(due - d.now)
	}
	if d.relieved != nil && !d.node.Congested() {
		close(d.relieved)
		d.relieved = nil
	}
}

// leaveForLater ends a step, and has the node flushed once all who are ready have had their turn.
func (d *daemon) leaveForLater() {
	d.mu.Unlock()
	signal(d.flushes)
}

func (d *daemon) flush() {
	runtime.Gosched()
	d.step(func() {})
}

func (d *daemon) step(event func()) {
	if d.enter() {
		event()
		d.leave()
	}
}

func (d *daemon) tick() {
	d.step(func() {
		d.timerDue = 1<<63 - 1
		d.node.Tick()
	})
}

// fail makes Run return err, unless something else has failed first.
func (d *daemon) fail(err error) {
	select {
	case d.failed <- err:
	default:
	}
}

func signal(wanted chan<- struct{}) {
	select {
	case wanted <- struct{}{}:
	default:
	}
}

// host carries out the node's effects, under the lock.
type host struct{ *daemon }

func (h host) SendPeer(to quorum.ID, bulk bool, frames []byte) {
	lane := peer.Control
	if bulk {
		lane = peer.Bulk
	}
	if h.network != nil {
		h.network.Send(to, lane, frames)
	}
}

func (h host) SendClient(client uint64, frames []byte) int {
	if c := h.connections[client]; c != nil {
		return c.Send(frames)
	}
	return 0
}

func (h host) CloseClient(client uint64) {
	if c := h.connections[client]; c != nil {
		c.Close()
	}
}

func (h host) Run(job disk.Job) {
	if job.Kind == disk.ReadLog || job.Kind == disk.ReadSnapshot {
		h.reads.add(job)
	} else {
		h.snapshotWrites.add(job)
	}
}

func (h host) ClusterChanged(cluster quorum.ClusterID, members []quorum.Member) {
	if h.discovery != nil {
		h.discovery.SetCluster(cluster)
		h.network.SetMembers(members)
	}
}

func (h host) ObserveCommit(latency time.Duration) { h.metrics.ObserveCommit(latency) }

func (h host) Log(level effects.Level, message string) {
	switch logger := &h.options.Logger; level {
	case effects.Debug:
		logger.Debug().Msg(message)
	case effects.Info:
		logger.Info().Msg(message)
	case effects.Warn:
		logger.Warn().Msg(message)
	}
}
