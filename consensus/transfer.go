package consensus

import (
	"slices"
	"time"

	"raftsidecar/consensus/quorum"
)

// transfer is a handover in progress (thesis §3.10). The leader takes no proposals meanwhile.
type transfer struct {
	active   bool
	to       quorum.ID // zero: whichever voter first has the whole log
	told     bool
	deadline time.Duration
	// notBefore keeps handovers that fail from shutting out proposals for good.
	notBefore time.Duration
}

// Transfer hands leadership to a live voter, or to any if to is zero. It reports whether there is
// one.
func (r *Raft) Transfer(to quorum.ID) bool {
	if r.state != Leader || !slices.ContainsFunc(r.leading.followers, func(p *progress) bool { return r.maySucceed(p, to) }) {
		return false
	}
	if t := &r.leading.transfer; !t.active && r.clock.Now >= t.notBefore {
		*t = transfer{active: true, to: to, deadline: r.clock.Now + r.options.ElectionTimeout}
	}
	return true
}

// HandOver is Transfer to any voter.
func (r *Raft) HandOver() bool { return r.Transfer(0) }

func (r *Raft) maySucceed(p *progress, wanted quorum.ID) bool {
	return (wanted == 0 || p.id == wanted) && r.alive(p) && slices.Contains(r.Config().Voters, p.id)
}

func (r *Raft) advanceTransfer() {
	t := &r.leading.transfer
	if !t.active || t.told {
		return
	}
	// Starting at a random follower gets past one that is itself about to stop.
	followers := r.leading.followers
	start := r.options.Random.IntN(len(followers) + 1)
	for i := range followers {
		if p := followers[(start+i)%len(followers)]; r.maySucceed(p, t.to) && p.match == r.log.end.Index {
			t.told = true
			r.send(Message{Kind: TimeoutNow, To: p.id})
			return
		}
	}
}

func (r *Raft) tickTransfer() {
	t := &r.leading.transfer
	if t.active && r.clock.Now >= t.deadline {
		*t = transfer{notBefore: r.clock.Now + r.options.ElectionTimeout}
		if !r.mayCampaign() {
			r.becomeFollower(r.vote.Term, 0)
		}
		return
	}
	t.told = false
	// The others can commit without this node's disk, but its memory would fill. If their disks
	// are no further along, a handover would not help.
	if r.DiskStall() > max(time.Second, 3*r.options.ElectionTimeout) && r.log.commit > r.log.durable {
		r.HandOver()
	}
}
