package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

func waitCommand() *cobra.Command {
	var flags clientFlags
	var options client.WaitOptions
	var index uint64
	command := flags.asking(&cobra.Command{
		Use:   "wait INDEX",
		Short: "Wait until a node has an index",
		Long: `Wait until a node has committed INDEX, or with --applied until its app has applied it, and print
the index that it has reached. It exits with 1 if that takes longer than --timeout.`,
		Example: `  raftsidecar wait "$(raftsidecar propose '"flush"')" --node b --applied`,
		Args: cobra.MatchAll(takes(1, 1, "one INDEX"), func(_ *cobra.Command, args []string) (err error) {
			if index, err = strconv.ParseUint(args[0], 10, 53); err != nil {
				return fmt.Errorf("%q is not an index; give the number that `raftsidecar propose` printed", args[0])
			}
			return nil
		}),
	}, ipc.DefaultTimeout, func(ctx context.Context, daemon *client.Client, _ []string) error {
		reached, err := daemon.Wait(ctx, index, options)
		if err != nil {
			return err
		}
		return flags.print(indexResult{reached}, "%d", reached)
	})
	command.Flags().StringVar(&options.Node, "node", "", "the `NODE` to wait for, by name or ID (default: this one)")
	command.Flags().BoolVar(&options.Applied, "applied", false, "wait until the node's replicas have applied it")
	_ = command.RegisterFlagCompletionFunc("node", flags.completeNodes) // the flag exists
	return command
}
