package storage_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/record"
	"raftsidecar/consensus/storage"
	"raftsidecar/consensus/storage/memfs"
)

const headerSize = 48

func (n *node) cutPower(seed uint64) {
	n.t.Helper()
	n.device.Crash(rand.New(rand.NewPCG(seed, 0)))
	check(n.t, n.open())
}

func (n *node) zero(name string, from, to int) {
	data := n.device.ReadFile(name)
	clear(data[from:min(to, len(data))])
	n.device.WriteFile(name, data)
}

func TestAcknowledgedCommandSurvivesAPowerCut(t *testing.T) {
	n := newNode(t, smallSegment)
	for round := range 60 {
		n.append(round * round)
		n.cutPower(uint64(round))
		n.expectLog(n.log)
		if len(n.reports) > 0 {
			t.Fatalf("nothing was torn, but: %q", n.reports)
		}
	}
}

func TestTermAndVoteSurviveAPowerCut(t *testing.T) {
	n := newNode(t, smallSegment)
	for round, vote := range []disk.Vote{{Term: 1, For: 4}, {Term: 2}, {Term: 2, For: 5}, {Term: 3, For: 5}, {Term: 9}, {Term: 9, For: 4}} {
		want := n.write(disk.Write{Cluster: 7, Vote: &vote})
		if n.cutPower(uint64(round)); n.State() != want || want.Vote != vote {
			t.Fatalf("got %+v, want %+v with %+v", n.State(), want, vote)
		}
	}
}

func TestHalfDoneLastWriteIsSavedAsideAndOnlyItGoes(t *testing.T) {
	for name, lost := range map[string][2]int{"start": {-headerSize, 400}, "middle": {2000, 2500}, "end": {3000, 7000}} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, 16<<10)
			n.append(1000)
			n.append(2000, 2000, 2000)
			file, offset := n.locate(n.log[1])
			n.zero(file, offset+lost[0], offset+lost[1])
			check(t, n.open())
			n.expectLog(n.log[:1])
			saved := n.files("torn")
			if len(saved) != 1 || len(n.reports) != 1 || !strings.Contains(n.reports[0], saved[0]) ||
				!bytes.Contains(n.device.ReadFile(saved[0]), n.log[1][500:1500]) {
				t.Fatalf("saved %q, reported %q", saved, n.reports)
			}
			if check(t, n.open()); len(n.reports) != 0 {
				t.Fatalf("reported again: %q", n.reports)
			}
		})
	}
}

func TestHalfDoneSmallWriteLeavesTheOnesBefore(t *testing.T) {
	n := newNode(t, smallSegment)
	n.append(10)
	n.append(10)
	file, offset := n.locate(n.log[1])
	n.zero(file, offset+20, offset+memfs.SectorSize)
	check(t, n.open())
	n.expectLog(n.log[:1])
	if len(n.reports) != 1 {
		t.Fatalf("reported %q", n.reports)
	}
}

func TestFlippedBitInASealedLogIsDamageOrHarmless(t *testing.T) {
	for name, stop := range map[string]func(*node){
		"sealed": func(n *node) { n.write(disk.Write{Seal: true}) },
		"closed": func(n *node) { check(t, n.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			whole := newNode(t, smallSegment)
			for _, size := range []int{1, 1, 700, 900, 1, 900, 600, 1, 1} {
				whole.append(size)
				check(t, whole.Prepare())
			}
			stop(whole)
			refused := 0
			for _, file := range whole.files("segment") {
				for offset := range whole.device.ReadFile(file) {
					n := whole.fork()
					n.device.FlipBit(file, 8*offset+offset%8)
					if err := n.open(); err != nil {
						expectDamage(t, err, file)
						refused++
					} else {
						n.expectLog(whole.log)
					}
				}
			}
			if refused < 3100 {
				t.Fatalf("only %d flips were damage", refused)
			}
		})
	}
}

func TestBadFrameAtTheEndOfASegmentIsDamageOnceTheNextHasOne(t *testing.T) {
	n := newNode(t, smallSegment)
	n.append(1200)
	check(t, n.Prepare())
	n.append(1200)
	n.append(1200)
	file, offset := n.locate(n.log[1])
	n.zero(file, offset-headerSize, smallSegment)
	expectDamage(t, n.open(), file)
}

func TestLosingBothCopiesOfSmallWritesIsDamage(t *testing.T) {
	n := newNode(t, smallSegment)
	n.write(disk.Write{Records: batch(0, 1, 20), Seal: true})
	for range 2 {
		file, offset := n.locate(n.log[0])
		n.device.FlipBit(file, 8*(offset+80))
	}
	expectDamage(t, n.open(), "segment")
}

func TestBitFlippedWhileRunningIsNeverServed(t *testing.T) {
	n := newNode(t, smallSegment)
	n.append(900)
	n.write(disk.Write{Adopt: n.snapshot(1, 1, 70_000)})
	file, offset := n.locate(n.log[0])
	n.device.FlipBit(file, 8*(offset+500))
	_, err := wholeLog(n.Store)
	expectDamage(t, err, file)
	file = n.files("snapshot")[0]
	n.device.FlipBit(file, 8*69_000)
	_, err = readSnapshot(n.Store, 1, 1000)
	expectDamage(t, err, file)
	expectDamage(t, n.WriteBackup(&bytes.Buffer{}, 1), file)
}

