package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"raftsidecar/consensus/quorum"
)

// Decision is the planner's next step.
type Decision struct {
	// Target is nil if nothing changes. It is never joint.
	Target *quorum.Config
	// Summary says what changes, for the log.
	Summary string
	// Reasons say, for each node that is not simply a healthy voter, what happens to it or why not.
	Reasons map[quorum.ID]string
}

// draft is a decision in the making.
type draft struct {
	View
	target  quorum.Config
	steps   []string
	reasons map[quorum.ID]string
}

// Decide gives the next change of membership. Gossip only brings learners and labels: who votes
// depends on Raft's own contact with each member.
func Decide(view View) Decision {
	d := &draft{View: view, target: view.Config.Clone(), reasons: map[quorum.ID]string{}}
	if view.Config.Joint() {
		return Decision{Reasons: d.reasons}
	}
	if !view.Config.HasMajority(view.alive) {
		for _, member := range view.Config.Members {
			d.reasons[member.ID] = "no change is possible until a majority of the voters is up"
		}
		return Decision{Reasons: d.reasons}
	}
	d.Peers = slices.DeleteFunc(slices.Clone(view.Peers), func(p Peer) bool {
		return p.ID == 0 || !MayMeet(p.Cluster, view.Cluster)
	})
	slices.SortStableFunc(d.Peers, func(a, b Peer) int { return cmp.Compare(a.ID, b.ID) })
	d.Peers = slices.CompactFunc(d.Peers, func(a, b Peer) bool { return a.ID == b.ID })

	d.relabel()
	d.forget()
	d.chooseVoters()
	d.admit()

	if len(d.steps) == 0 {
		return Decision{Reasons: d.reasons}
	}
	return Decision{Target: &d.target, Summary: strings.Join(d.steps, "; "), Reasons: d.reasons}
}

func (d *draft) act(member quorum.Member, format string, values ...any) {
	d.explain(member, format, values...)
	d.steps = append(d.steps, member.Name+" "+d.reasons[member.ID])
}

func (d *draft) explain(member quorum.Member, format string, values ...any) {
	d.reasons[member.ID] = fmt.Sprintf(format, values...)
}

func (d *draft) inGossip(id quorum.ID) (Peer, bool) {
	at := slices.IndexFunc(d.Peers, func(p Peer) bool { return p.ID == id })
	if at < 0 {
		return Peer{}, false
	}
	return d.Peers[at], true
}

func (d *draft) relabel() {
	for i, member := range d.target.Members {
		peer, found := d.inGossip(member.ID)
		fresh := peer.member()
		fresh.Standby = member.Standby
		if found && fresh != member {
			d.target.Members[i] = fresh
			d.act(member, "is now %s at %s, with voter = %t", fresh.Name, fresh.Address, !fresh.ReadOnly)
		}
	}
}

// forget drops dead learners. One that gossip still lists stays, or admit would bring it back.
func (d *draft) forget() {
	members := slices.Clone(d.target.Members)
	d.target.Members = slices.DeleteFunc(d.target.Members, func(member quorum.Member) bool {
		if _, listed := d.inGossip(member.ID); listed || d.alive(member.ID) || d.Config.IsVoter(member.ID) {
			return false
		}
		if slices.ContainsFunc(members, func(m quorum.Member) bool { return d.alive(m.ID) && succeeds(m, member) }) {
			d.act(member, "(%s) is dropped: a live member has its name or address", member.ID)
			return true
		}
		if d.Health[member.ID].DownFor >= d.Settings.ForgetAfter {
			d.act(member, "is dropped: gone for forget_after (%s)", d.Settings.ForgetAfter)
			return true
		}
		return false
	})
}

func (d *draft) admit() {
	for _, peer := range d.Peers {
		if _, known := d.target.Member(peer.ID); known {
			continue
		}
		switch member := peer.member(); {
		case slices.Contains(d.target.Removed, peer.ID):
			d.explain(member, "was removed by an operator; after `raftsidecar reset` it joins as a new node")
		case len(d.target.Members) >= MaxMembers:
			d.explain(member, "cannot join: a cluster has at most %d members", MaxMembers)
		default:
			d.target.Members = append(d.target.Members, member)
			d.act(member, "joins as a learner")
		}
	}
}

// succeeds reports whether heir looks like the same machine as dead, with a new data directory.
func succeeds(heir, dead quorum.Member) bool {
	return heir.Name == dead.Name || (heir.Address != "" && heir.Address == dead.Address)
}
