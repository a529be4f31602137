package oracle

import (
	"io"
	"log"
	"math/rand/v2"
	"testing"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"raftsidecar/consensus"
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
)

const (
	voterID, leaderID = 1, 2
	electionTicks     = 10
)

// ballot is a voter's state, and a request that reaches it.
type ballot struct {
	logTerms []uint64
	vote     disk.Vote
	// silence is the number of ticks since the leader of the voter's term was heard. It is negative if
	// that never was.
	silence int
	request consensus.Message
}

// decision is an answer, and the term and vote that the voter is left with.
type decision struct {
	granted bool
	vote    disk.Vote
}

func someBallot(random *rand.Rand) ballot {
	b := ballot{logTerms: []uint64{1}, silence: []int{-1, -1, 0, electionTicks - 1, electionTicks}[random.IntN(5)]}
	term := uint64(1)
	for range random.IntN(4) {
		term += random.Uint64N(2)
		b.logTerms = append(b.logTerms, term)
	}
	b.vote = disk.Vote{Term: term + random.Uint64N(3), For: quorum.ID(random.IntN(5))}
	b.request = consensus.Message{
		Kind: consensus.VoteRequest, From: quorum.ID(2 + random.IntN(3)), Term: max(b.vote.Term+random.Uint64N(4)-1, 1),
		PreVote: random.IntN(2) == 0, Log: record.Position{Index: 1 + random.Uint64N(5), Term: max(term+random.Uint64N(3)-1, 1)},
	}
	b.request.Transfer = !b.request.PreVote && random.IntN(3) == 0
	return b
}

type voteHost struct {
	consensus.Host
	reason consensus.Reason
}

func (h *voteHost) Send(m *consensus.Message) {
	if m.Kind == consensus.VoteReply {
		h.reason = m.Reason
	}
}

func (b ballot) ours() (decision, consensus.Reason) {
	host, clock, state := &voteHost{}, &consensus.Clock{}, disk.State{Vote: b.vote}
	node := consensus.New(consensus.Options{
		ID: voterID, ElectionTimeout: electionTicks * time.Second, Heartbeat: time.Second,
		Clock: clock, Random: rand.New(rand.NewPCG(0, 0)), Host: host,
	}, state, consensus.Checkpoint{Config: quorum.Config{Voters: []quorum.ID{1, 2, 3}}})
	for _, term := range b.logTerms {
		next := record.New(record.Fields{Kind: record.Noop})
		next.Place(node.End(), term, 0, false)
		node.Replay(next)
	}
	node.Start()
	if b.silence >= 0 {
		node.Step(&consensus.Message{Kind: consensus.Heartbeat, From: leaderID, Term: b.vote.Term})
		clock.Now += time.Duration(b.silence) * time.Second
	}
	node.Step(&b.request)
	var write disk.Write
	if node.FillWrite(&write) {
		state.Vote = *write.Vote
		node.Written(state)
	}
	return decision{host.reason == consensus.Granted, state.Vote}, host.reason
}

func (b ballot) etcds(t *testing.T) (d decision) {
	storage := raft.NewMemoryStorage()
	check(t, storage.ApplySnapshot(&raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{
		Index: new(uint64(1)), Term: new(b.logTerms[0]), ConfState: &raftpb.ConfState{Voters: []uint64{1, 2, 3}},
	}}))
	for place, term := range b.logTerms[1:] {
		check(t, storage.Append([]*raftpb.Entry{{Index: new(uint64(place + 2)), Term: &term}}))
	}
	check(t, storage.SetHardState(&raftpb.HardState{Term: &b.vote.Term, Vote: new(uint64(b.vote.For)), Commit: new(uint64(1))}))
	node, err := raft.NewRawNode(&raft.Config{
		ID: voterID, ElectionTick: electionTicks, HeartbeatTick: 1, Storage: storage, MaxInflightMsgs: 1, MaxSizePerMsg: 1 << 20,
		CheckQuorum: true, PreVote: true, Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
	})
	check(t, err)
	if b.silence >= 0 {
		check(t, node.Step(&raftpb.Message{Type: raftpb.MsgHeartbeat.Enum(), From: new(uint64(leaderID)), Term: &b.vote.Term}))
		for range b.silence {
			node.TickQuiesced() // lets time pass, and starts no campaign
		}
	}
	m := b.request
	request := &raftpb.Message{Type: raftpb.MsgVote.Enum(), From: new(uint64(m.From)), Term: &m.Term, Index: &m.Log.Index, LogTerm: &m.Log.Term}
	if m.PreVote {
		request.Type = raftpb.MsgPreVote.Enum()
	} else if m.Transfer {
		request.Context = []byte("CampaignTransfer")
	}
	check(t, node.Step(request))
	for _, reply := range node.Ready().Messages {
		if reply.GetType() == raftpb.MsgVoteResp || reply.GetType() == raftpb.MsgPreVoteResp {
			d.granted = !reply.GetReject()
		}
	}
	status := node.BasicStatus()
	d.vote = disk.Vote{Term: status.GetTerm(), For: quorum.ID(status.GetVote())}
	return d
}

// The deliberate differences. Both are about a request for the voter's own term when that term has
// had a leader, so the candidate cannot win whatever this voter says.
const (
	strictWhileLed = "while we hear a leader we refuse all but a transfer; etcd repeats a vote that it gave"
	freeOnceSilent = "once the leader is silent, or in a transfer, we cast an unused vote; etcd never does in a term that had a leader"
)

// A third difference does not show here: etcd ignores some requests that we refuse with a reason.
func TestVotesAreEtcds(t *testing.T) {
	random, seen := rand.New(rand.NewPCG(4, 0)), map[any]int{}
	for range 20_000 {
		b := someBallot(random)
		ours, reason := b.ours()
		theirs := b.etcds(t)
		decided := b.silence >= 0 && b.request.Term == b.vote.Term
		switch {
		case ours == theirs:
			seen[reason]++
		case decided && reason == consensus.HasLeader && b.vote.For == b.request.From && ours.vote == theirs.vote:
			seen[strictWhileLed]++
		case decided && ours.granted && b.vote.For == 0 && (b.silence >= electionTicks || b.request.Transfer) && b.upToDate():
			seen[freeOnceSilent]++
		default:
			t.Fatalf("%+v:\nwe decide %+v (%v), etcd %+v", b, ours, reason, theirs)
		}
	}
	for _, path := range []any{
		consensus.Granted, consensus.StaleTerm, consensus.HasLeader, consensus.AlreadyVoted, consensus.LogBehind, strictWhileLed, freeOnceSilent,
	} {
		if t.Logf("%5d: %v", seen[path], path); seen[path] == 0 {
			t.Errorf("never reached: %v", path)
		}
	}
}

func (b ballot) upToDate() bool {
	last, candidate := b.logTerms[len(b.logTerms)-1], b.request.Log
	return candidate.Term > last || candidate.Term == last && candidate.Index >= uint64(len(b.logTerms))
}
