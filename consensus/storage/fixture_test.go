package storage_test

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"raftsidecar/consensus/disk"
)

// The fixture is a directory as kill -9 left it, with a backup of it. Never write it anew: every later
// version must open it, and a new format adds a fixture of its own.
func TestFilesOfFormatOneStillOpen(t *testing.T) {
	archive, dir := must(zip.OpenReader("testdata/format-1.zip")), t.TempDir()
	check(t, os.CopyFS(dir, archive))
	check(t, archive.Close())
	log := slices.Concat(batch(0, 1, slices.Repeat([]int{9000}, 18)...), batch(18, 2, 9000, 10))

	opened, restored := newRealNode(t, dir, 0), newRealNode(t, t.TempDir(), 0)
	if state := opened.State(); state.Cluster != 7 || state.Vote != (disk.Vote{Term: 2, For: 5}) || state.Floor.Index != 8 {
		t.Fatalf("got %+v", state)
	}
	check(t, restored.LoadBackup(bytes.NewReader(must(os.ReadFile(filepath.Join(dir, "backup"))))))
	for _, n := range []*node{opened, restored} {
		n.expectLog(log)
		state := n.State()
		if state.Commit != 20 || state.Snapshot.Index != 10 ||
			!bytes.Equal(must(readSnapshot(n.Store, state.Snapshot.File, 1<<20)), text(3, 0, 40_000)) {
			t.Fatalf("got %+v", state)
		}
	}
}
