package members

import (
	"errors"
	"slices"
	"time"

	"raftsidecar/consensus"
	"raftsidecar/consensus/quorum"
	"raftsidecar/discovery/plan"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/wire"
)

// order is an operator's request. It states a goal, so it is safe to put to one leader after
// another until one says that the goal holds.
type order struct {
	wire.Order
	asker    effects.Asker
	deadline time.Duration
	put      bool      // to some leader
	from     quorum.ID // the leader that a transfer to nobody in particular moves away from

	// A configuration that was replaced before the order came proves nothing, though a node that is
	// behind or a deposed leader still has it. So a change of members begins with a read.
	read  uint64 // its batch
	since uint64 // its index, once it is confirmed
}

// Order takes a transfer, voters or remove request.
func (m *Members) Order(asker effects.Asker, request *ipc.Request) {
	if len(m.orders) >= plan.MaxMembers {
		m.Out.Fail(asker, ipc.Errorf(ipc.Busy, "too many operator requests are waiting on this node"))
		return
	}
	names := request.Nodes
	if request.Node != "" {
		names = []string{request.Node}
	}
	next := &order{Order: wire.Order{Ticket: m.Random.Uint64(), Op: request.Op}, asker: asker, deadline: m.Clock.Now + request.Timeout}
	for _, name := range names {
		id, err := m.Resolve(name)
		if err != nil {
			m.Out.Fail(asker, err)
			return
		}
		if !slices.Contains(next.Nodes, id) {
			next.Nodes = append(next.Nodes, id)
		}
	}
	if next.Op != ipc.OpTransfer {
		next.read = m.Raft.Read()
	}
	m.orders = append(m.orders, next)
	m.press(next)
}

// Idle reports whether no operator waits.
func (m *Members) Idle() bool { return len(m.orders) == 0 }

func (m *Members) tickOrders() {
	for _, waiting := range slices.Clone(m.orders) {
		m.press(waiting)
	}
}

func (m *Members) press(o *order) {
	leader := m.Raft.Leader()
	if o.from == 0 {
		o.from = leader
	}
	if batch, index := m.Raft.ReadIndex(); o.read != 0 && batch >= o.read {
		o.read, o.since = 0, index
	}
	switch {
	case o.Op == ipc.OpTransfer && leader != 0 && (slices.Contains(o.Nodes, leader) || len(o.Nodes) == 0 && leader != o.from):
		m.Out.Reply(o.asker, ipc.TransferReply{Leader: m.Name(leader)})
		m.dropOrder(o)
	case o.put && m.Raft.Commit() >= o.since && reached(m.Raft.CommittedConfig(), o.Order):
		m.Answered(wire.OrderReply{Ticket: o.Ticket, Index: m.Raft.Commit()})
	case m.Clock.Now >= o.deadline && o.put:
		m.failOrder(o, ipc.Errorf(ipc.Timeout, "the change was not finished in time, and may still be; see `raftsidecar status`"))
	case m.Clock.Now >= o.deadline:
		m.failOrder(o, ipc.Errorf(ipc.NoLeader, "there is no leader, so nothing was changed; if a majority is gone for good, see `raftsidecar recover --help`"))
	case o.read != 0:
	case leader == m.Self.ID:
		o.put = true
		if reply, over := m.carryOut(o.Order); over {
			m.Answered(reply)
		}
	case leader != 0:
		o.put = true
		m.Out.Send(leader, o.Order)
	}
}

// Ordered takes another node's order, on the leader.
func (m *Members) Ordered(from quorum.ID, o wire.Order) {
	if reply, over := m.carryOut(o); over {
		m.Out.Send(from, reply)
	}
}

func (m *Members) carryOut(o wire.Order) (reply wire.OrderReply, over bool) {
	reply = wire.OrderReply{Ticket: o.Ticket, Index: m.Raft.Commit()}
	if !m.Raft.Established() {
		return reply, false
	}
	if reached(m.Raft.CommittedConfig(), o) {
		return reply, true
	}
	// A new leader does not know yet who is up and has caught up, so it refuses nothing.
	informed := m.Raft.LedFor() >= min(6*m.ElectionTimeout, 5*time.Second)
	if err := m.begin(o); err != nil && informed && !errors.Is(err, consensus.ErrNotNow) {
		reply.Refusal = err.Error()
	}
	return reply, reply.Refusal != ""
}

func (m *Members) begin(o wire.Order) error {
	if o.Op == ipc.OpTransfer {
		return m.beginTransfer(o.Nodes)
	}
	if !m.Raft.MayChangeConfig() {
		return consensus.ErrNotNow
	}
	decide := plan.SetVoters
	if o.Op == ipc.OpRemove {
		decide = plan.Remove
	}
	target, err := decide(m.view(), o.Nodes)
	if err == nil {
		err = m.Raft.ChangeConfig(target)
	}
	if err == nil {
		m.Out.Logf(effects.Info, "changing the members, as an operator asked: %s %s", o.Op, m.Names(o.Nodes))
	}
	return err
}

func (m *Members) beginTransfer(nodes []quorum.ID) error {
	switch {
	case len(nodes) == 0 && !m.Raft.HandOver():
		return errors.New("there is no other live voter to hand over to")
	case len(nodes) > 0 && nodes[0] != m.Self.ID && !m.Raft.Transfer(nodes[0]):
		return errors.New(m.Names(nodes) + " is not a live voter, so it cannot lead")
	default:
		return nil
	}
}

// reached reports whether a committed configuration is what a voters or remove order asks for.
func reached(config quorum.Config, o wire.Order) bool {
	if config.Joint() || o.Op == ipc.OpTransfer {
		return false
	}
	if o.Op == ipc.OpRemove {
		return !slices.ContainsFunc(config.Members, func(member quorum.Member) bool { return slices.Contains(o.Nodes, member.ID) })
	}
	return quorum.SameIDs(config.Voters, o.Nodes) && !slices.ContainsFunc(config.Members, func(member quorum.Member) bool {
		return !member.Standby && !member.ReadOnly && !config.IsVoter(member.ID)
	})
}

// Answered takes the leader's last word on an order.
func (m *Members) Answered(reply wire.OrderReply) {
	place := slices.IndexFunc(m.orders, func(o *order) bool { return o.Ticket == reply.Ticket })
	if place < 0 {
		return
	}
	if o := m.orders[place]; reply.Refusal != "" {
		m.failOrder(o, ipc.Errorf(ipc.Refused, "%s", reply.Refusal))
	} else if reply.Index >= o.since {
		m.Out.ReplyIndex(o.asker, reply.Index, false)
		m.dropOrder(o)
	}
}

// Stop answers the operators that wait, because the daemon is about to exit.
func (m *Members) Stop() {
	for len(m.orders) > 0 {
		m.failOrder(m.orders[0], ipc.Stopping())
	}
}

func (m *Members) failOrder(o *order, cause *ipc.Error) {
	m.Out.Fail(o.asker, cause)
	m.dropOrder(o)
}

func (m *Members) dropOrder(o *order) {
	m.orders = slices.DeleteFunc(m.orders, func(other *order) bool { return other == o })
}
