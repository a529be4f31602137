package main

import (
	"context"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

func votersCommand() *cobra.Command {
	var flags clientFlags
	return flags.asking(&cobra.Command{
		Use:   "voters NODE...",
		Short: "Make exactly these nodes the voters",
		Long: `Make exactly these members the voters, in one joint change. A NODE is a name or an ID. Those that
it demotes stay as learners, and vote again only in the place of a dead voter. It is refused
unless a majority of the new voters is up and has caught up.`,
		Example:           "  raftsidecar voters d e f",
		Args:              takes(1, math.MaxInt, "every NODE that is to vote"),
		ValidArgsFunction: flags.completeNodes,
	}, ipc.DefaultTimeout, func(ctx context.Context, daemon *client.Client, nodes []string) error {
		index, err := daemon.Voters(ctx, nodes)
		if err != nil {
			return err
		}
		return flags.print(indexResult{index}, "The voters are %s, as of index %d.", strings.Join(nodes, ", "), index)
	})
}
