package sim

import (
	"errors"
	"slices"

	"raftsidecar/consensus/storage/memfs"
	"raftsidecar/sidecar/node"
)

// recoverCluster runs `raftsidecar recover` on one node, however far behind it is. The old cluster
// runs on beside the new one for a while, and then its nodes are reset.
func (w *world) recoverCluster() {
	m := pick(w, w.machines...)
	if w.current == nil || !m.belongsTo(w.current) || m.member.durable.last == 0 || m.readOnly || m.heldOff {
		return
	}
	m.crash(w.chance(0.5), 0)
	m.disk.SetCapacity(0)
	w.tell(m.name, "is RECOVERED")
	w.reach(pathRecovered)

	h := w.historyOf(0)
	for first := true; !m.tryRecovery(h, first); first = false {
		w.reach(pathRecoveryTwice)
		m.disk.Crash(w.random)
	}
	w.current = h
	if !slices.Contains(w.seeds, m) {
		w.seeds = append(w.seeds, m) // or the seeds, once all are reset, might found yet another cluster
	}
	w.after(w.withinStorm(w.upTo(10*electionTimeout)), func() {
		for _, other := range w.machines {
			if !other.belongsTo(h) {
				other.wipe()
			}
		}
	})
}

func (m *machine) tryRecovery(h *history, first bool) (done bool) {
	store, err := m.openStore()
	if err != nil {
		m.failf("%s cannot open its data to recover: %v", m.name, err)
	}
	if first {
		h.inherit(m.checkSurvived(store))
	}
	write, _, err := node.Recovery(m.options(), store, m.wall())
	if err != nil {
		m.failf("%s cannot recover: %v", m.name, err)
	}
	own := h.member(m.id)
	if first {
		own.durable = h.tip()
	}
	end := own.durable.at(write.Records[0].Index() - 1)
	for _, next := range write.Records {
		end = h.extend(end, next)
	}
	own.durable = end

	if first && m.chance(0.4) {
		m.disk.CrashAt(1 + m.random.IntN(4))
	}
	if _, err = store.Write(write); err == nil {
		err = store.Close()
	}
	m.disk.CrashAt(0)
	if errors.Is(err, memfs.ErrCrashed) {
		return false
	} else if err != nil {
		m.failf("%s cannot write its recovery: %v", m.name, err)
	}
	h.cluster, own.vote, m.member = write.Cluster, *write.Vote, own
	h.commit(end, end.term, func(*entry) {})
	return true
}

// inherit commits a copy of another history's log. What was uncommitted in it is not judged: the old
// cluster may since have told a client that it failed.
func (h *history) inherit(end *entry) {
	if end.parent == nil {
		return
	}
	h.inherit(end.parent)
	copied := h.extend(h.tip(), end.record)
	copied.born = end.born
	h.commit(copied, 0, func(*entry) {})
}
