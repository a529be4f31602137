package client

import (
	"context"
	"errors"
	"slices"
	"time"

	"raftsidecar/ipc"
)

const (
	firstPause     = 2 * time.Millisecond
	lastPause      = 200 * time.Millisecond
	congestedPause = 5 * time.Millisecond
)

// sender is a Session's goroutine: it numbers batches, sends them, and decides their outcomes.
type sender struct {
	session *Session
	socket  string
	options Options

	client     *Client // nil while there is no connection
	connecting bool
	links      chan link
	linkErr    error // why there is no connection or session

	id      uint64 // zero until a session is open
	expired bool   // the daemon has said so, and the last answers are awaited
	nextSeq uint64

	window   []*batch // taken from the queue and not completed, in order
	sent     int      // how many of window have been sent since the last rewind
	attempts uint64
	pause    time.Duration
	resumeAt time.Time
}

// link is the outcome of connecting.
type link struct {
	client *Client
	opened ipc.SessionReply
	err    error
}

// answer is the outcome of one attempt.
type answer struct {
	batch   *batch
	attempt uint64
	result  Result
	err     error
}

func (d *sender) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var answers []answer
	for {
		var lost <-chan struct{}
		if d.client != nil {
			lost = d.client.done
		}
		select {
		case <-d.session.wake:
		case <-timer.C:
		case <-lost:
			d.disconnect()
		case made := <-d.links:
			if d.connected(made); Code(made.err) == ipc.WrongCluster || Code(made.err) == ipc.UnsupportedVersion {
				d.shutDown(made.err)
				return
			}
		case <-ctx.Done():
			d.shutDown(ErrClosed)
			return
		}
		answers = d.collect(answers)
		now := time.Now()
		d.completeFinished(now)
		if len(d.window) == 0 {
			timer.Stop()
			continue
		}
		if !now.Before(d.resumeAt) {
			d.advance(ctx, now)
		}
		wakeAt := d.window[0].giveUpAt()
		if now.Before(d.resumeAt) && d.resumeAt.Before(wakeAt) {
			wakeAt = d.resumeAt
		}
		timer.Reset(wakeAt.Sub(now))
	}
}

// collect takes the queued batches and answers. It swaps answers for the session's slice.
func (d *sender) collect(answers []answer) []answer {
	s := d.session
	s.mu.Lock()
	d.window = append(d.window, s.queue...)
	s.queue = slices.Delete(s.queue, 0, len(s.queue))
	answers, s.answers = s.answers, answers[:0]
	s.mu.Unlock()
	for _, a := range answers {
		d.hear(a)
	}
	clear(answers)
	return answers
}

func (d *sender) hear(a answer) {
	b := a.batch
	if b.finished {
		return
	}
	if NotApplied(a.err) {
		b.doubts--
	}
	code := Code(a.err)
	if a.err == nil || code == ipc.Fenced || code == ipc.KeyMismatch || code == ipc.TableFull {
		// A committed answer speaks for every attempt.
		b.finished, b.numbered, b.result, b.err = true, true, a.result, a.err
		d.pause = 0
		return
	}
	if a.attempt != b.awaited {
		return
	}
	b.awaited, b.err = 0, a.err
	switch code {
	case ipc.SessionExpired:
		d.expired = true
	case "", ipc.Busy, ipc.NoLeader, ipc.Timeout, ipc.ShuttingDown, ipc.BadSeq, ipc.WrongCluster:
		d.retryLater()
	default:
		b.fail(a.err)
	}
}

func (b *batch) fail(cause error) {
	b.finished, b.err = true, withVerdict(cause, b.doubts == 0)
}

func (b *batch) giveUpAt() time.Time {
	if b.awaited != 0 {
		return b.deadline.Add(verdictGrace)
	}
	return b.deadline
}

// retryLater has everything above settled sent again, in order, after a pause.
func (d *sender) retryLater() {
	d.sent = 0
	if now := time.Now(); !now.Before(d.resumeAt) {
		d.pause = min(max(2*d.pause, firstPause), lastPause)
		d.resumeAt = now.Add(d.pause)
	}
}

func (d *sender) completeFinished(now time.Time) {
	for len(d.window) > 0 {
		b := d.window[0]
		if !b.finished && !now.Before(b.giveUpAt()) {
			b.fail(d.timeoutCause(b))
		}
		if !b.finished {
			return
		}
		d.window[0], d.window, d.sent = nil, d.window[1:], max(d.sent-1, 0)
		if !b.numbered && b.fields.Seq != 0 {
			d.retryLater() // those behind the gap must bring the new settled
		}
		d.session.complete(b)
	}
}

