package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"raftsidecar/internal/printable"
	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

func transferCommand() *cobra.Command {
	var flags clientFlags
	return flags.asking(&cobra.Command{
		Use:               "transfer [NODE]",
		Short:             "Move leadership",
		Long:              "Move leadership to NODE, a name or an ID, or else to another voter. Writes pause for the moment that it takes.",
		Args:              takes(0, 1, "at most one NODE"),
		ValidArgsFunction: flags.completeNodes,
	}, ipc.DefaultTimeout, func(ctx context.Context, daemon *client.Client, args []string) error {
		leader, err := daemon.Transfer(ctx, cmp.Or(args...))
		if err != nil {
			return err
		}
		return flags.print(ipc.TransferReply{Leader: leader}, "%s is the leader.", printable.Line(leader))
	})
}
