package sim

import (
	"bytes"
	"fmt"
	"time"

	"raftsidecar/consensus"
	"raftsidecar/consensus/quorum"
	"raftsidecar/discovery/plan"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/wire"
)

// link is the way from one machine to another.
type link struct {
	cutUntil time.Duration
	breaks   int // each loses what is on its way
	// Each lane, control and bulk, delivers in order and not before this, unless a message lags.
	arrival [2]time.Duration
}

const bulkLane = 1

// scratch is memory for decoding, reused by every step.
type scratch struct {
	raft    consensus.Message
	request ipc.Request
	message ipc.Message
}

func (m *machine) reaches(other *machine) bool { return m.now >= m.links[other.number].cutUntil }

// SendPeer implements effects.Host.
func (p *process) SendPeer(to quorum.ID, bulk bool, frames []byte) {
	p.digest(frames)
	for payload, rest, ok := ipc.NextFrame(frames); ok; payload, rest, ok = ipc.NextFrame(rest) {
		p.checkSent(to, payload)
	}
	target := p.machineOf(to)
	if target == nil || p.cluster == 0 && !p.contacted || !p.reaches(target) || !p.healed && p.chance(p.drop) {
		return
	}
	frames = bytes.Clone(frames)
	link := &p.links[target.number]
	from, cluster, breaks := p.id, p.node.Cluster(), link.breaks
	deliver := func() {
		if receiver := target.process; receiver != nil && target.id == to && link.breaks == breaks {
			receiver.step(func() { receiver.receive(p.machine, from, cluster, frames) })
		}
	}
	arrival := &link.arrival[0]
	if bulk {
		arrival = &link.arrival[bulkLane]
	}
	*arrival = max(*arrival, p.now+p.upTo(p.networkDelay))
	delay := *arrival - p.now
	if !p.healed && p.chance(p.repeats) {
		p.after(delay+p.lateness(), deliver)
	}
	if !p.healed && p.chance(p.lag) {
		delay += p.lateness()
	}
	p.after(delay, deliver)
}

func (w *world) lateness() time.Duration { return w.upTo(pick(w, 5*ms, 30*ms, 200*ms, 800*ms)) }

func (p *process) receive(sender *machine, from quorum.ID, cluster quorum.ClusterID, frames []byte) {
	// What a wiped node said is gone with it, so that nobody takes it for alive afterwards.
	if sender.id != from || p.alone || !plan.MayMeet(p.cluster, cluster) {
		return
	}
	p.contacted, p.heardState = true, true
	for payload, rest, ok := ipc.NextFrame(frames); ok; payload, rest, ok = ipc.NextFrame(rest) {
		if p.Messages {
			p.tell(p.name, "<- %s: %s", sender.name, describePayload(payload))
		}
		if err := p.node.Receive(from, cluster, payload); err != nil {
			p.failf("%s cannot read a message from %s: %v", p.name, sender.name, err)
		}
	}
}

// cut loses all that goes from m to other for a while.
func (m *machine) cut(other *machine, length time.Duration) {
	link := &m.links[other.number]
	link.cutUntil = max(link.cutUntil, m.now+length)
	if m.chance(0.7) { // a link may also come back with no word
		m.after(length, func() { m.linkUp(other) })
	}
}

// hold keeps back, but does not lose, what goes from m to other in one lane.
func (m *machine) hold(other *machine, lane int, length time.Duration) {
	arrival := &m.links[other.number].arrival[lane]
	*arrival = max(*arrival, m.now+length)
}

func (m *machine) linkUp(other *machine) {
	if other == m || m.process == nil || other.process == nil || !m.reaches(other) {
		return
	}
	for _, ends := range [][2]*machine{{m, other}, {other, m}} {
		p, id := ends[0].process, ends[1].id
		m.after(m.upTo(m.networkDelay), func() { p.step(func() { p.node.LinkUp(id) }) })
	}
}

// reportGone tells the nodes in reach that this machine's process has ended, which may be false.
func (m *machine) reportGone() {
	id := m.id
	for _, other := range m.machines {
		if p := other.process; p != nil && other != m && m.chance(0.9) {
			m.after(m.upTo(2*m.networkDelay), func() { p.step(func() { p.node.PeerGone(id) }) })
		}
	}
}

var kindNames = [...]string{
	consensus.VoteRequest: "VoteRequest", consensus.VoteReply: "VoteReply", consensus.Append: "Append",
	consensus.AppendReply: "AppendReply", consensus.Heartbeat: "Heartbeat", consensus.HeartbeatReply: "HeartbeatReply",
	consensus.SnapshotOffer: "SnapshotOffer", consensus.TimeoutNow: "TimeoutNow", consensus.ReadRequest: "ReadRequest",
	consensus.ReadReply: "ReadReply",
}

func describePayload(payload []byte) string {
	var m consensus.Message
	switch {
	case wire.IsForward(payload):
		forward, _ := wire.DecodeForward(payload)
		return fmt.Sprintf("Forward session %d, seq %d, settled %d", forward.Record.Session(), forward.Record.Seq(), forward.Record.Settled())
	case !wire.IsRaft(payload) || m.Decode(payload) != nil:
		message, _ := wire.Decode(payload)
		return fmt.Sprintf("%.160s", fmt.Sprintf("%T%+v", message, message))
	case m.Kind == consensus.VoteRequest || m.Kind == consensus.VoteReply:
		return fmt.Sprintf("%s term %d, pre-vote %t, log %d of term %d, reason %d", kindNames[m.Kind], m.Term, m.PreVote, m.Log.Index, m.Log.Term, m.Reason)
	default:
		return fmt.Sprintf("%s term %d, index %d of term %d, %d records, seen %d, commit %d, round %d, rejected %t",
			kindNames[m.Kind], m.Term, m.Index, m.LogTerm, len(m.Records), m.Seen, m.Commit, m.Round, m.Rejected)
	}
}
