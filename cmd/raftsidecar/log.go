package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

type logReader struct {
	clientFlags
	since, until  timeFlag
	follow, local bool
	printer       entryPrinter

	link link
	// through is the index after which to go on. Until it is pinned, it may move past what was compacted.
	through uint64
	pinned  bool
}

func logCommand() *cobra.Command {
	var r logReader
	command := &cobra.Command{
		Use:   "log",
		Short: "Print committed commands",
		Long: `Print the committed commands, a line each: index, time (the event time, if there is one) and the
command as JSON. Indexes have gaps, since the daemon's own records use some.

It includes all that was acknowledged on any node before it began. With no majority it says so,
and prints what this node has. A TIME is RFC 3339, a date in UTC, Unix milliseconds, or an age.`,
		Example: `  raftsidecar log --follow
  raftsidecar log --since 15m
  raftsidecar log --since 2026-01-31 --until 2026-02-01 --json | jq .command`,
		Args: takesNothing(),
		RunE: func(command *cobra.Command, _ []string) error {
			if r.since.millis != nil && r.until.millis != nil && *r.since.millis >= *r.until.millis {
				return exitf(exitUsage, "--since must be earlier than --until, which is itself left out")
			}
			r.pinned, r.printer.json = command.Flags().Changed("after"), r.json
			return r.run(command.Context())
		},
	}
	r.register(command, ipc.DefaultTimeout)
	command.Flags().Uint64Var(&r.through, "after", 0, "start after this `INDEX`, and fail if the log no longer goes back that far")
	command.Flags().Var(&r.since, "since", "only commands from this time on")
	command.Flags().Var(&r.until, "until", "only commands before this time")
	command.Flags().BoolVarP(&r.follow, "follow", "f", false, "keep printing new commands, also across restarts of the daemon")
	command.Flags().BoolVar(&r.local, "local", false, "stop at what this node has, without asking the others")
	command.Flags().BoolVar(&r.printer.raw, "base64", false, "print each command's exact msgpack bytes, in base64")
	return command
}

func (r *logReader) run(ctx context.Context) error {
	r.link = link{socket: r.socket, options: client.Options{Name: "raftsidecar log"}}
	defer r.link.close()
	opening, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	if err := r.link.connect(opening); err != nil {
		return err
	}
	if !r.follow && !r.local {
		catchUp(opening, r.link.daemon)
	}
	for waiting := false; ; {
		subscription, err := r.subscribe(ctx)
		if err == nil {
			if waiting {
				note("going on after index %d", r.through)
			}
			waiting = false
			var fault error
			if err, fault = r.copyEntries(ctx, subscription); fault != nil {
				return fault
			}
		}
		switch {
		case err == nil:
			return nil
		case client.Code(err) == ipc.Compacted && !r.pinned:
			if err := r.skipCompacted(ctx); err != nil {
				return err
			}
		case client.Code(err) == ipc.Compacted:
			return fmt.Errorf("%w\nWithout --after, log starts at the first index that is still held; log.retention keeps more", err)
		case !mayPass(err):
			return err
		case !r.follow:
			return fmt.Errorf("%w\nThe output is complete through index %d; --after %[2]d goes on from there", err, r.through)
		case !waiting:
			note("%v; waiting for the daemon", err)
			waiting = true
		}
		r.link.close()
		pause(ctx, retryEvery)
	}
}

// catchUp waits until the node has every command that was acknowledged anywhere. With no majority it
// only warns, since that is just when a node's own copy is most wanted.
func catchUp(ctx context.Context, daemon *client.Client) {
	const patience = 3 * time.Second
	reading, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	index, err := daemon.Read(reading)
	if err == nil {
		_, err = daemon.Wait(ctx, index, client.WaitOptions{})
	}
	if err != nil {
		note("%v; going on with what this node has, which may lack the latest commands", err)
	}
}

func (r *logReader) subscribe(ctx context.Context) (*client.Subscription, error) {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	if err := r.link.connect(ctx); err != nil {
		return nil, err
	}
	subscription, err := r.link.daemon.Subscribe(ctx, client.SubscribeOptions{After: r.through, Since: r.since.millis, Until: r.until.millis})
	if err == nil {
		r.link.options.Cluster = subscription.Cluster
	}
	return subscription, err
}

func (r *logReader) skipCompacted(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	status, err := r.link.daemon.Status(ctx)
	if err == nil && status.FirstIndex > r.through+1 {
		r.through = status.FirstIndex - 1
		note("the log is compacted; starting at index %d, the first that this node holds", status.FirstIndex)
	}
	return err
}

// copyEntries tells an error of the stream, which may pass, from a fault of the output.
func (r *logReader) copyEntries(ctx context.Context, subscription *client.Subscription) (streamErr, fault error) {
	for r.follow || r.through < subscription.Commit {
		event, err := subscription.Next(ctx)
		if err != nil {
			return err, nil
		}
		if err := r.printer.print(os.Stdout, event.Entries); err != nil {
			return nil, err
		}
		// Once something is printed, skipping ahead would hide a gap.
		r.through, r.pinned = max(r.through, event.Through), r.pinned || len(event.Entries) > 0
	}
	return nil, nil
}
