package storage_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
	"raftsidecar/consensus/storage"
	"raftsidecar/consensus/storage/memfs"
)

var seeds = flag.Uint64("seeds", 100, "how many seeds the model test runs")

// model is what a store must hold. Its log is never compacted, so that the floor can be checked.
type model struct {
	cluster  quorum.ClusterID
	vote     disk.Vote
	base     disk.Floor // of the last install
	log      []record.Record
	commit   uint64
	snapshot disk.Snapshot
}

func (m model) last() uint64 {
	if len(m.log) == 0 {
		return m.base.Index
	}
	return m.log[len(m.log)-1].Last()
}

// stages gives every state that a crash during w may leave, from none of it to all of it.
func (m model) stages(w *disk.Write) []model {
	stages := []model{m}
	if w.Cluster != 0 {
		m.cluster = w.Cluster
	}
	if w.Vote != nil {
		m.vote = *w.Vote
	}
	if s := w.Install; s != nil {
		m.base, m.log, m.commit, m.snapshot = disk.Floor{Index: s.Index, Term: s.Term, HighTime: s.HighTime}, nil, s.Index, *s
	}
	if w.CutFrom != 0 {
		m.log = m.log[:len(m.log)-len(above(m.log, w.CutFrom-1))]
	}
	stages = append(stages, m)
	if len(w.Records) > 0 || w.Seal {
		m.log = slices.Concat(m.log, w.Records)
		m.commit = max(m.commit, min(w.Commit, m.last()))
	}
	stages = append(stages, m)
	if w.Adopt != nil {
		m.snapshot, m.commit = *w.Adopt, max(m.commit, w.Adopt.Index)
	}
	return append(stages, m)
}

func (m model) compare(store *storage.Store) error {
	state := store.State()
	floor := m.base
	for _, r := range m.log[:len(m.log)-len(above(m.log, state.Floor.Index))] {
		if floor.Index == 0 {
			floor.HighTime = math.MinInt64
		}
		floor = disk.Floor{Index: r.Last(), Term: r.Term(), HighTime: max(floor.HighTime, r.Span().High)}
	}
	want := disk.State{
		Node: options(0).NewID(), Cluster: m.cluster, Vote: m.vote, Floor: floor, Snapshot: m.snapshot,
		Last: m.last(), Commit: m.commit, LogBytes: state.LogBytes,
	}
	if state != want || floor.Index > m.snapshot.Index {
		return fmt.Errorf("state is %+v, want %+v", state, want)
	}
	if log, err := wholeLog(store); err != nil || !same(log, above(m.log, floor.Index)) {
		return errors.Join(errors.New("the log differs"), err)
	}
	if file := m.snapshot.File; file != 0 {
		content, err := readSnapshot(store, file, 50_000)
		if err != nil || !bytes.Equal(content, text(file, 0, int(m.snapshot.Size))) {
			return errors.Join(errors.New("the snapshot differs"), err)
		}
	}
	return nil
}

// run drives a store with random work beside its model.
type run struct {
	*node
	random   *rand.Rand
	possible []model // one, unless a Write was interrupted
	files    uint64
}

func newRun(t *testing.T, seed uint64) *run {
	random := rand.New(rand.NewPCG(seed, 1))
	return &run{node: newNode(t, smallSegment<<random.IntN(3)), random: random, possible: []model{{}}}
}

func (r *run) do(w disk.Write) error {
	r.possible = r.possible[0].stages(&w)
	_, err := r.Write(&w)
	if err == nil {
		r.possible = r.possible[len(r.possible)-1:]
	} else if errors.Is(err, disk.ErrNoSpace) {
		r.possible = r.possible[:1]
	}
	return err
}

func (r *run) records(after uint64) (records []record.Record) {
	for range 1 + r.random.IntN(3)*r.random.IntN(3) {
		size := r.random.IntN([]int{10, 10, 10, 60, 60, 600, 600, 6000}[r.random.IntN(8)])
		fields := record.Fields{Count: 1 + r.random.IntN(3), Body: text(after, r.term, size)}
		if r.random.IntN(3) == 0 {
			for range fields.Count {
				fields.EventTimes = append(fields.EventTimes, int64(after)+r.random.Int64N(20)-15)
			}
		}
		records = append(records, place(after, r.term, fields))
		after += uint64(fields.Count)
	}
	return records
}

// boundary picks the end of a record, from an index that is one.
func (r *run) boundary(m model, from uint64) uint64 {
	later := above(m.log, from)
	if pick := r.random.IntN(len(later) + 1); pick < len(later) {
		return later[pick].Last()
	}
	return from
}

