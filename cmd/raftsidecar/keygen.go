package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"raftsidecar/sidecar/config"
)

func keygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen",
		Short: "Print a new secret",
		Long: `Print a new random secret. Make one for a cluster, copy it to every node, and name its file
in cluster.secret_file. If the output is a file that other users could read, it gets mode 0600.`,
		Example: "  raftsidecar keygen > secret",
		Args:    takes(0, 0, "no file name (write `raftsidecar keygen > FILE`)"),
		RunE: func(*cobra.Command, []string) error {
			if info, err := os.Stdout.Stat(); err == nil && info.Mode().IsRegular() && info.Mode()&config.ExposedBits != 0 {
				if err := os.Stdout.Chmod(0o600); err != nil {
					return fmt.Errorf("no secret was written, as other users could read it; write to a file of your own: %w", err)
				}
			}
			_, err := fmt.Println(config.NewSecret())
			return err
		},
	}
}
