package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"raftsidecar/internal/guard"
	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
	"raftsidecar/sidecar/config"
)

type lockFlags struct {
	socket        string
	name, once    nameFlag
	ttl, timeout  time.Duration
	noWait, quiet bool
}

func lockCommand() *cobra.Command {
	flags := lockFlags{ttl: 15 * time.Second}
	command := &cobra.Command{
		Use:   "lock NAME [flags] -- CMD...",
		Short: "Run a command on one node at a time",
		Long: `Wait for the lock NAME, run CMD with RAFTSIDECAR_LOCK_TOKEN set, and release the lock when CMD ends.
Signals are passed on to CMD, and its exit code is passed back.

If the lock cannot be renewed, CMD and its children get SIGTERM at 70% of --ttl and SIGKILL at 90%,
before anyone else can be given the lock. They are also ended if this program is killed.

It exits with 75 if it did not get the lock, and with 76 if it lost it.`,
		Example: `  raftsidecar lock billing -- ./send-invoices
  raftsidecar lock report --once "$(date -u +%F)" -- ./daily-report`,
		Args: func(command *cobra.Command, args []string) error {
			if command.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("lock takes a NAME, then --, then the command, as in `raftsidecar lock billing -- ./send-invoices`")
			}
			if err := flags.name.Set(args[0]); err != nil {
				return fmt.Errorf("the lock's NAME is unusable: %w", err)
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error { return flags.run(command.Context(), args[1:]) },
	}
	registerSocketFlag(command, &flags.socket)
	command.Flags().Var(durationFlag{&flags.ttl, time.Second}, "ttl", "how long the lock outlives a holder that has gone silent")
	command.Flags().Var(durationFlag{&flags.timeout, time.Millisecond}, "timeout", "give up waiting for the lock after this long (default: never)")
	command.Flags().BoolVar(&flags.noWait, "no-wait", false, "give up at once if the lock is held")
	command.Flags().Var(&flags.once, "once", "start CMD at most once for this NAME and KEY, within 24 hours; the others exit with 0")
	command.Flags().BoolVarP(&flags.quiet, "quiet", "q", false, "say nothing when CMD is skipped for --once or --no-wait, as suits cron")
	return command
}

func (f *lockFlags) run(ctx context.Context, args []string) error {
	if err := findProgram(args[0]); err != nil {
		return err
	}
	signals := make(chan os.Signal, 8)
	guard.Notify(signals)

	held := newLease(f)
	if err := held.link.connect(ctx); err != nil {
		return err
	}
	defer held.release(ctx)

	taking, cancel := context.WithCancel(ctx)
	defer cancel()
	var err error
	taken := make(chan struct{})
	go func() {
		defer close(taken)
		err = held.take(taking)
	}()
	select {
	case signal := <-signals:
		cancel()
		<-taken
		return exitWith(exitBySignal + int(signal.(syscall.Signal))) //nolint:forcetypeassert // always so on Unix
	case <-taken:
	}
	if err != nil {
		return f.explainSkip(err)
	}
	return f.supervise(ctx, held, args, signals)
}

func (f *lockFlags) explainSkip(err error) error {
	switch code := client.Code(err); {
	case errors.Is(err, errAlreadyRun):
		if !f.quiet {
			note("%q has been taken up by another run for the key %q, so it is skipped here", f.name, f.once)
		}
		return nil
	case code == ipc.LockHeld && f.quiet:
		return exitWith(exitLockHeld)
	case code == ipc.LockHeld:
		return exitf(exitLockHeld, "%w; the command was not run", err)
	case code == ipc.Timeout && !f.noWait:
		return exitf(exitLockHeld, "did not get the lock %q within %s; the command was not run", f.name, f.timeout)
	default:
		return fmt.Errorf("%w; the command was not run", err)
	}
}

func (f *lockFlags) supervise(ctx context.Context, held *lease, args []string, signals <-chan os.Signal) error {
	foreground := inForeground()
	held.started = true
	process, err := guard.Start(guard.Command{
		Args: args, Env: append(os.Environ(), config.LockTokenVariable+"="+strconv.FormatUint(held.token, 10)),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		Grace: f.ttl / 5, Deadline: held.deadline(), Foreground: foreground,
	})
	if err != nil {
		return &exitError{exitCannotRun, err}
	}
	running, finished := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	var lost error
	helpers.Go(func() {
		if lost = held.keep(running, process.Extend); lost != nil {
			process.Kill() // another may hold the lock already, so there is no time for SIGTERM
		}
	})
	helpers.Go(func() { forward(running, signals, process, foreground) })
	result := process.Wait()
	finished()
	helpers.Wait()

	switch {
	case result.Expired:
		held.silent = true
		return exitf(exitLockLost, "the lock %q could not be renewed in time, so the command was ended; `raftsidecar status` shows "+
			"whether the cluster has a leader, and a longer --ttl rides out longer outages", f.name)
	case lost != nil && result.Killed:
		return exitf(exitLockLost, "the lock %q was lost, so the command was killed: %w", f.name, lost)
	default:
		return exitWith(result.Code)
	}
}

func forward(ctx context.Context, signals <-chan os.Signal, process *guard.Process, foreground bool) {
	for {
		select {
		case <-ctx.Done():
			return
		case signal := <-signals:
			// The terminal sends these to the whole group, and a second Ctrl-C means more than the first.
			if fromTerminal := signal == syscall.SIGINT || signal == syscall.SIGQUIT; !foreground || !fromTerminal {
				process.Signal(signal.(syscall.Signal)) //nolint:forcetypeassert // always so on Unix
			}
		}
	}
}

// inForeground reports whether the command may need the terminal, which only this group can read.
func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer func() { _ = terminal.Close() }()
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && group == syscall.Getpgrp()
}
