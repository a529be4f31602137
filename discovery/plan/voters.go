package plan

import (
	"cmp"
	"slices"

	"raftsidecar/consensus/quorum"
)

// candidates are the live learners that may vote.
type candidates struct {
	ready  []quorum.Member // best first
	coming []quorum.Member // catching up, or not yet for long enough
}

// chooseVoters never lowers the number of failures that the cluster can take: it swaps a voter for
// a live learner, adds live learners while all voters are up, or takes an even number down by one.
func (d *draft) chooseVoters() {
	learners := d.sortLearners()
	var dead, unwilling []quorum.Member
	for _, member := range d.target.Members {
		switch {
		case !d.Config.IsVoter(member.ID):
		case !d.alive(member.ID):
			dead = append(dead, member)
		case member.ReadOnly:
			unwilling = append(unwilling, member)
		}
	}
	if len(dead) > 0 {
		d.heal(dead, &learners)
		for _, voter := range unwilling {
			d.explain(voter, "has voter = false, but goes on voting while another voter is down")
		}
		for _, learner := range learners.ready {
			d.explain(learner, "is ready, but while a voter is down a learner only replaces one")
		}
		return
	}
	d.release(unwilling, &learners)
	d.promote(learners)
}

func (d *draft) sortLearners() (learners candidates) {
	for _, member := range d.target.Members {
		switch health := d.Health[member.ID]; {
		case d.Config.IsVoter(member.ID):
		case !health.Alive:
			d.explain(member, "is down; it is dropped once gone for forget_after (%s)", d.Settings.ForgetAfter)
		case member.ReadOnly:
			d.explain(member, "is a read replica (voter = false)")
		case !health.CaughtUp:
			d.explain(member, "is catching up")
			learners.coming = append(learners.coming, member)
		case health.KeptUpFor < d.Settings.PromoteAfter:
			d.explain(member, "has caught up, and must keep up for promote_after (%s)", d.Settings.PromoteAfter)
			learners.coming = append(learners.coming, member)
		default:
			learners.ready = append(learners.ready, member)
		}
	}
	slices.SortFunc(learners.ready, func(a, b quorum.Member) int {
		return cmp.Or(cmp.Compare(d.Health[b.ID].KeptUpFor, d.Health[a.ID].KeptUpFor), cmp.Compare(a.ID, b.ID))
	})
	return learners
}

// take removes and gives the best ready learner that fits the earliest test possible.
func (c *candidates) take(tests ...func(quorum.Member) bool) (quorum.Member, bool) {
	for _, fits := range tests {
		if at := slices.IndexFunc(c.ready, fits); at >= 0 {
			learner := c.ready[at]
			c.ready = slices.Delete(c.ready, at, at+1)
			return learner, true
		}
	}
	return quorum.Member{}, false
}

func isStandby(m quorum.Member) bool  { return m.Standby }
func notStandby(m quorum.Member) bool { return !m.Standby }

func (d *draft) heal(dead []quorum.Member, learners *candidates) {
	// Heirs go first, so that none is used up on another voter.
	dead = slices.DeleteFunc(dead, func(voter quorum.Member) bool {
		heir, found := learners.take(func(m quorum.Member) bool { return succeeds(m, voter) })
		if found {
			d.swap(voter, heir, "is down and has the same name or address")
		}
		return found
	})
	for _, voter := range dead {
		if d.Health[voter.ID].DownFor < d.Settings.ReplaceAfter {
			d.explain(voter, "is down; a learner may replace it after replace_after (%s)", d.Settings.ReplaceAfter)
			continue
		}
		learner, found := learners.take(notStandby, isStandby)
		nearlyReady := slices.ContainsFunc(learners.coming, func(m quorum.Member) bool { return d.Health[m.ID].CaughtUp })
		switch {
		case found:
			d.swap(voter, learner, "has been down for replace_after")
		case len(d.target.Voters)%2 == 0 && !nearlyReady:
			d.demote(voter)
			d.act(voter, "is demoted: it is down, and the majority is smaller without it")
		default:
			d.explain(voter, "is down, and no learner is ready to replace it: start a new node")
		}
	}
}

// release demotes the voters that now have voter = false, where that costs no tolerance.
func (d *draft) release(unwilling []quorum.Member, learners *candidates) {
	for _, voter := range unwilling {
		switch learner, found := learners.take(notStandby); {
		case found:
			d.swap(voter, learner, "has voter = false")
		case len(d.target.Voters)%2 == 0:
			d.demote(voter)
			d.act(voter, "is demoted: it has voter = false")
		default:
			d.explain(voter, "has voter = false, but votes until a learner can take its place or `raftsidecar voters` leaves it out")
		}
	}
}

func (d *draft) promote(learners candidates) {
	room := d.Settings.MaxVoters - len(d.target.Voters)
	var chosen []quorum.Member
	for _, learner := range learners.ready {
		switch {
		case learner.Standby:
			d.explain(learner, "is a standby, left out by `raftsidecar voters`: it only replaces a dead voter")
		case len(chosen) >= room:
			d.explain(learner, "is a standby: there are max_voters (%d) voters", d.Settings.MaxVoters)
		default:
			chosen = append(chosen, learner)
		}
	}
	if len(chosen) == 0 {
		return
	}
	// An even number of voters takes no more failures than one fewer, so it is worth a short wait.
	wait := (len(d.target.Voters)+len(chosen))%2 == 0 && len(chosen) < room &&
		slices.ContainsFunc(learners.coming, notStandby) &&
		d.Health[chosen[0].ID].KeptUpFor < 2*d.Settings.PromoteAfter
	for _, learner := range chosen {
		if wait {
			d.explain(learner, "is ready, and waits briefly to be promoted together with another learner")
			continue
		}
		d.target.Voters = append(d.target.Voters, learner.ID)
		d.act(learner, "is promoted to voter")
	}
}

// swap passes a standby's mark to the voter that it replaces, so that the number of voters that an
// operator chose holds when that voter returns.
func (d *draft) swap(voter, learner quorum.Member, why string) {
	d.target.Voters[slices.Index(d.target.Voters, voter.ID)] = learner.ID
	for i := range d.target.Members {
		switch member := &d.target.Members[i]; member.ID {
		case voter.ID:
			member.Standby = learner.Standby
		case learner.ID:
			member.Standby = false
		}
	}
	d.explain(voter, "is replaced by %s", learner.Name)
	d.act(learner, "replaces the voter %s (%s), which %s", voter.Name, voter.ID, why)
}

func (d *draft) demote(voter quorum.Member) {
	d.target.Voters = slices.DeleteFunc(d.target.Voters, func(id quorum.ID) bool { return id == voter.ID })
}
