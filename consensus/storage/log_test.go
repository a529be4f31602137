package storage_test

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/record"
	"raftsidecar/consensus/storage"
)

func TestSmallWritesCostOneWriteAndOneSyncAndPackDensely(t *testing.T) {
	n := newRealNode(t, t.TempDir(), 0)
	for range 100 {
		n.write(disk.Write{Records: batch(n.State().Last, 1, 128), Seal: true})
	}
	if held := n.State().LogBytes; held > 100*200*11/10 {
		t.Fatalf("100 records of 200 bytes take %d", held)
	}
	n = newNode(t, smallSegment)
	for range 100 {
		before := n.device.Operations()
		if n.append(10); n.device.Operations() != before+2 {
			t.Fatalf("a write took %d operations", n.device.Operations()-before)
		}
		if n.NeedsPrepare() {
			check(t, n.Prepare())
		}
	}
}

func TestWriteThatBreaksTheContractChangesNothing(t *testing.T) {
	n := newNode(t, smallSegment)
	before := n.write(disk.Write{Records: batch(0, 1, 900, 900, 900), Commit: 2})
	wrongSum := n.snapshot(1, 2, 100)
	wrongSum.Checksum++
	for name, w := range map[string]disk.Write{
		"gap":                    {Records: batch(4, 1, 1)},
		"malformed":              {Records: []record.Record{batch(3, 1, 9)[0][:75]}},
		"cut of committed":       {CutFrom: 2},
		"unwritten snapshot":     {Adopt: describe(9, 2, nil)},
		"wrong checksum":         {Adopt: wrongSum},
		"snapshot past the log":  {Adopt: n.snapshot(2, 4, 1)},
		"install that goes back": {Install: n.snapshot(3, 1, 1)},
	} {
		if state, err := n.Write(&w); err == nil || state != before {
			t.Errorf("%s: got %v and %+v", name, err, state)
		}
	}
}

func TestLargestRecordFitsInSmallSegments(t *testing.T) {
	dir := t.TempDir()
	n := newRealNode(t, dir, 64<<10)
	n.append(1, record.MaxSize-record.HeaderSize, 1)
	n.append(1)
	check(t, n.Close())
	newRealNode(t, dir, 64<<10).expectLog(n.log)
}

func TestReadOfAFewRecordsSkipsTheRestOfALargeWrite(t *testing.T) {
	n := newNode(t, 16<<20)
	n.append(slices.Repeat([]int{1000}, 8000)...)
	for _, maxBytes := range []int{1, 300 << 10} {
		before := n.device.BytesRead()
		result := n.Run(disk.Job{Kind: disk.ReadLog, From: 4000, Through: 8000, Span: record.Always(), MaxBytes: maxBytes})
		read, given := int(n.device.BytesRead()-before), len(result.Records)*1072
		if given == 0 || given > max(maxBytes, 1072) || read > given+128<<10 || !same(result.Records, n.log[3999:result.Through]) {
			t.Fatalf("read %d bytes to give %d of %d: %v", read, given, maxBytes, result.Err)
		}
	}
}

func TestReplayOfAnHourReadsUnderTwoPercentOfAMonth(t *testing.T) {
	const readings, perRecord, hour, month = 1_000_000, 100, 3_600_000, 30 * 24 * 3_600_000
	n, random := newNode(t, 16<<20), rand.New(rand.NewPCG(1, 5))
	for first := int64(0); first < readings; first += perRecord {
		fields := record.Fields{Count: perRecord, Body: make([]byte, 24*perRecord)}
		for reading := first; reading < first+perRecord; reading++ {
			time := reading * (month / readings)
			if reading == 1234 {
				time += 1200 * month
			} else if random.IntN(100) == 0 {
				time -= random.Int64N(2 * hour)
			}
			fields.EventTimes = append(fields.EventTimes, time)
		}
		n.log = append(n.log, place(uint64(first), 1, fields))
	}
	for records := range slices.Chunk(n.log, 500) {
		must(n.Write(&disk.Write{Records: records}))
	}
	span := record.Span{Low: month / 2, High: month/2 + hour}
	want := slices.DeleteFunc(n.log, func(r record.Record) bool { return !span.Overlaps(r.Span()) })
	for range 2 { // with the index that the writes built, and the one that a start builds
		before := n.device.BytesRead()
		got := must(readLog(n.Store, 1, readings, span, 1<<20))
		if read := uint64(n.device.BytesRead() - before); !same(got, want) || len(got) < 14 || read > n.State().LogBytes/50 {
			t.Fatalf("read %d of %d bytes for %d of %d records", read, n.State().LogBytes, len(got), len(want))
		}
		check(t, n.open())
	}
}

