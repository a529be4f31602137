package storage_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/record"
	"raftsidecar/consensus/storage"
)

// filledDir gives a stopped node's directory with votes, a snapshot, a compacted log and a cut.
func filledDir(t *testing.T, parent string) (dir string, state disk.State, log []record.Record) {
	dir = filepath.Join(parent, "nested", "data")
	n := newRealNode(t, dir, 64<<10)
	n.write(disk.Write{Cluster: 7, Vote: &disk.Vote{Term: 1, For: 1}})
	for range 20 {
		n.append(10, 9000)
	}
	n.write(disk.Write{Adopt: n.snapshot(3, 20, 100_000), Compact: everything()})
	check(t, n.Prepare())
	n.write(disk.Write{Vote: &disk.Vote{Term: 2, For: 5}, CutFrom: 38, Records: batch(37, 2, 5), Commit: 30})
	n.expectLog(n.log)
	check(t, n.Close())
	return dir, n.State(), n.log
}

func contents(dir string) map[string]string {
	files := map[string]string{}
	for _, entry := range must(os.ReadDir(dir)) {
		files[entry.Name()] = string(must(os.ReadFile(filepath.Join(dir, entry.Name()))))
	}
	return files
}

func TestRealDirectorySurvivesARestart(t *testing.T) {
	parents := []string{t.TempDir()}
	if memory, err := os.MkdirTemp("/dev/shm", "raftsidecar"); err == nil { //nolint:usetesting // it must be on tmpfs
		defer func() { check(t, os.RemoveAll(memory)) }()
		parents = append(parents, memory)
	}
	for _, parent := range parents {
		dir, state, log := filledDir(t, parent)
		n := newRealNode(t, dir, 64<<10)
		if n.State() != state || state.Floor.Index == 0 {
			t.Fatalf("state is %+v, was %+v", n.State(), state)
		}
		n.expectLog(log)
		if !bytes.Equal(must(readSnapshot(n.Store, 3, 7777)), text(3, 0, 100_000)) {
			t.Fatal("the snapshot changed")
		}
		check(t, n.Close())
	}
}

func TestDirectoryAndFilesArePrivate(t *testing.T) {
	premade := filepath.Join(t.TempDir(), "premade")
	check(t, os.Mkdir(premade, 0o755))
	newRealNode(t, premade, 0)
	made, _, _ := filledDir(t, t.TempDir())
	for _, path := range append(must(filepath.Glob(made+"/*")), made, premade) {
		if mode := must(os.Stat(path)).Mode(); mode&0o077 != 0 {
			t.Errorf("%s has mode %v", path, mode)
		}
	}
}

func TestDirectoryInUseIsRefusedByName(t *testing.T) {
	dir := t.TempDir()
	n := newRealNode(t, dir, 0)
	_, opened := storage.OpenDir(dir, options(0))
	_, verified := storage.Verify(dir)
	_, moved := storage.MoveAside(dir)
	for _, err := range []error{opened, verified, moved} {
		if !errors.Is(err, storage.ErrLocked) || !strings.Contains(err.Error(), dir) {
			t.Errorf("got %v", err)
		}
	}
	check(t, n.Close())
	newRealNode(t, dir, 0)
}

func TestVerifyChangesNothing(t *testing.T) {
	dir, state, _ := filledDir(t, t.TempDir())
	before := contents(dir)
	if got := must(storage.Verify(dir)); got != state {
		t.Fatalf("got %+v, want %+v", got, state)
	}
	for name, data := range contents(dir) {
		if before[name] != data {
			t.Errorf("%s changed", name)
		}
	}
	empty := t.TempDir()
	if _, err := storage.Verify(empty); !errors.Is(err, storage.ErrNoData) || len(contents(empty)) != 0 {
		t.Fatalf("got %v", err)
	}
}

func TestLostDatabaseIsDamageAndResetGivesANewNode(t *testing.T) {
	for name, spoil := range map[string]func(path string) error{
		"missing":   os.Remove,
		"empty":     func(path string) error { return os.Truncate(path, 0) },
		"truncated": func(path string) error { return os.Truncate(path, 8192) },
		"zeroed":    func(path string) error { return os.WriteFile(path, make([]byte, 256<<10), 0o600) },
		"data pages zeroed": func(path string) error {
			data := must(os.ReadFile(path))
			clear(data[2*os.Getpagesize():])
			return os.WriteFile(path, data, 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir, _, _ := filledDir(t, t.TempDir())
			check(t, spoil(filepath.Join(dir, "state.db")))
			check(t, os.WriteFile(filepath.Join(dir, "notes.log"), []byte("not ours"), 0o600))
			before := contents(dir)
			for range 2 {
				_, err := storage.OpenDir(dir, options(0))
				expectDamage(t, err, filepath.Join(dir, "state.db"))
			}
			aside := contents(must(storage.MoveAside(dir)))
			for name, data := range before {
				if moved, ok := aside[name]; ok == (name == "notes.log") || ok && moved != data {
					t.Errorf("%s was not dealt with rightly", name)
				}
			}
			if again := must(storage.MoveAside(dir)); again != "" {
				t.Errorf("moved nothing to %s", again)
			}
			if state := newRealNode(t, dir, 0).State(); state != (disk.State{Node: state.Node}) {
				t.Fatalf("not blank: %+v", state)
			}
		})
	}
}

func TestFlippedBitInTheDatabaseNeverGivesAnEarlierVote(t *testing.T) {
	dir := t.TempDir()
	n := newRealNode(t, dir, smallSegment)
	for term := range uint64(4) {
		n.write(disk.Write{Vote: &disk.Vote{Term: term + 1, For: 9}})
	}
	// The copy is taken while the store is open, since Close would save the last vote once more.
	copied := t.TempDir()
	for name, data := range contents(dir) {
		check(t, os.WriteFile(filepath.Join(copied, name), []byte(data), 0o600))
	}
	file := must(os.OpenFile(filepath.Join(copied, "state.db"), os.O_RDWR, 0))
	defer func() { check(t, file.Close()) }()
	data, refused := must(os.ReadFile(file.Name())), 0
	for offset, value := range data[:8*os.Getpagesize()] {
		inPage := offset % os.Getpagesize()
		if inPage >= 96 && value == 0 {
			continue
		}
		for _, bit := range []byte{1, 1 << (1 + offset%7)} {
			must(file.WriteAt([]byte{value ^ bit}, int64(offset)))
			if state, err := storage.Verify(copied); err != nil {
				expectDamage(t, err, "state.db")
				refused++
			} else if state != n.State() {
				t.Fatalf("byte %d: got %+v, want %+v", offset, state, n.State())
			}
		}
		must(file.WriteAt([]byte{value}, int64(offset)))
	}
	if refused == 0 {
		t.Fatal("no flip reached the value")
	}
}

func TestSmallWriteAllocatesNothing(t *testing.T) {
	n := newRealNode(t, t.TempDir(), 0)
	w := disk.Write{Records: batch(0, 1, 128)}
	write := func() {
		w.Records[0].Place(record.Position{Index: w.Commit}, 1, 0, false)
		w.Commit = must(n.Write(&w)).Last
	}
	many := func() {
		for range 50 {
			write()
		}
	}
	if allocations := testing.AllocsPerRun(1, many); allocations != 0 {
		t.Fatalf("%v allocations in 50 writes", allocations)
	}
}