func (r *run) newSnapshot(index uint64) (*disk.Snapshot, error) {
	r.files++
	content := text(r.files, 0, r.random.IntN(3)*r.random.IntN(100)*r.random.IntN(300))
	err := writeSnapshot(r.Store, r.files, content, 1+len(content)/(1+r.random.IntN(3)))
	if errors.Is(err, disk.ErrNoSpace) {
		err = errors.Join(err, r.Run(disk.Job{Kind: disk.RemoveSnapshot, File: r.files}).Err)
	}
	return describe(r.files, index, content), err
}

func (r *run) step() (err error) {
	m := r.possible[0]
	w := disk.Write{Seal: r.random.IntN(4) == 0, Commit: r.boundary(m, m.commit)}
	last := m.last()
	switch r.random.IntN(20) {
	case 0:
		r.term++
		w.Vote, w.Cluster = &disk.Vote{Term: r.term, For: quorum.ID(r.random.IntN(3))}, 7
	case 1, 2:
		r.term++
		last = r.boundary(m, m.commit)
		w.CutFrom, w.Commit = last+1, min(w.Commit, last)
	case 3:
		w.Install, err = r.newSnapshot(m.commit + 1 + r.random.Uint64N(20))
		last, w.Commit = w.Install.Index, 0
	case 4, 5:
		w.Adopt, err = r.newSnapshot(r.boundary(m, m.snapshot.Index))
		if w.Compact = everything(); r.random.IntN(2) == 0 {
			w.Compact = olderThan(int64(r.boundary(m, m.snapshot.Index)) + 1)
		}
	case 6, 7, 8:
		return r.Prepare()
	case 9:
		r.readSome(m)
	}
	if err != nil {
		return err
	}
	if r.random.IntN(6) > 0 {
		w.Records = r.records(last)
	}
	if err = r.do(w); err == nil && r.possible[0].snapshot.File != m.snapshot.File {
		err = r.Run(disk.Job{Kind: disk.RemoveSnapshot, File: m.snapshot.File}).Err
	}
	return err
}

// readSome compares a filtered read of a random range with a scan of the model.
func (r *run) readSome(m model) {
	state := r.State()
	from := state.Floor.Index + 1 + r.random.Uint64N(state.Last-state.Floor.Index+1)
	through := r.boundary(m, min(from, state.Last))
	low := r.random.Int64N(int64(state.Last) + 1)
	span := record.Span{Low: low, High: low + r.random.Int64N(30)}
	got, err := readLog(r.Store, from, through, span, r.random.IntN(3000))
	check(r.t, err)
	want := slices.DeleteFunc(slices.Clone(above(m.log, from-1)), func(next record.Record) bool {
		return from > through || next.Index() > through || !span.Overlaps(next.Span())
	})
	if !same(got, want) {
		r.t.Fatalf("from %d through %d in %v: got %d records, want %d", from, through, span, len(got), len(want))
	}
}

// expectPossible settles which of the possible states the store has.
func (r *run) expectPossible() {
	r.t.Helper()
	var faults error
	for _, m := range slices.Backward(r.possible) {
		err := m.compare(r.Store)
		if err == nil {
			r.possible = []model{m}
			return
		}
		faults = errors.Join(faults, err)
	}
	r.t.Fatal(faults)
}

// recover starts again through up to three interrupted recoveries.
func (r *run) recover() {
	for attempt := 0; ; attempt++ {
		if r.device.Restart(); r.random.IntN(3) > 0 {
			r.device.Crash(r.random)
		}
		if attempt < 3 {
			r.device.CrashAt(r.random.IntN(12))
		}
		store, err := storage.Open(r.device, r.device, options(r.segmentSize))
		if !errors.Is(err, memfs.ErrCrashed) {
			check(r.t, err)
			r.device.FailAt(0, nil)
			r.Store = store
			r.expectPossible()
			return
		}
	}
}

func TestStoreMatchesAModelThroughCrashesAndFullDisks(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := newRun(t, seed)
			for range 300 {
				switch r.random.IntN(40) {
				case 0, 1, 2:
					r.device.CrashAt(1 + r.random.IntN(10))
				case 3:
					r.device.SetCapacity(r.random.Int64N(2) * (r.device.UsedBytes() + r.random.Int64N(9000)))
				case 4:
					if err := r.Close(); !errors.Is(err, memfs.ErrCrashed) {
						check(t, err)
					}
					r.recover()
				}
				if err := r.step(); errors.Is(err, memfs.ErrCrashed) {
					r.recover()
				} else if !errors.Is(err, disk.ErrNoSpace) {
					check(t, err)
				}
			}
			r.recover()
		})
	}
}
