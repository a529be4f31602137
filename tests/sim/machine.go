package sim

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/storage"
	"raftsidecar/consensus/storage/memfs"
	"raftsidecar/sidecar/node"
)

// machine is a host with a disk. It outlives its daemon's processes, and the wiping of its data.
type machine struct {
	*world
	number        int
	name, address string
	readOnly      bool
	alone         bool // it has no [cluster] section yet

	disk    *memfs.Disk
	id      quorum.ID
	member  *member  // nil while it is blank
	process *process // nil while it is down
	heldOff bool     // nothing restarts it

	links        []link // to each machine
	wallOffset   time.Duration
	diskSlowdown time.Duration
	stalledUntil time.Duration
	appApplied   uint64 // the most that a replica here has reported
}

func (w *world) startMachines() {
	for number := range w.machineCount {
		name := fmt.Sprintf("n%d", number+1)
		m := &machine{
			world: w, number: number, name: name, address: name + ":7380", readOnly: number > 0 && w.chance(0.06),
			alone: number == 0 && w.seedCount == 1 && w.chance(0.5), disk: w.newDisk(), links: make([]link, w.machineCount),
		}
		w.machines = append(w.machines, m)
		if number < w.seedCount {
			w.seeds = append(w.seeds, m)
			w.after(w.upTo(30*ms), m.start)
		} else {
			w.after(w.upTo(pick(w, 100*ms, w.stormLength/2)), m.start)
		}
		if m.alone {
			w.after(w.upTo(w.stormLength/4), func() {
				m.alone = false
				m.stop(0)
			})
		}
	}
	w.repeat(gossipPause, w.gossip)
}

func (w *world) newDisk() *memfs.Disk {
	device := memfs.New()
	device.SetCapacity(w.diskBytes)
	return device
}

func (m *machine) wall() int64 { return epoch + (m.now + m.wallOffset).Milliseconds() }

func (m *machine) options() node.Options {
	options := m.settings
	options.Name, options.Address, options.ReadOnly, options.Alone, options.Random = m.name, m.address, m.readOnly, m.alone, m.random
	return options
}

func (m *machine) openStore() (*storage.Store, error) {
	return storage.Open(m.disk, m.disk, storage.Options{
		SegmentSize: int64(m.settings.SegmentSize),
		NewID:       func() quorum.ID { return quorum.ID(m.random.Uint64() | 1) },
		Report: func(message string) {
			m.reach(pathTorn)
			m.tell(m.name, "%s", message)
		},
	})
}

func (m *machine) start() {
	if m.process != nil || m.heldOff {
		return
	}
	if !m.healed && m.chance(0.05) {
		m.disk.CrashAt(1 + m.random.IntN(4))
	}
	store, err := m.openStore()
	m.disk.CrashAt(0)
	if errors.Is(err, memfs.ErrCrashed) || errors.Is(err, disk.ErrNoSpace) {
		m.reach(pathCrashInOpen)
		if m.healed {
			m.disk.SetCapacity(0)
		}
		m.tell(m.name, "fails to start: %v", err)
		m.disk.Crash(m.random)
		m.after(m.upTo(30*ms), m.start)
		return
	} else if err != nil {
		m.failf("%s cannot open its data: %v", m.name, err)
	}
	m.id = store.State().Node
	m.tell(m.name, "starts with %+v", store.State())

	p := &process{machine: m, store: store, origin: m.upTo(time.Hour) - m.now, timerDue: math.MaxInt64, clients: map[uint64]*connection{}}
	if m.member != nil {
		p.end = m.checkSurvived(store)
	}
	options := m.options()
	options.Host = p
	if p.node, err = node.New(options, store, p.clock(), m.wall()); err != nil {
		m.failf("%s cannot start: %v", m.name, err)
	}
	m.process, p.cluster = p, p.node.Self().Cluster
	p.begin()
}

// crash kills the process, and with powerCut also loses what was not synced.
func (m *machine) crash(powerCut bool, downFor time.Duration) {
	if p := m.process; p != nil {
		m.tell(m.name, "CRASHES for %v (power cut: %t)", downFor, powerCut)
		p.interruptDisk()
		p.exit(!powerCut)
	}
	if powerCut {
		m.reach(pathPowerCut)
		m.disk.Crash(m.random)
	} else {
		m.reach(pathKilled)
		m.disk.Restart()
	}
	m.after(downFor, m.start)
}

// stop is SIGTERM.
func (m *machine) stop(downFor time.Duration) {
	p := m.process
	if p == nil || p.stopping {
		return
	}
	m.tell(m.name, "is told to STOP for %v", downFor)
	p.stopping = true
	p.step(p.node.BeginStop)
	deadline := m.now + 3*electionTimeout
	m.repeat(4*ms, func() bool {
		if p.dead || p.paused() || !p.node.MayStop() && m.now < deadline {
			return !p.dead
		}
		p.step(p.node.Stop)
		if p.write != nil {
			p.performWrite()
		}
		if !p.dead {
			m.disk.CrashAt(0)
			if err := p.store.Close(); err != nil {
				m.failf("%s cannot close its store: %v", m.name, err)
			}
			m.reach(pathStopped)
			p.exit(true)
			m.after(downFor, m.start)
		}
		return false
	})
}

// wipe is `raftsidecar reset`, or a new disk.
func (m *machine) wipe() {
	m.crash(false, 0)
	m.tell(m.name, "is WIPED")
	m.reach(pathWiped)
	m.disk, m.id, m.member, m.alone = m.newDisk(), 0, nil, false
}

func (w *world) machineOf(id quorum.ID) *machine {
	for _, m := range w.machines {
		if m.id == id {
			return m
		}
	}
	return nil
}

func (w *world) nameOf(id quorum.ID) string {
	if m := w.machineOf(id); m != nil && id != 0 {
		return m.name
	}
	return fmt.Sprintf("(%.4s)", id)
}

func (w *world) describeConfig(config *quorum.Config) string {
	var members []string
	for _, member := range config.Members {
		text := w.nameOf(member.ID)
		for _, mark := range []struct {
			set  bool
			text string
		}{
			{holdsID(config.Voters, member.ID), "voter"}, {holdsID(config.Outgoing, member.ID), "outgoing"},
			{member.Standby, "standby"}, {member.ReadOnly, "read-only"},
		} {
			if mark.set {
				text += ":" + mark.text
			}
		}
		members = append(members, text)
	}
	return "[" + strings.Join(members, " ") + "]"
}

func (w *world) describeMachines() string {
	var text strings.Builder
	for _, m := range w.machines {
		if m.process == nil {
			fmt.Fprintf(&text, "  %s is down\n", m.name)
			continue
		}
		r, status := m.process.node.Raft(), m.process.node.Status()
		config := r.Config()
		fmt.Fprintf(&text, "  %s %.4s of cluster %.4s: %s in term %d; floor %d, snapshot %d, commit %d, durable %d, end %d of term %d; %s\n",
			m.name, m.id, m.process.node.Cluster(), status.Role, r.Term(), r.Floor().Index, status.SnapshotIndex, r.Commit(),
			r.Durable(), r.End().Index, r.End().Term, w.describeConfig(&config))
	}
	return text.String()
}
