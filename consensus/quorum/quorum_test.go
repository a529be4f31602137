package quorum_test

import (
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"raftsidecar/consensus/quorum"
)

func drawIDs(t *rapid.T, label string, least int) []quorum.ID {
	return rapid.SliceOfNDistinct(rapid.Map(rapid.IntRange(1, 9), func(i int) quorum.ID { return quorum.ID(i) }), least, 9, rapid.ID).Draw(t, label)
}

func within(ids []quorum.ID) func(quorum.ID) bool {
	return func(id quorum.ID) bool { return slices.Contains(ids, id) }
}

// Raft's safety across a change rests on this.
func TestMajoritiesOfNeighbouringConfigurationsShareANode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		old, target := quorum.Config{Voters: drawIDs(t, "old", 1)}, quorum.Config{Voters: drawIDs(t, "new", 1)}
		joint := old.Toward(target)
		one := drawIDs(t, "one side", 0)
		other := func(id quorum.ID) bool { return !slices.Contains(one, id) }
		for _, neighbour := range []quorum.Config{old, joint, joint.Leave()} {
			if joint.HasMajority(within(one)) && neighbour.HasMajority(other) {
				t.Fatalf("%v and the rest both decide, in %+v and %+v", one, joint, neighbour)
			}
		}
	})
}

func TestAgreedIsTheHighestValueThatAMajorityReached(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		config := quorum.Config{Voters: drawIDs(t, "voters", 1), Outgoing: drawIDs(t, "outgoing", 0)}
		values := rapid.SliceOfN(rapid.Uint64Range(0, 6), 10, 10).Draw(t, "values")
		agreed := config.Agreed(func(id quorum.ID) uint64 { return values[id] })
		atLeast := func(value uint64) bool {
			return config.HasMajority(func(id quorum.ID) bool { return values[id] >= value })
		}
		if !atLeast(agreed) || atLeast(agreed+1) {
			t.Fatalf("agreed on %d", agreed)
		}
	})
}

func TestARemovedVoterIsAMemberUntilTheJointConfigurationIsLeft(t *testing.T) {
	old := quorum.Config{Members: []quorum.Member{{ID: 1}, {ID: 2, Name: "b"}}, Voters: []quorum.ID{1, 2}}
	target := quorum.Config{Members: []quorum.Member{{ID: 1}}, Voters: []quorum.ID{1}, Removed: []quorum.ID{2}}
	joint, err := quorum.Decode(old.Toward(target).Encode())
	if err != nil {
		t.Fatal(err)
	}
	if member, found := joint.Member(2); !found || member.Name != "b" || !joint.IsVoter(2) {
		t.Errorf("joint: %+v", joint)
	}
	if left := joint.Leave(); !reflect.DeepEqual(left, target) {
		t.Errorf("left: %+v", left)
	}
}
