package sim

import (
	"fmt"
	"slices"
	"time"

	"raftsidecar/consensus"
	"raftsidecar/consensus/quorum"
)

// fault does something bad to a machine, or around it, for a while.
type fault func(m *machine, length time.Duration)

var faults = []fault{
	powerCut, kill, (*machine).stop, pause, blackout,
	isolate, isolate, turnTables, split, cutOneWay, longAbsence, cutLinks, holdLanes, falseAlarm,
	(*machine).stallDisk, longStall, slowDisk, fillDisk,
	jumpClock, relabel, replaceDisk, replaceDisk,
}

func (w *world) startFaults() {
	mix := []fault{pick(w, powerCut, isolate)} // so that every seed has elections
	for _, f := range faults {
		for range pick(w, 0, 0, 0, 1, 1, 3) {
			mix = append(mix, f)
		}
	}
	// Most clusters are founded in peace, or there would be little else to see.
	w.after(pick(w, 0, 200*ms, 200*ms), func() {
		w.repeat(w.faultPause, func() bool {
			if !w.healed {
				pick(w, mix...)(w.victim(), w.faultLength())
			}
			return !w.healed
		})
	})
	if w.chance(0.08) {
		w.after(w.upTo(w.stormLength-ms), w.recoverCluster)
	}
}

// faultLength ends every fault with the storm at the latest.
func (w *world) faultLength() time.Duration {
	return w.withinStorm(w.upTo(pick(w, 30*ms, 250*ms, 500*ms, 500*ms, 1500*ms)))
}

func (w *world) withinStorm(length time.Duration) time.Duration {
	return max(min(length, w.stormLength-w.now), 0)
}

// leader gives the leader of the latest term, if any is running.
func (w *world) leader() (latest *process) {
	for _, m := range w.machines {
		p := m.process
		if p != nil && p.history == w.current && p.node.Raft().State() == consensus.Leader && (latest == nil || p.led > latest.led) {
			latest = p
		}
	}
	return latest
}

// deposedLeader gives a node that still leads though another has been elected since, if there is one.
func (w *world) deposedLeader() *process {
	latest := w.leader()
	for _, m := range w.machines {
		if p := m.process; p != nil && p != latest && p.history == w.current && p.node.Raft().State() == consensus.Leader {
			return p
		}
	}
	return nil
}

func (w *world) victim() *machine {
	if leader := w.leader(); leader != nil && w.chance(0.5) {
		return leader.machine
	}
	return pick(w, w.machines...)
}

func powerCut(m *machine, length time.Duration) { m.crash(true, length) }

func kill(m *machine, length time.Duration) { m.crash(false, length) }

func pause(m *machine, length time.Duration) {
	if m.process != nil {
		m.process.pause(length)
	}
}

func blackout(m *machine, length time.Duration) {
	m.reach(pathBlackout)
	for _, each := range m.machines {
		each.crash(true, m.upTo(length/2))
	}
}

func (w *world) partition(side []*machine, length time.Duration) {
	var names []string
	for _, inside := range side {
		names = append(names, inside.name)
		for _, outside := range w.machines {
			if !slices.Contains(side, outside) {
				inside.cut(outside, length)
				outside.cut(inside, length)
			}
		}
	}
	w.tell("network", "CUTS OFF %v for %v", names, length)
}

func isolate(m *machine, length time.Duration) {
	m.partition([]*machine{m}, length)
	if m.chance(0.4) {
		m.reportGone() // the others then elect at once, while it still leads
	}
}

// turnTables brings back every node that was away, and takes this one away instead. Done to one new
// leader after another, it leaves logs that branch in several terms (the paper's Figure 8).
func turnTables(m *machine, length time.Duration) {
	m.tell("network", "MENDS every link")
	for _, each := range m.machines {
		for i := range each.links {
			each.links[i].cutUntil = 0
		}
		each.after(0, each.start)
	}
	isolate(m, m.withinStorm(2*electionTimeout+length))
}

func split(m *machine, length time.Duration) {
	side := slices.DeleteFunc(slices.Clone(m.machines), func(other *machine) bool { return other != m && m.chance(0.65) })
	m.partition(side, length)
}

func cutOneWay(m *machine, length time.Duration) {
	deaf := m.chance(0.5)
	m.tell(m.name, "is CUT ONE WAY for %v (deaf: %t)", length, deaf)
	for _, other := range m.machines {
		if other != m && deaf {
			other.cut(m, length)
		} else if other != m {
			m.cut(other, length)
		}
	}
}

// longAbsence leaves any node deaf until its sessions have expired and the log has moved on, while
// the last requests that it forwarded still get through.
func longAbsence(m *machine, length time.Duration) {
	m, length = pick(m.world, m.machines...), m.withinStorm(time.Second+length)
	m.tell(m.name, "is DEAF for %v", length)
	for _, other := range m.machines {
		if other != m {
			other.cut(m, length)
		}
	}
}

