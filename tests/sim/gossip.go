package sim

import (
	"slices"

	"raftsidecar/discovery/plan"
)

// gossipPause is how far behind the truth gossip is, on average.
const gossipPause = 40 * ms

// gossip stands in for package discovery: each node learns of those that it can talk to both ways.
func (w *world) gossip() bool {
	for _, m := range w.machines {
		if p := m.process; p != nil && !m.alone && !p.paused() {
			p.discover()
		}
	}
	return true
}

func (p *process) introduce() plan.Peer {
	self := p.node.Self()
	self.Cluster, self.HeardState = p.cluster, p.heardState && p.cluster == 0
	return self
}

func (p *process) meets(other *machine) bool {
	return other.process != nil && !other.alone && !other.process.paused() && p.reaches(other) && other.reaches(p.machine)
}

func (p *process) discover() {
	peers := make([]plan.Peer, 0, 8)
	for _, other := range p.machines {
		if p.meets(other) {
			peers = append(peers, other.process.introduce())
			p.heardState = p.heardState || other.process.cluster != 0
		}
	}
	if slices.Equal(peers, p.peers) {
		return
	}
	p.peers = slices.Clone(peers)
	var seeds []plan.Seed
	for _, other := range p.seeds {
		seed := plan.Seed{Address: other.name}
		if p.meets(other) {
			seed.Peer = new(other.process.introduce())
		}
		seeds = append(seeds, seed)
	}
	p.step(func() { p.node.Discovered(p.introduce(), p.peers, seeds) })
}
