package sim

import (
	"bytes"

	"raftsidecar/consensus"
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
	"raftsidecar/consensus/storage"
	"raftsidecar/sidecar/wire"
)

// observed is a process's state as it was after its last step.
type observed struct {
	history         *history // nil while it is blank
	end             *entry
	commit, applied uint64
	led             uint64 // the last term in which it was seen to lead
	compareAt       uint64 // the applied index from which its whole ledger is compared again
}

// bind ties a process to the history of its cluster, and reports whether it has one.
func (p *process) bind() bool {
	if p.history == nil && p.node.Cluster() != 0 {
		p.history = p.historyOf(p.node.Cluster())
		p.member = p.history.member(p.id)
		if p.end == nil || p.end.last == 0 {
			p.end = p.history.committed[0]
		}
	}
	return p.history != nil
}

// observe checks Raft's safety properties after a step.
func (p *process) observe() {
	if !p.bind() {
		return
	}
	r, before := p.node.Raft(), p.end
	if r.End().Index != before.last || r.End().Term != before.term {
		p.observeLog(r)
	}
	leads := r.State() == consensus.Leader
	if leads {
		if p.led != r.Term() {
			p.observeElection(r.Term())
		} else if !p.end.holds(before) {
			p.failf("the leader %s has dropped part of its own log", p.name)
		}
		if p.end != before {
			p.history.terms[r.Term()].end = p.end
		}
	}
	if r.Commit() != p.commit {
		p.observeCommit(r)
	}
	if leads && p.end.configEntry != before.configEntry {
		p.observeChange(p.end.configEntry)
	}
	if r.Applied() != p.applied {
		p.applied, p.member.applied = r.Applied(), max(p.member.applied, r.Applied())
		p.compareLedger()
	}
}

func (p *process) observeLog(r *consensus.Raft) {
	h, end := p.history, p.end
	if own := r.Tail(end.last); len(own) == 0 || own[0].Last() != end.last || own[0].Term() != end.term {
		if end = end.at(r.ColdEnd()); r.ColdEnd() <= h.tip().last {
			end = h.committed[r.ColdEnd()]
		}
	}
	for _, next := range r.Tail(end.last + 1) {
		end = h.extend(end, next)
	}
	if end.last != r.End().Index || end.term != r.End().Term {
		p.failf("%s's log ends at index %d of term %d, which no leader wrote", p.name, r.End().Index, r.End().Term)
	}
	if !end.holds(p.end.configEntry) {
		p.reach(pathConfigCut)
	}
	if !end.holds(p.end.at(p.commit)) {
		p.failf("%s has dropped index %d, which it knew to be committed", p.name, p.commit)
	}
	p.end = end
}

func (p *process) observeElection(number uint64) {
	h, t := p.history, p.history.term(number)
	p.tell(p.name, "LEADS term %d with %s", number, p.describeConfig(p.end.config))
	if t.leader != nil {
		p.failf("%s and %s have both been elected in term %d", t.leader.name, p.name, number)
	}
	t.leader, p.led = p, number
	p.checkVote(number, p.id)
	if !majority(p.end.config, func(id quorum.ID) bool { return t.votes[id] == p.id }) {
		p.failf("%s leads term %d without the votes of a majority of %s", p.name, number, p.describeConfig(p.end.config))
	}
	earlier := h.tip()
	for earlier.committedIn > number {
		earlier = earlier.parent
	}
	if !p.end.holds(earlier) {
		p.failf("leader completeness: %s leads term %d without the committed index %d", p.name, number, earlier.last)
	}
	p.reach(pathElection)
	if p.end.config.Joint() {
		p.reach(pathJointElection)
	} else if !p.end.config.IsVoter(p.id) {
		p.reach(pathOutsideLeader)
	}
	if p.deposedLeader() != nil {
		p.reach(pathTwoLeaders)
		p.lureClients()
	}
	p.ambush(elected)
}

