package client

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"raftsidecar/internal/outbox"
	"raftsidecar/ipc"
)

const (
	// verdictGrace is how long a call outlives its deadline to hear the daemon's own verdict,
	// which may be the more useful "certainly not applied".
	verdictGrace = time.Second
	// maxUnwrittenBytes is the point at which calls wait for the daemon to read.
	maxUnwrittenBytes = 8 << 20
	// maxIdleBytes bounds a buffer that is kept for reuse.
	maxIdleBytes = 1 << 20
)

// DefaultSocket gives RAFTSIDECAR_SOCKET, or else the path that the daemon's package uses.
func DefaultSocket() string {
	return cmp.Or(os.Getenv("RAFTSIDECAR_SOCKET"), "/run/raftsidecar/raftsidecar.sock")
}

// Options are the settings of a connection.
type Options struct {
	Name    string // shown by status
	Cluster string // if set, any other cluster answers wrong_cluster
	// OnRole hears each role event, on the connection's reader. It must not block.
	OnRole func(ipc.RoleEvent)
}

// Client is one connection. Its methods may be called from many goroutines, and their requests are
// pipelined. A context's deadline is sent as timeout_ms, and the call waits up to a second beyond
// it for the daemon's answer. With no deadline the daemon's default applies.
type Client struct {
	socket  net.Conn
	outbox  *outbox.Outbox
	options Options
	hello   ipc.HelloReply
	queued  signal // there is something for flush to do
	room    signal // the daemon has read all that was written
	done    chan struct{}
	workers sync.WaitGroup

	flushing sync.Mutex // keeps writes in order, and guards spare
	spare    []byte

	mu           sync.Mutex
	unwritten    []byte
	lastID       int64
	pending      map[int64]replyFunc
	subscription *Subscription
	err          error
}

// replyFunc hears a request's outcome, once. The reply is nil with an error, and is borrowed.
type replyFunc func(reply *Event, err error)

// signal wakes one waiter, now or when it next waits.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Dial connects and says hello. The context bounds only that.
func Dial(ctx context.Context, socket string, options Options) (*Client, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, unsentError{explainDial(socket, err)}
	}
	c := &Client{
		socket: conn, options: options, queued: newSignal(), room: newSignal(),
		done: make(chan struct{}), pending: map[int64]replyFunc{},
	}
	if c.outbox, err = outbox.New(conn.(*net.UnixConn), c.room.raise); err != nil {
		_ = conn.Close()
		return nil, unsentError{explainDial(socket, err)}
	}
	c.workers.Go(c.readLoop)
	c.workers.Go(c.flushLoop)
	// A daemon that has not answered hello has no verdict worth waiting for.
	stop := context.AfterFunc(ctx, func() { c.fail(ctx.Err()) })
	hello := ipc.Request{Op: ipc.OpHello, Version: ipc.Version, Name: options.Name, Cluster: options.Cluster}
	c.hello, err = fetch[ipc.HelloReply](ctx, c, &hello)
	if !stop() {
		err = fmt.Errorf("it did not answer in time: %w", ctx.Err())
	}
	if err != nil {
		c.Close()
		return nil, unsentError{fmt.Errorf("cannot use the daemon at %s: %w", socket, err)}
	}
	return c, nil
}

// Hello gives the daemon's answer to hello.
func (c *Client) Hello() ipc.HelloReply { return c.hello }

// Done is closed when the connection has ended.
func (c *Client) Done() <-chan struct{} { return c.done }

// Err says why the connection ended, or gives nil while it lives.
func (c *Client) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Close ends the connection. The outcome of calls that still wait is unknown.
func (c *Client) Close() {
	c.fail(ErrClosed)
	c.workers.Wait()
}

// fail ends the connection. The reader then tells those who wait.
func (c *Client) fail(err error) {
	c.mu.Lock()
	if c.err == nil {
		c.err = withVerdict(err, false)
		close(c.done)
	}
	c.mu.Unlock()
	_ = c.socket.Close()
}

