package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"raftsidecar/ipc/client"
)

func snapshotCommand() *cobra.Command {
	var flags clientFlags
	return flags.asking(&cobra.Command{
		Use:   "snapshot",
		Short: "Take a snapshot now",
		Long: `Have this node take a snapshot of its app's state now, so that it can compact its log. The daemon
does this by itself after log.snapshot_after. For a copy to keep, use ` + "`raftsidecar backup`" + `.`,
		Args: takesNothing(),
	}, 5*time.Minute, func(ctx context.Context, daemon *client.Client, _ []string) error {
		index, err := daemon.Snapshot(ctx)
		if err != nil {
			return err
		}
		return flags.print(indexResult{index}, "This node has a snapshot at index %d.", index)
	})
}
