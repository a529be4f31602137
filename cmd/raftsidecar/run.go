package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"raftsidecar/internal/printable"
	"raftsidecar/internal/shell"
	"raftsidecar/sidecar"
	"raftsidecar/sidecar/config"
)

func runCommand() *cobra.Command {
	var path string
	command := &cobra.Command{
		Use:   "run",
		Short: "Run the daemon",
		Long: `Run the daemon in the foreground. With no settings it is a single node with no network, which
keeps its data in ./raftsidecar-data and prints the line that points clients at its socket.

SIGTERM or Ctrl-C hands over leadership and stops. SIGHUP reloads the log level, seeds and secrets.
It exits with 78 for bad settings and 65 for damaged data; a restart mends neither.`,
		Example: "  raftsidecar run\n  raftsidecar run --config /etc/raftsidecar/raftsidecar.toml",
		Args:    takes(0, 0, "only flags (give a file with --config)"),
		RunE:    func(command *cobra.Command, _ []string) error { return runDaemon(command.Context(), path) },
	}
	registerConfigFlag(command, &path)
	return command
}

func runDaemon(ctx context.Context, path string) error {
	// A reload that comes early, or a log reader that goes away, must not end the daemon.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := untilStopped(ctx)
	defer stop()

	// The node takes one step at a time, so more threads mostly wake each other, on cores that the app
	// beside it could use.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(min(max(runtime.GOMAXPROCS(0)/2, 1), 4))
	}

	settings, err := config.Load(path, os.Environ())
	if err != nil {
		return err
	}
	logger := newLogger(settings.Logging)
	listener, err := activatedListener()
	if err != nil {
		return &exitError{exitMisconfigured, err}
	}

	manager := newServiceManager(ctx)
	reloads := make(chan config.Config)
	go reloadOnHangup(ctx, stop, hangups, reloader{path, settings, logger, reloads})
	return sidecar.Run(ctx, sidecar.Options{
		Config: settings, Logger: logger, Version: buildVersion(), Listener: listener, Reload: reloads,
		Ready: func() {
			manager.ready()
			if path == "" {
				announce(settings.IPC.Socket, listener)
			}
		},
		Alive: manager.alive,
	})
}

// untilStopped ends the context at SIGINT or SIGTERM. A second one ends the program at once.
func untilStopped(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

func newLogger(settings config.Logging) zerolog.Logger {
	setLogLevel(settings.Level)
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	onTerminal := isTerminal(os.Stderr)
	logger := zerolog.New(printable.Writer{To: os.Stderr})
	if settings.Format == "console" || settings.Format == "auto" && onTerminal {
		logger = zerolog.New(zerolog.ConsoleWriter{
			Out: os.Stderr, NoColor: !onTerminal, TimeFormat: time.TimeOnly + ".000",
			// The console quotes fields that need it, but not the message or the error.
			FormatPrepare: func(event map[string]any) error {
				for key, value := range event {
					if text, ok := value.(string); ok {
						event[key] = printable.Line(text)
					}
				}
				return nil
			},
		})
	}
	return logger.With().Timestamp().Logger()
}

func setLogLevel(name string) {
	level, _ := zerolog.ParseLevel(name) // the configuration allows only zerolog's names
	zerolog.SetGlobalLevel(level)
}

func announce(socket string, activated net.Listener) {
	if activated == nil && socket != config.DefaultSocket {
		fmt.Println(shell.Export(config.SocketVariable, socket))
	}
}

func reloadOnHangup(ctx context.Context, stop func(), hangups <-chan os.Signal, r reloader) {
	hadTerminal := isTerminal(os.Stderr)
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
		}
		if hadTerminal && !isTerminal(os.Stderr) {
			stop() // this is a true hangup: the terminal has closed
			return
		}
		r.reload(ctx)
	}
}

type reloader struct {
	path    string
	inForce config.Config
	logger  zerolog.Logger
	daemon  chan<- config.Config
}

func (r *reloader) reload(ctx context.Context) {
	fresh, err := config.Load(r.path, os.Environ())
	if err != nil {
		r.logger.Error().Err(err).Msg("the configuration was not reloaded, and the old settings stay; correct it and reload again")
		return
	}
	next := r.inForce
	next.Logging.Level = fresh.Logging.Level
	if next.Cluster != nil && fresh.Cluster != nil {
		cluster := *next.Cluster
		cluster.Seeds, cluster.SecretFile, cluster.Secrets = fresh.Cluster.Seeds, fresh.Cluster.SecretFile, fresh.Cluster.Secrets
		next.Cluster = &cluster
	}
	select {
	case r.daemon <- next:
	case <-ctx.Done():
		return
	}
	changed := config.Changed(r.inForce, next)
	if next.Cluster != nil && !slices.EqualFunc(r.inForce.Cluster.Secrets, next.Cluster.Secrets, slices.Equal) {
		changed = append(changed, "secrets")
	}
	r.inForce = next
	setLogLevel(next.Logging.Level)
	r.logger.Info().Strs("changed", changed).Msg("reloaded the configuration")
	if waiting := config.Changed(next, fresh); len(waiting) > 0 {
		r.logger.Warn().Strs("keys", waiting).Msg("these changes need a restart, and are not in force yet")
	}
}
