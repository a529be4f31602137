package client

import (
	"cmp"
	"context"
	"sync"
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
)

const (
	defaultSessionBytes = 16 << 20
	// maxBatchBytes is the size at which a propose takes no more queued commands.
	maxBatchBytes = 256 << 10
	// A batch and a command are charged for their bookkeeping too, so that MaxBytes bounds memory.
	batchOverhead   = 512
	commandOverhead = 16
	maxSpareBatches = 8
)

// SessionOptions are the settings of a Session.
type SessionOptions struct {
	Options
	// Timeout is how long a command is retried after it was submitted. The default is 15 s.
	Timeout time.Duration
	// MaxBytes bounds the commands that have not completed. The default is 16 MiB.
	MaxBytes int
}

// Session applies each command at most once, in the order of submission. It reconnects and resends
// until the command's timeout, so a leader change or a daemon restart is not noticed. Its methods
// may be called from many goroutines.
//
// Completion callbacks run in the order of submission, on one goroutine that also does the
// session's work, so they must not block or call Propose, Flush or Close. They may call Submit
// while the session is well within MaxBytes.
type Session struct {
	maxBytes int
	timeout  time.Duration
	wake     signal // the sender has something to take
	stop     context.CancelFunc
	workers  sync.WaitGroup

	mu        sync.Mutex
	queue     []*batch // not yet taken by the sender; the last may still grow
	answers   []answer
	spare     []*batch
	bytes     int
	submitted uint64 // batches
	completed uint64
	progress  chan struct{} // made by a waiter; closed when bytes or completed changes
	err       error
}

// batch is one propose. The sender owns it once it has left the queue.
type batch struct {
	fields   record.Fields
	each     []func(uint64, error) // of coalesced commands
	whole    func(Result, error)   // of a Proposal, which shares its request with nothing
	bytes    int
	deadline time.Time

	awaited  uint64 // the number of the attempt whose answer is awaited, or zero
	doubts   int    // attempts that may have been applied
	finished bool
	result   Result
	err      error // once finished its outcome, and until then the last refusal
	numbered bool  // the log has used up its numbers
}

// OpenSession connects, and fails at once if there is no daemon. The context bounds only that.
func OpenSession(ctx context.Context, socket string, options SessionOptions) (*Session, error) {
	client, err := Dial(ctx, socket, options.Options)
	if err != nil {
		return nil, err
	}
	lifetime, stop := context.WithCancel(context.WithoutCancel(ctx))
	s := &Session{
		maxBytes: cmp.Or(options.MaxBytes, defaultSessionBytes), timeout: cmp.Or(options.Timeout, ipc.DefaultTimeout),
		wake: newSignal(), stop: stop,
	}
	sender := &sender{session: s, socket: socket, options: options.Options, client: client, links: make(chan link, 1)}
	s.workers.Go(func() { sender.run(lifetime) })
	return s, nil
}

// Submit queues a copy of one command, to travel with whatever else has queued. It waits only
// while the session holds MaxBytes, and the context bounds only that. Unless it gives an error,
// which means not applied, done is called once.
func (s *Session) Submit(ctx context.Context, command []byte, done func(index uint64, err error)) error {
	// Checked here, since the daemon would refuse its neighbours with it.
	if err := ipc.CheckCommand(command); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.awaitRoom(ctx, len(command)); err != nil {
		return err
	}
	var b *batch
	if last := len(s.queue) - 1; last >= 0 {
		b = s.queue[last]
	}
	if b == nil || b.whole != nil || b.bytes+len(command) > maxBatchBytes {
		b = s.openBatch()
	}
	b.fields.Body, b.each = ipc.AppendCommand(b.fields.Body, command), append(b.each, done)
	b.fields.Count++
	s.charge(b, len(command)+commandOverhead)
	return nil
}

// SubmitProposal is Submit for commands that commit together, or that have a key, fence or event
// times. They travel in a request of their own.
func (s *Session) SubmitProposal(ctx context.Context, proposal Proposal, done func(Result, error)) error {
	fields := proposal.fields(nil)
	fields.Session, fields.Seq, fields.Settled = 0, 0, 0
	if done == nil {
		done = func(Result, error) {}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.awaitRoom(ctx, fields.Size()); err != nil {
		return err
	}
	b := s.openBatch()
	b.fields, b.whole = fields, done
	s.charge(b, fields.Size())
	return nil
}

// Propose submits a proposal and waits for it. If the context ends first, the outcome is unknown,
// and the session goes on trying.
func (s *Session) Propose(ctx context.Context, proposal Proposal) (Result, error) {
	var result Result
	outcome := make(chan error, 1)
	if err := s.SubmitProposal(ctx, proposal, func(r Result, err error) { result = r; outcome <- err }); err != nil {
		return Result{}, err
	}
	select {
	case err := <-outcome:
		return result, err
	case <-ctx.Done():
		return Result{}, ctx.Err()
	}
}

// Flush waits until the callbacks of all that was submitted before it have returned.
func (s *Session) Flush(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for target := s.submitted; s.completed < target; {
		if err := s.awaitProgress(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Close fails what has not completed with ErrClosed, and waits for those callbacks.
func (s *Session) Close() {
	s.stop()
	s.workers.Wait()
}

func (s *Session) awaitRoom(ctx context.Context, size int) error {
	for s.err == nil && s.bytes > 0 && s.bytes+size > s.maxBytes {
		if err := s.awaitProgress(ctx); err != nil {
			return unsentError{err}
		}
	}
	if s.err != nil {
		return withVerdict(s.err, true)
	}
	return nil
}

// awaitProgress lets go of the lock while it waits.
func (s *Session) awaitProgress(ctx context.Context) error {
	if s.progress == nil {
		s.progress = make(chan struct{})
	}
	progress := s.progress
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-progress:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Session) announceProgress() {
	if s.progress != nil {
		close(s.progress)
		s.progress = nil
	}
}

func (s *Session) openBatch() *batch {
	b := &batch{deadline: time.Now().Add(s.timeout)}
	if last := len(s.spare) - 1; last >= 0 {
		// Only the buffers are reused, since a late answer may still name the old batch.
		old := s.spare[last]
		b.fields.Body, b.each = old.fields.Body[:0], old.each[:0]
		old.fields.Body, old.each, s.spare = nil, nil, s.spare[:last]
	}
	s.queue = append(s.queue, b)
	s.submitted++
	s.charge(b, batchOverhead)
	s.wake.raise()
	return b
}

func (s *Session) charge(b *batch, bytes int) {
	b.bytes += bytes
	s.bytes += bytes
}

// complete runs a finished batch's callbacks. Its bytes are freed first, so that they can submit.
func (s *Session) complete(b *batch) {
	s.mu.Lock()
	s.bytes -= b.bytes
	s.mu.Unlock()
	if b.whole != nil {
		b.whole(b.result, b.err)
	}
	for nth, done := range b.each {
		switch {
		case done == nil:
		case b.err != nil:
			done(0, b.err)
		default:
			done(b.result.Index+uint64(nth), nil)
		}
	}
	clear(b.each)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.completed++
	s.announceProgress()
	// A buffer that was mostly unused is dropped, or small batches would pin large buffers.
	if len(s.spare) < maxSpareBatches && b.whole == nil && cap(b.fields.Body) <= min(4*b.bytes, maxIdleBytes) {
		s.spare = append(s.spare, b)
	}
}
