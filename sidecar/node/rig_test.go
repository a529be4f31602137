package node_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
	"raftsidecar/consensus/storage"
	"raftsidecar/consensus/storage/memfs"
	"raftsidecar/discovery/plan"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/node"
)

const step = 2 * time.Millisecond

// rig runs whole nodes in made-up time, for cases that need one exact fault. tests/sim draws faults
// at random.
type rig struct {
	*testing.T
	now    time.Duration
	nodes  []*member
	events []event

	syncTime       time.Duration
	bytesPerSecond int // of each bulk link; zero for no limit
	bulkBytes      int
}

type event struct {
	at time.Duration
	on *member
	do func()
}

type member struct {
	*node.Node
	rig      *rig
	id       quorum.ID
	disk     *memfs.Disk
	store    *storage.Store
	cut      bool
	stallsOn func(*disk.Write) bool
	linkFree map[quorum.ID]time.Duration

	lastID  int64
	replies map[int64]ipc.Message
	unread  int // by clients other than the first, which never read
}

func newRig(t *testing.T, size int, adjust func(*node.Options)) *rig {
	r := &rig{T: t}
	var peers []plan.Peer
	for id := quorum.ID(1); id <= quorum.ID(size); id++ {
		m := &member{rig: r, id: id, disk: memfs.New(), linkFree: map[quorum.ID]time.Duration{}, replies: map[int64]ipc.Message{}}
		options := node.Options{
			Name: strconv.Itoa(int(id)), Address: id.String(), ElectionTimeout: 300 * time.Millisecond, Heartbeat: 50 * time.Millisecond,
			Membership:    plan.Settings{MaxVoters: 3, ReplaceAfter: time.Hour, ForgetAfter: time.Hour},
			SnapshotAfter: 64 << 10, SegmentSize: 64 << 10, PartitionWindow: time.Hour, KeyTTL: time.Hour,
			Bounds: node.DefaultBounds(), Random: rand.New(rand.NewPCG(uint64(id), 0)), Host: m,
		}
		if adjust != nil {
			adjust(&options)
		}
		var err error
		m.store, err = storage.Open(m.disk, m.disk, storage.Options{SegmentSize: 64 << 10, NewID: func() quorum.ID { return id }})
		r.must(err)
		m.Node, err = node.New(options, m.store, 0, 0)
		r.must(err)
		m.Connected(1)
		r.nodes, peers = append(r.nodes, m), append(peers, m.Self())
	}
	first := r.nodes[0]
	first.await(first.ask(1, ipc.Request{Op: ipc.OpInit}))
	first.step(func() { first.Discovered(first.Self(), peers, nil) })
	r.until("all vote", func() bool { return len(first.Raft().Config().Voters) == size && first.Raft().MayChangeConfig() })
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) advance() {
	r.now += step
	waiting := r.events
	r.events = nil
	for _, e := range waiting {
		if e.at <= r.now {
			e.on.step(e.do)
		} else {
			r.events = append(r.events, e)
		}
	}
	slices.SortStableFunc(r.events, func(a, b event) int { return int(a.at - b.at) })
	for _, m := range r.nodes {
		if m.Deadline() <= r.now {
			m.step(m.Tick)
		}
	}
}

func (r *rig) until(what string, done func() bool) {
	r.Helper()
	for deadline := r.now + time.Minute; !done(); r.advance() {
		if r.now > deadline {
			r.Fatalf("not within a minute: %s", what)
		}
	}
}

func (r *rig) pass(span time.Duration) {
	for end := r.now + span; r.now < end; {
		r.advance()
	}
}

func (m *member) after(wait time.Duration, do func()) {
	m.rig.events = append(m.rig.events, event{m.rig.now + wait, m, do})
}

func (m *member) step(do func()) {
	m.SetTime(m.rig.now, m.rig.now.Milliseconds())
	do()
	for more := true; more; {
		more = m.Flush()
	}
	write := m.NextWrite()
	if write == nil || m.stallsOn != nil && m.stallsOn(write) {
		return
	}
	syncs := time.Duration(1)
	if write.Vote != nil {
		syncs += 4
	}
	m.after(syncs*m.rig.syncTime, func() {
		state, err := m.store.Write(write)
		if errors.Is(err, disk.ErrNoSpace) {
			m.NoSpace()
			state, err = m.store.Write(write)
		}
		m.rig.must(err)
		m.Written(state)
		if err := m.store.Prepare(); !errors.Is(err, disk.ErrNoSpace) {
			m.rig.must(err)
		}
	})
}

func (m *member) ask(client uint64, request ipc.Request) int64 {
	m.lastID++
	request.ID, request.Timeout, request.Span = m.lastID, time.Hour, record.Always()
	m.step(func() { m.Request(client, &request) })
	return request.ID
}

func (m *member) propose(size int, fields record.Fields) int64 {
	fields.Kind, fields.Count, fields.Body = record.Commands, 1, ipc.AppendCommand(nil, make([]byte, size))
	return m.ask(1, ipc.Request{Op: ipc.OpPropose, Proposal: fields})
}

func (m *member) answer(id int64) (reply ipc.Message) {
	m.rig.Helper()
	m.rig.until("a reply", func() (answered bool) { reply, answered = m.replies[id]; return answered })
	return reply
}

func (m *member) await(id int64) ipc.Message {
	m.rig.Helper()
	reply := m.answer(id)
	if reply.Error != nil {
		m.rig.Fatal(reply.Error)
	}
	return reply
}

func eachFrame(frames []byte, visit func([]byte)) {
	for len(frames) > 0 {
		end := ipc.LengthBytes + int(ipc.FrameLength(frames))
		visit(frames[ipc.LengthBytes:end])
		frames = frames[end:]
	}
}

func (m *member) SendPeer(to quorum.ID, bulk bool, frames []byte) {
	r, peer, cluster := m.rig, m.rig.nodes[to-1], m.Cluster()
	if m.cut || peer.cut {
		return
	}
	var wait time.Duration
	if bulk && r.bytesPerSecond > 0 {
		m.linkFree[to] = max(m.linkFree[to], r.now) + time.Duration(len(frames))*time.Second/time.Duration(r.bytesPerSecond)
		wait, r.bulkBytes = m.linkFree[to]-r.now, r.bulkBytes+len(frames)
	}
	frames = bytes.Clone(frames)
	peer.after(wait, func() { eachFrame(frames, func(payload []byte) { r.must(peer.Receive(m.id, cluster, payload)) }) })
}

func (m *member) SendClient(client uint64, frames []byte) int {
	if client != 1 {
		m.unread += len(frames)
		return len(frames) &^ 0xffff // the kernel takes a little
	}
	eachFrame(frames, func(frame []byte) {
		var message ipc.Message
		m.rig.must(ipc.DecodeMessage(frame, &message))
		m.replies[message.ID] = message
	})
	return 0
}

func (m *member) Run(job disk.Job)                                 { m.after(0, func() { m.JobDone(m.store.Run(job)) }) }
func (m *member) CloseClient(uint64)                               {}
func (m *member) ClusterChanged(quorum.ClusterID, []quorum.Member) {}
func (m *member) ObserveCommit(time.Duration)                      {}
func (m *member) Log(effects.Level, string)                        {}
