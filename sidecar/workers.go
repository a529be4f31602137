package sidecar

import (
	"errors"
	"sync"
	"time"

	"raftsidecar/consensus/disk"
)

func (d *daemon) startWorkers() {
	d.workers.Go(d.writeLog)
	d.workers.Go(func() { d.onSignal(d.reads.added, func() { d.runJobs(d.reads) }) })
	d.workers.Go(func() { d.onSignal(d.snapshotWrites.added, func() { d.runJobs(d.snapshotWrites) }) })
	d.workers.Go(func() { d.onSignal(d.prepare, d.prepareDisk) })
	d.workers.Go(func() { d.onSignal(d.flushes, d.flush) })
	d.requestPrepare()
}

func (d *daemon) onSignal(wanted <-chan struct{}, work func()) {
	for {
		select {
		case <-wanted:
			work()
		case <-d.quit:
			return
		}
	}
}

// writeLog makes the log's writes, one at a time. At shutdown it still makes the last one.
func (d *daemon) writeLog() {
	for {
		select {
		case write := <-d.writes:
			d.write(write)
		case <-d.quit:
			if len(d.writes) == 0 {
				return
			}
		}
	}
}

func (d *daemon) write(write *disk.Write) {
	began := time.Now()
	state, err := d.store.Write(write)
	// No room for the next file means that nothing was written. After any other failure the node stops.
	if errors.Is(err, disk.ErrNoSpace) {
		if !d.enter() {
			return
		}
		d.node.NoSpace()
		d.leave()
		state, err = d.store.Write(write)
	}
	if err != nil {
		d.halt(err)
		return
	}
	if len(write.Records) > 0 {
		d.metrics.ObserveSync(time.Since(began))
	}
	if d.store.NeedsPrepare() {
		d.requestPrepare()
	}
	if d.enter() {
		d.node.Written(state)
		d.leave()
	}
}

// halt stops the node at once, so that it says nothing more.
func (d *daemon) halt(cause error) {
	d.mu.Lock()
	d.stopped = true
	d.mu.Unlock()
	d.fail(cause)
}

func (d *daemon) requestPrepare() { signal(d.prepare) }

// prepareDisk gets the next segment ready, and measures the room that is left.
func (d *daemon) prepareDisk() {
	if d.store.NeedsPrepare() {
		if err := d.store.Prepare(); err != nil && !errors.Is(err, disk.ErrNoSpace) {
			d.halt(err)
			return
		}
	}
	free, err := d.store.FreeBytes()
	if err != nil {
		d.halt(err)
		return
	}
	d.step(func() { d.node.SetFreeBytes(free) })
}

// lane is a queue of jobs that run in order. The node bounds it: each reader has one job at a time.
type lane struct {
	mu    sync.Mutex
	jobs  []disk.Job
	added chan struct{}
}

func newLane() *lane { return &lane{added: make(chan struct{}, 1)} }

func (l *lane) add(job disk.Job) {
	l.mu.Lock()
	l.jobs = append(l.jobs, job)
	l.mu.Unlock()
	signal(l.added)
}

func (d *daemon) runJobs(l *lane) {
	l.mu.Lock()
	jobs := l.jobs
	l.jobs = nil
	l.mu.Unlock()
	for _, job := range jobs {
		result := d.store.Run(job)
		if result.Err != nil && !errors.Is(result.Err, disk.ErrGone) && !errors.Is(result.Err, disk.ErrNoSpace) {
			d.halt(result.Err)
			return
		}
		d.step(func() { d.node.JobDone(result) })
	}
}
