package plan

import (
	"time"

	"raftsidecar/consensus/quorum"
)

const (
	// MaxMembers bounds voters and learners together.
	MaxMembers = 64
	// MaxRemoved bounds the list of removed IDs. Past it the oldest is forgotten.
	MaxRemoved = 1024
)

// Peer is what a node says about itself, in gossip and in a handshake.
type Peer struct {
	ID quorum.ID
	// Cluster is zero while the node is blank.
	Cluster       quorum.ClusterID
	Name, Address string
	ReadOnly      bool
	SeedsHash     uint64
	// HeardState is set on a blank node that has heard from a node with state.
	HeardState bool
}

// MayMeet reports whether nodes of these two clusters may talk: the same one, or either is blank.
func MayMeet(a, b quorum.ClusterID) bool { return a == b || a == 0 || b == 0 }

// Health is what the leader knows of a member from Raft's own traffic.
type Health struct {
	Alive   bool
	DownFor time.Duration
	// KeptUpFor is zero unless the member has caught up.
	KeptUpFor time.Duration
	CaughtUp  bool
}

// Settings are the leader's [cluster] settings.
type Settings struct {
	MaxVoters                               int
	PromoteAfter, ReplaceAfter, ForgetAfter time.Duration
}

// View is everything that a plan depends on.
type View struct {
	Settings Settings
	Cluster  quorum.ClusterID
	Leader   quorum.ID
	// Config is committed and not joint.
	Config quorum.Config
	// Health has the leader too. A member that is missing has only just stopped answering.
	Health map[quorum.ID]Health
	// Peers are alive in gossip, the leader included.
	Peers []Peer
}

func (v View) alive(id quorum.ID) bool { return v.Health[id].Alive }

func (p Peer) member() quorum.Member {
	return quorum.Member{ID: p.ID, Name: p.Name, Address: p.Address, ReadOnly: p.ReadOnly}
}
