package sim

import (
	"errors"
	"syscall"
	"time"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/storage/memfs"
)

// lane is a queue of jobs that run in order.
type lane struct{ jobs []disk.Job }

// onDisk calls do after the time that the disk takes, unless the process has died by then.
func (p *process) onDisk(do func()) {
	delay := p.upTo(p.diskDelay) + p.upTo(p.diskSlowdown) + max(p.stalledUntil-p.now, 0)
	p.after(delay, func() {
		if !p.dead {
			do()
		}
	})
}

func (p *process) startWrite(write *disk.Write) {
	p.write = write
	p.checkWrite(write)
	if p.Messages {
		p.tell(p.name, "writes vote %v, install %v, cut %d, %d records, commit %d, adopt %v, compact %v",
			write.Vote, write.Install, write.CutFrom, len(write.Records), write.Commit, write.Adopt, write.Compact)
	}
	if p.slowSync > 0 {
		p.after(p.slowSync/2+p.upTo(p.slowSync/2), func() { p.onDisk(p.finishWrite) })
	} else {
		p.onDisk(p.finishWrite)
	}
}

func (p *process) finishWrite() {
	if !p.healed && p.chance(p.ioError) {
		p.disk.FailAt(1+p.random.IntN(3), syscall.EIO)
	}
	if !p.performWrite() {
		p.step(p.writeWithoutRecords)
		return
	}
	if p.store.NeedsPrepare() {
		p.requestPrepare()
	}
	state := p.store.State()
	report := func() { p.step(func() { p.node.Written(state) }) }
	if p.chance(0.1) {
		p.onDisk(report) // so that a crash can find on disk what the node did not know to be there
	} else {
		report()
	}
}

// writeWithoutRecords follows a write for which there was no room.
func (p *process) writeWithoutRecords() {
	if len(p.write.Records) == 0 {
		p.failf("%s found no room for a write with no records", p.name)
	}
	p.node.NoSpace()
	p.member.coming = p.member.kept
	p.onDisk(p.finishWrite)
}

func (p *process) performWrite() (done bool) {
	state, err := p.store.Write(p.write)
	if err != nil {
		p.survives(err)
		return false
	}
	p.write = nil
	p.noteDurable(state)
	return true
}

// survives reports whether the daemon goes on after what the store gave. If not, it has ended.
func (p *process) survives(err error) bool {
	switch {
	case err == nil:
	case errors.Is(err, disk.ErrGone):
		p.reach(pathReadGone)
	case errors.Is(err, disk.ErrNoSpace):
		p.reach(pathNoSpace)
		if p.healed {
			p.disk.SetCapacity(0) // a disk that is nearly full must recover by itself, but not a full one
		}
	case errors.Is(err, memfs.ErrCrashed):
		p.reach(pathCrashInDisk)
		return false
	case errors.Is(err, syscall.EIO):
		p.reach(pathIOError)
		p.tell(p.name, "halts: %v", err)
		p.exit(true)
		p.crash(p.chance(0.5), p.upTo(2*electionTimeout))
		return false
	default:
		p.failf("%s's store failed: %v", p.name, err)
	}
	return true
}

// interruptDisk lets the work in progress get part of the way before a crash.
func (p *process) interruptDisk() {
	if p.chance(0.25) {
		return
	}
	p.disk.CrashAt(1 + p.random.IntN(pick(p.world, 2, 6)))
	if jobs := p.snapshotWrites.jobs; len(jobs) > 0 && p.chance(0.5) && !p.survives(p.store.Run(jobs[0]).Err) {
		return
	}
	if p.preparing && p.chance(0.5) && !p.survives(p.store.Prepare()) {
		return
	}
	if p.write != nil {
		p.performWrite()
	}
}

// Run implements effects.Host.
func (p *process) Run(job disk.Job) {
	queue := &p.snapshotWrites
	if job.Kind == disk.ReadLog || job.Kind == disk.ReadSnapshot {
		queue = &p.reads
	}
	if queue.jobs = append(queue.jobs, job); len(queue.jobs) == 1 {
		p.runNext(queue)
	}
}

func (p *process) runNext(queue *lane) {
	p.onDisk(func() {
		job := queue.jobs[0]
		result := p.store.Run(job)
		if !p.survives(result.Err) {
			return
		}
		if p.Messages {
			p.tell(p.name, "ran job %d on file %x at %d, log %d to %d: %v", job.Kind, job.File, job.Offset, job.From, job.Through, result.Err)
		}
		if len(result.Records) > 0 {
			p.reach(pathColdRead)
			p.checkRead(result.Records)
		}
		if queue.jobs = queue.jobs[1:]; len(queue.jobs) > 0 {
			p.runNext(queue)
		}
		report := func() { p.step(func() { p.node.JobDone(result) }) }
		if queue == &p.reads && p.chance(0.2) {
			p.onDisk(report) // a read's result may be out of date when it arrives
		} else {
			report()
		}
	})
}

func (p *process) requestPrepare() {
	if p.preparing {
		return
	}
	p.preparing = true
	p.onDisk(func() {
		p.preparing = false
		if p.store.NeedsPrepare() && !p.survives(p.store.Prepare()) {
			return
		}
		if free, err := p.store.FreeBytes(); p.survives(err) {
			p.step(func() { p.node.SetFreeBytes(free) })
		}
	})
}

func (m *machine) stallDisk(length time.Duration) {
	m.tell(m.name, "has a STALLED DISK for %v", length)
	m.stalledUntil = max(m.stalledUntil, m.now+length)
}
