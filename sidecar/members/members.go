// Package members runs a node's membership: it founds or joins a cluster, carries out the planner's
// and the operators' changes on the leader, and tells every node how the members are doing. It is
// pure. The decisions themselves are in package plan, and their safety in package consensus.
package members

import (
	"math/rand/v2"
	"slices"
	"time"

	"raftsidecar/consensus"
	"raftsidecar/consensus/quorum"
	"raftsidecar/discovery/plan"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/wire"
)

// Options are this package's settings and the parts that it works with.
type Options struct {
	Self            plan.Peer
	Settings        plan.Settings
	ElectionTimeout time.Duration
	Heartbeat       time.Duration

	Random *rand.Rand
	Clock  *consensus.Clock
	Raft   *consensus.Raft
	Out    *effects.Buffer
}

// Members is a node's knowledge of who else there is. Self.Cluster is set as soon as the node has
// founded or joined a cluster, which is before that is durable.
type Members struct {
	Options
	peers []plan.Peer
	seeds []plan.Seed

	waiting, logged string // why a blank node founds nothing
	waitingSince    time.Duration

	reasons    map[quorum.ID]string
	report     wire.Report // the leader's latest
	reportTerm uint64
	reports    int
	reportedAt time.Duration
	plannedAt  time.Duration
	diskFull   bool

	orders []*order
}

// New makes a Members that knows only of its own node.
func New(options Options) *Members {
	return &Members{Options: options, peers: []plan.Peer{options.Self}, waiting: "waiting for the seeds to answer", waitingSince: options.Clock.Now}
}

// Discovered takes the nodes that are alive in gossip, this one among them, and the seeds' answers.
func (m *Members) Discovered(self plan.Peer, peers []plan.Peer, seeds []plan.Seed) {
	self.Cluster = m.Self.Cluster
	m.Self, m.peers, m.seeds, m.plannedAt = self, peers, seeds, consensus.LongAgo
	if m.Self.Cluster != 0 {
		return
	}
	config, found, reason := plan.Found(self, seeds)
	if found {
		m.found(config)
	} else if reason != m.waiting {
		m.waiting, m.waitingSince = reason, m.Clock.Now
	}
}

// logWaiting keeps quiet about the reasons that pass by themselves while the nodes start.
func (m *Members) logWaiting() {
	if m.Self.Cluster == 0 && m.waiting != m.logged && m.Clock.Now-m.waitingSince >= time.Second {
		m.logged = m.waiting
		m.Out.Logf(effects.Info, "not in a cluster yet: %s", m.waiting)
	}
}

// Init founds a cluster of this node alone.
func (m *Members) Init() *ipc.Error {
	switch {
	case m.Self.Cluster != 0:
		return ipc.Errorf(ipc.Refused, "this node already belongs to cluster %s", m.Self.Cluster)
	case m.Self.ReadOnly:
		return ipc.Errorf(ipc.Refused, "this node has voter = false; run init on one that may vote")
	}
	for _, peer := range m.known() {
		if peer.Cluster != 0 {
			return ipc.Errorf(ipc.Refused, "node %q already belongs to cluster %s, which this node will join; to start afresh, reset that node or take it out of the seeds", peer.Name, peer.Cluster)
		}
	}
	m.found(Alone(m.Self))
	return nil
}

// Alone gives the configuration of a cluster of one.
func Alone(self plan.Peer) quorum.Config {
	return quorum.Config{Members: []quorum.Member{{ID: self.ID, Name: self.Name, Address: self.Address}}, Voters: []quorum.ID{self.ID}}
}

func (m *Members) known() []plan.Peer {
	known := slices.Clone(m.peers)
	for _, seed := range m.seeds {
		if seed.Peer != nil {
			known = append(known, *seed.Peer)
		}
	}
	return known
}

func (m *Members) found(config quorum.Config) {
	m.Self.Cluster = quorum.ClusterID(m.Random.Uint64() | 1)
	m.Raft.Found(config)
	m.Out.Logf(effects.Info, "founded cluster %s with %s", m.Self.Cluster, m.Names(config.Voters))
}

// Join makes a blank node part of the cluster whose Raft has addressed it by its ID.
func (m *Members) Join(cluster quorum.ClusterID) {
	m.Self.Cluster = cluster
	m.Out.Logf(effects.Info, "joining cluster %s", cluster)
}

// SetDiskFull says whether this node is short of room.
func (m *Members) SetDiskFull(full bool) {
	if full != m.diskFull {
		m.diskFull, m.reportedAt = full, consensus.LongAgo
	}
}

// DiskFull reports whether this node or its leader is short of room.
func (m *Members) DiskFull() bool { return m.diskFull || m.heardReport() && m.report.DiskFull }

// Tick plans, reports, and presses the operators' requests.
func (m *Members) Tick() {
	m.logWaiting()
	m.tickOrders()
	m.shareElections()
	if !m.Raft.Established() {
		return
	}
	if m.Clock.Now-m.plannedAt >= 4*m.Heartbeat && m.Raft.MayChangeConfig() {
		m.plan()
	}
	if m.Clock.Now-m.reportedAt >= 5*m.Heartbeat || m.reportTerm != m.Raft.Term() {
		m.shareReport()
	}
}

// shareReport repeats an unchanged report only now and then, in case it was lost.
func (m *Members) shareReport() {
	const repeatEvery = 4
	report := m.makeReport()
	unchanged := m.reportTerm == m.Raft.Term() && report.DiskFull == m.report.DiskFull && slices.Equal(report.Members, m.report.Members)
	m.report, m.reportTerm, m.reportedAt = report, m.Raft.Term(), m.Clock.Now
	if m.reports++; unchanged && m.reports%repeatEvery != 0 {
		return
	}
	for _, member := range report.Members {
		if member.ID != m.Self.ID && member.Alive {
			m.Out.Send(member.ID, report)
		}
	}
}

func (m *Members) plan() {
	decision := plan.Decide(m.view())
	m.reasons, m.plannedAt = decision.Reasons, m.Clock.Now
	if decision.Target != nil && m.Raft.ChangeConfig(*decision.Target) == nil {
		m.Out.Logf(effects.Info, "changing the members: %s", decision.Summary)
	}
}

func (m *Members) view() plan.View {
	view := plan.View{
		Settings: m.Settings, Cluster: m.Self.Cluster, Leader: m.Self.ID, Config: m.Raft.Config(), Peers: m.peers,
		Health: map[quorum.ID]plan.Health{m.Self.ID: {Alive: true, CaughtUp: true, KeptUpFor: m.Settings.PromoteAfter + 1}},
	}
	for _, follower := range m.Raft.Followers() {
		health := plan.Health{Alive: follower.Alive, CaughtUp: follower.CaughtUp, KeptUpFor: follower.KeptUpFor}
		if !follower.Alive {
			health.DownFor = follower.Silence
		}
		view.Health[follower.ID] = health
	}
	return view
}

// shareElections lets any node show every vote of an election, which only its candidate hears.
func (m *Members) shareElections() {
	var news wire.Elections
	for _, election := range m.Raft.ElectionNews() {
		news.Elections = append(news.Elections, *election)
	}
	if len(news.Elections) == 0 {
		return
	}
	for _, member := range m.Raft.Config().Members {
		if member.ID != m.Self.ID {
			m.Out.Send(member.ID, news)
		}
	}
}