func TestCompactionKeepsWhatEachLimitAsks(t *testing.T) {
	const all, segment = math.MaxInt64, 3 << 10 // three records a segment
	for name, test := range map[string]struct {
		limits disk.Compaction
		floor  uint64
	}{
		"the snapshot":    {disk.Compaction{Through: all, KeepSince: all}, 12},
		"through":         {disk.Compaction{Through: 8, KeepSince: all}, 6},
		"bytes":           {disk.Compaction{Through: all, KeepSince: all, KeepBytes: 3*segment + 1}, 6},
		"time":            {disk.Compaction{Through: all, KeepSince: 9}, 6},
		"wanted":          {disk.Compaction{Through: all, KeepSince: all, Wanted: 6, WantedBytes: all}, 3},
		"too much wanted": {disk.Compaction{Through: all, KeepSince: all, Wanted: 1, WantedBytes: 3 * segment}, 9},
	} {
		n := newNode(t, smallSegment)
		for range 18 {
			n.append(900)
		}
		state := n.write(disk.Write{Adopt: n.snapshot(1, 14, 1), Compact: &test.limits})
		if _, err := readLog(n.Store, test.floor, 18, record.Always(), 1); state.Floor.Index != test.floor || !errors.Is(err, disk.ErrGone) {
			t.Errorf("%s: the floor is %d, not %d; a read below gave %v", name, state.Floor.Index, test.floor, err)
		}
		n.expectLog(n.log)
	}
}

// compact snapshots the whole log and discards what it can.
func (n *node) compact() {
	n.t.Helper()
	before := n.State()
	n.write(disk.Write{Adopt: n.snapshot(before.Snapshot.File+1, before.Last, 100), Compact: everything()})
	check(n.t, n.Run(disk.Job{Kind: disk.RemoveSnapshot, File: before.Snapshot.File}).Err)
}

func TestSegmentsAreRecycledAndTheirOldFramesStayDead(t *testing.T) {
	for _, prepare := range []bool{true, false} {
		n := newNode(t, smallSegment)
		for round := range 200 {
			n.append(900)
			if round%9 == 8 {
				n.compact()
			}
			if prepare && n.NeedsPrepare() {
				check(t, n.Prepare())
			}
			restarted := n.fork()
			check(t, restarted.open())
			restarted.expectLog(n.log)
		}
		if files := n.files("segment"); files[len(files)-1] > "segment-0000000006.log" {
			t.Fatalf("files were not reused: %q", files)
		}
	}
}

func TestStartDeletesStrayFilesOfOursOnly(t *testing.T) {
	n := newNode(t, smallSegment)
	n.write(disk.Write{Install: n.snapshot(1, 5, 10)})
	n.device.WriteFile("000001.log", nil)
	want := n.files("")
	n.snapshot(2, 5, 10)
	n.device.WriteFile("segment-0000000099.log", nil)
	if check(t, n.open()); !slices.Equal(n.files(""), want) {
		t.Fatalf("got %q, want %q", n.files(""), want)
	}
	if _, err := readSnapshot(n.Store, 2, 1); !errors.Is(err, disk.ErrGone) {
		t.Fatalf("got %v", err)
	}
}

func TestSnapshotReadsBackInAnyChunks(t *testing.T) {
	n := newNode(t, smallSegment)
	for _, size := range []int{0, 1, 32<<10 - 1, 32 << 10, 32<<10 + 1, 2<<20 + 5} {
		for _, chunk := range []int{9973, 32 << 10, 4 << 20} {
			content := text(1, 1, size)
			check(t, writeSnapshot(n.Store, 1, content, chunk))
			if !bytes.Equal(must(readSnapshot(n.Store, 1, chunk+1)), content) {
				t.Fatalf("%d bytes in chunks of %d came back changed", size, chunk)
			}
		}
	}
}

func TestReadsBackupsAndPrepareRunBesideWrites(t *testing.T) {
	const last = 600
	sizeOf := func(index uint64) int { return []int{20, 20, 9000}[index%3] }
	n := newRealNode(t, t.TempDir(), 64<<10)
	var group sync.WaitGroup
	wakers := make([]chan struct{}, 0, 3)
	beside := func(work func(state disk.State) error) {
		wake := make(chan struct{}, 1)
		wakers = append(wakers, wake)
		group.Go(func() {
			for range wake {
				if err := work(n.State()); err != nil && !errors.Is(err, disk.ErrGone) {
					t.Error(err)
				}
			}
		})
	}
	beside(func(disk.State) error { return n.Prepare() })
	beside(func(state disk.State) error {
		records, err := readLog(n.Store, state.Floor.Index+1, state.Last, record.Always(), 30_000)
		for i, r := range records {
			if after := state.Floor.Index + uint64(i); !bytes.Equal(r, batch(after, 1, sizeOf(after))[0]) {
				return errors.New("a read gave the wrong record")
			}
		}
		_, snapshotErr := readSnapshot(n.Store, state.Snapshot.File, 1000)
		return errors.Join(err, snapshotErr)
	})
	beside(func(state disk.State) error {
		var backup bytes.Buffer
		if err := n.WriteBackup(&backup, state.Last); err != nil {
			return err
		}
		_, err := storage.VerifyBackup(&backup)
		return err
	})
	defer group.Wait()
	for _, wake := range wakers {
		defer close(wake)
	}
	for after := range uint64(last) {
		if n.append(sizeOf(after)); after%50 == 49 {
			n.compact()
		}
		select {
		case wakers[after/2%3] <- struct{}{}:
		default:
		}
	}
}
