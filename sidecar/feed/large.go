package feed

import (
	"slices"
	"time"

	"raftsidecar/consensus/record"
)

// largeEvent is one that is bigger than the window. Each subscriber's is a copy of its own, so they
// take turns. A turn is short: the host closes those that leave too much unread for long.
type largeEvent struct {
	client uint64
	bytes  int
	sent   time.Duration
}

const (
	largeTurn      = 250 * time.Millisecond
	windowsInLarge = 16 // the budget for all of them
	entryOverhead  = 32 // about what an entry adds to its command
)

// reserve reports whether an event with these records may be built now.
func (f *Feed) reserve(s *subscription, records []record.Record) bool {
	bytes := 0
	for _, next := range records {
		bytes += len(next) + int(next.Count())*(entryOverhead+len(next.Key()))
	}
	if bytes <= f.WindowBytes {
		return true
	}
	if !f.roomForLarge() {
		return false
	}
	f.large = append(f.large, largeEvent{s.client, bytes, f.Clock.Now})
	return true
}

func (f *Feed) roomForLarge() bool {
	now, total := f.Clock.Now, 0
	f.large = slices.DeleteFunc(f.large, func(event largeEvent) bool {
		over := now-event.sent >= largeTurn || now > event.sent && f.Out.Unsent(event.client) == 0
		if !over {
			total += event.bytes
		}
		return over
	})
	return total < windowsInLarge*f.WindowBytes
}
