package storage_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/storage"
	"raftsidecar/consensus/storage/memfs"
)

func (n *node) garble(name string, from, to int) {
	data := n.device.ReadFile(name)
	_, _ = rand.NewChaCha8([32]byte{byte(from / memfs.SectorSize)}).Read(data[from:to])
	n.device.WriteFile(name, data)
}

// expectAllOrDamage zeroes, and then garbles, every run of sectors in every segment.
func expectAllOrDamage(t *testing.T, whole *node) {
	t.Helper()
	sealed := whole.State().Last
	for _, file := range whole.files("segment") {
		size := len(whole.device.ReadFile(file))
		for from := 0; from < size; from += memfs.SectorSize {
			for to := from + memfs.SectorSize; to <= size; to += memfs.SectorSize {
				for _, spoil := range []func(*node, string, int, int){(*node).zero, (*node).garble} {
					n := whole.fork()
					spoil(n, file, from, to)
					if err := n.open(); err != nil {
						expectDamage(t, err, "segment")
						continue
					}
					if last := n.State().Last; last != sealed {
						t.Fatalf("with bytes %d to %d of %s spoilt, the log ends at %d, not %d", from, to, file, last, sealed)
					}
					n.expectLog(whole.log)
				}
			}
		}
	}
}

func TestSpoiltRunOfSectorsInASealedLogIsDamageOrHarmless(t *testing.T) {
	for name, sizes := range map[string][]int{
		"one small write":       {1},
		"two small writes":      {1, 1},
		"frames last":           {900, 900},
		"frames after a slot":   {1, 900, 900},
		"a slot after frames":   {900, 900, 1},
		"a frame after a roll":  {900, 900, 900, 1, 900},
		"slots after a roll":    {900, 900, 900, 900, 1, 1},
		"a spare that grew":     {900, 5000},
		"a file that is reused": {900, 900, 900, 900, -1, 900, 900, 900, 900, 900, 900, 1},
	} {
		for _, prepare := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " ", prepare), func(t *testing.T) {
				n := newNode(t, smallSegment)
				for _, size := range sizes {
					if size < 0 {
						n.compact()
					} else {
						n.append(size)
					}
					if prepare {
						check(t, n.Prepare())
					}
				}
				n.write(disk.Write{Seal: true})
				expectAllOrDamage(t, n)
			})
		}
	}
}

func TestSpoiltRunOfSectorsAfterRandomWorkIsDamageOrHarmless(t *testing.T) {
	for seed := range *seeds / 10 {
		r := &run{node: newNode(t, smallSegment), random: rand.New(rand.NewPCG(seed, 6)), possible: []model{{}}}
		for range 12 {
			if check(t, r.step()); r.random.IntN(6) == 0 {
				r.recover()
			}
		}
		check(t, r.do(disk.Write{Seal: true}))
		r.log = r.possible[0].log
		expectAllOrDamage(t, r.node)
	}
}

func TestSealedCommandsSurviveTheLossOfEitherEndOfARealFile(t *testing.T) {
	source := t.TempDir()
	whole := newRealNode(t, source, 0)
	for range 10 {
		whole.append(10)
	}
	whole.write(disk.Write{Seal: true})
	const size, lost = 256 << 10, 8 << 10
	for _, test := range []struct{ from, to int }{{0, lost}, {size - lost, size}, {0, size}} {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS(source)))
		file := must(filepath.Glob(filepath.Join(dir, "segment-*")))[0]
		data := must(os.ReadFile(file))
		clear(data[test.from:test.to])
		check(t, os.WriteFile(file, data, 0o600))
		if test.to-test.from == len(data) {
			_, err := storage.OpenDir(dir, options(0))
			expectDamage(t, err, filepath.Base(file))
		} else {
			newRealNode(t, dir, 0).expectLog(whole.log)
		}
	}
}

func TestZeroedSlotWithAnUnsealedWriteIsReportedOnce(t *testing.T) {
	n := newNode(t, smallSegment)
	for range 3 { // each start must mend the slot, or the next loss would be the second
		n.append(10)
		n.append(10)
		file, offset := n.locate(n.log[len(n.log)-1])
		offset -= offset % memfs.SectorSize
		n.zero(file, offset, offset+memfs.SectorSize)
		n.log = n.log[:len(n.log)-1]
		if check(t, n.open()); len(n.reports) != 1 {
			t.Fatalf("reported %q", n.reports)
		}
		if check(t, n.open()); len(n.reports) != 0 {
			t.Fatalf("reported again: %q", n.reports)
		}
		n.expectLog(n.log)
		n.term++
	}
}

func TestSlotsLostAfterAShutdownAreMended(t *testing.T) {
	n := newNode(t, smallSegment)
	n.append(10)
	check(t, n.Close())
	file := n.files("segment")[0]
	n.zero(file, 0, memfs.SectorSize)
	n.zero(file, smallSegment-memfs.SectorSize, smallSegment)
	check(t, n.open())
	n.cutPower(1)
	n.expectLog(n.log)
}
