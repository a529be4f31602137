package sim

import (
	"bytes"
	"slices"
	"time"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
	"raftsidecar/sidecar/ledger"
)

// history is the truth about one cluster. Every record that any of its nodes ever had is an entry
// in one tree, so a log is just the entry at its end, and the committed log is one branch.
type history struct {
	*world
	cluster   quorum.ClusterID
	entries   map[place]*entry
	committed []*entry // by index; the first is the root, which stands for an empty log
	terms     map[uint64]*term
	members   []*member

	outcomes
}

type place struct{ last, term uint64 }

// behind compares the ends of two logs as a voter does.
func (p place) behind(other place) bool {
	return p.term < other.term || p.term == other.term && p.last < other.last
}

type entry struct {
	place
	history *history
	record  record.Record
	parent  *entry
	born    time.Duration
	// configEntry is the latest configuration up to here, and config its content.
	configEntry *entry
	config      *quorum.Config

	// The rest is set once it is committed.
	committed   bool
	committedIn uint64 // the term
	call        *call
	state       uint64 // a replica's
	summary     ledgerSummary
	totalBytes  int
}

// term is what is known of one term's election and leader.
type term struct {
	votes      map[quorum.ID]quorum.ID // by voter
	candidates map[quorum.ID]place     // where each said that its log ends
	leader     *process
	end        *entry // of the leader's log, when it last led
}

// member is one data directory. A wiped one lives on here as a node that never comes back.
type member struct {
	id      quorum.ID
	history *history
	durable *entry
	vote    disk.Vote
	applied uint64 // the most, in any life

	// During a write, the log on disk holds kept and is on its way to coming.
	kept, coming *entry
}

func (w *world) historyOf(cluster quorum.ClusterID) *history {
	for _, h := range w.histories {
		if h.cluster == cluster {
			return h
		}
	}
	h := &history{world: w, cluster: cluster, terms: map[uint64]*term{}}
	root := &entry{history: h, committed: true, config: &quorum.Config{}}
	root.configEntry = root
	h.entries, h.committed = map[place]*entry{{}: root}, []*entry{root}
	h.outcomes = outcomes{
		ledger: ledger.New(w.settings.Bounds.Ledger), landings: map[*call]int{}, keys: map[string]*entry{},
		locks: map[string]*lockBook{},
	}
	w.histories = append(w.histories, h)
	return h
}

func (h *history) tip() *entry { return h.committed[len(h.committed)-1] }

func (h *history) term(number uint64) *term {
	if h.terms[number] == nil {
		h.terms[number] = &term{votes: map[quorum.ID]quorum.ID{}, candidates: map[quorum.ID]place{}}
	}
	return h.terms[number]
}

func (h *history) member(id quorum.ID) *member {
	for _, known := range h.members {
		if known.id == id {
			return known
		}
	}
	h.members = append(h.members, &member{id: id, history: h, durable: h.committed[0]})
	return h.members[len(h.members)-1]
}

// extend gives the entry for a record that follows parent in some log. It is the check of log
// matching: an index and a term name one record, and one log before it.
func (h *history) extend(parent *entry, next record.Record) *entry {
	at := place{next.Last(), next.Term()}
	if known := h.entries[at]; known != nil {
		if known.parent != parent || !bytes.Equal(known.record, next) {
			h.failf("log matching: two logs have index %d of term %d, but differ at or before it", at.last, at.term)
		}
		return known
	}
	if next.Index() != parent.last+1 || at.term < parent.term {
		h.failf("index %d of term %d follows index %d of term %d in a log", next.Index(), at.term, parent.last, parent.term)
	}
	if parent.record != nil && (next.Time() < parent.record.Time() || next.Partition() < parent.record.Partition()) {
		h.failf("the time or the partition goes back at index %d", next.Index())
	}
	e := &entry{place: at, history: h, record: next, parent: parent, born: h.now, configEntry: parent.configEntry, config: parent.config}
	if next.Kind() == record.Config {
		config, err := quorum.Decode(next.Body())
		if err != nil {
			h.failf("index %d: %v", at.last, err)
		}
		e.configEntry, e.config = e, &config
	}
	h.entries[at] = e
	return e
}

// at gives the entry of this log that holds an index, or its end if it is shorter.
func (e *entry) at(index uint64) *entry {
	for !e.committed && e.parent.last >= index {
		e = e.parent
	}
	if e.committed && index < e.last {
		return e.history.committed[index]
	}
	return e
}

func (e *entry) holds(other *entry) bool { return e.at(other.last) == other }

// mayCampaign also holds for a voter that may not know its demotion to be committed.
func (e *entry) mayCampaign(id quorum.ID) bool {
	return e.config.IsVoter(id) || e.last > 0 && e.configEntry.parent.config.IsVoter(id)
}

// majority is written apart from package quorum, which it is there to check.
func majority(config *quorum.Config, yes func(quorum.ID) bool) bool {
	wins := func(voters []quorum.ID) bool {
		count := 0
		for _, id := range voters {
			if yes(id) {
				count++
			}
		}
		return 2*count > len(voters)
	}
	return wins(config.Voters) && (len(config.Outgoing) == 0 || wins(config.Outgoing))
}

func holdsID(ids []quorum.ID, id quorum.ID) bool { return slices.Contains(ids, id) }

// commit extends the committed log to e, and calls judge with each entry just before it joins.
func (h *history) commit(e *entry, inTerm uint64, judge func(*entry)) {
	if e.committed {
		return
	}
	h.commit(e.parent, inTerm, judge)
	if e.parent != h.tip() {
		h.failf("index %d is committed in term %d and also in term %d", e.record.Index(), h.committed[e.record.Index()].term, e.term)
	}
	e.call = h.callOf(e.record)
	judge(e)
	e.committed, e.committedIn = true, inTerm
	for range e.record.Count() {
		h.committed = append(h.committed, e)
	}
	h.apply(e)
}