// enqueue encodes a request for the next flush. Unless it gives an error, onReply will be called.
// alone says that no other request waits for its reply.
func (c *Client) enqueue(request *ipc.Request, onReply replyFunc) (alone bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return false, withVerdict(c.err, true)
	}
	c.lastID++
	request.ID = c.lastID
	extended := ipc.AppendRequest(c.unwritten, request)
	// The daemon would end the connection, and with it everyone else's calls.
	if size := len(extended) - len(c.unwritten) - ipc.LengthBytes; size > ipc.MaxFrameBytes {
		return false, ipc.Errorf(ipc.TooLarge, "the request has %d bytes, and the limit is %d", size, ipc.MaxFrameBytes)
	}
	c.unwritten = extended
	if onReply != nil {
		c.pending[request.ID] = onReply
	}
	return len(c.pending) <= 1, nil
}

// flush hands what is queued to the socket. It does not wait for the daemon.
func (c *Client) flush() {
	c.flushing.Lock()
	defer c.flushing.Unlock()
	c.mu.Lock()
	frames := c.unwritten
	c.unwritten = c.spare[:0]
	c.mu.Unlock()
	if c.outbox.Send(frames) == 0 {
		c.room.raise()
	}
	if c.spare = frames; cap(frames) > maxIdleBytes {
		c.spare = nil
	}
}

func (c *Client) flushLoop() {
	for {
		select {
		case <-c.queued:
			c.flush()
		case <-c.done:
			return
		}
	}
}

func (c *Client) congested() bool {
	c.mu.Lock()
	unwritten := len(c.unwritten)
	c.mu.Unlock()
	return unwritten+c.outbox.Backlog() > maxUnwrittenBytes
}

func (c *Client) awaitRoom(ctx context.Context) error {
	if c.congested() {
		defer c.room.raise() // for the next waiter
	}
	for ctx.Err() == nil && c.congested() {
		select {
		case <-c.room:
		case <-ctx.Done():
		case <-c.done:
			return c.Err()
		}
	}
	return ctx.Err()
}

// call sends a request and waits. It runs decode on the reader, which lends it the reply.
func call[T any](ctx context.Context, c *Client, request *ipc.Request, decode func(*Event) (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	var none T
	if err := c.awaitRoom(ctx); err != nil {
		return none, withVerdict(err, true)
	}
	if deadline, ok := ctx.Deadline(); ok {
		request.Timeout = timeoutUntil(deadline)
	}
	outcomes := make(chan outcome, 1)
	alone, err := c.enqueue(request, func(reply *Event, err error) {
		result := outcome{err: err}
		if err == nil {
			result.value, result.err = decode(reply)
		}
		outcomes <- result
	})
	switch {
	case err != nil:
		return none, err
	case alone:
		c.flush()
	default:
		c.queued.raise() // so that concurrent calls share a write
	}
	select {
	case result := <-outcomes:
		return result.value, result.err
	case <-ctx.Done():
	}
	var grace time.Duration
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		grace = verdictGrace
	}
	select {
	case result := <-outcomes:
		return result.value, result.err
	case <-time.After(grace):
	}
	c.takePending(request.ID)
	return none, fmt.Errorf("the daemon has not answered %s: %w", request.Op, ctx.Err())
}

func timeoutUntil(deadline time.Time) time.Duration {
	return min(max(time.Until(deadline), time.Millisecond), ipc.MaxTimeout)
}

func (c *Client) takePending(id int64) replyFunc {
	c.mu.Lock()
	defer c.mu.Unlock()
	onReply := c.pending[id]
	delete(c.pending, id)
	return onReply
}

// fetch makes a call whose reply is the struct T.
func fetch[T any](ctx context.Context, c *Client, request *ipc.Request) (T, error) {
	return call(ctx, c, request, func(reply *Event) (body T, err error) {
		err = ipc.DecodeBody(reply.frame, &body)
		return body, err
	})
}
