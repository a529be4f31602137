package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"raftsidecar/consensus/quorum"
)

type ids = []quorum.ID

var (
	settings = Settings{MaxVoters: 5, PromoteAfter: 2 * time.Second, ReplaceAfter: time.Minute, ForgetAfter: time.Hour}
	states   = map[rune]Health{
		'r': {Alive: true, CaughtUp: true, KeptUpFor: 2 * time.Second}, // just ready
		'u': {Alive: true, CaughtUp: true, KeptUpFor: time.Hour},       // up for long
		'n': {Alive: true, CaughtUp: true, KeptUpFor: time.Second},     // nearly ready
		'c': {Alive: true},                                             // catching up
		'd': {DownFor: time.Second},                                    // just down
		'x': {DownFor: time.Minute},                                    // due for replacement
		'g': {DownFor: time.Hour},                                      // due to be forgotten
	}
)

func peerOf(id quorum.ID) Peer {
	return Peer{ID: id, Name: fmt.Sprintf("n%d", id), Address: fmt.Sprintf("address%d", id)}
}

// viewOf numbers the nodes from 1, with one letter of states for each.
func viewOf(voters, learners string) View {
	view := View{Settings: settings, Cluster: 1, Leader: 1, Health: map[quorum.ID]Health{}}
	for i, state := range voters + learners {
		id := quorum.ID(i + 1)
		view.Config.Members = append(view.Config.Members, peerOf(id).member())
		view.Health[id] = states[state]
		if i < len(voters) {
			view.Config.Voters = append(view.Config.Voters, id)
		}
	}
	return view
}

// settle carries out decisions, as the leader would, until there are none.
func settle(t interface{ Fatalf(string, ...any) }, view View) (View, Decision) {
	for range 10 {
		decision := Decide(view)
		if decision.Target == nil {
			return view, decision
		}
		view.Config = view.Config.Toward(*decision.Target).Leave()
	}
	t.Fatalf("the plan never settles: %s", Decide(view).Summary)
	return view, Decision{}
}

func memberIDs(config quorum.Config) (list ids) {
	for _, member := range config.Members {
		list = append(list, member.ID)
	}
	return list
}

func TestChoiceOfVoters(t *testing.T) {
	readOnly := func(id int) func([]quorum.Member) { return func(m []quorum.Member) { m[id-1].ReadOnly = true } }
	standby := func(id int) func([]quorum.Member) { return func(m []quorum.Member) { m[id-1].Standby = true } }
	for _, c := range []struct {
		name, voters, learners string
		change                 func([]quorum.Member)
		want                   ids
		about                  quorum.ID
		reason                 string
	}{
		{"several are promoted at once", "u", "rr", nil, ids{1, 2, 3}, 3, "promoted"},
		{"an even step waits for a nearly ready learner", "u", "rn", nil, ids{1}, 2, "together"},
		{"but not for long", "u", "uc", nil, ids{1, 2}, 3, "catching up"},
		{"an odd step does not wait", "u", "rrn", nil, ids{1, 2, 3}, 4, "promote_after"},
		{"max_voters holds", "uuuu", "ru", nil, ids{1, 2, 3, 4, 6}, 5, "max_voters"},
		{"a read replica never votes", "uux", "u", readOnly(4), ids{1, 2, 3}, 4, "read replica"},
		{"a standby is not added", "uuu", "u", standby(4), ids{1, 2, 3}, 4, "standby"},
		{"a standby replaces", "uux", "u", standby(4), ids{1, 2, 4}, 4, "replaces"},
		{"a standby is the last choice", "uux", "ur", standby(4), ids{1, 2, 5}, 5, "replaces"},
		{"nothing is added while a voter is down", "uud", "uu", nil, ids{1, 2, 3}, 4, "only replaces"},
		{"two are replaced at once", "uuuxx", "uu", nil, ids{1, 2, 3, 6, 7}, 4, "replaced"},
		{"the same name replaces at once", "uud", "ur", func(m []quorum.Member) { m[4].Name = m[2].Name }, ids{1, 2, 5}, 5, "same name"},
		{"the same address replaces at once", "uud", "r", func(m []quorum.Member) { m[3].Address = m[2].Address }, ids{1, 2, 4}, 4, "same name or address"},
		{"a dead voter of four is demoted", "uuux", "", nil, ids{1, 2, 3}, 4, "demoted"},
		{"but not at once", "uuud", "", nil, ids{1, 2, 3, 4}, 4, "replace_after"},
		{"nor with a learner nearly ready", "uuux", "n", nil, ids{1, 2, 3, 4}, 4, "no learner is ready"},
		{"one dead voter of six is demoted", "uuuuxx", "", nil, ids{1, 2, 3, 4, 6}, 6, "no learner is ready"},
		{"dead voters of five stay", "uuugg", "", nil, ids{1, 2, 3, 4, 5}, 5, "no learner is ready"},
		{"no majority, no change", "uxx", "uu", nil, ids{1, 2, 3}, 4, "majority"},
		{"voter = false hands over to a learner", "uuu", "u", readOnly(1), ids{2, 3, 4}, 1, "replaced"},
		{"voter = false leaves four", "uuuu", "", readOnly(2), ids{1, 3, 4}, 2, "demoted"},
		{"voter = false does not leave three", "uuu", "", readOnly(2), ids{1, 2, 3}, 2, "until a learner"},
	} {
		view := viewOf(c.voters, c.learners)
		if c.change != nil {
			c.change(view.Config.Members)
		}
		decision, got := Decide(view), view.Config.Voters
		if decision.Target != nil {
			got = decision.Target.Voters
		}
		if !quorum.SameIDs(got, c.want) || !strings.Contains(decision.Reasons[c.about], c.reason) {
			t.Errorf("%s: voters %d, want %d; reasons %q", c.name, got, c.want, decision.Reasons)
		}
	}
}

