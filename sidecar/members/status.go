package members

import (
	"fmt"
	"slices"

	"raftsidecar/consensus"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
	"raftsidecar/discovery/plan"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/wire"
)

// Role gives this node's role.
func (m *Members) Role() ipc.Role {
	if state := m.Raft.State(); state == consensus.Candidate || state == consensus.PreCandidate {
		return ipc.Candidate
	}
	return m.roleOf(m.Self.ID)
}

func (m *Members) roleOf(id quorum.ID) ipc.Role {
	config := m.Raft.Config()
	if id == m.Raft.Leader() {
		return ipc.Leader
	}
	if config.IsVoter(id) {
		return ipc.Follower
	}
	if _, member := config.Member(id); member {
		return ipc.Learner
	}
	return ipc.Joining
}

func (m *Members) makeReport() wire.Report {
	report := wire.Report{DiskFull: m.diskFull, Commit: m.Raft.Commit(), Members: []wire.MemberReport{m.ownReport()}}
	for _, f := range m.Raft.Followers() {
		report.Members = append(report.Members, wire.MemberReport{ID: f.ID, Alive: f.Alive, Match: f.Match, Path: f.Path, Partition: f.Partition, Reason: m.reasons[f.ID]})
	}
	report.Members[0].Reason = m.reasons[m.Self.ID]
	return report
}

func (m *Members) ownReport() wire.MemberReport {
	return wire.MemberReport{ID: m.Self.ID, Alive: true, Match: m.Raft.Durable(), Partition: m.Raft.End().Partition}
}

// Reported takes the leader's report.
func (m *Members) Reported(from quorum.ID, report wire.Report) {
	if from == m.Raft.Leader() {
		m.report, m.reportTerm = report, m.Raft.Term()
	}
}

func (m *Members) heardReport() bool {
	return m.Raft.State() == consensus.Follower && m.Raft.Leader() != 0 && m.reportTerm == m.Raft.Term()
}

// bestReport falls back on gossip when there is no leader to say who is alive.
func (m *Members) bestReport() wire.Report {
	if m.Raft.State() == consensus.Leader {
		return m.makeReport()
	}
	if m.heardReport() {
		return m.report
	}
	report := wire.Report{Members: []wire.MemberReport{m.ownReport()}}
	for _, member := range m.Raft.Config().Members {
		gossips := slices.ContainsFunc(m.peers, func(peer plan.Peer) bool { return peer.ID == member.ID })
		report.Members = append(report.Members, wire.MemberReport{ID: member.ID, Alive: gossips || member.ID == m.Raft.Leader()})
	}
	return report
}

// Describe fills in the part of a status that is about the members.
func (m *Members) Describe(status *ipc.Status) {
	config, report := m.Raft.Config(), m.bestReport()
	of := func(id quorum.ID) wire.MemberReport {
		if place := slices.IndexFunc(report.Members, func(r wire.MemberReport) bool { return r.ID == id }); place >= 0 {
			return report.Members[place]
		}
		return wire.MemberReport{}
	}
	status.Members = []ipc.MemberStatus{}
	for _, member := range config.Members {
		known := of(member.ID)
		status.Members = append(status.Members, ipc.MemberStatus{
			Name: member.Name, ID: member.ID.String(), Address: member.Address, Role: m.roleOf(member.ID),
			Voter: slices.Contains(config.Voters, member.ID), Outgoing: slices.Contains(config.Outgoing, member.ID),
			Alive: known.Alive, Match: known.Match, Lag: report.Commit - min(report.Commit, known.Match),
			Path:      map[consensus.Path]string{consensus.Hot: ipc.PathHot, consensus.Cold: ipc.PathCold, consensus.BySnapshot: ipc.PathSnapshot}[known.Path],
			Partition: known.Partition, Reason: known.Reason,
		})
	}
	status.Joint = config.Joint()
	if leader := m.Raft.Leader(); leader != 0 {
		name := m.Name(leader)
		status.Leader = &name
		status.FailureTolerance = max(0, config.Spare(func(id quorum.ID) bool { return of(id).Alive }))
	}
	status.Notices = append(status.Notices, m.notices()...)
}

func (m *Members) notices() (notices []string) {
	config := m.Raft.Config()
	switch {
	case m.Self.Cluster == 0:
		return []string{m.waiting}
	case slices.Contains(config.Removed, m.Self.ID):
		notices = append(notices, "an operator removed this node; stop it, and run `raftsidecar reset` if it is to join again")
	case m.Raft.Leader() == 0 && config.Joint():
		notices = append(notices, fmt.Sprintf("there is no leader, and the voters are changing; writes and reads need a majority of %s and a majority of %s to reach each other", m.Names(config.Outgoing), m.Names(config.Voters)))
	case m.Raft.Leader() == 0 && len(config.Voters) > 0:
		notices = append(notices, fmt.Sprintf("there is no leader; writes and reads need %d of the %d voters to reach each other", len(config.Voters)/2+1, len(config.Voters)))
	}
	if m.heardReport() && m.report.DiskFull {
		notices = append(notices, "the leader's disk is nearly full, so proposals get busy")
	}
	for _, seed := range m.seeds {
		if seed.Peer != nil && !plan.MayMeet(seed.Peer.Cluster, m.Self.Cluster) {
			notices = append(notices, fmt.Sprintf("seed %s belongs to another cluster, %s; reset that node, or take it out of the seeds", seed.Address, seed.Peer.Cluster))
		}
	}
	return notices
}

// Elections gives the recent elections, oldest first.
func (m *Members) Elections() []ipc.Election {
	all := []ipc.Election{}
	for _, e := range m.Raft.Elections() {
		election := ipc.Election{
			Term: e.Term, PreVote: e.PreVote, Candidate: m.Name(e.Candidate), Time: e.Time, Cause: string(e.Cause),
			Outcome: string(e.Outcome), Log: logEnd(e.Log), Voters: e.Voters, Votes: []ipc.Vote{},
		}
		for _, vote := range e.Votes {
			reason := vote.Reason.String()
			if vote.Voter == e.Candidate {
				reason = "it is the candidate"
			}
			election.Votes = append(election.Votes, ipc.Vote{Voter: m.Name(vote.Voter), Granted: vote.Reason == consensus.Granted, Reason: reason, Log: logEnd(vote.Log)})
		}
		all = append(all, election)
	}
	return all
}

func logEnd(end record.Position) ipc.LogEnd {
	return ipc.LogEnd{Term: end.Term, Index: end.Index, Partition: end.Partition, Count: end.Count}
}
