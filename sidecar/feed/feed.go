package feed

import (
	"slices"
	"time"

	"raftsidecar/consensus"
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/effects"
)

// Snapshot is the node's current snapshot, as far as subscribers care.
type Snapshot struct {
	disk.Snapshot
	HasState    bool   // it holds an app's state
	LastCommand uint64 // the index of the last command at or below it
}

// Options are this package's settings and the parts that it works with.
type Options struct {
	WindowBytes int // sent past what a subscriber has applied
	ChunkBytes  int // of a read from disk
	// Patience is how long a subscriber that takes nothing still holds back compaction.
	Patience time.Duration

	Clock    *consensus.Clock
	Raft     *consensus.Raft
	Out      *effects.Buffer
	Snapshot func() Snapshot
}

// Feed is the table of subscriptions.
type Feed struct {
	Options
	subscriptions []*subscription
	byClient      map[uint64]*subscription
	large         []largeEvent
}

type subscription struct {
	client  uint64
	name    string
	replica bool
	span    record.Span

	sent    uint64 // every command up to here has been
	applied uint64
	window  []flight
	unread  int // the bytes in window

	reading    bool
	nextLarge  bool // its next event is known to be large
	restoring  *restore
	marker     uint64 // where to ask for a snapshot; zero for nowhere
	declinedAt time.Duration

	goal       uint64 // it has caught up once it has applied this
	progressed time.Duration
	closed     bool
}

type flight struct {
	through uint64
	bytes   int
}

// New makes an empty Feed.
func New(options Options) *Feed { return &Feed{Options: options, byClient: map[uint64]*subscription{}} }

// Subscribed reports whether a client has a subscription.
func (f *Feed) Subscribed(client uint64) bool { return f.byClient[client] != nil }

// Check gives the error that Subscribe would.
func (f *Feed) Check(replica bool, after uint64, span record.Span) *ipc.Error {
	_, _, err := f.wayPastFloor(&subscription{replica: replica, sent: after, span: span})
	return err
}

// Subscribe starts a subscription after an index that this node has applied.
func (f *Feed) Subscribe(client uint64, name string, replica bool, after uint64, span record.Span) *ipc.Error {
	s := &subscription{
		client: client, name: name, replica: replica, span: span, sent: after, applied: after,
		goal: f.Raft.LeaderCommit(), progressed: f.Clock.Now, declinedAt: consensus.LongAgo,
	}
	if err := f.Check(replica, after, span); err != nil {
		return err
	}
	f.subscriptions, f.byClient[client] = append(f.subscriptions, s), s
	return nil
}

// Unsubscribe ends a client's subscription, if it has one.
func (f *Feed) Unsubscribe(client uint64) {
	if s := f.byClient[client]; s != nil {
		s.closed = true
		delete(f.byClient, client)
		// A copy, because Flush may be going through the list.
		f.subscriptions = slices.DeleteFunc(slices.Clone(f.subscriptions), func(other *subscription) bool { return other == s })
	}
}

// Applied takes a subscriber's word that it has applied up to index, and gives it room for more.
func (f *Feed) Applied(client, index uint64) {
	s := f.byClient[client]
	if s == nil || min(index, s.sent) <= s.applied {
		return
	}
	s.applied, s.progressed = min(index, s.sent), f.Clock.Now
	landed := 0
	for ; landed < len(s.window) && s.window[landed].through <= s.applied; landed++ {
		s.unread -= s.window[landed].bytes
	}
	s.window = slices.Delete(s.window, 0, landed)
}

func (s *subscription) caughtUp() bool { return s.restoring == nil && s.applied >= s.goal }

func (f *Feed) stalled(s *subscription) bool {
	hasWork := s.applied < s.sent || s.restoring != nil || f.Out.Unsent(s.client) > 0
	return hasWork && f.Clock.Now-s.progressed > f.Patience
}

// AppApplied gives the index that every caught-up replica has applied. With none, it gives that of
// the one that is furthest on, and with no replica, zero.
func (f *Feed) AppApplied() uint64 {
	var slowest, furthest uint64
	anyCaughtUp := false
	for _, s := range f.subscriptions {
		if !s.replica {
			continue
		}
		furthest = max(furthest, s.applied)
		if s.caughtUp() && (!anyCaughtUp || s.applied < slowest) {
			slowest, anyCaughtUp = s.applied, true
		}
	}
	if anyCaughtUp {
		return slowest
	}
	return furthest
}

// Ready reports whether every replica has caught up and is keeping at it.
func (f *Feed) Ready() bool {
	return !slices.ContainsFunc(f.subscriptions, func(s *subscription) bool { return s.replica && (!s.caughtUp() || f.stalled(s)) })
}

// Wanted calls want with the next index, and any snapshot file, that each working subscriber needs.
func (f *Feed) Wanted(want func(index, file uint64)) {
	for _, s := range f.subscriptions {
		switch {
		case f.stalled(s):
		case s.restoring != nil:
			want(s.restoring.snapshot.Index+1, s.restoring.snapshot.File)
		default:
			want(s.sent+1, 0)
		}
	}
}

// Status describes the subscriptions.
func (f *Feed) Status() []ipc.SubscriberStatus {
	all := make([]ipc.SubscriberStatus, 0, len(f.subscriptions))
	for _, s := range f.subscriptions {
		status := ipc.SubscriberStatus{Name: s.name, Replica: s.replica, Applied: s.applied, Lag: f.Raft.Applied() - s.applied, Path: ipc.PathHot}
		if s.restoring != nil {
			status.Path = ipc.PathSnapshot
		} else if s.sent < f.Raft.ColdEnd() {
			status.Path = ipc.PathCold
		}
		all = append(all, status)
	}
	return all
}
