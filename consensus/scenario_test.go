package consensus_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"raftsidecar/consensus"
	"raftsidecar/consensus/quorum"
)

var update = flag.Bool("update", false, "rewrite the expected lines of the scenarios")

// TestScenarios plays each file in testdata. A line is a comment, a command, or, after "> ", what the
// command before it must print. The commands are in story.play.
func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatal("no scenarios", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			s := &story{}
			for line := range strings.Lines(string(want)) {
				if strings.HasPrefix(line, ">") {
					continue
				}
				s.told.WriteString(line)
				if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
					s.play(words[0], words[1:])
				}
			}
			if *update {
				if err := os.WriteFile(path, []byte(s.told.String()), 0o600); err != nil {
					t.Fatal(err)
				}
			} else if s.told.String() != string(want) {
				t.Errorf("%s went differently:\n%s", path, s.told.String())
			}
		})
	}
}

type story struct {
	*stage
	told   strings.Builder
	copies []envelope
}

func (s *story) say(format string, args ...any) { fmt.Fprintf(&s.told, "> "+format+"\n", args...) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func nodesIn(words []string) (ids []quorum.ID) {
	for _, word := range words {
		if number, found := strings.CutPrefix(word, "N"); found {
			ids = append(ids, quorum.ID(must(strconv.Atoi(number))))
		}
	}
	return ids
}

func (s *story) play(verb string, words []string) {
	nodes := nodesIn(words)
	switch verb {
	case "cluster": // VOTERS [learners LEARNERS]
		voters, learners, _ := strings.Cut(strings.Join(words, " "), "learners")
		s.stage = newStage(configOf(nodesIn(strings.Fields(voters)), nodesIn(strings.Fields(learners))))
	case "deliver": // FROM to NODES: one hop
		s.deliver(func(e envelope) bool { return e.from == nodes[0] && slices.Contains(nodes[1:], e.to) })
	case "exchange": // FROM with NODES: there and back
		s.play("deliver", words)
		s.deliver(func(e envelope) bool { return e.to == nodes[0] && slices.Contains(nodes[1:], e.from) })
	case "settle": // [NODES]
		s.settle(nodes)
	case "lose": // all that is in flight
		s.queue = nil
	case "copy": // all that is in flight
		s.copies = slices.Clone(s.queue)
	case "repeat": // the copies are in flight again
		s.queue = append(s.queue, s.copies...)
	case "wait": // DURATION, in which no timer fires
		s.clock.Now += must(time.ParseDuration(words[0]))
	case "show":
		s.show()
	default:
		a := s.actor(nodes[0])
		s.direct(a, verb, words[1:])
		a.run()
	}
}

func (s *story) direct(a *actor, verb string, words []string) {
	switch verb {
	case "log": // NODE TERMxCOUNT…: what follows index 1 on its disk
		for _, run := range words {
			term, count, _ := strings.Cut(run, "x")
			for i := range must(strconv.Atoi(count)) {
				next := command()
				a.state.Vote.Term = uint64(must(strconv.Atoi(term)))
				next.Place(a.records[len(a.records)-1].End(), a.state.Vote.Term, 0, i == 0)
				a.records = append(a.records, next)
			}
		}
		a.boot()
	case "campaign": // with no pre-vote
		a.raft.Campaign()
	case "tick": // time passes until its next timer fires
		s.clock.Now = max(s.clock.Now, a.raft.Deadline())
		a.raft.Tick()
	case "gone": // NODE PEER: it finds that the peer's process has ended
		a.raft.PeerGone(nodesIn(words)[0])
	case "restart":
		a.boot()
	case "stall":
		a.stalled = true
	case "resume":
		a.stalled = false
	case "propose":
		if !a.raft.Accepting() {
			s.say("refused")
			return
		}
		a.raft.Propose(command())
	case "transfer": // NODE to PEER
		a.raft.Transfer(nodesIn(words)[0])
	case "voters": // NODE become VOTERS
		target := a.raft.Config().Clone()
		target.Voters = nodesIn(words)
		if err := a.raft.ChangeConfig(target); err != nil {
			s.say("refused: %v", err)
		}
	case "read":
		a.read = a.raft.Read()
	case "answer": // to its last read
		if batch, index := a.raft.ReadIndex(); batch >= a.read {
			s.say("read index %d", index)
		} else {
			s.say("none")
		}
	case "votes": // in its last campaign
		s.showVotes(a)
	default:
		panic("unknown command " + verb)
	}
}

func (s *story) show() {
	for _, a := range s.actors {
		var runs []string
		for i, count := 0, 0; i < len(a.records); i++ {
			if count++; i == len(a.records)-1 || a.records[i+1].Term() != a.records[i].Term() {
				runs, count = append(runs, fmt.Sprintf("%dx%d", a.records[i].Term(), count)), 0
			}
		}
		line := fmt.Sprintf("%s %-13s term %d  commit %d  disk %s", name(a.id),
			[]string{"follower", "pre-candidate", "candidate", "leader"}[a.raft.State()], a.raft.Term(), a.raft.Commit(), strings.Join(runs, " "))
		if config := a.raft.Config(); config.Joint() {
			line += fmt.Sprintf("  voters %d and %d", config.Outgoing, config.Voters)
		} else if a.raft.ConfigIndex() > 1 {
			line += fmt.Sprintf("  voters %d", config.Voters)
		}
		s.say("%s", line)
	}
}

func (s *story) showVotes(a *actor) {
	var last *consensus.Election
	for _, election := range a.raft.Elections() {
		if election.Candidate == a.id {
			last = election
		}
	}
	granted := 0
	for _, vote := range last.Votes {
		if vote.Reason == consensus.Granted {
			granted++
			s.say("%s yes", name(vote.Voter))
		} else {
			s.say("%s no: %v", name(vote.Voter), vote.Reason)
		}
	}
	s.say("%s for term %d: %d of %d, %s", map[bool]string{true: "pre-vote", false: "vote"}[last.PreVote], last.Term, granted, last.Voters, last.Outcome)
}
