package main

import (
	"context"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

func removeCommand() *cobra.Command {
	var flags clientFlags
	return flags.asking(&cobra.Command{
		Use:   "remove NODE...",
		Short: "Take members out of the cluster",
		Long: `Take members out of the cluster for good, in one joint change. A NODE is a name or an ID. It is
refused if the remaining voters would lack a live majority. A removed node can come back only
as a new one, after ` + "`raftsidecar reset`" + `.`,
		Example:           "  raftsidecar remove c",
		Args:              takes(1, math.MaxInt, "at least one NODE"),
		ValidArgsFunction: flags.completeNodes,
	}, ipc.DefaultTimeout, func(ctx context.Context, daemon *client.Client, nodes []string) error {
		index, err := daemon.Remove(ctx, nodes)
		if err != nil {
			return err
		}
		return flags.print(indexResult{index}, "Removed %s, as of index %d. A removed node's daemon can now be stopped.", strings.Join(nodes, ", "), index)
	})
}
