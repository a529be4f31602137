package storage_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"syscall"
	"testing"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/storage"
	"raftsidecar/consensus/storage/memfs"
)

// started gives a run with several segments, uncommitted records, and small ones at the end.
func started(t *testing.T) *run {
	r := &run{node: newNode(t, smallSegment), random: rand.New(rand.NewPCG(1, 1)), possible: []model{{}}}
	for index := range uint64(12) {
		check(t, r.do(disk.Write{Records: batch(index, 1, 900), Commit: index / 2}))
	}
	check(t, r.do(disk.Write{Records: batch(12, 1, 1)}))
	check(t, r.do(disk.Write{Records: batch(13, 1, 1)}))
	return r
}

func (r *run) appendEach(count, size int, prepare bool) (err error) {
	for ; count > 0 && err == nil; count-- {
		last := r.possible[0].last()
		if err = r.do(disk.Write{Records: batch(last, 2, size), Commit: last}); err == nil && prepare {
			err = r.Prepare()
		}
	}
	return err
}

func (r *run) withSnapshot(index uint64, write func(*disk.Snapshot) disk.Write) error {
	content := text(1, 0, 40_000)
	if err := writeSnapshot(r.Store, 1, content, 15_000); err != nil {
		return err
	}
	if err := r.do(write(describe(1, index, content))); err != nil {
		return err
	}
	if err := r.Prepare(); err != nil {
		return err
	}
	return r.appendEach(7, 900, true) // far enough to reuse a segment
}

var operations = map[string]func(r *run) error{
	"small appends":     func(r *run) error { return r.appendEach(8, 1, false) },
	"append and seal":   func(r *run) error { return r.do(disk.Write{Records: batch(14, 1, 700), Commit: 15, Seal: true}) },
	"prepared roll":     func(r *run) error { return r.appendEach(5, 900, true) },
	"unprepared roll":   func(r *run) error { return r.appendEach(5, 900, false) },
	"oversized records": func(r *run) error { return r.appendEach(2, 9000, true) },
	"vote":              func(r *run) error { return r.do(disk.Write{Cluster: 7, Vote: &disk.Vote{Term: 2, For: 3}}) },
	"deep cut":          func(r *run) error { return r.do(disk.Write{CutFrom: 7, Records: batch(6, 2, 900, 900)}) },
	"shallow cut":       func(r *run) error { return r.do(disk.Write{CutFrom: 14, Records: batch(13, 2, 1)}) },
	"close":             func(r *run) error { return r.Close() },
	"install": func(r *run) error {
		return r.withSnapshot(10, func(s *disk.Snapshot) disk.Write { return disk.Write{Install: s, Records: batch(10, 2, 1)} })
	},
	"expire all": func(r *run) error {
		return r.withSnapshot(14, func(s *disk.Snapshot) disk.Write { return disk.Write{Adopt: s, Compact: olderThan(15)} })
	},
	"adopt and compact": func(r *run) error {
		return r.withSnapshot(13, func(s *disk.Snapshot) disk.Write { return disk.Write{Adopt: s, Compact: everything()} })
	},
}

// atEveryStep runs each operation with a fault at its first write or sync, then its second, and so on.
func atEveryStep(t *testing.T, fault error, after func(r *run)) {
	for name, operation := range operations {
		t.Run(name, func(t *testing.T) {
			whole := started(t)
			before := whole.device.Operations()
			check(t, operation(whole))
			for nth := 1; nth <= whole.device.Operations()-before; nth++ {
				r := started(t)
				r.random = rand.New(rand.NewPCG(uint64(nth), 2))
				r.device.FailAt(nth, fault)
				if err := operation(r); !errors.Is(err, fault) {
					t.Fatalf("step %d: got %v", nth, err)
				}
				after(r)
			}
		})
	}
}

func (r *run) forkRun() *run { return &run{node: r.fork(), random: r.random, possible: r.possible} }

func TestPowerLossAtEveryWriteAndSync(t *testing.T) {
	atEveryStep(t, memfs.ErrCrashed, func(crashed *run) {
		for range 8 {
			r := crashed.forkRun()
			r.device.Crash(r.random)
			check(r.t, r.open())
			r.expectPossible()
			check(r.t, r.appendEach(2, 300, false))
			r.recover()
		}
	})
}

func TestPowerLossAtEveryStepOfRecovery(t *testing.T) {
	atEveryStep(t, memfs.ErrCrashed, func(crashed *run) {
		if crashed.random.IntN(2) == 0 {
			crashed.device.Crash(crashed.random) // else only the process died, and its writes are still unsynced
		}
		for nth, finished := 1, false; !finished; nth++ {
			r := crashed.forkRun()
			r.device.CrashAt(nth)
			store, err := storage.Open(r.device, r.device, options(smallSegment))
			if finished = err == nil; finished {
				r.Store = store
				r.expectPossible() // from here on, what it showed must stay
			} else if !errors.Is(err, memfs.ErrCrashed) {
				r.t.Fatal(err)
			}
			r.device.Crash(r.random)
			check(r.t, r.open())
			r.expectPossible()
		}
	})
}

func TestPowerLossDuringTheFirstStart(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 3))
	for nth := range 10 * newNode(t, smallSegment).device.Operations() {
		n := &node{t: t, device: memfs.New(), segmentSize: smallSegment}
		n.device.CrashAt(1 + nth/10)
		if _, err := storage.Open(n.device, n.device, options(smallSegment)); !errors.Is(err, memfs.ErrCrashed) {
			t.Fatal(err)
		}
		n.device.Crash(random)
		check(t, n.open())
		n.append(1000)
		check(t, n.open())
		n.expectLog(n.log)
	}
}

func TestOneFailedWriteOrSyncStopsTheStore(t *testing.T) {
	atEveryStep(t, syscall.EIO, func(r *run) {
		before := r.device.Operations()
		_, wrote := r.Write(&disk.Write{Vote: &disk.Vote{Term: 9}})
		if wrote == nil || r.Prepare() == nil || writeSnapshot(r.Store, 9, nil, 1) == nil || r.NeedsPrepare() {
			r.t.Fatal("the store went on")
		}
		check(r.t, r.Close())
		if r.device.Operations() != before {
			r.t.Fatal("the store touched the disk again")
		}
		r.recover()
	})
}

func TestPowerLossLeavesARestoreWholeOrAbsent(t *testing.T) {
	for _, withSnapshot := range []bool{false, true} {
		source := newNode(t, smallSegment)
		for range 6 {
			source.append(900)
		}
		source.append(1)
		if withSnapshot {
			source.write(disk.Write{Adopt: source.snapshot(1, 2, 5000)})
		}
		var backup bytes.Buffer
		check(t, source.WriteBackup(&backup, 7))
		random := rand.New(rand.NewPCG(1, 4))
		for nth, finished := 0, false; !finished; nth++ {
			n := newNode(t, smallSegment)
			blank := n.State()
			n.device.CrashAt(1 + nth/4)
			finished = n.LoadBackup(bytes.NewReader(backup.Bytes())) == nil
			n.device.Crash(random)
			check(t, n.open())
			if !finished && n.State() == blank {
				check(t, n.LoadBackup(bytes.NewReader(backup.Bytes())))
			}
			if n.State().Commit != 7 {
				t.Fatalf("step %d left %+v", nth/4, n.State())
			}
			n.expectLog(source.log)
		}
	}
}
