package storage_test

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"
	"testing"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
	"raftsidecar/consensus/storage"
	"raftsidecar/consensus/storage/memfs"
)

const smallSegment = 4 << 10

func options(segmentSize int64) storage.Options {
	id := quorum.ID(0)
	return storage.Options{SegmentSize: segmentSize, NewID: func() quorum.ID { id += 0x9e3779b97f4a7c15; return id }}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// node is a store on a disk in memory, and the records that were written to it.
type node struct {
	*storage.Store
	t           testing.TB
	device      *memfs.Disk
	segmentSize int64
	reports     []string
	term        uint64
	log         []record.Record
}

func newNode(t testing.TB, segmentSize int64) *node {
	n := &node{t: t, device: memfs.New(), segmentSize: segmentSize, term: 1}
	check(t, n.open())
	return n
}

func newRealNode(t testing.TB, dir string, segmentSize int64) *node {
	store, err := storage.OpenDir(dir, options(segmentSize))
	check(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return &node{Store: store, t: t, term: 1}
}

// open starts the store again as after kill -9.
func (n *node) open() (err error) {
	n.device.Restart()
	settings := options(n.segmentSize)
	n.reports = nil
	settings.Report = func(message string) { n.reports = append(n.reports, message) }
	n.Store, err = storage.Open(n.device, n.device, settings)
	return err
}

func (n *node) fork() *node {
	return &node{t: n.t, device: n.device.Clone(), segmentSize: n.segmentSize, term: n.term, log: slices.Clone(n.log)}
}

func place(after, term uint64, fields record.Fields) record.Record {
	fields.Kind = record.Commands
	r := record.New(fields)
	r.Place(record.Position{Index: after}, term, int64(after+1), false)
	return r
}

// text gives bytes that are found nowhere else.
func text(index, term uint64, size int) []byte {
	label := fmt.Appendf(nil, "<%d/%d>", index, term)
	return bytes.Repeat(label, size/len(label)+1)[:size]
}

func batch(after, term uint64, sizes ...int) (records []record.Record) {
	for _, size := range sizes {
		records = append(records, place(after, term, record.Fields{Body: text(after+1, term, size)}))
		after++
	}
	return records
}

func (n *node) write(w disk.Write) disk.State {
	n.t.Helper()
	state, err := n.Write(&w)
	check(n.t, err)
	n.log = slices.DeleteFunc(n.log, func(r record.Record) bool {
		return w.Install != nil || w.CutFrom != 0 && r.Index() >= w.CutFrom
	})
	n.log = append(n.log, w.Records...)
	return state
}

// append makes one Write with a record for each size.
func (n *node) append(sizes ...int) {
	n.t.Helper()
	n.write(disk.Write{Records: batch(n.State().Last, n.term, sizes...)})
}

func describe(file, index uint64, content []byte) *disk.Snapshot {
	return &disk.Snapshot{
		File: file, Index: index, Term: 1, HighTime: int64(index), Size: uint64(len(content)),
		Checksum: crc32.Checksum(content, crc32.MakeTable(crc32.Castagnoli)),
	}
}

func writeSnapshot(store *storage.Store, file uint64, content []byte, chunk int) error {
	for offset := 0; ; offset += chunk {
		end := min(offset+chunk, len(content))
		job := disk.Job{Kind: disk.WriteSnapshot, File: file, Offset: uint64(offset), Data: content[offset:end], Finish: end == len(content)}
		if err := store.Run(job).Err; err != nil || job.Finish {
			return err
		}
	}
}

func (n *node) snapshot(file, index uint64, size int) *disk.Snapshot {
	n.t.Helper()
	content := text(file, 0, size)
	check(n.t, writeSnapshot(n.Store, file, content, 20_000))
	return describe(file, index, content)
}

func readSnapshot(store *storage.Store, file uint64, chunk int) (content []byte, err error) {
	for {
		result := store.Run(disk.Job{Kind: disk.ReadSnapshot, File: file, Offset: uint64(len(content)), MaxBytes: chunk})
		if len(result.Data) == 0 {
			return content, result.Err
		}
		content = append(content, result.Data...)
	}
}

func readLog(store *storage.Store, from, through uint64, span record.Span, maxBytes int) (records []record.Record, err error) {
	for from <= through {
		result := store.Run(disk.Job{Kind: disk.ReadLog, From: from, Through: through, Span: span, MaxBytes: maxBytes})
		if result.Err != nil {
			return records, result.Err
		}
		if result.Through < from {
			return records, fmt.Errorf("no progress from index %d", from)
		}
		records, from = append(records, result.Records...), result.Through+1
	}
	return records, nil
}

func wholeLog(store *storage.Store) ([]record.Record, error) {
	state := store.State()
	return readLog(store, state.Floor.Index+1, state.Last, record.Always(), 1<<20)
}

func same(a, b []record.Record) bool {
	return slices.EqualFunc(a, b, func(a, b record.Record) bool { return bytes.Equal(a, b) })
}

func above(records []record.Record, index uint64) []record.Record {
	for len(records) > 0 && records[0].Last() <= index {
		records = records[1:]
	}
	return records
}

func (n *node) expectLog(want []record.Record) {
	n.t.Helper()
	got, err := wholeLog(n.Store)
	check(n.t, err)
	if want = above(want, n.State().Floor.Index); !same(got, want) {
		n.t.Fatalf("the log has %d records that are not the %d expected; state %+v", len(got), len(want), n.State())
	}
}

func everything() *disk.Compaction {
	return &disk.Compaction{Through: math.MaxUint64, KeepSince: math.MaxInt64}
}

func (n *node) files(prefix string) []string {
	return slices.DeleteFunc(must(n.device.List()), func(name string) bool { return !strings.HasPrefix(name, prefix) })
}

// locate finds the first copy of a record on the disk.
func (n *node) locate(r record.Record) (name string, offset int) {
	n.t.Helper()
	for _, name := range n.files("segment") {
		if offset := bytes.Index(n.device.ReadFile(name), r); offset >= 0 {
			return name, offset
		}
	}
	n.t.Fatalf("index %d is in no file", r.Index())
	return "", 0
}

func expectDamage(t testing.TB, err error, file string) {
	t.Helper()
	var damage *storage.DamageError
	if !errors.As(err, &damage) || !strings.Contains(damage.File, file) || !strings.Contains(err.Error(), "raftsidecar reset") {
		t.Fatalf("want damage to %s, got %v", file, err)
	}
}
