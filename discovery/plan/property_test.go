package plan

import (
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"raftsidecar/consensus/quorum"
)

func drawView(t *rapid.T) View {
	letters := func(from string, least int) string {
		return rapid.StringOfN(rapid.RuneFrom([]rune(from)), least, 7, -1).Draw(t, "states")
	}
	sometimes := func(label string) bool { return rapid.IntRange(0, 5).Draw(t, label) == 5 }
	view := viewOf(letters("uuuuucdxg", 1), letters("urncdxg", 0))
	view.Settings.MaxVoters = rapid.IntRange(1, 7).Draw(t, "max voters")
	view.Config.Removed = ids{16}
	for i := range view.Config.Members {
		member := &view.Config.Members[i]
		member.ReadOnly = sometimes("read only")
		member.Standby = !view.Config.IsVoter(member.ID) && sometimes("standby")
		if sometimes("shared name") {
			member.Name = "twin"
		}
	}
	for _, id := range rapid.SliceOfDistinct(rapid.Uint64Range(1, 17), rapid.ID).Draw(t, "gossip") {
		peer := peerOf(quorum.ID(id))
		peer.ReadOnly = sometimes("read only")
		peer.Cluster = quorum.ClusterID(rapid.IntRange(0, 2).Draw(t, "cluster"))
		view.Peers = append(view.Peers, peer)
	}
	return view
}

func checkTarget(t *rapid.T, view View, target quorum.Config) {
	if target.Joint() || !view.Config.Toward(target).HasMajority(view.alive) {
		t.Fatalf("the change to %+v cannot commit", target)
	}
	members := memberIDs(target)
	for _, list := range []ids{members, target.Voters} {
		for i, id := range list {
			if slices.Contains(list[:i], id) || !slices.Contains(members, id) || slices.Contains(target.Removed, id) {
				t.Fatalf("%d is repeated, no member or removed in %+v", id, target)
			}
		}
	}
}

func TestDecisionsNeverLowerTolerance(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		view := drawView(t)
		target := Decide(view).Target
		if target == nil {
			return
		}
		checkTarget(t, view, *target)
		everyone := func(quorum.ID) bool { return true }
		if target.Spare(view.alive) < view.Config.Spare(view.alive) || target.Spare(everyone) < view.Config.Spare(everyone) {
			t.Fatalf("voters %d take fewer failures than %d", target.Voters, view.Config.Voters)
		}
		if len(target.Voters) > max(view.Settings.MaxVoters, len(view.Config.Voters)) {
			t.Fatalf("too many voters: %d", target.Voters)
		}
		for _, member := range target.Members {
			promoted := target.IsVoter(member.ID) && !view.Config.IsVoter(member.ID)
			if promoted && (member.ReadOnly || view.Health[member.ID].KeptUpFor < settings.PromoteAfter) {
				t.Fatalf("%+v was promoted", member)
			}
		}
	})
}

func TestDecisionsAreRepeatableAndSettleWithReasons(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		view := drawView(t)
		before := view.Config.Encode()
		first := Decide(view)
		view.Peers = rapid.Permutation(view.Peers).Draw(t, "order")
		if !reflect.DeepEqual(first, Decide(view)) || !slices.Equal(before, view.Config.Encode()) {
			t.Fatal("the decision depends on the order of gossip, or changes its view")
		}
		view, last := settle(t, view)
		for _, member := range view.Config.Members {
			if healthyVoter := view.Config.IsVoter(member.ID) && view.alive(member.ID); !healthyVoter && last.Reasons[member.ID] == "" {
				t.Fatalf("no reason for %+v", member)
			}
		}
	})
}

func TestAcceptedOperatorRequestsCanCommit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		view := drawView(t)
		nodes := rapid.SliceOfN(rapid.SampledFrom(memberIDs(view.Config)), 1, 4).Draw(t, "nodes")
		for _, request := range []func(View, ids) (quorum.Config, error){SetVoters, Remove} {
			if target, err := request(view, nodes); err == nil {
				checkTarget(t, view, target)
			}
		}
	})
}
