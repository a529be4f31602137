package consensus_test

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
)

func commandsAt(times ...int64) record.Record {
	return record.New(record.Fields{Kind: record.Commands, Count: len(times), EventTimes: times, Body: slices.Repeat([]byte{0xc4, 1, 0}, len(times))})
}

func TestPartitionAndCountOrderLogsAsTheIndexDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		voters := []quorum.ID{1, 2, 3, 4, 5}
		s := newStage(configOf(voters, nil))
		ends := map[record.Position]bool{}
		for range 60 {
			a := s.actor(rapid.SampledFrom(voters).Draw(t, "node"))
			switch step := rapid.IntRange(0, 9).Draw(t, "step"); {
			case step < 2:
				s.clock.Now += electionTimeout
				a.raft.Campaign()
			case step < 5:
				s.settle(rapid.SliceOfNDistinct(rapid.SampledFrom(voters), 2, 5, rapid.ID).Draw(t, "among"))
			}
			for _, a := range s.actors {
				if a.raft.Accepting() {
					a.raft.Propose(commandsAt(rapid.SliceOfN(rapid.Int64Range(-9e6, 9e7), 1, 30).Draw(t, "times")...))
				}
				a.run()
				for _, held := range a.records {
					ends[held.End()] = true
				}
			}
		}
		for p := range ends {
			for q := range ends {
				if cmp.Or(cmp.Compare(p.Term, q.Term), cmp.Compare(p.Partition, q.Partition), cmp.Compare(p.Count, q.Count)) != p.Compare(q) {
					t.Fatalf("%+v and %+v are ordered in two ways", p, q)
				}
			}
		}
	})
}

func TestPartitionClosesForALaterWindowOrItsSizeButNotForALateEvent(t *testing.T) {
	const hour = int64(time.Hour / time.Millisecond)
	s := newStage(configOf([]quorum.ID{1}, nil))
	leader := s.actor(1)
	leader.raft.Campaign()
	leader.run()
	open := leader.raft.End().Partition
	for _, step := range []struct {
		why    string
		times  []int64
		closes bool
	}{
		{"the first command", []int64{5 * hour}, false},
		{"the same window", []int64{6*hour - 1}, false},
		{"a late event", []int64{2 * hour}, false},
		{"one far-off reading among others", []int64{5 * hour, 1e6 * hour}, false},
		{"the next window", []int64{6 * hour}, true},
		{"filling up", slices.Repeat([]int64{6 * hour}, 100), false},
		{"after a large one", []int64{6 * hour}, true},
	} {
		placed := leader.raft.Propose(commandsAt(step.times...))
		if closed := placed.Partition() != open; closed != step.closes {
			t.Errorf("%s: closed = %v", step.why, closed)
		}
		open = placed.Partition()
	}
}

func TestLeaderTimeNeverGoesBack(t *testing.T) {
	s := newStage(configOf([]quorum.ID{1, 2, 3}, nil))
	s.clock.Wall = 5000
	s.actor(1).raft.Campaign()
	s.actor(1).run()
	s.settle(nil)
	s.clock.Wall, s.clock.Now = 1000, time.Second
	s.actor(2).raft.Campaign()
	s.actor(2).run()
	s.settle(nil)
	if got := s.actor(2).raft.Propose(command()).Time(); got != 5000 {
		t.Errorf("time %d, want 5000", got)
	}
}
