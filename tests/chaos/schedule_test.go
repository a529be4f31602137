package chaos

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"raftsidecar/ipc"
)

// schedule is the faults of one round.
type schedule struct {
	*run
	active  []activeFault
	drops   map[*injection][]drop
	hasLost bool
	orders  sync.WaitGroup
}

type activeFault struct {
	fault
	target *host
	end    func()
	until  time.Duration
}

// injectFaults plays a round's faults and ends them all. It tells what it did.
func (r *run) injectFaults(random *rand.Rand) (story []string) {
	s := &schedule{run: r, drops: map[*injection][]drop{}}
	defer s.orders.Wait()
	var deck []fault
	for _, f := range faults {
		if (!f.kernel || insideNamespaces()) && (!f.network || r.network != nil) {
			deck = append(deck, slices.Repeat([]fault{f}, f.weight)...)
		}
	}
	for range 8 {
		// Some come in quick pairs, to hit an election or a change of voters that is under way.
		s.passTime(now() + upTo(random, pick(random, 20*time.Millisecond, time.Second, 2*time.Second)))
		// Each fault draws from a generator of its own, so one that is skipped shifts no other.
		f, own := pick(random, deck...), rand.New(rand.NewPCG(random.Uint64(), 0))
		if target := s.begin(f, own); target != nil {
			story = append(story, f.name+" "+target.Name)
		}
	}
	for len(s.active) > 0 {
		s.passTime(s.active[0].until)
	}
	return story
}

// begin gives the fault's target, or nil if the faults in force leave it none.
func (s *schedule) begin(f fault, random *rand.Rand) *host {
	order := slices.Clone(s.hosts)
	random.Shuffle(len(order), func(a, b int) { order[a], order[b] = order[b], order[a] })
	length := upTo(random, pick(random, 300*time.Millisecond, 2*time.Second, 4*time.Second))
	if random.IntN(2) == 0 {
		toFront(order, slices.Index(order, s.leader()))
	}
	first := slices.IndexFunc(order, func(h *host) bool { return s.allows(f, h) })
	if first < 0 {
		return nil
	}
	toFront(order, first)
	s.counts.add("faults", f.name, 1)
	s.hasLost = s.hasLost || f.loses
	end := f.begin(&injection{s, random, order[0], order})
	s.active = append(s.active, activeFault{f, order[0], end, now() + length})
	slices.SortStableFunc(s.active, func(a, b activeFault) int { return int(a.until - b.until) })
	return order[0]
}

func toFront(hosts []*host, place int) { hosts[0], hosts[place] = hosts[place], hosts[0] }

// allows lets a round lose only one node for good, as two could be a majority.
func (s *schedule) allows(f fault, target *host) bool {
	if f.loses && s.hasLost || f.takes == diskPart && target.smallDisk == "" {
		return false
	}
	return !slices.ContainsFunc(s.active, func(other activeFault) bool {
		return other.takes&f.takes != 0 && (other.target == target || other.everyone || f.everyone)
	})
}

// leader gives the host that last said that it leads, in the latest term.
func (s *schedule) leader() *host {
	leader, term := s.hosts[0], uint64(0)
	for _, h := range s.hosts {
		if status := h.status.Load(); status.Role == ipc.Leader && status.Term > term {
			leader, term = h, status.Term
		}
	}
	return leader
}

// passTime ends each fault as it falls due.
func (s *schedule) passTime(until time.Duration) {
	for len(s.active) > 0 && s.active[0].until <= until {
		due := s.active[0]
		s.active = s.active[1:]
		time.Sleep(due.until - now())
		due.end()
	}
	time.Sleep(until - now())
}

func (s *schedule) setDrops(cause *injection, drops []drop) {
	s.drops[cause] = drops
	var all []drop
	for _, some := range s.drops {
		all = append(all, some...)
	}
	s.network.set(all)
}