func TestFlippedBitInASnapshotIsDamage(t *testing.T) {
	whole := newNode(t, smallSegment)
	whole.write(disk.Write{Install: whole.snapshot(1, 5, 33_000)})
	file := whole.files("snapshot")[0]
	for offset := range whole.device.ReadFile(file) {
		if offset < 100 || offset > 32_700 {
			n := whole.fork()
			n.device.FlipBit(file, 8*offset+offset%8)
			expectDamage(t, n.open(), file)
		}
	}
}

func TestMissingOrShortenedFileIsDamage(t *testing.T) {
	whole := newNode(t, smallSegment)
	for range 8 {
		whole.append(900)
		check(t, whole.Prepare())
	}
	whole.write(disk.Write{Adopt: whole.snapshot(1, 2, 5000)})
	for _, file := range whole.files("") {
		n := whole.fork()
		check(t, n.device.Remove(file))
		expectDamage(t, n.open(), file)
		n = whole.fork()
		n.device.WriteFile(file, n.device.ReadFile(file)[:1024])
		expectDamage(t, n.open(), file)
	}
}

func TestLogShorterThanTheStoredCommitIsDamage(t *testing.T) {
	n := newNode(t, smallSegment)
	n.append(500)
	n.write(disk.Write{Records: batch(1, 1, 500), Commit: 2})
	n.write(disk.Write{Vote: &disk.Vote{Term: 2}})
	file, offset := n.locate(n.log[1])
	n.zero(file, offset-headerSize, smallSegment)
	expectDamage(t, n.open(), file)
}

func TestFullDiskAcknowledgesNothingAndWritesResume(t *testing.T) {
	n := newNode(t, smallSegment)
	n.device.SetCapacity(5 * smallSegment)
	snapshot := n.snapshot(1, 6, 10)
	var refused disk.Write
	for {
		before := n.State()
		refused = disk.Write{Vote: &disk.Vote{Term: before.Last + 1}, Records: batch(before.Last, 1, 900)}
		if state, err := n.Write(&refused); err != nil {
			if !errors.Is(err, disk.ErrNoSpace) || state != before {
				t.Fatalf("got %v and %+v", err, state)
			}
			break
		}
		n.log = append(n.log, refused.Records...)
	}
	if err := n.Prepare(); !errors.Is(err, disk.ErrNoSpace) || n.NeedsPrepare() {
		t.Fatalf("Prepare gave %v", err)
	}
	if err := writeSnapshot(n.Store, 2, make([]byte, 9000), 1000); !errors.Is(err, disk.ErrNoSpace) {
		t.Fatalf("a snapshot gave %v", err)
	}
	n.cutPower(1)
	n.expectLog(n.log)
	n.write(disk.Write{Seal: true, Commit: 6, Adopt: n.snapshot(1, snapshot.Index, 10), Compact: everything()})
	n.write(refused)
	n.cutPower(2)
	n.expectLog(n.log)
}

func TestCutRecordsStayCutAfterACrash(t *testing.T) {
	for cut := uint64(1); cut <= 12; cut++ {
		n := newNode(t, smallSegment)
		for _, size := range []int{900, 900, 900, 1} {
			n.append(size, size, 1)
		}
		n.write(disk.Write{CutFrom: cut})
		n.cutPower(cut)
		n.expectLog(n.log)
		n.term = 2
		n.append(900)
		n.cutPower(cut)
		n.expectLog(n.log)
	}
}

func TestSnapshotOnAConflictingLogDiscardsIt(t *testing.T) {
	n := newNode(t, smallSegment)
	n.append(900, 900, 900, 1)
	snapshot := n.snapshot(1, 2, 10)
	n.write(disk.Write{Install: snapshot})
	n.cutPower(1)
	want := disk.State{Node: n.State().Node, Floor: disk.Floor{Index: 2, Term: 1, HighTime: 2}, Snapshot: *snapshot, Last: 2, Commit: 2}
	if n.State() != want {
		t.Fatalf("got %+v", n.State())
	}
}

func TestCommandThatImitatesFramesIsOnlyACommand(t *testing.T) {
	// A twin has the same salts, so these are the very frames that the node could write later.
	twin := newNode(t, 64<<10)
	for range 4 {
		twin.append(400)
	}
	frames := twin.device.ReadFile(twin.files("segment")[0])[memfs.SectorSize:][:8*memfs.SectorSize]
	n := newNode(t, 64<<10)
	body := slices.Concat(make([]byte, memfs.SectorSize-headerSize-record.HeaderSize), frames)
	n.write(disk.Write{Records: []record.Record{place(0, 1, record.Fields{Body: body})}})
	n.zero(n.files("segment")[0], memfs.SectorSize, 2*memfs.SectorSize)
	check(t, n.open())
	n.expectLog(nil)
}

func TestNewerFormatIsNotCalledDamage(t *testing.T) {
	later := func(data []byte) []byte {
		data[8]++
		binary.LittleEndian.PutUint32(data[12:], crc32.Checksum(data[:12], crc32.MakeTable(crc32.Castagnoli)))
		return data
	}
	n := newNode(t, smallSegment)
	var backup bytes.Buffer
	check(t, n.WriteBackup(&backup, 0))
	_, verified := storage.VerifyBackup(bytes.NewReader(later(backup.Bytes())))
	check(t, n.device.Save(later(must(n.device.Load()))))
	for _, err := range []error{verified, n.open()} {
		if version := new(storage.VersionError); !errors.As(err, &version) || version.Version != 2 {
			t.Errorf("got %v", err)
		}
	}
}