func TestWipedNodeJoinsAsALearnerAndReplacesItself(t *testing.T) {
	view := viewOf("uud", "")
	wiped := peerOf(3)
	wiped.ID = 9
	view.Peers = []Peer{wiped}
	if view, _ = settle(t, view); view.Config.IsVoter(9) || len(view.Config.Members) != 4 {
		t.Fatalf("before it has caught up: %+v", view.Config)
	}
	view.Health[9] = states['r']
	if view, _ = settle(t, view); !quorum.SameIDs(view.Config.Voters, ids{1, 2, 9}) || len(view.Config.Members) != 3 {
		t.Fatalf("afterwards: %+v", view.Config)
	}
}

func TestAnOperatorsNumberOfVotersOutlivesAReplacement(t *testing.T) {
	view := viewOf("uux", "u")
	view.Config.Members[3].Standby = true
	view, _ = settle(t, view)
	view.Health[3] = states['u']
	if view, _ = settle(t, view); !quorum.SameIDs(view.Config.Voters, ids{1, 2, 4}) {
		t.Fatalf("voters %d", view.Config.Voters)
	}
}

func TestWhoIsAdmittedRelabelledAndForgotten(t *testing.T) {
	view := viewOf("u", "gxg")
	view.Config.Removed = ids{7}
	moved, returning, foreign := peerOf(1), peerOf(6), peerOf(8)
	moved.Address, returning.Cluster, foreign.Cluster = "elsewhere", 1, 2
	view.Peers = []Peer{moved, peerOf(4), peerOf(5), returning, peerOf(7), foreign}
	view, decision := settle(t, view)
	if !quorum.SameIDs(memberIDs(view.Config), ids{1, 3, 4, 5, 6}) || view.Config.Members[0].Address != "elsewhere" {
		t.Errorf("got %+v", view.Config)
	}
	if !strings.Contains(decision.Reasons[7], "raftsidecar reset") {
		t.Errorf("the removed node's reason is %q", decision.Reasons[7])
	}
}

func TestMembersAreCapped(t *testing.T) {
	view := viewOf("u", "")
	for id := range quorum.ID(MaxMembers + 1) {
		view.Peers = append(view.Peers, peerOf(id+1))
	}
	view, decision := settle(t, view)
	if len(view.Config.Members) != MaxMembers || !strings.Contains(decision.Reasons[MaxMembers+1], "at most") {
		t.Fatalf("%d members; %q", len(view.Config.Members), decision.Reasons[MaxMembers+1])
	}
}

func TestVotersMovesToOtherNodesAndStaysThere(t *testing.T) {
	view := viewOf("uuu", "uuu")
	target, err := SetVoters(view, ids{6, 4, 5, 4})
	if err != nil {
		t.Fatal(err)
	}
	view.Config = view.Config.Toward(target).Leave()
	if view, _ = settle(t, view); !slices.Equal(view.Config.Voters, ids{4, 5, 6}) || len(view.Config.Members) != 6 {
		t.Fatalf("got %+v", view.Config)
	}
}

func TestRemovedNodesStayOutAndTheListIsBounded(t *testing.T) {
	view := viewOf("uuu", "u")
	view.Peers = []Peer{peerOf(1), peerOf(4)}
	for id := range quorum.ID(MaxRemoved) {
		view.Config.Removed = append(view.Config.Removed, 100+id)
	}
	target, err := Remove(view, ids{1, 4})
	if err != nil {
		t.Fatal(err)
	}
	view.Config = view.Config.Toward(target).Leave()
	if view, _ = settle(t, view); !slices.Equal(memberIDs(view.Config), ids{2, 3}) || len(view.Config.Removed) != MaxRemoved {
		t.Fatalf("members %d, %d removed", memberIDs(view.Config), len(view.Config.Removed))
	}
}

func TestUnsafeOperatorRequestsAreRefused(t *testing.T) {
	withReplica := viewOf("u", "u")
	withReplica.Config.Members[1].ReadOnly = true
	for _, c := range []struct {
		name    string
		request func(View, ids) (quorum.Config, error)
		view    View
		nodes   ids
		message string
	}{
		{"an isolated leader removes the others", Remove, viewOf("udd", ""), ids{2, 3}, "down: n2, n3"},
		{"an isolated leader makes itself the voter", SetVoters, viewOf("udd", ""), ids{1}, "raftsidecar recover"},
		{"removing a live voter beside a dead one", Remove, viewOf("uud", ""), ids{2}, "no live majority"},
		{"removing the last voter", Remove, viewOf("u", "u"), ids{1}, "no voter"},
		{"voters that are far behind", SetVoters, viewOf("u", "cc"), ids{1, 2, 3}, "catching up: n2, n3"},
		{"a read replica", SetVoters, withReplica, ids{1, 2}, "voter = false"},
		{"a stranger", SetVoters, viewOf("u", ""), ids{9}, "not a member"},
		{"nobody", SetVoters, viewOf("u", ""), nil, "at least one"},
	} {
		if _, err := c.request(c.view, c.nodes); err == nil || !strings.Contains(err.Error(), c.message) {
			t.Errorf("%s: %v", c.name, err)
		}
	}
}
