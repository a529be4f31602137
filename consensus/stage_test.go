package consensus_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"raftsidecar/consensus"
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
)

const electionTimeout = 300 * time.Millisecond

// stage is a few Rafts whose every message, write and timer moves only when a test says so.
type stage struct {
	clock  consensus.Clock
	actors []*actor
	queue  []envelope
}

type envelope struct {
	from, to quorum.ID
	payload  []byte
}

type actor struct {
	stage   *stage
	id      quorum.ID
	raft    *consensus.Raft
	state   disk.State
	records []record.Record
	stalled bool
	pending *disk.Write
	read    uint64
	boots   uint64
}

func name(id quorum.ID) string { return fmt.Sprint("N", uint64(id)) }

func configOf(voters, learners []quorum.ID) quorum.Config {
	config := quorum.Config{Voters: voters}
	for _, id := range slices.Concat(voters, learners) {
		config.Members = append(config.Members, quorum.Member{ID: id, Name: name(id)})
	}
	return config
}

// newStage gives each member a committed configuration at index 1, in term 1.
func newStage(config quorum.Config) *stage {
	s := &stage{}
	first := record.New(record.Fields{Kind: record.Config, Body: config.Encode()})
	first.Place(record.Position{}, 1, 0, true)
	for _, member := range config.Members {
		a := &actor{stage: s, id: member.ID, records: []record.Record{first}, state: disk.State{Vote: disk.Vote{Term: 1}, Commit: 1}}
		s.actors = append(s.actors, a)
		a.boot()
	}
	return s
}

func (s *stage) actor(id quorum.ID) *actor { return s.actors[id-1] }

func (a *actor) boot() {
	a.pending, a.stalled, a.boots = nil, false, a.boots+1
	a.raft = consensus.New(consensus.Options{
		ID: a.id, ElectionTimeout: electionTimeout, Heartbeat: 50 * time.Millisecond, PartitionWindow: time.Hour,
		// One record in flight at a time lets a story stop between any two.
		PartitionBytes: 1 << 10, TailBytes: 1 << 20, InflightBytes: 1,
		Clock: &a.stage.clock, Random: rand.New(rand.NewPCG(uint64(a.id), a.boots-1)), Host: a,
	}, a.state, consensus.Checkpoint{})
	for _, next := range a.records {
		a.raft.Replay(next)
	}
	a.raft.Start()
	a.run()
}

func (a *actor) Send(m *consensus.Message) {
	a.stage.queue = append(a.stage.queue, envelope{a.id, m.To, m.Encode(nil)})
}

func (a *actor) ReadCold(quorum.ID, uint64, uint64) { panic("the tail holds the whole log") }
func (a *actor) NeedSnapshot(quorum.ID)             { panic("nothing is compacted") }

// run flushes, and writes until there is nothing to write or the disk stalls.
func (a *actor) run() {
	for {
		a.raft.Flush()
		for next := a.raft.NextCommitted(); next != nil; {
			next = a.raft.NextCommitted()
		}
		if a.pending == nil {
			write := &disk.Write{}
			if !a.raft.FillWrite(write) {
				return
			}
			a.pending = write
			a.raft.Writing()
		}
		if a.stalled {
			return
		}
		a.store(a.pending)
		a.pending = nil
		a.raft.Written(a.state)
	}
}

func (a *actor) store(write *disk.Write) {
	if write.Vote != nil {
		a.state.Vote = *write.Vote
	}
	if write.CutFrom != 0 {
		a.records = slices.DeleteFunc(a.records, func(r record.Record) bool { return r.Index() >= write.CutFrom })
	}
	a.records, a.state.Commit = append(a.records, write.Records...), write.Commit
}

// deliver hands over the queued messages that chosen picks, but not those that they cause.
func (s *stage) deliver(chosen func(envelope) bool) (count int) {
	var due []envelope
	s.queue = slices.DeleteFunc(s.queue, func(e envelope) bool {
		if chosen(e) {
			due = append(due, e)
		}
		return chosen(e)
	})
	for _, e := range due {
		var m consensus.Message
		if err := m.Decode(e.payload); err != nil {
			panic(err)
		}
		m.From = e.from
		s.actor(e.to).raft.Step(&m)
		s.actor(e.to).run()
	}
	return len(due)
}

// settle delivers among the given nodes until they are quiet, and loses what they send to others.
func (s *stage) settle(among []quorum.ID) {
	inside := func(id quorum.ID) bool { return len(among) == 0 || slices.Contains(among, id) }
	for delivered := 1; delivered > 0; {
		delivered = s.deliver(func(e envelope) bool { return inside(e.from) && inside(e.to) })
	}
	s.queue = slices.DeleteFunc(s.queue, func(e envelope) bool { return inside(e.from) || inside(e.to) })
}

func command() record.Record {
	return record.New(record.Fields{Kind: record.Commands, Count: 1, Body: []byte{0xc4, 1, 0}})
}
