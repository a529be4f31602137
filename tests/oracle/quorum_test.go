// Package oracle holds our decisions against those of go.etcd.io/raft/v3, on seeded random inputs.
// It is a module of its own, so that the daemon depends on no Raft library.
package oracle

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"go.etcd.io/raft/v3/confchange"
	etcdquorum "go.etcd.io/raft/v3/quorum"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"raftsidecar/consensus/quorum"
)

const nodeCount = 9

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func someIDs(random *rand.Rand, atLeast int) (ids []quorum.ID) {
	for _, place := range random.Perm(nodeCount)[:atLeast+random.IntN(nodeCount+1-atLeast)] {
		ids = append(ids, quorum.ID(place+1))
	}
	return ids
}

func majorityOf(ids []quorum.ID) etcdquorum.MajorityConfig {
	majority := etcdquorum.MajorityConfig{}
	for _, id := range ids {
		majority[uint64(id)] = struct{}{}
	}
	return majority
}

func someQuorum(random *rand.Rand) (quorum.Config, etcdquorum.JointConfig) {
	ours := quorum.Config{Voters: someIDs(random, 1)}
	if random.IntN(3) > 0 {
		ours.Outgoing = someIDs(random, 1)
	}
	return ours, etcdquorum.JointConfig{majorityOf(ours.Voters), majorityOf(ours.Outgoing)}
}

type matches map[uint64]uint64

func (m matches) AckedIndex(id uint64) (etcdquorum.Index, bool) {
	index, found := m[id]
	return etcdquorum.Index(index), found
}

func TestCommittedIndexIsEtcds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 50_000 {
		ours, theirs := someQuorum(random)
		reached := matches{}
		for _, id := range someIDs(random, 0) {
			reached[uint64(id)] = random.Uint64N(12)
		}
		if got, want := ours.Agreed(func(id quorum.ID) uint64 { return reached[uint64(id)] }), theirs.CommittedIndex(reached); got != uint64(want) {
			t.Fatalf("%v at %v: we commit %d, etcd %d", theirs, reached, got, want)
		}
	}
}

// A candidate of ours never acts on a lost tally, but waits for its timer. The tally is the same.
func TestVoteTallyIsEtcds(t *testing.T) {
	random, seen := rand.New(rand.NewPCG(2, 0)), map[etcdquorum.VoteResult]int{}
	for range 50_000 {
		ours, theirs := someQuorum(random)
		votes := map[uint64]bool{}
		for _, id := range someIDs(random, 0) {
			votes[uint64(id)] = random.IntN(3) > 0
		}
		got := etcdquorum.VotePending
		if ours.HasMajority(func(id quorum.ID) bool { return votes[uint64(id)] }) {
			got = etcdquorum.VoteWon
		} else if !ours.HasMajority(func(id quorum.ID) bool { yes, answered := votes[uint64(id)]; return yes || !answered }) {
			got = etcdquorum.VoteLost
		}
		if seen[got]++; got != theirs.VoteResult(votes) {
			t.Fatalf("%v with %v: we say %v, etcd %v", theirs, votes, got, theirs.VoteResult(votes))
		}
	}
	if len(seen) != 3 {
		t.Fatalf("only reached %v", seen)
	}
}

// A deliberate difference: no voters at all is a blank node here, which must decide nothing.
func TestNoVotersAgreeOnNothingWhereEtcdsAgreeOnEverything(t *testing.T) {
	var ours quorum.Config
	var theirs etcdquorum.JointConfig
	if ours.Agreed(func(quorum.ID) uint64 { return 5 }) != 0 || ours.HasMajority(func(quorum.ID) bool { return true }) {
		t.Error("a blank node decided something")
	}
	if theirs.CommittedIndex(matches{}) != math.MaxUint64 || theirs.VoteResult(nil) != etcdquorum.VoteWon {
		t.Error("etcd no longer differs")
	}
}

// Deliberate differences:
//   - A change that leaves the voters as they are needs no joint step here, and every other change has
//     one. etcd also lets a single voter change directly, so its joint form is used throughout.
//   - Ours is in force once it is in the log, and etcd's once it is applied. That is not compared.
//   - An ID that was removed never returns here, so none does in this test.
func TestJointChangesPassThroughEtcdsConfigurations(t *testing.T) {
	random, joints := rand.New(rand.NewPCG(3, 0)), 0
	for range 2000 {
		ours := quorum.Config{Members: []quorum.Member{{ID: 1}}, Voters: []quorum.ID{1}}
		changer := &confchange.Changer{Tracker: tracker.MakeProgressTracker(1, 0)}
		install := func(config tracker.Config, progress tracker.ProgressMap, err error) {
			check(t, err)
			changer.Tracker.Config, changer.Tracker.Progress = config, progress
		}
		install(confchange.Restore(*changer, &raftpb.ConfState{Voters: []uint64{1}}))
		for range 8 {
			target, changes := someChange(random, ours)
			if len(target.Voters) == 0 {
				continue
			}
			install(changer.EnterJoint(false, changes...))
			if ours = ours.Toward(target); ours.Joint() {
				expectSameConfig(t, ours, &changer.Tracker)
				ours, joints = ours.Leave(), joints+1
			} else if halves := changer.Tracker.Voters; !slices.Equal(halves[0].Slice(), halves[1].Slice()) {
				t.Fatalf("we made the change %v with no joint step", halves)
			}
			install(changer.LeaveJoint())
			expectSameConfig(t, ours, &changer.Tracker)
		}
	}
	if joints < 5000 {
		t.Fatalf("only %d changes were joint", joints)
	}
}

// someChange gives one change in both forms: as our target, and as etcd's steps.
func someChange(random *rand.Rand, from quorum.Config) (quorum.Config, []*raftpb.ConfChangeSingle) {
	target := from.Clone()
	var changes []*raftpb.ConfChangeSingle
	for _, id := range someIDs(random, 1) {
		if slices.Contains(from.Removed, id) {
			continue
		}
		target.Voters = slices.DeleteFunc(target.Voters, func(voter quorum.ID) bool { return voter == id })
		target.Members = slices.DeleteFunc(target.Members, func(member quorum.Member) bool { return member.ID == id })
		kind := raftpb.ConfChangeAddLearnerNode
		switch roll := random.IntN(10); {
		case roll == 0:
			kind, target.Removed = raftpb.ConfChangeRemoveNode, append(target.Removed, id)
		case roll < 6:
			kind, target.Voters = raftpb.ConfChangeAddNode, append(target.Voters, id)
		}
		if kind != raftpb.ConfChangeRemoveNode {
			target.Members = append(target.Members, quorum.Member{ID: id})
		}
		changes = append(changes, &raftpb.ConfChangeSingle{Type: &kind, NodeId: new(uint64(id))})
	}
	return target, changes
}

func expectSameConfig(t *testing.T, ours quorum.Config, theirs *tracker.ProgressTracker) {
	same := slices.Equal(majorityOf(ours.Voters).Slice(), theirs.Voters[0].Slice()) &&
		slices.Equal(majorityOf(ours.Outgoing).Slice(), theirs.Voters[1].Slice()) && len(ours.Members) == len(theirs.Progress)
	for id, progress := range theirs.Progress {
		_, member := ours.Member(quorum.ID(id))
		same = same && member && ours.IsVoter(quorum.ID(id)) != progress.IsLearner
	}
	if !same {
		t.Fatalf("we have %+v, etcd %v", ours, theirs.Config)
	}
}
