package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"raftsidecar/consensus/quorum"
	"raftsidecar/ipc"
)

// settleLimit is far more than a healthy cluster needs.
const settleLimit = 20 * time.Second

// probe writes and then reads through one node.
type probe struct {
	*client
	done bool
}

// heal ends the faults, and waits for the cluster to settle. Nodes that were removed keep running,
// and must not get in the way.
func (w *world) heal() {
	w.tell("world", "HEALS")
	w.healed, w.restlessness = true, 1
	w.networkDelay, w.diskDelay = min(w.networkDelay, 4*ms), min(w.diskDelay, 5*ms)
	for _, m := range w.machines {
		m.disk.FailAt(0, nil)
	}
	if w.slowToHeal && w.current != nil {
		w.electOnSlowDisks()
	} else {
		w.settle()
	}
}

// await calls then once nothing is amiss.
func (w *world) await(amiss func() string, then func()) {
	deadline := w.now + settleLimit
	w.repeat(25*ms, func() bool {
		problem := amiss()
		if problem == "" {
			then()
		} else if w.now > deadline {
			w.failf("after %v with no faults, %s", settleLimit, problem)
		}
		return problem != ""
	})
}

// electOnSlowDisks demands an election and a commit though every vote takes longer than the timeout.
func (w *world) electOnSlowDisks() {
	for _, m := range w.machines {
		m.crash(false, 0)
	}
	w.slowSync = 3 * electionTimeout
	before := w.current.tip()
	w.await(func() string {
		if w.current.tip() == before {
			return "nothing is committed on slow disks"
		}
		return ""
	}, func() {
		w.reach(pathSlowElection)
		w.slowSync = 0
		w.settle()
	})
}

func (w *world) settle() {
	var probes []*probe
	for _, m := range w.machines {
		probes = append(probes, newProbe(m))
	}
	w.await(func() string { return w.unsettled(probes) }, func() { w.settled = true })
}

func newProbe(m *machine) *probe {
	p := &probe{client: m.newClient("probe")}
	p.home, p.pinned, p.onReady = m, true, p.try
	// A node with no replica of its own must compact too.
	if m.replicas && m.chance(0.5) {
		app := m.newClient("replica")
		app.home, app.pinned = m, true
		newSubscriber(app, true)
	}
	return p
}

func (p *probe) try() {
	write := p.newCall()
	write.fields.Key = nil
	p.propose(write.submit(&stream{}), 0, 300*ms, func(r reply, _ bool) {
		if r.Error != nil {
			p.reconnect()
			return
		}
		p.read(func(answered bool) {
			if p.done = answered && r.history == p.current; !p.done {
				p.reconnect()
			}
		})
	})
}

// unsettled says what is still amiss, or nothing.
func (w *world) unsettled(probes []*probe) string {
	leader := w.leader()
	if leader == nil {
		return "there is no leader"
	}
	h := w.current
	if problem := w.unsettledMembers(leader.end); problem != "" {
		return problem
	}
	removed := func(m *machine) bool { return holdsID(h.tip().config.Removed, m.id) }
	for _, c := range w.clients {
		if removed(c.home) && !c.pinned {
			c.reconnect()
		}
	}
	for _, writer := range w.writers {
		if !writer.idle() {
			return writer.name + " still has requests with no outcome"
		}
	}
	for _, s := range w.subscribers {
		switch {
		case removed(s.home) && !s.pinned:
			return s.name + " is on a node that was removed"
		case removed(s.home) || s.replica && h.stateless:
		case s.through != h.tip().last || s.cluster != h.cluster.String():
			return fmt.Sprintf("%s on %s is at index %d of %d", s.name, s.home.name, s.through, h.tip().last)
		case s.replica && s.state != h.tip().state:
			w.failf("the state of %s differs from a replay of the log", s.name)
		}
	}
	for _, p := range probes {
		if removed(p.home) {
			continue
		}
		if !p.done {
			return "no write and read has got through " + p.home.name
		}
		if problem := p.home.process.unsettled(leader); problem != "" {
			return p.home.name + " " + problem
		}
		if problem := p.home.process.wastesLog(); problem != "" {
			p.done = false
			p.reconnect() // it is the growth of the log that starts a snapshot
			return p.home.name + " " + problem
		}
	}
	for _, m := range w.machines {
		if !removed(m) {
			m.process.compareWholeLedger()
			m.process.countPaths()
		}
	}
	return ""
}

func (w *world) unsettledMembers(end *entry) string {
	config := end.config
	if config.Joint() || !end.configEntry.committed {
		return "a change of members is unfinished"
	}
	var spare, promotable bool
	for _, m := range w.machines {
		member, isMember := config.Member(m.id)
		switch {
		case m.process == nil || m.process.stopping:
			return m.name + " is not running"
		case holdsID(config.Removed, m.id):
		case !isMember:
			return m.name + " has not joined"
		case member.Address != m.process.node.Self().Address:
			return m.name + " is listed at an old address"
		case !member.ReadOnly && !config.IsVoter(m.id):
			spare, promotable = true, promotable || !member.Standby
		}
	}
	for _, member := range config.Members {
		if w.machineOf(member.ID) == nil && !config.IsVoter(member.ID) {
			return "a dead learner is still listed"
		}
	}
	deadVoter := slices.ContainsFunc(config.Voters, func(id quorum.ID) bool { return w.machineOf(id) == nil })
	switch {
	case deadVoter && (spare || len(config.Voters)%2 == 0):
		return "a dead voter is neither replaced nor demoted"
	case !deadVoter && promotable && len(config.Voters) < w.settings.Membership.MaxVoters:
		return "a learner is not promoted"
	}
	return ""
}

func (p *process) unsettled(leader *process) string {
	h, r := p.current, p.node.Raft()
	if r.Leader() != leader.id || p.history != h || p.applied != h.tip().last {
		return "has not caught up with the leader"
	}
	if status := p.node.Status(); !status.Ready && !h.stateless || status.Role == ipc.Candidate {
		return "does not say that it is ready"
	}
	names, _ := p.disk.List()
	files := strings.Join(names, " ")
	// Beside the log's own there are a few segments to reuse, and each start may leave one part full.
	segments := 12 + int(4*p.store.State().LogBytes/p.settings.SegmentSize)
	if strings.Count(files, "snapshot-") > 1 || strings.Count(files, "segment-") > segments {
		return "keeps too many files: " + files
	}
	return ""
}

// wastesLog allows for the log since the last snapshot, what is kept under it, a peer's snapshot
// being that much older, and whole segments at both ends.
func (p *process) wastesLog() string {
	h, state, settings := p.history, p.store.State(), p.settings
	if !p.replicas || settings.Retention > 0 {
		return "" // the log is meant to stay
	}
	limit := 3*max(settings.SnapshotAfter, state.Snapshot.Size, uint64(p.stateBytes)) + 2*settings.SegmentSize
	if kept := h.tip().totalBytes - h.committed[state.Floor.Index].totalBytes; uint64(kept) > limit {
		return fmt.Sprintf("keeps %d bytes of records, more than %d", kept, limit)
	}
	return ""
}
