package main

import (
	"cmp"
	"encoding/json"
	"os"

	"github.com/spf13/cobra"

	"raftsidecar/sidecar/config"
)

func configCommand() *cobra.Command {
	var out output
	check := &cobra.Command{
		Use:   "check FILE",
		Short: "Validate a file and print the values in force",
		Long: `Validate a configuration file, with its secret and the RAFTSIDECAR_* overrides of this
environment, and print each value in force and where it comes from. Secrets are never printed.
It exits with 78 if the daemon would refuse the settings. With no FILE it checks the environment.`,
		Example: "  raftsidecar config check /etc/raftsidecar/raftsidecar.toml",
		Args:    takes(0, 1, "one FILE"),
		RunE: func(_ *cobra.Command, args []string) error {
			values, err := config.Explain(cmp.Or(args...), os.Environ())
			if err != nil {
				return err
			}
			var rows [][]string
			for _, value := range values {
				text := []byte("(not set)")
				if value.Value != nil {
					text, _ = json.Marshal(value.Value) // text, numbers and lists of text
				}
				rows = append(rows, []string{value.Key, cmp.Or(value.Source, "default"), string(text)})
			}
			return out.print(values, "%s", table("", append([][]string{{"KEY", "FROM", "VALUE"}}, rows...)))
		},
	}
	out.register(check)
	command := &cobra.Command{
		Use:   "config",
		Short: "Check a configuration file",
		Args:  takes(1, 0, "the subcommand `check FILE`"),
		Run:   func(*cobra.Command, []string) {}, // cobra checks the arguments only of what can run
	}
	command.AddCommand(check)
	return command
}

func registerConfigFlag(command *cobra.Command, path *string) {
	command.Flags().VarP((*pathFlag)(path), "config", "c", "the node's TOML `FILE`; RAFTSIDECAR_<SECTION>_<KEY> overrides it")
	_ = command.MarkFlagFilename("config", "toml") // the flag exists
}
