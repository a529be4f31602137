package node

import (
	"maps"
	"slices"
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/ledger"
	"raftsidecar/sidecar/proposal"
	"raftsidecar/sidecar/waits"
)

// client is one connection to the socket.
type client struct {
	id      uint64
	name    string
	greeted bool
	// cluster is the one that its stored sessions and indexes belong to, if it has said or learnt that.
	cluster     string
	subscribing bool
}

// Connected makes a connection known. Its ID is not zero, and is never used again.
func (n *Node) Connected(id uint64) {
	n.clients[id] = &client{id: id}
	n.out.Open(id)
	if n.closed {
		n.out.Close(id, ipc.Stopping())
	}
}

// Disconnected forgets a connection. Its proposals go on.
func (n *Node) Disconnected(id uint64) {
	delete(n.clients, id)
	n.out.Forget(id)
	n.feed.Unsubscribe(id)
	n.snapshots.Disconnected(id)
	n.waits.Disconnected(id)
	n.locks.Disconnected(id)
}

// Drained says that a client's socket has taken all that was sent to it.
func (n *Node) Drained(id uint64) { n.out.Drained(id) }

// Rejected counts a request that was refused before it got here.
func (n *Node) Rejected(code ipc.Code) { n.out.Counters.Refusals[code]++ }

// Congested reports whether proposals had better wait than be given to Request, which would answer
// busy. With no leader they would wait in vain.
func (n *Node) Congested() bool { return n.forwarder.Congested() && n.raft.Leader() != 0 }

// Request takes a valid request, and copies what it keeps. A backup is the host's to serve.
func (n *Node) Request(id uint64, request *ipc.Request) {
	c, asker := n.clients[id], effects.Asker{Client: id, ID: request.ID}
	if !n.out.Connected(id) {
		return
	}
	switch request.Op {
	case ipc.OpHello:
		n.hello(c, asker, request)
	case ipc.OpPropose, ipc.OpClaim, ipc.OpSession, ipc.OpLock, ipc.OpRenew, ipc.OpUnlock:
		if err := n.change(c, asker, request); err != nil {
			n.out.Fail(asker, err)
		}
	case ipc.OpApplied:
		n.feed.Applied(id, request.Index)
	case ipc.OpRead:
		n.waits.Read(asker, request.Timeout, nil)
	case ipc.OpWait:
		n.wait(asker, request)
	case ipc.OpSubscribe:
		n.subscribe(c, asker, request)
	case ipc.OpSnapshotChunk:
		n.snapshots.Upload(asker, request)
	case ipc.OpStatus:
		n.out.Reply(asker, n.Status())
	case ipc.OpElections:
		n.out.Reply(asker, ipc.ElectionsReply{Elections: n.Elections()})
	case ipc.OpInit:
		n.init(asker, request.Timeout)
	case ipc.OpTransfer, ipc.OpVoters, ipc.OpRemove:
		n.members.Order(asker, request)
	case ipc.OpSnapshot:
		n.snapshots.Take(asker, request.Timeout)
	default:
		n.out.Fail(asker, ipc.Errorf(ipc.BadRequest, "%q is not served here", request.Op))
	}
}

func (n *Node) hello(c *client, asker effects.Asker, request *ipc.Request) {
	c.name, c.cluster = request.Name, request.Cluster
	if err := n.checkCluster(c); err != nil {
		n.out.Fail(asker, err)
		n.out.Close(c.id, err)
		return
	}
	c.greeted = true
	bounds := n.options.Bounds
	n.out.Reply(asker, ipc.HelloReply{
		Version: ipc.Version, Node: n.options.Name, Cluster: n.writes.cluster.String(),
		Limits: ipc.Limits{
			CommandBytes: ipc.MaxCommandBytes, CommandDepth: ipc.MaxCommandDepth, FrameBytes: ipc.MaxFrameBytes,
			EventBytes: ipc.MaxEventBytes, Commands: ipc.MaxCommands, NameBytes: ipc.MaxNameBytes, Connections: ipc.MaxConnections,
			Keys: bounds.Ledger.Keys, Sessions: bounds.Ledger.Sessions, Locks: bounds.Ledger.Locks, Unsettled: bounds.Ledger.Unsettled,
			WindowBytes: bounds.WindowBytes, KeyTTLMs: n.options.KeyTTL.Milliseconds(), SessionTTLMs: bounds.SessionTTL.Milliseconds(),
		},
	})
	n.out.Event(c.id, n.role())
}

