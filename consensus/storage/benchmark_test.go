package storage_test

import (
	"fmt"
	"slices"
	"testing"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/record"
	"raftsidecar/consensus/storage"
)

// BenchmarkWrite writes as the daemon does: Prepare in the background, and compaction every 64 MiB.
func BenchmarkWrite(b *testing.B) {
	for _, count := range []int{1, 50, 1000} {
		b.Run(fmt.Sprintf("%dx128B", count), func(b *testing.B) {
			n := newRealNode(b, b.TempDir(), 16<<20)
			wake, done := make(chan struct{}, 1), make(chan error)
			go func() {
				var err error
				for range wake {
					err = n.Prepare()
				}
				done <- err
			}()
			w := disk.Write{Records: batch(0, 1, slices.Repeat([]int{128}, count)...)}
			b.SetBytes(int64(count * len(w.Records[0])))
			for b.Loop() {
				for i, r := range w.Records {
					r.Place(record.Position{Index: w.Commit + uint64(i)}, 1, 0, false)
				}
				state := must(n.Write(&w))
				if w.Commit = state.Last; state.LogBytes > 64<<20 {
					n.compact()
				}
				if len(wake) == 0 && n.NeedsPrepare() {
					wake <- struct{}{}
				}
			}
			close(wake)
			check(b, <-done)
		})
	}
}

func BenchmarkFirstStart(b *testing.B) {
	for b.Loop() {
		check(b, must(storage.OpenDir(b.TempDir(), options(16<<20))).Close())
	}
}

func BenchmarkRestart(b *testing.B) {
	dir := b.TempDir()
	n := newRealNode(b, dir, 16<<20)
	for n.State().LogBytes < 128<<20 {
		must(n.Write(&disk.Write{Records: batch(n.State().Last, 1, slices.Repeat([]int{128}, 5000)...)}))
	}
	check(b, n.Close())
	b.SetBytes(int64(n.State().LogBytes))
	for b.Loop() {
		check(b, must(storage.OpenDir(dir, options(16<<20))).Close())
	}
}
