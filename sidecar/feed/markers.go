package feed

import "time"

// Mark puts a request for a snapshot, at the applied index, in the stream of the replica that is
// furthest on. It passes over those that failed to give one in the last rest.
func (f *Feed) Mark(rest time.Duration) (client uint64, found bool) {
	var best *subscription
	for _, s := range f.subscriptions {
		able := s.replica && s.restoring == nil && s.sent >= f.Raft.Floor().Index && !f.stalled(s) && f.Clock.Now-s.declinedAt >= rest
		if able && (best == nil || s.applied > best.applied) {
			best = s
		}
	}
	if best == nil {
		return 0, false
	}
	best.marker = f.Raft.Applied()
	return best.client, true
}

// Approaching reports whether a client is still working its way up to a marker at index.
func (f *Feed) Approaching(client, index uint64) bool {
	s := f.byClient[client]
	return s != nil && s.restoring == nil && s.applied < index && !f.stalled(s)
}

// Unmark says that a client's snapshot is no longer wanted, and whether it was to blame.
func (f *Feed) Unmark(client uint64, failed bool) {
	if s := f.byClient[client]; s != nil {
		s.marker = 0
		if failed {
			s.declinedAt = f.Clock.Now
		}
	}
}