func (p *process) observeCommit(r *consensus.Raft) {
	e := p.end.at(r.Commit())
	if r.Commit() < p.commit || e.last != r.Commit() {
		p.failf("%s's commit index went from %d to %d, which is back, past its log or inside a record", p.name, p.commit, r.Commit())
	}
	if p.commit = r.Commit(); e.committed {
		return
	}
	h, before := p.history, p.history.tip()
	if r.State() != consensus.Leader {
		p.failf("%s takes index %d of term %d for committed, which no leader has committed", p.name, e.last, e.term)
	}
	h.checkCannotBeLost(e, p.end.config)
	if e.term != r.Term() {
		p.failf("%s committed index %d of term %d by counting copies in term %d", p.name, e.last, e.term, r.Term())
	}
	if p.current == nil {
		p.reach(pathFounded)
		p.current = h
	} else if before.last == 0 {
		p.failf("%s has founded a second cluster", p.name)
	}
	h.commit(e, r.Term(), h.judge)
	if before.term != e.term && e.at(before.last+1).term != e.term {
		p.reach(pathInherited)
	}
	switch {
	case e.configEntry == before.configEntry:
		p.ambush(committed)
	case e.config.Joint():
		p.ambush(jointCommitted)
	case before.config.Joint():
		p.reach(pathVotersChanged)
		if !e.config.IsVoter(p.id) {
			p.reach(pathLeaderLeft)
		}
		p.ambush(newCommitted)
	}
}

// checkCannotBeLost looks at the disks at the moment of a commit. So a commit that is unsafe fails
// at once, and needs no run of bad luck to lose it.
func (h *history) checkCannotBeLost(e *entry, config *quorum.Config) {
	if !majority(config, func(id quorum.ID) bool { return h.member(id).durable.holds(e) }) {
		h.failf("index %d is committed before it is durable on a majority of %s", e.last, h.describeConfig(config))
	}
	for _, rival := range h.members {
		log := rival.durable
		if !log.holds(e) && log.mayCampaign(rival.id) && majority(log.config, func(id quorum.ID) bool { return !log.behind(h.member(id).durable.place) }) {
			h.failf("index %d is committed, but %s lacks it and could still be elected", e.last, h.nameOf(rival.id))
		}
	}
}

// observeChange checks a configuration that a leader has just appended.
func (p *process) observeChange(e *entry) {
	old, next := e.parent.config, e.config
	p.tell(p.name, "appends at %d the configuration %s", e.last, p.describeConfig(next))
	if e.parent.last == 0 {
		return
	}
	stays := next.Voters
	if next.Joint() {
		stays = next.Outgoing
	}
	switch {
	case !e.parent.configEntry.committed || p.end.at(p.commit).term != e.term:
		p.failf("%s changes the members before it has committed in its term, or the last change has", p.name)
	case !quorum.SameIDs(old.Voters, stays) || old.Joint() && next.Joint():
		p.failf("%s goes from %s to %s in one step", p.name, p.describeConfig(old), p.describeConfig(next))
	case next.Joint():
		p.ambush(jointAppended)
	case old.Joint():
		p.ambush(newAppended)
	}
}

// checkSent holds a node to its word: what it tells a peer must be on its disk already.
func (p *process) checkSent(to quorum.ID, payload []byte) {
	m := &p.scratch.raft
	if !wire.IsRaft(payload) || consensus.Kind(payload[0]) == consensus.Append || !p.bind() {
		return
	}
	if err := m.Decode(payload); err != nil {
		p.failf("%s sent a message that cannot be read: %v", p.name, err)
	}
	switch {
	case m.PreVote:
	case m.Term > p.member.vote.Term:
		p.failf("%s speaks in term %d, but its disk has term %d", p.name, m.Term, p.member.vote.Term)
	case m.Kind == consensus.TimeoutNow:
		p.reach(pathHandover)
	case m.Kind == consensus.VoteRequest:
		p.checkVote(m.Term, p.id)
		p.history.term(m.Term).candidates[p.id] = place{m.Log.Index, m.Log.Term}
	case m.Kind == consensus.VoteReply && m.Reason == consensus.Granted:
		p.checkVote(m.Term, to)
		// A vote waits for the disk, and by then a leader may have added to the voter's log.
		if t := p.history.term(m.Term); t.leader == nil && m.Term == p.node.Raft().Term() && t.candidates[to].behind(p.end.place) {
			p.failf("%s votes in term %d for %s, whose log is behind its own", p.name, m.Term, p.nameOf(to))
		}
		p.ambush(voted)
	case m.Kind != consensus.AppendReply && m.Kind != consensus.HeartbeatReply:
	case !m.Rejected && m.Index > 0 && m.Term == p.member.vote.Term:
		if own := p.member.durable.at(m.Index); own.last != m.Index || !p.history.terms[m.Term].end.holds(own) {
			p.failf("%s acknowledges index %d in term %d, but the leader's record is not on its disk", p.name, m.Index, m.Term)
		}
		if m.Kind == consensus.AppendReply {
			p.ambush(acknowledged)
		}
	}
}

