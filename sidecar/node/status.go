package node

import (
	"fmt"
	"maps"
	"time"

	"raftsidecar/consensus"
	"raftsidecar/consensus/quorum"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/effects"
)

// told is what the host and the clients have last been told.
type told struct {
	cluster     quorum.ClusterID
	config      [2]uint64 // its index and the term in which it was seen
	checked     quorum.ClusterID
	state       consensus.State
	leader      quorum.ID
	lastLeader  quorum.ID
	term, index uint64
	role        ipc.RoleEvent

	goal    uint64 // the leader's commit index, some time ago
	goalSet time.Duration
}

func (n *Node) tellHost() {
	t := &n.told
	if config := [2]uint64{n.raft.ConfigIndex(), n.raft.Term()}; n.writes.cluster != 0 && (t.cluster != n.writes.cluster || t.config != config) {
		t.cluster, t.config = n.writes.cluster, config
		n.options.Host.ClusterChanged(t.cluster, n.raft.Config().Members)
	}
}

func (n *Node) tellClients() {
	t := &n.told
	if n.raft.Applied() >= t.goal {
		t.goal, t.goalSet = n.raft.LeaderCommit(), n.clock.Now
	}
	if t.checked != n.Cluster() {
		t.checked = n.Cluster()
		n.dropStrangers()
	}
	if t.state == n.raft.State() && t.leader == n.raft.Leader() && t.term == n.raft.Term() && t.index == n.raft.ConfigIndex() {
		return
	}
	n.logRole()
	t.state, t.leader, t.term, t.index = n.raft.State(), n.raft.Leader(), n.raft.Term(), n.raft.ConfigIndex()
	if role := n.role(); role != t.role {
		t.role = role
		for _, id := range n.clientIDs() {
			if n.clients[id].greeted {
				n.out.Event(id, role)
			}
		}
	}
}

// dropStrangers closes the clients that expected another cluster than the one just joined.
func (n *Node) dropStrangers() {
	for _, id := range n.clientIDs() {
		if err := n.checkCluster(n.clients[id]); err != nil {
			n.out.Close(id, err)
		}
	}
}

func (n *Node) logRole() {
	t, leader := &n.told, n.raft.Leader()
	switch {
	case leader == t.leader:
	case leader == 0 && n.stopping:
	case leader == 0 && n.raft.Term() > t.term:
		n.out.Logf(effects.Debug, "an election began in term %d", n.raft.Term())
	case leader == 0 && t.leader == n.id:
		n.out.Logf(effects.Warn, "stepped down: this node no longer hears from a majority of the voters, or is no longer one")
	case leader == 0:
		n.out.Logf(effects.Warn, "lost the leader, %q; waiting for an election", n.members.Name(t.leader))
	case leader == n.id:
		n.out.Logf(effects.Info, "this node is the leader in term %d", n.raft.Term())
	default:
		n.out.Logf(effects.Info, "the leader is %q in term %d", n.members.Name(leader), n.raft.Term())
	}
	if leader != 0 && leader != t.lastLeader {
		t.lastLeader = leader
		n.out.Counters.LeaderChanges++
	}
}

func (n *Node) role() ipc.RoleEvent {
	role := ipc.RoleEvent{Role: n.members.Role(), Term: n.raft.Term()}
	if leader := n.raft.Leader(); leader != 0 {
		role.Leader = n.members.Name(leader)
	}
	return role
}

// Elections gives the recent elections, oldest first.
func (n *Node) Elections() []ipc.Election { return n.members.Elections() }

// Status describes the node and its cluster. It shares no memory with the node.
func (n *Node) Status() ipc.Status {
	snapshot := n.snapshots.Current()
	status := ipc.Status{
		Node: n.options.Name, ID: n.id.String(), Version: n.options.Version, Role: n.members.Role(), Term: n.raft.Term(),
		Commit: n.raft.Applied(), FirstIndex: n.raft.Floor().Index + 1, LastIndex: n.raft.End().Index, Partition: n.raft.End().Partition,
		SnapshotIndex: snapshot.Index, SnapshotBytes: snapshot.Size, LogBytes: n.snapshots.LogBytes(), FreeBytes: n.writes.free,
		App: n.ledger.App(), Subscribers: n.feed.Status(), Connections: len(n.clients), Counters: n.out.Counters, Notices: []string{},
	}
	if cluster := n.writes.cluster.String(); cluster != "" {
		status.Cluster = &cluster
	}
	status.Sessions, status.Keys, status.Locks = n.ledger.Sizes()
	status.Counters.Refusals, status.Counters.Elections = maps.Clone(status.Counters.Refusals), n.raft.Campaigns()
	n.members.Describe(&status)

	caughtUp := n.raft.Checkpoint().End.Term == n.raft.Term() && (n.raft.Applied() >= n.told.goal || n.clock.Now-n.told.goalSet < n.options.ElectionTimeout)
	status.Ready = status.Leader != nil && status.Role != ipc.Joining && caughtUp && n.feed.Ready() && !n.stopping
	if n.writes.full {
		status.Notices = append(status.Notices, "this node's disk is nearly full, so proposals get busy; free some room")
	}
	if stall := n.raft.DiskStall(); stall > time.Second {
		status.Notices = append(status.Notices, fmt.Sprintf("a write to this node's disk has taken %v so far", stall.Round(time.Second)))
	}
	if problem := n.snapshots.Problem(); problem != "" {
		status.Notices = append(status.Notices, problem)
	}
	return status
}
