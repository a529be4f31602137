package storage_test

import (
	"math"
	"slices"
	"testing"

	"raftsidecar/consensus/disk"
)

// A test record's time is its index.
func olderThan(time int64) *disk.Compaction {
	return &disk.Compaction{Through: math.MaxUint64, KeepSince: time}
}

func TestRetentionEmptiesAQuietLogOnAFullDisk(t *testing.T) {
	for name, sizes := range map[string][]int{
		"loose": {1, 1}, "frames": {900, 900}, "both": {900, 1}, "a full file": {900, 900, 900, 1}, "two files": {900, 900, 900, 900, 1},
	} {
		t.Run(name, func(t *testing.T) {
			n, last := newNode(t, smallSegment), uint64(len(sizes))
			for _, size := range sizes {
				n.append(size)
			}
			n.write(disk.Write{Adopt: n.snapshot(1, last, 10)})
			n.device.SetCapacity(n.device.UsedBytes())
			state := n.write(disk.Write{Compact: olderThan(100)})
			if state.Floor != (disk.Floor{Index: last, Term: 1, HighTime: int64(last)}) || state.Last != last || state.LogBytes != 0 {
				t.Fatalf("got %+v", state)
			}
			before := n.device.Operations()
			if n.write(disk.Write{Compact: olderThan(200)}); n.device.Operations() != before {
				t.Fatal("a compaction of nothing touched the disk")
			}
			n.append(1)
			if n.cutPower(1); n.State().Floor != state.Floor {
				t.Fatalf("got %+v", n.State())
			}
			n.expectLog(n.log)
		})
	}
}

func TestActiveExtentKeepsWhatEachLimitAsks(t *testing.T) {
	const all = math.MaxInt64
	for name, test := range map[string]struct {
		limits          disk.Compaction
		snapshot, floor uint64
	}{
		"nothing":          {disk.Compaction{Through: all, KeepSince: 9}, 4, 4},
		"no retention":     {disk.Compaction{Through: all, KeepSince: all}, 4, 0},
		"bytes":            {disk.Compaction{Through: all, KeepSince: 9, KeepBytes: 1}, 4, 0},
		"snapshot, frames": {disk.Compaction{Through: all, KeepSince: 9}, 1, 0},
		"snapshot, loose":  {disk.Compaction{Through: all, KeepSince: 9}, 3, 3},
		"through, frames":  {disk.Compaction{Through: 1, KeepSince: 9}, 4, 0},
		"through, loose":   {disk.Compaction{Through: 3, KeepSince: 9}, 4, 3},
		"time, frames":     {disk.Compaction{Through: all, KeepSince: 2}, 4, 0},
		"time, loose":      {disk.Compaction{Through: all, KeepSince: 4}, 4, 3},
		"wanted, frames":   {disk.Compaction{Through: all, KeepSince: 9, Wanted: 2, WantedBytes: all}, 4, 0},
		"wanted, loose":    {disk.Compaction{Through: all, KeepSince: 9, Wanted: 4, WantedBytes: all}, 4, 3},
	} {
		n := newNode(t, smallSegment)
		for _, size := range []int{900, 900, 1, 1} {
			n.append(size)
		}
		n.write(disk.Write{Adopt: n.snapshot(1, test.snapshot, 1), Compact: &test.limits})
		for seed := range uint64(2) {
			if state := n.State(); state.Floor.Index != test.floor || state.Last != 4 {
				t.Errorf("%s: want floor %d, got %+v", name, test.floor, state)
			}
			n.expectLog(n.log)
			n.cutPower(seed)
		}
	}
}

func TestTrickleOfWritesStaysBetweenOneAndTwoRetentions(t *testing.T) {
	for _, sizes := range [][]int{{1}, {300}, {1, 1, 1, 1, 600}} {
		for _, retention := range []int64{1, 3, 20} {
			n := newNode(t, 256<<10)
			for step, size := range slices.Repeat(sizes, 100/len(sizes)) {
				n.append(size)
				now := int64(step + 1)
				state := n.write(disk.Write{Adopt: n.snapshot(uint64(now), uint64(now), 1), Compact: olderThan(now - retention)})
				if age := now - int64(state.Floor.Index+1); age > 2*retention+1 || age < min(retention, now-1) {
					t.Fatalf("sizes %v, retention %d: at %d the oldest record's age is %d", sizes, retention, now, age)
				}
				if step%37 == 36 {
					n.cutPower(1)
				}
				n.expectLog(n.log)
			}
		}
	}
}
