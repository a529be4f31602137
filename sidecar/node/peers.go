package node

import (
	"raftsidecar/consensus"
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
	"raftsidecar/discovery/plan"
	"raftsidecar/sidecar/wire"
)

// Receive takes one frame's payload from a link, and copies what it keeps. It fails for bytes that
// are no message, and then changes nothing.
func (n *Node) Receive(from quorum.ID, cluster quorum.ClusterID, payload []byte) error {
	if cluster == 0 || from == n.id || !plan.MayMeet(cluster, n.Cluster()) {
		return nil
	}
	if wire.IsRaft(payload) {
		if err := n.incoming.Decode(payload); err != nil {
			return err
		}
		if n.Cluster() == 0 {
			n.members.Join(cluster)
		}
		n.incoming.From, n.incoming.To = from, n.id
		n.raft.Step(&n.incoming)
		return nil
	}
	if n.Cluster() == 0 {
		return nil
	}
	if wire.IsForward(payload) {
		forward, err := wire.DecodeForward(payload)
		if err == nil {
			n.gate.Forwarded(from, forward)
		}
		return err
	}
	message, err := wire.Decode(payload)
	if err == nil {
		n.route(from, message)
	}
	return err
}

func (n *Node) route(from quorum.ID, message wire.Message) {
	switch m := message.(type) {
	case wire.Refusal:
		n.forwarder.Refused(m)
	case wire.Fetch:
		n.snapshots.Lend(from, m)
	case wire.Chunk:
		n.snapshots.Receive(from, m)
	case wire.Report:
		n.members.Reported(from, m)
	case wire.Elections:
		for _, election := range m.Elections {
			n.raft.LearnElection(election)
		}
	case wire.Order:
		n.members.Ordered(from, m)
	case wire.OrderReply:
		n.members.Answered(m)
	case wire.PositionQuery:
		n.out.Send(from, n.waits.Position())
	case wire.Position:
		n.waits.Heard(from, m)
	}
}

// LinkUp says that there is a new link to a peer, so what was sent before may be lost.
func (n *Node) LinkUp(peer quorum.ID) { n.forwarder.LinkReset(peer) }

// PeerGone says that a peer's process seems to have ended.
func (n *Node) PeerGone(peer quorum.ID) { n.raft.PeerGone(peer) }

// Discovered takes the nodes that are alive in gossip, this one among them, and the seeds' answers.
func (n *Node) Discovered(self plan.Peer, peers []plan.Peer, seeds []plan.Seed) {
	n.members.Discovered(self, peers, seeds)
}

// raftHost routes Raft's effects.
type raftHost struct{ n *Node }

func (h raftHost) Send(message *consensus.Message) { h.n.out.SendRaft(message) }

func (h raftHost) NeedSnapshot(leader quorum.ID) { h.n.snapshots.Need(leader) }

func (h raftHost) ReadCold(follower quorum.ID, from, through uint64) {
	job := disk.Job{Kind: disk.ReadLog, From: from, Through: through, Span: record.Always(), MaxBytes: 2 * h.n.options.Bounds.ChunkBytes}
	h.n.out.Run(job, func(result disk.Result) { h.n.raft.SendCold(follower, result.Records) })
}
