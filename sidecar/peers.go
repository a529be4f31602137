package sidecar

import (
	"raftsidecar/consensus/quorum"
	"raftsidecar/discovery/plan"
)

// peers brings the node what happens on the network.
type peers struct{ *daemon }

func (p peers) Frames(from quorum.ID, cluster quorum.ClusterID, frames [][]byte) {
	if !p.enter() {
		return
	}
	defer p.leave()
	for _, payload := range frames {
		if err := p.node.Receive(from, cluster, payload); err != nil {
			p.options.Logger.Warn().Err(err).Stringer("peer", from).Msg("dropped a message that this version cannot read")
			return
		}
	}
}

func (p peers) LinkUp(id quorum.ID) { p.step(func() { p.node.LinkUp(id) }) }

func (p peers) Refused(id quorum.ID) { p.step(func() { p.node.PeerGone(id) }) }

func (p peers) discovered(self plan.Peer, alive []plan.Peer, seeds []plan.Seed) {
	p.step(func() { p.node.Discovered(self, alive, seeds) })
}
