package main

import (
	"context"

	"github.com/spf13/cobra"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

func initCommand() *cobra.Command {
	var flags clientFlags
	return flags.asking(&cobra.Command{
		Use:   "init",
		Short: "Found a cluster on this blank node",
		Long: `Found a cluster on this running, blank node; the others then join it. Run it once, on one node:
two clusters never merge. It is needed only where the seeds cannot found one by themselves, as
with a single seed or a name with several addresses. ` + "`raftsidecar status`" + ` says when that is so.`,
		Args: takesNothing(),
	}, ipc.DefaultTimeout, func(ctx context.Context, daemon *client.Client, _ []string) error {
		cluster, err := daemon.Init(ctx)
		if err != nil {
			return err
		}
		return flags.print(ipc.InitReply{Cluster: cluster}, "Founded cluster %s. Nodes with its secret and a seed in it now join by themselves.", cluster)
	})
}
