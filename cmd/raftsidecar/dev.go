package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"raftsidecar/internal/devcluster"
	"raftsidecar/internal/shell"
	"raftsidecar/sidecar/config"
)

const maxDevNodes = 9

func devCommand() *cobra.Command {
	options := devcluster.Options{Output: os.Stdout, Banner: devBanner, Ready: func(ctx context.Context, socket string) bool {
		status, err := quickStatus(ctx, socket)
		return err == nil && status.Ready
	}}
	command := &cobra.Command{
		Use:   "dev [flags] [-- APP...]",
		Short: "Run a local cluster, and a copy of your app beside each node",
		Long: `Run a cluster of real daemons on loopback, each with its dashboard. Kill one by its pid to watch a
failover; it is restarted a second later. Ctrl-C stops everything.

With APP, one copy runs beside each node, with RAFTSIDECAR_SOCKET and RAFTSIDECAR_NODE (n1, n2, …)
set. A copy that is killed is restarted, and dev ends once all have exited.`,
		Example: "  raftsidecar dev\n  raftsidecar dev --nodes 5 --dir ./cluster -- python3 app.py",
		Args: func(command *cobra.Command, args []string) error {
			if len(args) > 0 && command.ArgsLenAtDash() != 0 {
				return errors.New("put -- before the app's command, as in `raftsidecar dev -- python3 app.py`")
			}
			if options.Size < 1 || options.Size > maxDevNodes {
				return fmt.Errorf("--nodes must be from 1 to %d", maxDevNodes)
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			options.App = args
			return runDev(command.Context(), options)
		},
	}
	command.Flags().IntVar(&options.Size, "nodes", 3, "how many daemons to run")
	command.Flags().Var((*pathFlag)(&options.Folder), "dir", "keep the data in `DIR` for the next run (default: a temporary folder, deleted at the end)")
	return command
}

func runDev(ctx context.Context, options devcluster.Options) error {
	if len(options.App) > 0 {
		if err := findProgram(options.App[0]); err != nil {
			return err
		}
	}
	ctx, stop := untilStopped(ctx)
	defer stop()
	// Losing the terminal, or the reader of the output, also calls for a clean stop.
	ctx, stopAtHangup := signal.NotifyContext(ctx, syscall.SIGHUP, syscall.SIGPIPE)
	defer stopAtHangup()
	err := devcluster.Run(ctx, options)
	if failed, ok := errors.AsType[*devcluster.AppError](err); ok {
		return &exitError{failed.Code, err}
	}
	return err
}

// findProgram fails as a shell would, before anything has been started or taken.
func findProgram(name string) error {
	_, err := exec.LookPath(name)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, os.ErrNotExist):
		return exitf(exitNotFound, "there is no program %q; give its path, or `sh -c '…'` for a line of shell", name)
	default:
		return exitf(exitCannotRun, "cannot run %q: %w", name, errors.Unwrap(err))
	}
}

func devBanner(folder string, nodes []devcluster.Node) string {
	rows := [][]string{{"NODE", "DASHBOARD", "SOCKET"}}
	for _, node := range nodes {
		rows = append(rows, []string{node.Name, "http://" + node.HTTP + "/", node.Socket})
	}
	return fmt.Sprintf(`
The cluster is ready, with its data in %s.

%s
Try it from another terminal:

  %s
  %[4]s propose '{"hello": "world"}'
  %[4]s log
  %[4]s status

Ctrl-C stops it.

`, shell.Quote(folder), table("  ", rows), shell.Export(config.SocketVariable, nodes[0].Socket), shell.Quote(ownCommand()))
}

// ownCommand is what starts this program from any folder. One run by its path may not be on the PATH.
func ownCommand() string {
	if path, err := filepath.Abs(os.Args[0]); err == nil && strings.ContainsRune(os.Args[0], filepath.Separator) {
		return path
	}
	return os.Args[0]
}
