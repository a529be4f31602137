package chaos

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

// counts say what a run reached, by group and name.
type counts struct {
	mu     sync.Mutex
	groups map[string]map[string]int
}

func (c *counts) add(group, name string, count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.groups[group] == nil {
		c.groups[group] = map[string]int{}
	}
	c.groups[group][name] += count
}

func (c *counts) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var text strings.Builder
	for _, group := range slices.Sorted(maps.Keys(c.groups)) {
		fmt.Fprintf(&text, "\n%s", group)
		for _, name := range slices.Sorted(maps.Keys(c.groups[group])) {
			fmt.Fprintf(&text, "\n%9d  %s", c.groups[group][name], name)
		}
	}
	return text.String()
}

// watch keeps a host's latest status, and adds up its counters over all the runs of its daemon.
// What a daemon did just before it was killed is missed, so the counts are low.
func (r *run) watch(ctx context.Context, h *host) {
	const interval = 150 * time.Millisecond
	for ; ctx.Err() == nil; time.Sleep(interval) {
		connection, err := client.Dial(ctx, h.Socket, client.Options{})
		if err != nil {
			continue
		}
		for before := (ipc.Status{}); ctx.Err() == nil && connection.Err() == nil; time.Sleep(interval) {
			if status, err := connection.Status(ctx); err == nil {
				r.countChanges(before, status)
				before = status
				h.status.Store(&status)
			}
		}
		connection.Close()
	}
}

func (r *run) countChanges(before, after ipc.Status) {
	for name, counter := range map[string]func(ipc.Counters) uint64{
		"campaigns":                              func(c ipc.Counters) uint64 { return c.Elections },
		"snapshots taken":                        func(c ipc.Counters) uint64 { return c.SnapshotsTaken },
		"snapshots given up":                     func(c ipc.Counters) uint64 { return c.SnapshotsFailed },
		"snapshots fetched in order to compact":  func(c ipc.Counters) uint64 { return c.SnapshotsFetched },
		"snapshots installed in place of a log":  func(c ipc.Counters) uint64 { return c.SnapshotsInstalled },
		"restores of an app":                     func(c ipc.Counters) uint64 { return c.Restores },
		"KiB of log read from disk for a reader": func(c ipc.Counters) uint64 { return c.LogBytesRead >> 10 },
		"bad_seq answers, hidden by the SDKs":    func(c ipc.Counters) uint64 { return c.Refusals[ipc.BadSeq] },
	} {
		r.counts.add("rare paths", name, int(counter(after.Counters)-counter(before.Counters)))
	}
	if after.Joint && !before.Joint {
		r.counts.add("rare paths", "joint configurations seen in force", 1)
	}
	if after.Role == ipc.Follower && before.Role == ipc.Learner {
		r.counts.add("rare paths", "promotions", 1)
	}
	if after.Role == ipc.Learner && (before.Role == ipc.Follower || before.Role == ipc.Leader) {
		r.counts.add("rare paths", "demotions", 1)
	}
}

func (r *run) countLogs() {
	for _, h := range r.hosts {
		r.counts.add("rare paths", "disks found nearly full", strings.Count(h.Log(), "disk is nearly full"))
	}
}
