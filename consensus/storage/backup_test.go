package storage_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/storage"
)

// backedUp gives a node with a snapshot at index 2 and a log through 6, the end of it in small writes.
func backedUp(t testing.TB, snapshotSize int) *node {
	n := newNode(t, smallSegment)
	for _, size := range []int{900, 900, 900, 900, 1, 1} {
		n.append(size)
	}
	n.write(disk.Write{Cluster: 7, Vote: &disk.Vote{Term: 3, For: 1}, Adopt: n.snapshot(5, 2, snapshotSize)})
	return n
}

func (n *node) backup(through uint64) []byte {
	var backup bytes.Buffer
	check(n.t, n.WriteBackup(&backup, through))
	return backup.Bytes()
}

func TestBackupRestoresSnapshotLogAndTermButNoIdentity(t *testing.T) {
	for _, size := range []int{0, 1<<20 + 7} {
		source := backedUp(t, size)
		for through := range uint64(7) {
			backup, last := source.backup(through), max(through, 2)
			want := storage.BackupInfo{Cluster: 7, Node: source.State().Node, Term: 3, Snapshot: source.State().Snapshot, Last: last}
			if info := must(storage.VerifyBackup(bytes.NewReader(backup))); info != want {
				t.Fatalf("got %+v, want %+v", info, want)
			}
			n := newNode(t, smallSegment)
			check(t, n.LoadBackup(bytes.NewReader(backup)))
			n.cutPower(through)
			state := n.State()
			if state.Cluster != 0 || state.Vote != (disk.Vote{Term: 3}) || state.Commit != last || state.Floor.Index != 2 ||
				!bytes.Equal(must(readSnapshot(n.Store, state.Snapshot.File, 1<<20)), text(5, 0, size)) {
				t.Fatalf("got %+v", state)
			}
			n.expectLog(source.log[:last])
		}
	}
}

func TestBackupIsRefusedWhereItCannotBeWhole(t *testing.T) {
	n := backedUp(t, 10)
	before := n.State()
	if n.WriteBackup(&bytes.Buffer{}, 7) == nil {
		t.Error("backed up past the log")
	}
	if n.LoadBackup(bytes.NewReader(n.backup(6))) == nil || n.State() != before {
		t.Error("restored over data")
	}
}

func TestAnyFlippedBitOrCutInABackupIsRefused(t *testing.T) {
	backup := backedUp(t, 100).backup(6)
	spoilt := [][]byte{append(slices.Clone(backup), 0)}
	for offset := range backup {
		flipped := slices.Clone(backup)
		flipped[offset] ^= 1 << (offset % 8)
		spoilt = append(spoilt, flipped, backup[:offset])
	}
	for i, data := range spoilt {
		if _, err := storage.VerifyBackup(bytes.NewReader(data)); !errors.Is(err, storage.ErrBadBackup) {
			t.Fatalf("case %d: got %v", i, err)
		}
		if i%20 == 0 {
			n := newNode(t, smallSegment)
			blank := n.State()
			if err := n.LoadBackup(bytes.NewReader(data)); !errors.Is(err, storage.ErrBadBackup) {
				t.Fatalf("case %d: got %v", i, err)
			}
			check(t, n.Close())
			if check(t, n.open()); n.State() != blank {
				t.Fatalf("case %d left %+v", i, n.State())
			}
		}
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

func TestSlowBackupOutlivesCompactionAndThenLetsGo(t *testing.T) {
	n := backedUp(t, 100)
	want := n.backup(6)
	var got bytes.Buffer
	check(t, n.WriteBackup(writerFunc(func(data []byte) (int, error) {
		for range 9 {
			n.append(900)
			check(t, n.Prepare())
		}
		n.compact()
		return got.Write(data)
	}), 6))
	if !bytes.Equal(got.Bytes(), want) {
		t.Fatal("the backup changed under compaction")
	}
	check(t, n.Prepare())
	if files := n.files("segment"); len(files) > 6 || n.NeedsPrepare() {
		t.Fatalf("still held: %q", files)
	}
}
