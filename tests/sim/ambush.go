package sim

// moment is a step of the protocol at which a fault does the most harm. Faults at random times would
// seldom land on one.
type moment int

const (
	elected moment = iota
	voted
	acknowledged
	committed
	jointAppended
	jointCommitted
	newAppended
	newCommitted
	writing
	cutting
	installing
	adopting
	momentCount
)

var (
	// ambushOdds are low for the moments that come often.
	ambushOdds = [momentCount]float64{
		elected: 0.6, voted: 0.4, acknowledged: 0.01, committed: 0.02,
		jointAppended: 0.8, jointCommitted: 0.8, newAppended: 0.8, newCommitted: 0.8,
		writing: 0.03, cutting: 0.7, installing: 0.6, adopting: 0.1,
	}
	ambushPaths = [momentCount]path{
		elected:        newPath("fault just after an election"),
		voted:          newPath("fault just after a vote"),
		acknowledged:   newPath("fault just after an acknowledgement"),
		committed:      newPath("fault just after a commit"),
		jointAppended:  newPath("fault on a leader that appended C(old,new)"),
		jointCommitted: newPath("fault on a leader that committed C(old,new)"),
		newAppended:    newPath("fault on a leader that appended C(new)"),
		newCommitted:   newPath("fault on a leader that committed C(new)"),
		writing:        newPath("fault while several records are written"),
		cutting:        newPath("fault while a log is cut"),
		installing:     newPath("fault while a snapshot is installed"),
		adopting:       newPath("fault while a snapshot is adopted"),
	}
)

// ambush may strike the node as soon as its step is over, or while its messages are on their way.
func (p *process) ambush(at moment) {
	if p.healed || !p.chance(p.ambushes[at]) {
		return
	}
	p.after(pick(p.world, 0, 0, p.upTo(p.networkDelay+p.diskDelay)), func() {
		if p.dead || p.healed {
			return
		}
		p.reach(ambushPaths[at])
		p.tell(p.name, "meets a %s", pathNames[ambushPaths[at]])
		if p.chance(0.4) {
			p.loseMessages()
		}
		pick(p.world, p.strikes...)(p.machine, p.withinStorm(p.upTo(pick(p.world, 5*ms, 250*ms, 500*ms))))
	})
}

// lureClients makes some clients connect anew while a deposed leader is there to mislead them.
func (w *world) lureClients() {
	for _, c := range w.clients {
		if !c.pinned && w.chance(0.3) {
			w.after(w.upTo(60*ms), c.reconnect)
		}
	}
}

// loseMessages loses what this machine has on its way to some of its peers, so that only the others
// learn of its last step.
func (m *machine) loseMessages() {
	for i := range m.links {
		if m.chance(0.6) {
			m.links[i].breaks++
		}
	}
}