func (d *sender) timeoutCause(b *batch) error {
	cause, fromLink := b.err, d.linkErr != nil && (Code(d.linkErr) == "" || b.doubts == 0)
	if fromLink {
		cause = d.linkErr
	}
	// The daemon's own words for no_leader and timeout give the length of the last attempt alone.
	switch code := Code(cause); {
	case b.doubts == 0 && code == ipc.NoLeader:
		return ipc.Errorf(code, "no leader within %v, so nothing was applied; `raftsidecar status` shows which nodes are missing", d.session.timeout)
	case fromLink && code != ipc.Timeout, b.doubts == 0 && code == ipc.Busy:
		return cause
	default:
		return ipc.Errorf(ipc.Timeout, "the command was not seen to commit within %v", d.session.timeout)
	}
}

// advance does whatever comes next: giving up an expired session, connecting, or sending.
func (d *sender) advance(ctx context.Context, now time.Time) {
	switch {
	case d.expired:
		if !slices.ContainsFunc(d.window, func(b *batch) bool { return !b.finished && b.awaited != 0 }) {
			d.abandonSession()
			d.session.wake.raise()
		}
	case d.connecting:
	case d.client == nil || d.id == 0:
		d.connect(ctx)
	case d.client.congested():
		// Resent copies would pile up without bound before a daemon that does not read.
		d.resumeAt = now.Add(congestedPause)
	default:
		for ; d.sent < min(len(d.window), ipc.MaxUnsettled); d.sent++ {
			d.send(d.window[d.sent], now)
		}
		d.client.flush()
	}
}

// abandonSession keeps for a new session only the batches that the old one certainly did not
// apply: a new session would not recognise a repeat of the others.
func (d *sender) abandonSession() {
	for _, b := range d.window {
		if !b.finished && b.doubts > 0 {
			b.fail(ipc.Errorf(ipc.SessionExpired, "the session expired before the command's outcome was known"))
		}
		b.fields.Seq = 0
	}
	d.id, d.expired, d.sent = 0, false, 0
}

func (d *sender) send(b *batch, now time.Time) {
	if b.fields.Seq == 0 && !b.finished {
		b.fields.Session, b.fields.Seq = d.id, d.nextSeq
		d.nextSeq += uint64(max(b.fields.Count, 1))
	}
	if b.finished || !now.Before(b.deadline) {
		return
	}
	// The window's first batch is unfinished, and so was numbered in this session before b.
	b.fields.Settled = d.window[0].fields.Seq - 1
	d.attempts++
	attempt, s := d.attempts, d.session
	b.awaited, b.doubts = attempt, b.doubts+1
	onReply := func(reply *Event, err error) {
		heard := answer{batch: b, attempt: attempt, err: err}
		if err == nil {
			heard.result, _ = resultOf(reply)
		}
		s.mu.Lock()
		s.answers = append(s.answers, heard)
		s.mu.Unlock()
		s.wake.raise()
	}
	request := ipc.Request{Op: ipc.OpPropose, Timeout: timeoutUntil(b.deadline), Proposal: b.fields}
	if _, err := d.client.enqueue(&request, onReply); err != nil {
		onReply(nil, err)
	}
}

// connect dials and opens a session, as far as each is needed, on another goroutine.
func (d *sender) connect(ctx context.Context) {
	client, options, needsSession, deadline := d.client, d.options, d.id == 0, d.window[0].deadline
	d.client, d.connecting = nil, true
	d.session.workers.Go(func() {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		made := link{client: client}
		if client == nil {
			made.client, made.err = Dial(ctx, d.socket, options)
		}
		if made.err == nil && needsSession {
			// Half of the time, so that the daemon's reason is known before the command is given up.
			ctx, cancel := context.WithTimeout(ctx, max(time.Until(deadline)/2, lastPause))
			defer cancel()
			made.opened, made.err = made.client.NewSession(ctx)
		}
		d.links <- made
	})
}

func (d *sender) connected(made link) {
	d.client, d.connecting = made.client, false
	// A last try that the deadline cut short says less than the one before it.
	if d.linkErr == nil || !errors.Is(made.err, context.DeadlineExceeded) {
		d.linkErr = made.err
	}
	if made.err != nil {
		d.retryLater()
	} else if made.opened.Session != 0 {
		d.id, d.nextSeq, d.options.Cluster = made.opened.Session, 1, made.opened.Cluster
	}
}

// disconnect returns once every attempt on the connection has its answer queued.
func (d *sender) disconnect() {
	d.client.Close()
	d.client, d.sent, d.linkErr = nil, 0, d.client.Err()
}

func (d *sender) shutDown(cause error) {
	s := d.session
	s.mu.Lock()
	s.err = cause
	s.announceProgress()
	s.mu.Unlock()
	if d.connecting {
		d.connected(<-d.links)
	}
	if d.client != nil {
		d.disconnect()
	}
	d.collect(nil)
	for _, b := range d.window {
		if !b.finished {
			b.fail(cause)
		}
	}
	d.completeFinished(time.Now())
}
