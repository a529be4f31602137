package consensus

import (
	"slices"
	"time"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
)

// electionTimer says when a node that does not lead will campaign.
type electionTimer struct {
	deadline time.Duration
	// Once the leader is known to be gone, campaigns follow each other quickly for a while.
	hurryUntil time.Duration
	gone       quorum.ID
	goneAt     time.Duration
}

func (r *Raft) between(low time.Duration) time.Duration {
	return r.clock.Now + low + time.Duration(r.options.Random.Int64N(int64(low)))
}

func (r *Raft) resetTimer() { r.timer.deadline = r.between(r.options.ElectionTimeout) }

func (r *Raft) hurrying() bool { return r.timer.gone != 0 && r.clock.Now < r.timer.hurryUntil }

// hurryStep is about the time that an election takes on a healthy cluster.
func (r *Raft) hurryStep() time.Duration { return r.options.ElectionTimeout / 20 }

// PeerGone says that a node's process has ended. It is only a hint: if it is wrong, the others
// still hear the leader and refuse the pre-vote.
func (r *Raft) PeerGone(id quorum.ID) {
	if r.state == Leader {
		if follower := r.leading.follower(id); follower != nil {
			follower.gone = true
		}
		return
	}
	if id != r.leader {
		return
	}
	r.leader = 0
	// The voters take turns, so that they do not split the vote.
	turn := 0
	for _, voter := range r.Config().Voters {
		if voter != id && voter < r.id {
			turn++
		}
	}
	now := r.clock.Now
	r.timer = electionTimer{
		deadline:   now + r.hurryStep()/8 + time.Duration(turn)*r.hurryStep(),
		hurryUntil: now + r.options.ElectionTimeout,
		gone:       id, goneAt: now,
	}
}

// yieldToCandidate gives a node that got our pre-vote the time to win.
func (r *Raft) yieldToCandidate() {
	r.timer.deadline = max(r.timer.deadline, r.between(r.hurryStep()))
}

// Retire stops this node from campaigning, because it is about to stop.
func (r *Raft) Retire() { r.retired = true }

// mayCampaign is also true for a voter whose removal is not committed: it may hold the only log
// that can win (thesis §4.2.2). Its own vote then does not count.
func (r *Raft) mayCampaign() bool {
	return !r.retired && (r.Config().IsVoter(r.id) || r.CommittedConfig().IsVoter(r.id))
}

func (r *Raft) electionTimeout() {
	if r.disk.durableVote != r.vote {
		r.resetTimer() // nobody has heard from this node yet, however slow its disk
		return
	}
	cause := CauseSilence
	if r.hurrying() {
		cause = CauseLeaderGone
	}
	r.leader = 0
	if r.mayCampaign() {
		r.campaign(true, cause)
	} else {
		r.becomeFollower(r.vote.Term, 0)
	}
}

// Campaign starts an election with no pre-vote.
func (r *Raft) Campaign() {
	if r.mayCampaign() && r.state != Leader {
		r.campaign(false, CauseSilence)
	}
}

// campaign asks for votes. A pre-vote asks about the next term without entering it, so a node that
// cannot win disturbs nobody (thesis §9.6).
func (r *Raft) campaign(preVote bool, cause Cause) {
	term := r.vote.Term + 1
	r.history.closeOwn(Lost)
	if own := map[quorum.ID]bool{r.id: true}; preVote {
		r.state, r.leader, r.preBallots = PreCandidate, 0, own
	} else {
		r.state, r.leader, r.preBallots, r.ballots = Candidate, 0, nil, own
		r.vote, r.following = disk.Vote{Term: term, For: r.id}, following{}
	}
	r.awaitElection()
	voters := r.voters()
	election := Election{Term: term, PreVote: preVote, Candidate: r.id, Time: r.clock.Wall, Cause: cause, Log: r.log.end, Voters: len(voters)}
	for _, id := range voters {
		if id == r.id {
			election.Votes = append(election.Votes, Vote{r.id, Granted, r.log.end})
		} else {
			r.send(Message{Kind: VoteRequest, To: id, Term: term, PreVote: preVote, Transfer: cause == CauseTransfer, Log: r.log.end})
		}
	}
	r.history.openOwn(election)
	r.tally()
}

func (r *Raft) voters() []quorum.ID {
	config := r.Config()
	voters := slices.Concat(config.Voters, config.Outgoing)
	slices.Sort(voters)
	return slices.Compact(voters)
}

// awaitElection gives a campaign the time to end.
func (r *Raft) awaitElection() {
	switch {
	case !r.hurrying() || r.state == Follower:
		r.resetTimer()
	case r.state == PreCandidate:
		r.timer.deadline = r.between(r.hurryStep())
	default:
		r.timer.deadline = r.between(4 * r.hurryStep()) // a real vote waits for disks
	}
}

// allowForSlowVotes takes the other voters' disks to be as slow as this one was. Unless the random
// wait is longer than a vote takes, two candidates meet in every term and neither wins (paper §5.6).
func (r *Raft) allowForSlowVotes(took time.Duration) {
	if timeout := r.options.ElectionTimeout; 2*took > timeout {
		r.timer.deadline = r.between(min(2*took, 8*timeout))
	}
}

// countVote takes a real vote for as long as the term lasts, also while this node is asking about
// the next one. Otherwise voters whose disks are slower than the timeout could never elect anyone.
func (r *Raft) countVote(m *Message) {
	term, ballots := r.vote.Term, r.ballots
	if m.PreVote {
		ballots = r.preBallots
		if r.state == PreCandidate {
			term++
		}
	}
	if m.Reason == Granted && m.Term != term {
		return // from another campaign
	}
	r.history.noteReply(r.id, term, m.PreVote, Vote{m.From, m.Reason, m.Log})
	if ballots != nil {
		ballots[m.From] = ballots[m.From] || m.Reason == Granted
		r.tally()
	}
}

func (r *Raft) tally() {
	won := func(ballots map[quorum.ID]bool) bool {
		return r.Config().HasMajority(func(id quorum.ID) bool { return ballots[id] })
	}
	// A lone voter must not lead a term that it could forget.
	if won(r.ballots) && r.disk.durableVote == r.vote {
		r.history.noteWin(r.id, r.vote.Term)
		r.becomeLeader()
	} else if won(r.preBallots) {
		r.campaign(false, r.history.closeOwn(Won))
	}
}
