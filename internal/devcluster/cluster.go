package devcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"raftsidecar/internal/guard"
	"raftsidecar/sidecar/config"
)

const (
	// Long enough to see the others elect a leader, short enough not to wait for.
	restartAfter = time.Second
	stopGrace    = 5 * time.Second
)

// Options say what to run.
type Options struct {
	Size   int
	Folder string   // empty for a temporary one, which is removed at the end
	App    []string // may be empty
	Output io.Writer
	// Ready reports whether the daemon at a socket can serve an app.
	Ready func(ctx context.Context, socket string) bool
	// Banner is printed once every daemon is ready.
	Banner func(folder string, nodes []Node) string
}

// AppError says that a copy of the app failed.
type AppError struct {
	Node string
	Code int
}

func (e *AppError) Error() string {
	return fmt.Sprintf("the app beside %s exited with code %d; its output is above", e.Node, e.Code)
}

type cluster struct {
	Options
	console console
	formed  atomic.Bool
}

// Run returns when ctx ends or every app has exited. By then all that it started is gone.
func Run(ctx context.Context, options Options) (err error) {
	if options.Folder == "" {
		if options.Folder, err = os.MkdirTemp("", "raftsidecar-dev-"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(options.Folder)) }()
	}
	if options.Folder, err = filepath.Abs(options.Folder); err != nil {
		return err
	}
	claimed, err := claim(options.Folder)
	if err != nil {
		return err
	}
	defer func() { _ = claimed.Close() }()
	nodes, err := layOut(options.Folder, options.Size)
	if err != nil {
		return err
	}
	return (&cluster{Options: options, console: console{out: options.Output}}).run(ctx, nodes)
}

func (c *cluster) run(ctx context.Context, nodes []Node) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	environ := daemonEnvironment(os.Environ(), c.Size)
	// A bad override is better told once, here, than by every daemon.
	if _, err := config.Load(nodes[0].ConfigFile, environ); err != nil {
		return err
	}
	ctx, fail := context.WithCancel(ctx)
	defer fail()
	// The daemons outlast the apps, which may need them in order to stop cleanly.
	daemonsCtx, stopDaemons := context.WithCancel(context.WithoutCancel(ctx))
	var daemons errgroup.Group
	for _, node := range nodes {
		daemons.Go(func() error {
			defer fail()
			return c.keepDaemon(daemonsCtx, node, guard.Command{Args: []string{self, "run", "--config", node.ConfigFile}, Env: environ})
		})
	}
	if c.awaitReady(ctx, nodes) {
		c.formed.Store(true)
		c.console.write(c.Banner(c.Folder, nodes))
		err = c.runApps(ctx, nodes)
	}
	c.console.line("dev", "stopping")
	stopDaemons()
	return errors.Join(daemons.Wait(), err)
}

func (c *cluster) awaitReady(ctx context.Context, nodes []Node) bool {
	for _, node := range nodes {
		for !c.Ready(ctx, node.Socket) {
			if !pause(ctx, 25*time.Millisecond) {
				return false
			}
		}
	}
	return true
}

// keepDaemon restarts a daemon however it was stopped, unless that cannot help.
func (c *cluster) keepDaemon(ctx context.Context, node Node, command guard.Command) error {
	last, err := c.keep(ctx, node.Name, command, func(result guard.Result) bool {
		const generalFailure, panicked = 1, 2
		return result.Killed || result.Code == 0 || c.formed.Load() && (result.Code == generalFailure || result.Code == panicked)
	})
	if err == nil && ctx.Err() == nil {
		err = fmt.Errorf("%s exited with code %d, and a restart would not help; its output above says why", node.Name, last.Code)
	}
	return err
}

func (c *cluster) runApps(ctx context.Context, nodes []Node) error {
	if len(c.App) == 0 {
		<-ctx.Done()
		return nil
	}
	var apps errgroup.Group
	for _, node := range nodes {
		// Python would otherwise hold back what it prints to a pipe.
		environ := append(os.Environ(), config.SocketVariable+"="+node.Socket, config.NodeVariable+"="+node.Name, "PYTHONUNBUFFERED=1")
		apps.Go(func() error {
			last, err := c.keep(ctx, node.Name+" app", guard.Command{Args: c.App, Env: environ},
				func(result guard.Result) bool { return result.Killed })
			if err == nil && ctx.Err() == nil && last.Code != 0 {
				err = &AppError{node.Name, last.Code}
			}
			return err
		})
	}
	return apps.Wait()
}

// keep runs a command again and again, until ctx ends or restart declines.
func (c *cluster) keep(ctx context.Context, label string, command guard.Command, restart func(guard.Result) bool) (guard.Result, error) {
	output := &labelled{console: &c.console, label: label}
	command.Stdout, command.Stderr, command.Grace = output, output, stopGrace
	for {
		process, err := guard.Start(command)
		if err != nil {
			return guard.Result{}, err
		}
		c.console.line("dev", "started %s, pid %d", label, process.PID)
		release := context.AfterFunc(ctx, process.Stop)
		result := process.Wait()
		release()
		output.flush()
		if ctx.Err() != nil {
			return result, nil
		}
		if !restart(result) {
			c.console.line("dev", "%s %s", label, result)
			return result, nil
		}
		c.console.line("dev", "%s %s; restarting it in %s", label, result, restartAfter)
		if !pause(ctx, restartAfter) {
			return result, nil
		}
	}
}

// pause reports false if ctx ended first.
func pause(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
