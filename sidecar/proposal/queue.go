package proposal

import (
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/ledger"
)

// request is a proposal that has no committed answer yet.
type request struct {
	record   record.Record
	seq      uint64 // zero until the daemon numbers it, when it first leaves
	asker    effects.Asker
	then     func(ledger.Result, *ipc.Error) // takes the answer in place of the asker
	unwanted *bool                           // if set before it first leaves, it never does
	began    time.Duration
	deadline time.Duration
	// sent is set once any copy may have reached a leader. From then on, only the log can say that
	// the request was not applied.
	sent bool
	// answered marks one that timed out, but still has to fill its number for those behind it.
	answered bool
}

// requestOverhead is what a request costs beside its record.
const requestOverhead = 128

func (r *request) bytes() int { return len(r.record) + requestOverhead }

// queue holds the requests of one session, in the order of their numbers.
type queue struct {
	session  uint64
	requests []request

	// The first cursor requests have been sent in this attempt.
	attempt     uint64
	cursor      int
	cursorBytes int
	notBefore   time.Duration
	progressed  time.Duration
	retries     int // since then

	doubt uint64 // the read that will show whether the session was ever opened
}

func (q *queue) popFirst() request {
	first := q.requests[0]
	q.requests[0] = request{}
	if len(q.requests) == 1 {
		q.requests = q.requests[:0] // keeps the room, for a client with one request at a time
	} else {
		q.requests = q.requests[1:]
	}
	if q.cursor > 0 {
		q.cursor, q.cursorBytes = q.cursor-1, q.cursorBytes-first.bytes()
	}
	return first
}