func (n *Node) checkCluster(c *client) *ipc.Error {
	if c.cluster == "" || n.Cluster() == 0 || c.cluster == n.Cluster().String() {
		return nil
	}
	return ipc.Errorf(ipc.WrongCluster, "this node is in cluster %s, not %q: the cluster was restored, recovered or made anew, or this is another socket; state stored for the old one must be discarded", n.Cluster(), c.cluster)
}

// change takes a request that goes through the log.
func (n *Node) change(c *client, asker effects.Asker, request *ipc.Request) *ipc.Error {
	if c.cluster != "" && n.Cluster() == 0 {
		return ipc.Errorf(ipc.NoLeader, "this node has not joined a cluster yet, so it cannot tell whether it will be in %q", c.cluster)
	}
	switch request.Op {
	case ipc.OpSession:
		return n.openSession(c, asker, request.Timeout)
	case ipc.OpLock:
		n.locks.Lock(asker, request)
		return nil
	case ipc.OpRenew, ipc.OpUnlock:
		n.locks.Update(asker, request)
		return nil
	default:
		return n.propose(c, asker, request)
	}
}

func (n *Node) propose(c *client, asker effects.Asker, request *ipc.Request) *ipc.Error {
	fields := &request.Proposal
	if fields.Session != 0 && c.cluster == "" {
		return ipc.Errorf(ipc.BadRequest, "to resume a session, give hello the cluster that it belongs to")
	}
	if n.members.DiskFull() {
		return ipc.Errorf(ipc.Busy, "the disk of this node or of the leader is nearly full; free some room")
	}
	if request.Op == ipc.OpClaim {
		fields.Kind, fields.Body = record.Ledger, ledger.Op{Kind: ledger.Claim}.Fields().Body
	}
	n.forwarder.Propose(asker, fields, request.Timeout)
	return nil
}

func (n *Node) openSession(c *client, asker effects.Asker, timeout time.Duration) *ipc.Error {
	if n.ledger.SessionsFull() {
		return proposal.TableFull()
	}
	n.forwarder.Submit(ledger.Op{Kind: ledger.OpenSession}, timeout, func(result ledger.Result, err *ipc.Error) {
		if err != nil {
			n.out.Fail(asker, err)
			return
		}
		c.cluster = n.Cluster().String()
		n.out.Reply(asker, ipc.SessionReply{Session: result.Value, Cluster: c.cluster})
	})
	return nil
}

func (n *Node) wait(asker effects.Asker, request *ipc.Request) {
	target, level := n.id, waits.Committed
	if request.Applied {
		level = waits.Applied
	}
	if request.Node != "" {
		var err *ipc.Error
		if target, err = n.members.Resolve(request.Node); err != nil {
			n.out.Fail(asker, err)
			return
		}
	}
	n.waits.Wait(asker, target, level, request.Index, request.Timeout, nil)
}

// Wait calls then once this node has reached an index. Disconnected with the same ID ends the wait.
func (n *Node) Wait(id uint64, level waits.Level, index uint64, timeout time.Duration, then waits.Then) {
	n.waits.Wait(effects.Asker{Client: id}, n.id, level, index, timeout, then)
}

// Barrier calls then once this node's disk holds all that was acknowledged before the call.
func (n *Node) Barrier(id uint64, timeout time.Duration, then waits.Then) {
	n.waits.Read(effects.Asker{Client: id}, timeout, func(index uint64, err *ipc.Error) {
		if err != nil {
			then(0, err)
		} else {
			n.Wait(id, waits.Stored, index, timeout, then)
		}
	})
}

func (n *Node) init(asker effects.Asker, timeout time.Duration) {
	if err := n.members.Init(); err != nil {
		n.out.Fail(asker, err)
		return
	}
	n.Wait(asker.Client, waits.Committed, 1, timeout, func(_ uint64, err *ipc.Error) {
		if err != nil {
			n.out.Fail(asker, err)
		} else {
			n.out.Reply(asker, ipc.InitReply{Cluster: n.Cluster().String()})
		}
	})
}

// Stop answers every request that waits, and closes every connection.
func (n *Node) Stop() {
	n.apply()
	n.closed = true
	n.forwarder.Stop()
	n.locks.Stop()
	n.waits.Stop()
	n.snapshots.Stop()
	n.members.Stop()
	for _, id := range n.clientIDs() {
		n.out.Close(id, ipc.Stopping())
	}
}

func (n *Node) clientIDs() []uint64 { return slices.Sorted(maps.Keys(n.clients)) }
