package ipc

// Role is a node's part in the cluster.
type Role string

// The roles.
const (
	Leader    Role = "leader"
	Follower  Role = "follower"
	Candidate Role = "candidate"
	Learner   Role = "learner"
	Joining   Role = "joining"
)

// Status is a node's view of itself and its cluster. The JSON names are the socket's too.
type Status struct {
	Node    string  `json:"node"`
	ID      string  `json:"id"`
	Cluster *string `json:"cluster"`
	Version string  `json:"version"`
	Role    Role    `json:"role"`
	Leader  *string `json:"leader"`
	Term    uint64  `json:"term"`
	// Ready is set when the node has a leader and has caught up, and so have its replicas.
	Ready bool `json:"ready"`
	// Notices say in plain words what is wrong, or what the node is waiting for.
	Notices []string `json:"notices"`

	Commit        uint64 `json:"commit"`
	FirstIndex    uint64 `json:"first_index"`
	LastIndex     uint64 `json:"last_index"`
	Partition     uint32 `json:"partition"`
	SnapshotIndex uint64 `json:"snapshot_index"`
	SnapshotBytes uint64 `json:"snapshot_bytes"`
	LogBytes      uint64 `json:"log_bytes"`
	FreeBytes     uint64 `json:"free_bytes"`

	Joint bool `json:"joint"`
	// FailureTolerance is how many more voters may fail. It is 0 also when there is no majority.
	FailureTolerance int            `json:"failure_tolerance"`
	Members          []MemberStatus `json:"members"`

	App         string             `json:"app"` // the replica name that the cluster recorded
	Subscribers []SubscriberStatus `json:"subscribers"`
	Connections int                `json:"connections"`
	Sessions    int                `json:"sessions"`
	Keys        int                `json:"keys"`
	Locks       int                `json:"locks"`
	Counters    Counters           `json:"counters"`
}

// The ways in which a follower or subscriber is fed.
const (
	PathHot      = "hot"      // from memory
	PathCold     = "cold"     // from disk
	PathSnapshot = "snapshot" // by a snapshot
)

// MemberStatus is one member, as the leader last reported it.
type MemberStatus struct {
	Name    string `json:"name"`
	ID      string `json:"id"`
	Address string `json:"address"`
	Role    Role   `json:"role"`
	// Voter and Outgoing say which halves of a joint configuration it votes in: new and old.
	Voter     bool   `json:"voter"`
	Outgoing  bool   `json:"outgoing"`
	Alive     bool   `json:"alive"`
	Match     uint64 `json:"match"` // the last index on its disk
	Lag       uint64 `json:"lag"`
	Path      string `json:"path"`
	Partition uint32 `json:"partition"`
	Reason    string `json:"reason"` // what the planner does about it, or why it holds back
}

// SubscriberStatus is one subscription on this node.
type SubscriberStatus struct {
	Name    string `json:"name"`
	Replica bool   `json:"replica"`
	Applied uint64 `json:"applied"`
	Lag     uint64 `json:"lag"`
	Path    string `json:"path"`
}

// Counters count from the daemon's start.
type Counters struct {
	Commands           uint64          `json:"commands"`
	Reads              uint64          `json:"reads"`
	Elections          uint64          `json:"elections"` // campaigns by this node, pre-votes aside
	LeaderChanges      uint64          `json:"leader_changes"`
	SnapshotsTaken     uint64          `json:"snapshots_taken"`
	SnapshotsFetched   uint64          `json:"snapshots_fetched"`   // from a peer, in order to compact
	SnapshotsInstalled uint64          `json:"snapshots_installed"` // from a peer, in place of the log
	SnapshotsFailed    uint64          `json:"snapshots_failed"`
	Restores           uint64          `json:"restores"`
	LogBytesRead       uint64          `json:"log_bytes_read"` // on the cold path
	Refusals           map[Code]uint64 `json:"refusals"`
}

// Election is one campaign, or its pre-vote.
type Election struct {
	Term      uint64 `json:"term"`
	PreVote   bool   `json:"pre_vote"`
	Candidate string `json:"candidate"`
	Time      int64  `json:"time"`
	Cause     string `json:"cause"` // why it began
	// Outcome is "won", "lost" or "open"; "unknown" if this node only saw the request.
	Outcome string `json:"outcome"`
	Log     LogEnd `json:"log"`
	Voters  int    `json:"voters"`
	Votes   []Vote `json:"votes"` // in the order of their arrival
}

// Vote is one node's answer to a candidate.
type Vote struct {
	Voter   string `json:"voter"`
	Granted bool   `json:"granted"`
	Reason  string `json:"reason"`
	Log     LogEnd `json:"log"`
}

// LogEnd is how far a log goes. (Term, Partition, Count) orders logs as (Term, Index) does.
type LogEnd struct {
	Term      uint64 `json:"term"`
	Index     uint64 `json:"index"`
	Partition uint32 `json:"partition"`
	Count     uint32 `json:"count"`
}
