package sidecar

import (
	"context"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/sidecar/waits"
)

// webSource is the node as HTTP and the watchdog see it.
type webSource struct{ *daemon }

func (s webSource) Status(ctx context.Context) (ipc.Status, error) {
	return ask(ctx, s.daemon, s.node.Status)
}

func (s webSource) Elections(ctx context.Context) ([]ipc.Election, error) {
	return ask(ctx, s.daemon, s.node.Elections)
}

func (s webSource) Wait(ctx context.Context, index uint64, applied bool) (uint64, error) {
	level, timeout := waits.Committed, ipc.DefaultTimeout
	if applied {
		level = waits.Applied
	}
	if deadline, set := ctx.Deadline(); set {
		timeout = time.Until(deadline)
	}
	reached, err := s.await(ctx, func(id uint64, then waits.Then) { s.node.Wait(id, level, index, timeout, then) })
	if err != nil {
		return 0, err
	}
	return reached, nil
}

// ask takes its step on another goroutine, so that a node that hangs gives an error.
func ask[T any](ctx context.Context, d *daemon, question func() T) (none T, err error) {
	answer := make(chan T, 1)
	go d.step(func() { answer <- question() })
	select {
	case value := <-answer:
		return value, nil
	case <-ctx.Done():
		return none, ctx.Err()
	case <-d.quit:
		return none, ipc.Stopping()
	}
}

// await starts a wait in the node, under an ID that no connection has, and blocks until it ends.
func (d *daemon) await(ctx context.Context, start func(id uint64, then waits.Then)) (uint64, *ipc.Error) {
	type outcome struct {
		index uint64
		err   *ipc.Error
	}
	ended := make(chan outcome, 1)
	var id uint64
	d.step(func() {
		d.lastWaitID-- // down from the top
		id = d.lastWaitID
		start(id, func(index uint64, err *ipc.Error) { ended <- outcome{index, err} })
	})
	select {
	case end := <-ended:
		return end.index, end.err
	case <-ctx.Done():
		d.step(func() { d.node.Disconnected(id) })
		return 0, ipc.Errorf(ipc.Timeout, "the index was not reached in time")
	case <-d.quit:
		return 0, ipc.Stopping()
	}
}