func cutLinks(m *machine, length time.Duration) {
	for _, from := range m.machines {
		for _, to := range m.machines {
			if from != to && m.chance(0.25) {
				m.tell("network", "CUTS %s -> %s for %v", from.name, to.name, length)
				from.cut(to, length)
			}
		}
	}
}

// holdLanes lets heartbeats overtake records, or the other way round, or makes answers come late.
func holdLanes(m *machine, length time.Duration) {
	lane, inward := pick(m.world, 0, bulkLane, bulkLane), m.chance(0.4)
	m.tell(m.name, "has LANE %d HELD for %v (inward: %t)", lane, length, inward)
	for _, other := range m.machines {
		if inward {
			other.hold(m, lane, m.upTo(length))
		} else {
			m.hold(other, lane, m.upTo(length))
		}
	}
}

func falseAlarm(m *machine, _ time.Duration) {
	m.tell(m.name, "is FALSELY REPORTED GONE")
	m.reportGone()
}

// longStall is long enough for a leader to hand over.
func longStall(m *machine, length time.Duration) { m.stallDisk(m.withinStorm(time.Second + length)) }

func slowDisk(m *machine, length time.Duration) {
	m.diskSlowdown = pick(m.world, 20*ms, 80*ms)
	m.tell(m.name, "has a SLOW DISK for %v", 2*length)
	m.after(m.withinStorm(2*length), func() { m.diskSlowdown = 0 })
}

func fillDisk(m *machine, length time.Duration) {
	device := m.disk
	room := m.random.Int64N(int64(pick(m.world, 1, 4*m.settings.SegmentSize)))
	m.tell(m.name, "has a FULL DISK, with %d bytes free, for %v", room, 2*length)
	device.SetCapacity(device.UsedBytes() + 1 + room)
	m.after(m.withinStorm(2*length), func() { device.SetCapacity(m.diskBytes) })
}

func jumpClock(m *machine, _ time.Duration) {
	reach := pick(m.world, time.Second, time.Second, 48*time.Hour)
	m.wallOffset = m.upTo(2*reach) - reach
	m.tell(m.name, "has its WALL CLOCK OFF by %v", m.wallOffset)
}

// relabel restarts a machine at another address, or with the other setting of cluster.voter.
func relabel(m *machine, length time.Duration) {
	if m.current == nil || m.alone {
		return
	}
	if m.chance(0.3) {
		m.readOnly = !m.readOnly
	} else {
		m.address = fmt.Sprintf("%s:%d", m.name, 7381+m.random.IntN(100))
	}
	m.stop(length / 4)
}

// replaceDisk takes a machine down, and wipes it as soon as the cluster is sure to survive that.
func replaceDisk(m *machine, length time.Duration) {
	if m.heldOff {
		return
	}
	m.heldOff = true
	m.crash(m.chance(0.5), 0)
	giveUp := m.now + m.withinStorm(3*electionTimeout+length)
	m.repeat(20*ms, func() bool {
		if m.now < giveUp && !m.mayWipe() {
			return true
		}
		if m.now < giveUp {
			if m.current.tip().config.IsVoter(m.id) {
				m.reach(pathVoterWiped)
			}
			m.wipe()
		}
		m.heldOff = false
		m.after(m.upTo(m.withinStorm(length)), m.start)
		return false
	})
}

// mayWipe holds if no majority can come to depend on this node, and no new cluster can be founded.
func (m *machine) mayWipe() bool {
	h := m.current
	if h == nil || !slices.ContainsFunc(m.seeds, func(seed *machine) bool { return seed != m && seed.belongsTo(h) && seed.member.durable.last > 0 }) {
		return false
	}
	config := h.tip().config
	survives := func(id quorum.ID) bool { return id != m.id && m.machineOf(id) != nil }
	if config.Joint() || !majority(config, survives) {
		return false
	}
	changes := func(log *entry) bool { return !log.configEntry.committed }
	for _, other := range m.machines {
		if !other.belongsTo(h) {
			continue
		}
		if own := other.member; changes(own.durable) || own.coming != nil && changes(own.coming) {
			return false
		}
		if p := other.process; p != nil && p.history == h && (changes(p.end) || p.mayCountOn(m.id)) {
			return false
		}
	}
	return true
}

// mayCountOn reports whether this node takes another for alive, or will once it has won its election.
func (p *process) mayCountOn(id quorum.ID) bool {
	r := p.node.Raft()
	return r.State() == consensus.Candidate || r.State() == consensus.PreCandidate ||
		slices.ContainsFunc(r.Followers(), func(f consensus.FollowerStatus) bool { return f.ID == id && f.Alive })
}

func (m *machine) belongsTo(h *history) bool { return m.member != nil && m.member.history == h }
