package sim

import (
	"slices"
	"time"

	"raftsidecar/consensus/quorum"
	"raftsidecar/ipc"
)

// newFounder runs `raftsidecar init` on the one seed.
func newFounder(c *client) {
	c.home, c.pinned = c.machines[0], true
	c.onReady = func() {
		if c.current == nil {
			c.ask(ipc.Request{Op: ipc.OpInit, Timeout: c.someTimeout()}, func(reply) {})
		}
	}
}

func newOperator(c *client) {
	c.wander()
	c.every(pick(c.world, 120*ms, 300*ms, 300*ms, time.Second), func() {
		h := c.conn.daemon.history
		if h == nil || len(h.tip().config.Members) == 0 || len(c.conn.waiting) > 1 {
			return
		}
		request := ipc.Request{Timeout: c.someTimeout()}
		switch roll := c.random.IntN(20); {
		case roll < 2: // what this node may wrongly take to hold already
			if voters := c.conn.daemon.node.Raft().CommittedConfig().Voters; len(voters) > 0 {
				c.changeMembers(ipc.OpVoters, voters)
			}
			return
		case roll < 9:
			c.changeMembers(ipc.OpVoters, c.someMembers(h, pick(c.world, 1, 2, 3, 3, 3, 4, 5)))
			return
		case roll < 10:
			c.changeMembers(ipc.OpRemove, c.someMembers(h, pick(c.world, 1, 1, 2)))
			return
		case roll < 13:
			request.Op, request.Node = ipc.OpTransfer, c.someMembers(h, 1)[0].String()
		default:
			request.Op = pick(c.world, ipc.OpTransfer, ipc.OpTransfer, ipc.OpSnapshot, ipc.OpSnapshot, ipc.OpSnapshot, ipc.OpStatus, ipc.OpElections)
		}
		c.tell(c.name, "asks %s for %s %.4s", c.home.name, request.Op, request.Node)
		c.ask(request, func(reply) {})
	})
}

func (w *world) someMembers(h *history, count int) (ids []quorum.ID) {
	members := h.tip().config.Members
	for _, place := range w.random.Perm(len(members))[:min(count, len(members))] {
		ids = append(ids, members[place].ID)
	}
	return ids
}

// changeMembers checks that a change which is said to be done is in the committed log.
func (c *client) changeMembers(op ipc.Op, ids []quorum.ID) {
	request := ipc.Request{Op: op, Timeout: c.someTimeout()}
	for _, id := range ids {
		request.Nodes = append(request.Nodes, id.String())
	}
	c.tell(c.name, "asks %s for %s %.4s", c.home.name, op, request.Nodes)
	since := c.conn.daemon.history.tip()
	c.ask(request, func(r reply) {
		if r.Error != nil {
			return
		}
		if r.Index > r.history.tip().last {
			c.failf("%s is said to be done at index %d, which is not committed", op, r.Index)
		}
		// It must have held at some time since the request was sent.
		for e := r.history.tip().configEntry; !fulfils(e.config, op, ids); e = e.parent.configEntry {
			if e.last <= since.last {
				c.failf("%s %.4s is said to be done at index %d, but has not held since it was asked for at %d", op, request.Nodes, r.Index, since.last)
			}
		}
		if op == ipc.OpVoters {
			c.reach(pathOperatorVoters)
		} else {
			c.reach(pathOperatorRemove)
		}
	})
}

func fulfils(config *quorum.Config, op ipc.Op, ids []quorum.ID) bool {
	if op == ipc.OpVoters {
		return !config.Joint() && quorum.SameIDs(config.Voters, ids)
	}
	return !slices.ContainsFunc(config.Members, func(m quorum.Member) bool { return holdsID(ids, m.ID) })
}
