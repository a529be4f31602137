package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"raftsidecar/internal/shell"
	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

// clientFlags are what every command that talks to a daemon takes.
type clientFlags struct {
	output
	socket  string
	timeout time.Duration
}

func (f *clientFlags) register(command *cobra.Command, timeout time.Duration) {
	f.output.register(command)
	registerSocketFlag(command, &f.socket)
	f.timeout = timeout
	command.Flags().Var(durationFlag{&f.timeout, time.Millisecond}, "timeout", "how long to wait for each answer")
}

func registerSocketFlag(command *cobra.Command, socket *string) {
	command.Flags().StringVar(socket, "socket", client.DefaultSocket(), "the `PATH` of the daemon's socket; RAFTSIDECAR_SOCKET sets the default")
}

// asking makes command connect and run ask, all within the timeout.
func (f *clientFlags) asking(command *cobra.Command, timeout time.Duration,
	ask func(ctx context.Context, daemon *client.Client, args []string) error,
) *cobra.Command {
	f.register(command, timeout)
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx, cancel := context.WithTimeout(command.Context(), f.timeout)
		defer cancel()
		daemon, err := client.Dial(ctx, f.socket, client.Options{Name: command.CommandPath()})
		if err != nil {
			return err
		}
		defer daemon.Close()
		return withAdvice(ask(ctx, daemon, args))
	}
	return command
}

// withAdvice adds the next step on the command line, which the daemon's message cannot know.
func withAdvice(err error) error {
	code := client.Code(err)
	if code == ipc.Timeout || code == ipc.ShuttingDown || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, client.ErrDisconnected) {
		return fmt.Errorf("%w\nIt may still happen. `raftsidecar status` shows how things stand, and --timeout waits longer", err)
	}
	return err
}

// completeNodes offers the members' names to the shell.
func (f *clientFlags) completeNodes(command *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	status, _ := quickStatus(command.Context(), f.socket) // with no daemon there is nothing to offer
	var names []cobra.Completion
	for _, member := range status.Members {
		// Bash's completion expands what it is offered, so an unusual name gives way to its ID.
		if shell.Quote(member.Name) == member.Name {
			names = append(names, member.Name)
		} else {
			names = append(names, member.ID)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func quickStatus(ctx context.Context, socket string) (ipc.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	daemon, err := client.Dial(ctx, socket, client.Options{Name: "raftsidecar status"})
	if err != nil {
		return ipc.Status{}, err
	}
	defer daemon.Close()
	return daemon.Status(ctx)
}

// link is a connection that is made again when the daemon restarts, but only to the same cluster.
type link struct {
	socket  string
	options client.Options
	daemon  *client.Client
}

func (l *link) connect(ctx context.Context) error {
	if l.daemon != nil && l.daemon.Err() == nil {
		return nil
	}
	l.close()
	ctx, cancel := context.WithTimeout(ctx, ipc.DefaultTimeout)
	defer cancel()
	daemon, err := client.Dial(ctx, l.socket, l.options)
	if err == nil {
		if l.daemon = daemon; l.options.Cluster == "" {
			l.options.Cluster = daemon.Hello().Cluster
		}
	}
	return err
}

func (l *link) close() {
	if l.daemon != nil {
		l.daemon.Close()
		l.daemon = nil
	}
}

// retry repeats an attempt until it has a lasting outcome. If ctx ends first it gives the last error.
func (l *link) retry(ctx context.Context, attempt func(*client.Client) error) error {
	for {
		err := l.connect(ctx)
		if err == nil {
			err = attempt(l.daemon)
		}
		if !mayPass(err) || !pause(ctx, retryEvery) {
			return err
		}
	}
}

const retryEvery = 50 * time.Millisecond

// mayPass reports whether a later try may not meet this error of the client's.
func mayPass(err error) bool {
	switch client.Code(err) {
	case "":
		return err != nil
	case ipc.Busy, ipc.NoLeader, ipc.Timeout, ipc.ShuttingDown, ipc.SessionExpired:
		return true
	default:
		return false
	}
}

// pause reports false if ctx ended first.
func pause(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}
