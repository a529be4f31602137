package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
)

const (
	appliedDelay = 10 * time.Millisecond
	// maxRestoreBytes bounds the queued restore events, which the daemon's window does not cover.
	maxRestoreBytes = 4 << 20
	maxSpareEvents  = 8
	uploadBytes     = 1 << 20
)

// SubscribeOptions choose what a subscription delivers.
type SubscribeOptions struct {
	After uint64
	// Replica names the app whose state this subscriber holds. It then also gets restore and
	// snapshot_request events.
	Replica string
	// Since (inclusive) and Until (exclusive) filter by time, in Unix milliseconds.
	Since, Until *int64
}

// Subscription is a connection's stream of events. It ends with its Client. One goroutine at a time
// may call Next and Applied.
type Subscription struct {
	ipc.SubscribeReply
	client  *Client
	arrived signal
	taken   signal
	current *Event // lent to the caller of Next

	mu           sync.Mutex
	queue        []*Event
	spare        []*Event
	restoreBytes int
	err          error
	applied      uint64
	unreported   int // bytes applied since the daemon was last told
	timer        *time.Timer
}

// Subscribe starts the connection's one subscription. If it fails with no answer from the daemon,
// the subscription may have started all the same, so only a new Client can try again.
func (c *Client) Subscribe(ctx context.Context, options SubscribeOptions) (*Subscription, error) {
	request := ipc.Request{Op: ipc.OpSubscribe, After: options.After, Replica: options.Replica, Span: record.Always()}
	if options.Since != nil {
		request.Span.Low = *options.Since
	}
	if options.Until != nil {
		request.Span.High = *options.Until - 1
	}
	s := &Subscription{client: c, arrived: newSignal(), taken: newSignal()}
	_, err := call(ctx, c, &request, func(reply *Event) (struct{}, error) {
		// This runs on the reader, so the subscription is in place before its first event.
		c.mu.Lock()
		c.subscription = s
		c.mu.Unlock()
		return struct{}{}, ipc.DecodeBody(reply.frame, &s.SubscribeReply)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Next waits for an event: ipc.EventEntries, or for a replica also ipc.EventRestore and
// ipc.EventSnapshotRequest. The event and its bytes are valid until the next call of Next or
// Applied, which counts it as applied. Events that had arrived come before the stream's error.
func (s *Subscription) Next(ctx context.Context) (*Event, error) {
	s.Applied()
	for ctx.Err() == nil {
		if event, err := s.pop(); event != nil || err != nil {
			s.current = event
			return event, err
		}
		select {
		case <-s.arrived:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// Buffered is the number of events that Next can give without waiting.
func (s *Subscription) Buffered() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.queue)
}

// Applied says that the last event has been dealt with, for a caller that will not call Next soon.
func (s *Subscription) Applied() {
	event := s.current
	if event == nil {
		return
	}
	s.current = nil
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.err != nil:
	case event.Event == ipc.EventEntries:
		first := s.unreported == 0
		s.applied, s.unreported = event.Through, s.unreported+len(event.frame)
		if s.unreported >= s.client.hello.Limits.WindowBytes/4 {
			s.report()
		} else if first {
			s.reportSoon()
		}
	case event.Event == ipc.EventRestore && event.Done:
		s.applied = event.Index
		s.report()
	}
	if len(s.spare) < maxSpareEvents && cap(event.frame) <= maxIdleBytes {
		s.spare = append(s.spare, event)
	}
}

func (s *Subscription) reportSoon() {
	if s.timer != nil {
		s.timer.Reset(appliedDelay)
		return
	}
	s.timer = time.AfterFunc(appliedDelay, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.unreported > 0 && s.err == nil {
			s.report()
		}
	})
}

func (s *Subscription) report() {
	s.unreported = 0
	// This fails only if the connection has ended, which Next will tell.
	if _, err := s.client.enqueue(&ipc.Request{Op: ipc.OpApplied, Index: s.applied}, nil); err == nil {
		s.client.flush()
	}
}

func (s *Subscription) pop() (*Event, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) == 0 {
		return nil, s.err
	}
	event := s.queue[0]
	if s.queue[0] = nil; len(s.queue) == 1 {
		s.queue = s.queue[:0]
	} else {
		s.queue = s.queue[1:]
	}
	if event.Event == ipc.EventRestore {
		s.restoreBytes -= len(event.frame)
		s.taken.raise()
	}
	return event, nil
}

// push queues an event and gives the reader another. Only a restore makes it wait, so replies
// pass entries that the caller has not taken yet.
func (s *Subscription) push(event *Event) (next *Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if event.Event == ipc.EventRestore {
		s.restoreBytes += len(event.frame)
	}
	s.queue = append(s.queue, event)
	s.arrived.raise()
	for alive := true; alive && s.restoreBytes > maxRestoreBytes; {
		s.mu.Unlock()
		select {
		case <-s.taken:
		case <-s.client.done:
			alive = false
		}
		s.mu.Lock()
	}
	last := len(s.spare) - 1
	if last < 0 {
		return &Event{}
	}
	next, s.spare = s.spare[last], s.spare[:last]
	return next
}

func (s *Subscription) end(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = err
	}
	s.arrived.raise()
}

// UploadSnapshot answers a snapshot_request with all of state, and returns once it is durable.
// Run it beside the calls of Next, on a frozen copy: a restore may come first, and the replies wait
// behind it.
func (c *Client) UploadSnapshot(ctx context.Context, index uint64, state io.Reader) error {
	buffer := make([]byte, uploadBytes)
	chunk := ipc.Request{Op: ipc.OpSnapshotChunk, Index: index}
	for !chunk.Done {
		// Not io.ReadFull: a source's own ErrUnexpectedEOF would pass for the end of the state.
		size, err := 0, error(nil)
		for size < len(buffer) && err == nil {
			var read int
			read, err = state.Read(buffer[size:])
			size += read
		}
		if err != nil && !errors.Is(err, io.EOF) {
			_ = c.DeclineSnapshot(ctx, index, err.Error())
			return fmt.Errorf("cannot read the state: %w", err)
		}
		chunk.Data, chunk.Done = buffer[:size], err != nil
		if err := c.perform(ctx, &chunk); err != nil {
			return err
		}
		chunk.Offset += uint64(size)
	}
	return nil
}

// DeclineSnapshot answers a snapshot_request with a refusal, so that the daemon asks elsewhere.
func (c *Client) DeclineSnapshot(ctx context.Context, index uint64, reason string) error {
	// An empty reason would be sent as a chunk.
	if reason == "" {
		reason = "declined"
	}
	return c.perform(ctx, &ipc.Request{Op: ipc.OpSnapshotChunk, Index: index, Decline: reason})
}
