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
	started bool // the command, so its key stays taken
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

// take returns with the lock freshly renewed and, for --once, the key taken.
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
	if l.once != "" {
		if _, err := l.acquire(ctx, l.onceName(), ipc.MaxLockTTL, false); client.Code(err) == ipc.LockHeld {
			return errAlreadyRun
		} else if err != nil {
			return err
		}
	}
	for {
		var err error
		if l.token, err = l.acquire(ctx, string(l.name), l.ttl, !l.noWait); err != nil {
			return err
		}
		// The wait may have used up any part of the lock's life.
		if err := l.renew(ctx); client.Code(err) != ipc.LockLost {
			return err
		}
	}
}

// acquire is safe to repeat, since the same owner gets the same answer.
func (l *lease) acquire(ctx context.Context, name string, ttl time.Duration, wait bool) (token uint64, err error) {
	err = l.link.retry(ctx, func(daemon *client.Client) (err error) {
		// One long wait, since each timeout costs the place in the queue.
		ctx, cancel := context.WithTimeout(ctx, ipc.MaxTimeout)
		defer cancel()
		token, err = daemon.Lock(ctx, name, client.LockOptions{Owner: l.owner, TTL: ttl, Wait: wait})
		return err
	})
	return token, err
}

// onceName names a second lock that stands for the key. The first run takes it for a day and never
// gives it back, so a daily key holds however late in the day another node asks.
func (l *lease) onceName() string {
	return fmt.Sprintf("raftsidecar-once-%x", sha256.Sum256([]byte(l.name+"\x00"+l.once)))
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
	err := l.link.retry(ctx, func(daemon *client.Client) error {
		if l.once != "" && !l.started {
			if err := daemon.Release(ctx, l.onceName(), l.owner); err != nil {
				return err
			}
		}
		return daemon.Release(ctx, string(l.name), l.owner)
	})
	if mayPass(err) && l.token != 0 {
		note("the lock %q was not released, and expires by itself within %s: %v", l.name, l.ttl, err)
	}
}
