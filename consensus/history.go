package consensus

import (
	"slices"

	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
)

// Cause says why a campaign began.
type Cause string

// The causes.
const (
	CauseSilence    Cause = "no leader was heard within the election timeout"
	CauseLeaderGone Cause = "the leader's process ended"
	CauseTransfer   Cause = "the leader handed over"
)

// Outcome says how a campaign ended.
type Outcome string

// The outcomes.
const (
	Open    Outcome = "open"
	Won     Outcome = "won"
	Lost    Outcome = "lost"
	Unknown Outcome = "unknown" // this node only saw the request
)

// Election is one campaign or pre-vote, kept so that an operator can see why it went as it did.
type Election struct {
	Term      uint64
	PreVote   bool
	Candidate quorum.ID
	Time      int64
	Cause     Cause
	Outcome   Outcome
	Log       record.Position
	Voters    int
	Votes     []Vote

	unshared bool
}

// Vote is one node's answer to a candidate.
type Vote struct {
	Voter  quorum.ID
	Reason Reason
	Log    record.Position
}

const keptElections = 64

// history has no effect on the algorithm.
type history struct {
	elections []*Election
	own       *Election // the open one
	campaigns uint64
}

// Elections gives the recent elections, oldest first.
func (r *Raft) Elections() []*Election { return r.history.elections }

// Campaigns counts this node's campaigns, pre-votes aside.
func (r *Raft) Campaigns() uint64 { return r.history.campaigns }

// ElectionNews gives this node's campaigns that changed since the last call, for its peers.
func (r *Raft) ElectionNews() []*Election {
	var news []*Election
	for _, election := range r.history.elections {
		if election.unshared {
			election.unshared = false
			news = append(news, election)
		}
	}
	return news
}

// LearnElection takes a candidate's own account of its campaign.
func (r *Raft) LearnElection(election Election) { r.history.put(election) }

func (h *history) find(candidate quorum.ID, term uint64, preVote bool) *Election {
	for _, e := range h.elections {
		if e.Candidate == candidate && e.Term == term && e.PreVote == preVote {
			return e
		}
	}
	return nil
}

// put replaces an earlier try at the same pre-vote, so that a node that is cut off does not fill
// the history.
func (h *history) put(election Election) *Election {
	if known := h.find(election.Candidate, election.Term, election.PreVote); known != nil {
		*known = election
		return known
	}
	if len(h.elections) == keptElections {
		h.elections = slices.Delete(h.elections, 0, 1)
	}
	h.elections = append(h.elections, &election)
	return &election
}

func (h *history) openOwn(election Election) {
	election.Outcome, election.unshared = Open, true
	h.own = h.put(election)
	if !election.PreVote {
		h.campaigns++
	}
}

func (h *history) closeOwn(outcome Outcome) Cause {
	own := h.own
	if own == nil {
		return ""
	}
	own.Outcome, own.unshared, h.own = outcome, true, nil
	return own.Cause
}

func (h *history) noteWin(self quorum.ID, term uint64) {
	h.closeOwn(Lost)
	if election := h.find(self, term, false); election != nil {
		election.Outcome, election.unshared = Won, true
	}
}

func (h *history) noteReply(self quorum.ID, term uint64, preVote bool, vote Vote) {
	election := h.find(self, term, preVote)
	if election != nil && !slices.ContainsFunc(election.Votes, func(v Vote) bool { return v.Voter == vote.Voter }) {
		election.Votes, election.unshared = append(election.Votes, vote), true
	}
}

func (h *history) noteOwnVote(request *Message, vote Vote, wall int64) {
	if h.find(request.From, request.Term, request.PreVote) == nil {
		h.put(Election{
			Term: request.Term, PreVote: request.PreVote, Candidate: request.From, Time: wall,
			Outcome: Unknown, Log: request.Log, Votes: []Vote{vote},
		})
	}
}
