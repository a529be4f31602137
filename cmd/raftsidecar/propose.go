package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

type proposeFlags struct {
	clientFlags
	key       nameFlag
	fence     fenceFlag
	eventTime timeFlag
	timeField nameFlag
}

func proposeCommand() *cobra.Command {
	var flags proposeFlags
	command := &cobra.Command{
		Use:   "propose JSON | -",
		Short: "Add commands to the log",
		Long: `Add one command to the log, or with - one for each line of JSON on stdin, and print the index
of the last once it is committed. Each is applied once and in order, also across a leader change.

If a line is bad or the cluster fails, what is committed is always the start of the input, and
the error says which lines those are. With --key, all of the input commits together or not at all.`,
		Example: `  raftsidecar propose '{"set": "colour", "to": "blue"}'
  raftsidecar propose --key order-17 '["deposit", ["x", 5]]'
  raftsidecar propose --event-time-field at - < readings.jsonl`,
		Args: takes(1, 1, "one JSON value in shell quotes, or - to read lines from stdin"),
		RunE: func(command *cobra.Command, args []string) error { return flags.propose(command.Context(), args[0]) },
	}
	flags.register(command, ipc.DefaultTimeout)
	command.Flags().Var(&flags.key, "key", "an idempotency key: a repeat within log.key_ttl adds nothing, and prints the first index")
	command.Flags().Var(&flags.fence, "fence", "refuse unless this token still holds the lock")
	command.Flags().Var(&flags.eventTime, "event-time", "when it happened: RFC 3339, a date, Unix milliseconds, or an age such as 15m")
	command.Flags().Var(&flags.timeField, "event-time-field", "take each event time from this top-level `FIELD`: RFC 3339 or Unix milliseconds")
	return command
}

// proposed is what has been committed so far.
type proposed struct {
	Index      *uint64 `json:"index"`
	FirstIndex *uint64 `json:"first_index"`
	Count      int     `json:"count"`
	Lines      int     `json:"lines"`
	Duplicate  bool    `json:"duplicate"`
}

func (f *proposeFlags) propose(ctx context.Context, argument string) error {
	if f.eventTime.millis != nil && f.timeField != "" {
		return exitf(exitUsage, "give --event-time or --event-time-field, not both")
	}
	parser := &lineParser{eventTime: f.eventTime.millis, timeField: string(f.timeField)}
	if argument != "-" {
		if err := parser.add([]byte(argument)); err != nil {
			if !strings.ContainsAny(argument, `"'`) {
				err = fmt.Errorf(`%w; text needs quotes that the shell leaves alone, as in '"hello"', and a file goes in by - < FILE`, err)
			}
			return exitf(exitUsage, "the command %w", err)
		}
	}
	ctx, stop := untilStopped(ctx)
	defer stop()
	opening, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	session, err := client.OpenSession(opening, f.socket, client.SessionOptions{Options: client.Options{Name: "raftsidecar propose"}, Timeout: f.timeout})
	if err != nil {
		return err
	}
	defer session.Close()

	var done proposed
	if argument == "-" {
		err = f.stream(ctx, session, parser.read(ctx, os.Stdin), &done)
	} else if err = f.commit(ctx, session, parser.pending, &done); err != nil {
		return fmt.Errorf("%w\nThe command %s", err, verdict(err, "was"))
	}
	if err != nil && !f.json {
		return err
	}
	if done.Duplicate && !f.json {
		note("the key was used before, so nothing was added")
	}
	if done.Index == nil && !f.json {
		note("the input holds no command")
		return nil
	}
	return errors.Join(err, f.print(done, "%d", orZero(done.Index)))
}

// stream keeps one request in flight, so that a failure can leave no hole in what is committed.
// Parsing goes on meanwhile, and the next request takes all that it has made.
func (f *proposeFlags) stream(ctx context.Context, session *client.Session, batches <-chan batch, done *proposed) error {
	meter := newProgress()
	meter.enabled = meter.enabled && !isTerminal(os.Stdin)
	defer meter.clear()
	for {
		next := gather(ctx, batches, f.key != "")
		if len(next.commands) > 0 {
			if err := f.commit(ctx, session, next, done); err != nil {
				return fmt.Errorf("%w\n%sLines %d to %d %s; no later line was sent",
					err, done.summary(), done.Lines+1, next.lastLine, verdict(err, "were"))
			}
			meter.show("%d commands committed", done.Count)
		}
		if next.err != nil {
			return fmt.Errorf("%w\n%sNothing from line %d on was sent", next.err, done.summary(), done.Lines+1)
		}
		if next.last {
			return nil
		}
	}
}

// commit waits for the outcome even after Ctrl-C, since the user needs to know it.
func (f *proposeFlags) commit(ctx context.Context, session *client.Session, next batch, done *proposed) error {
	result, err := session.Propose(context.WithoutCancel(ctx), client.Proposal{
		Commands: next.commands, EventTimes: next.eventTimes, Key: string(f.key), Fence: client.Fence(f.fence),
	})
	if err != nil {
		return err
	}
	if done.FirstIndex == nil {
		done.FirstIndex = &result.Index
	}
	done.Index = new(result.Index + uint64(len(next.commands)) - 1)
	done.Count, done.Lines, done.Duplicate = done.Count+len(next.commands), max(next.lastLine, 1), result.Duplicate
	return nil
}

func verdict(err error, was string) string {
	if client.NotApplied(err) {
		return was + " not committed"
	}
	return "may or may not have been committed (`raftsidecar log` tells)"
}

func (p *proposed) summary() string {
	if p.Index == nil {
		return ""
	}
	return fmt.Sprintf("Lines 1 to %d are committed: %s, the last at index %d.\n", p.Lines, count(p.Count, "command"), *p.Index)
}

func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
