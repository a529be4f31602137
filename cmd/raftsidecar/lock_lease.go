package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"time"

	"raftsidecar/internal/guard"
	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

const releasePatience = 3 * time.Second

var errAlreadyRun = errors.New("the key was taken by another run")

// lease is this program's hold on a lock.
type lease struct {
	*lockFlags
	link  link
	owner string
	token uint64
	// renewed is when the last renewal that succeeded was sent. The leader counts from later.
	renewed time.Duration
	silent  bool // the daemon has stopped answering
}

func newLease(flags *lockFlags) *lease {
	host, _ := os.Hostname() // only a label for whoever finds the lock held
	return &lease{
		lockFlags: flags,
		link:      link{socket: flags.socket, options: client.Options{Name: "raftsidecar lock"}},
		owner:     fmt.Sprintf("%.64s/%d/%.12s", host, os.Getpid(), rand.Text()),
	}
}

// deadline is when the command must be dead. The last tenth covers clocks that run apart, and the kill itself.
func (l *lease) deadline() time.Duration { return l.renewed + l.ttl - l.ttl/10 }

// take returns with the lock freshly renewed and, for --once, the key claimed.
func (l *lease) take(ctx context.Context) error {
	timeout := l.timeout
	if timeout == 0 && l.noWait {
		timeout = ipc.DefaultTimeout
	}
	if timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	for {
		if err := l.acquire(ctx); err != nil {
			return err
		}
		if l.once != "" {
			if err := l.claim(ctx); client.Code(err) == ipc.Fenced {
				continue
			} else if err != nil {
				return err
			}
		}
		// The wait may have used up any part of the lock's life.
		if err := l.renew(ctx); client.Code(err) != ipc.LockLost || l.once != "" {
			return err
		}
	}
}

func (l *lease) acquire(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if l.once != "" && !l.noWait {
		go l.watchKey(ctx, cancel, link{socket: l.socket, options: l.link.options})
	}
	err := l.link.retry(ctx, func(daemon *client.Client) (err error) {
		// One long wait, since each timeout costs the place in the queue.
		ctx, cancel := context.WithTimeout(ctx, ipc.MaxTimeout)
		defer cancel()
		l.token, err = daemon.Lock(ctx, string(l.name), client.LockOptions{Owner: l.owner, TTL: l.ttl, Wait: !l.noWait})
		return err
	})
	if errors.Is(context.Cause(ctx), errAlreadyRun) {
		return errAlreadyRun
	}
	return err
}

// onceKey keeps the keys of different locks apart, and those of apps.
func (l *lease) onceKey() string {
	return fmt.Sprintf("raftsidecar-once-%x", sha256.Sum256([]byte(l.name+"\x00"+l.once)))
}

// watchKey ends the wait once another has claimed the key. A job may hold the lock for longer than
// keys are kept, and those that waited for it would then run it again.
func (l *lease) watchKey(ctx context.Context, found context.CancelCauseFunc, second link) {
	defer second.close()
	// No lock ever has this token, so the claim can find the key but never take it.
	probe := client.Fence{Lock: string(l.name), Token: ipc.MaxInteger}
	for every, longest := retryEvery, time.Minute; pause(ctx, every); every = min(2*every, longest) {
		_ = second.retry(ctx, func(daemon *client.Client) error { // the usual answer is "fenced"
			longest = min(time.Minute, max(time.Duration(daemon.Hello().Limits.KeyTTLMs)*time.Millisecond/4, retryEvery))
			result, err := daemon.Claim(ctx, l.onceKey(), probe)
			if result.Duplicate {
				found(errAlreadyRun)
			}
			return err
		})
	}
}

// claim takes the key. A retry after a lost answer finds its own claim as a duplicate, and knows it
// by the index: only the lock's holder can claim, so any claim after the read is ours. That holds
// if we still have the lock, which the renewal after this confirms.
func (l *lease) claim(ctx context.Context) error {
	var before uint64
	if err := l.link.retry(ctx, func(daemon *client.Client) (err error) {
		before, err = daemon.Read(ctx)
		return err
	}); err != nil {
		return err
	}
	var claimed client.Result
	err := l.link.retry(ctx, func(daemon *client.Client) (err error) {
		claimed, err = daemon.Claim(ctx, l.onceKey(), client.Fence{Lock: string(l.name), Token: l.token})
		return err
	})
	if err == nil && claimed.Index <= before {
		return errAlreadyRun
	}
	return err
}

// renew succeeds only with an answer that leaves time to do something.
func (l *lease) renew(ctx context.Context) error {
	for {
		err := l.link.retry(ctx, func(daemon *client.Client) error {
			sent := guard.Now()
			err := daemon.Renew(ctx, string(l.name), l.token)
			if err == nil {
				l.renewed = sent
			}
			return err
		})
		if err != nil || guard.Now()-l.renewed < l.ttl/2 {
			return err
		}
	}
}

// keep renews until ctx ends, and gives an error only if the lock is known to be lost. Silence is
// the guard's business, which ends the command at the last deadline that it was given.
func (l *lease) keep(ctx context.Context, extend func(deadline time.Duration)) error {
	for pause(ctx, l.renewed+l.ttl/5-guard.Now()) {
		if err := l.renew(ctx); err != nil && ctx.Err() == nil {
			return err
		}
		extend(l.deadline())
	}
	return nil
}

// release lets the next in line go on at once. If it fails, the lock expires by itself.
func (l *lease) release(ctx context.Context) {
	defer l.link.close()
	if l.silent {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, min(l.ttl, releasePatience))
	defer cancel()
	err := l.link.retry(ctx, func(daemon *client.Client) error { return daemon.Release(ctx, string(l.name), l.owner) })
	if mayPass(err) && l.token != 0 {
		note("the lock %q was not released, and expires by itself within %s: %v", l.name, l.ttl, err)
	}
}
