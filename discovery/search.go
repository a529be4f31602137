package discovery

import (
	"slices"
	"sync"
	"time"

	"raftsidecar/consensus/quorum"
	"raftsidecar/discovery/plan"
)

// How long to wait between rounds. A change in gossip cuts any wait short, down to the first.
const (
	minRoundInterval  = 25 * time.Millisecond
	eagerInterval     = 100 * time.Millisecond // a blank node that has just started
	eagerPeriod       = 3 * time.Second
	searchingInterval = time.Second      // blank, or a seed or member is missing
	settledInterval   = 15 * time.Second // also how long a good answer from a seed is trusted
)

// search probes and rejoins for ever: memberlist never finds a node again once it has given up on it.
func (d *Discovery) search() {
	began := time.Now()
	var lastFull time.Time
	for {
		full := time.Since(lastFull) >= settledInterval
		if full {
			lastFull = time.Now()
		}
		complete := d.round(full)

		interval := searchingInterval
		if blank := d.network.Self().Cluster == 0; blank && time.Since(began) < eagerPeriod {
			interval = eagerInterval
		} else if !blank && complete {
			interval = settledInterval
		}
		select {
		case <-d.ctx.Done():
			return
		case <-time.After(minRoundInterval):
		}
		select {
		case <-d.ctx.Done():
			return
		case <-d.searchNow:
		case <-time.After(interval - minRoundInterval):
		}
	}
}

// round looks for the seeds and the members, all at once, and reports whether all are in gossip.
// A blank node asks every seed afresh each time, since it may found a cluster on the answers.
func (d *Discovery) round(full bool) (complete bool) {
	d.mu.Lock()
	seeds, version := slices.Clone(d.seeds), d.seedsVersion
	d.mu.Unlock()

	complete = true
	for _, member := range d.network.Members() {
		if !d.inGossip(member.ID) {
			complete = false
			d.join(member.Address)
		}
	}
	var probes sync.WaitGroup
	for i, seed := range seeds {
		if full || !d.settled(seed) {
			probes.Go(func() { seeds[i] = d.probe(seed.Address) })
		}
	}
	probes.Wait()

	d.mu.Lock()
	if version == d.seedsVersion {
		d.seeds, d.seedsFresh = seeds, true
	}
	d.mu.Unlock()
	d.reportNow.raise()
	return complete && !slices.ContainsFunc(seeds, func(seed plan.Seed) bool { return !d.settled(seed) })
}

func (d *Discovery) settled(seed plan.Seed) bool {
	cluster := d.network.Self().Cluster
	return cluster != 0 && seed.Peer != nil && seed.Peer.Cluster == cluster && d.inGossip(seed.Peer.ID)
}

func (d *Discovery) inGossip(id quorum.ID) bool {
	return slices.ContainsFunc(d.pool.peers(d.network.Self()), func(p plan.Peer) bool { return p.ID == id })
}

func (d *Discovery) meet(found plan.Peer, address string) {
	if plan.MayMeet(found.Cluster, d.network.Self().Cluster) && !d.inGossip(found.ID) {
		d.join(address)
	}
}

// join runs in the background, one at a time for each address, so a dead one holds up no other.
func (d *Discovery) join(address string) {
	if _, running := d.joining.LoadOrStore(address, nil); running {
		return
	}
	d.workers.Go(func() {
		defer d.joining.Delete(address)
		// Success shows in the pool. memberlist logs a failure, and the next round tries again.
		_, _ = d.list.Join([]string{joinTarget(address)})
	})
}