func (p *process) checkVote(number uint64, candidate quorum.ID) {
	votes, saved := p.history.term(number).votes, p.member.vote
	if earlier := votes[p.id]; earlier != 0 && earlier != candidate {
		p.failf("%s has voted for both %s and %s in term %d", p.name, p.nameOf(earlier), p.nameOf(candidate), number)
	}
	if saved.Term < number || saved.Term == number && saved.For != candidate {
		p.failf("%s acts on a vote in term %d that is not on its disk", p.name, number)
	}
	votes[p.id] = candidate
}

// checkWrite works out what the disk will hold after a write.
func (p *process) checkWrite(write *disk.Write) {
	h, own := p.history, p.member
	end := own.durable
	if write.Install != nil {
		end = h.checkSnapshot(write.Install)
		if !end.holds(own.durable) {
			p.reach(pathInstallOverBranch)
		}
		p.ambush(installing)
	} else if write.CutFrom != 0 {
		end = end.at(write.CutFrom - 1)
		p.reach(pathCut)
		p.ambush(cutting)
	}
	if write.Adopt != nil {
		h.checkSnapshot(write.Adopt)
		p.ambush(adopting)
	}
	if len(write.Records) > 1 {
		p.ambush(writing)
	}
	own.kept = end
	for _, next := range write.Records {
		end = h.extend(end, next)
	}
	own.coming = end
}

func (h *history) checkSnapshot(snapshot *disk.Snapshot) *entry {
	e := h.entries[place{snapshot.Index, snapshot.Term}]
	if e == nil || !e.committed {
		h.failf("a snapshot is at index %d of term %d, which is not committed", snapshot.Index, snapshot.Term)
	}
	return e
}

func (p *process) noteDurable(state disk.State) {
	own := p.member
	if state.Last != own.coming.last {
		p.failf("%s's disk ends at index %d, not %d", p.name, state.Last, own.coming.last)
	}
	own.durable, own.kept, own.coming = own.coming, nil, nil
	p.noteVote(state.Vote)
}

func (m *machine) noteVote(vote disk.Vote) {
	before := m.member.vote
	if vote.Term < before.Term || vote.Term == before.Term && before.For != 0 && vote.For != before.For {
		m.failf("the vote on %s's disk went from %+v to %+v", m.name, before, vote)
	}
	m.member.vote = vote
}

// checkSurvived reads a store that has just been opened. It must hold all that was durable, and of
// an interrupted write only a beginning. It gives the end of the log.
func (m *machine) checkSurvived(store *storage.Store) *entry {
	own, state := m.member, store.State()
	end := own.history.entries[place{state.Floor.Index, state.Floor.Term}]
	if end == nil || !end.committed {
		m.failf("%s's log starts after index %d of term %d, which is not committed", m.name, state.Floor.Index, state.Floor.Term)
	}
	for end.last < state.Last {
		result := store.Run(disk.Job{Kind: disk.ReadLog, From: end.last + 1, Through: state.Last, Span: record.Always(), MaxBytes: 1 << 20})
		if len(result.Records) == 0 {
			m.failf("%s cannot read its log after index %d: %v", m.name, end.last, result.Err)
		}
		for _, next := range result.Records {
			end = own.history.extend(end, next)
		}
	}
	if end != own.durable && (own.kept == nil || !end.holds(own.kept) || !own.coming.holds(end)) {
		m.failf("%s had index %d of term %d on disk, and starts with index %d of term %d", m.name, own.durable.last, own.durable.term, end.last, end.term)
	}
	own.durable, own.kept, own.coming = end, nil, nil
	m.noteVote(state.Vote)
	return end
}

// checkRead checks what a job has read from the log.
func (p *process) checkRead(records []record.Record) {
	for _, read := range records {
		if read.Last() > p.history.tip().last || !bytes.Equal(p.history.committed[read.Last()].record, read) {
			p.failf("%s read from its disk an index %d that is not the committed one", p.name, read.Index())
		}
	}
}
