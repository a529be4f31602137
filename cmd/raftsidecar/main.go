// Command raftsidecar is the daemon and its command line. Each subcommand has a file of its name.
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"raftsidecar/internal/guard"
	"raftsidecar/internal/printable"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == guard.Argument {
		os.Exit(guard.Main(os.Args[2:]))
	}
	os.Exit(execute())
}

func execute() int {
	root := rootCommand()
	parsed := false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }
	command, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	code := exitCode(err)
	if !parsed {
		code = exitUsage
	}
	if message := err.Error(); message != "" {
		fmt.Fprintln(os.Stderr, "raftsidecar:", printable.Lines(strings.ReplaceAll(message, "\t", "  ")))
	}
	if code == exitUsage && !isSilent(err) {
		fmt.Fprintf(os.Stderr, "Run `%s --help` for its usage.\n", command.CommandPath())
	}
	return code
}

func rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "raftsidecar",
		Short: "A replicated log beside your app",
		Long: `raftsidecar gives an app in any language a replicated log. One daemon runs beside each
copy of the app; the daemons order its commands with Raft and push them back to every copy.

To try it, run ` + "`raftsidecar dev`" + `, which starts a local cluster and says what to type next.`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	// Without this, cobra would take the word after a leading --json for the flag's value.
	root.Flags().Bool("json", false, "")
	root.Flags().Lookup("json").Hidden = true

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Start", runCommand(), devCommand(), keygenCommand(), configCommand(), initCommand())
	group("Use", proposeCommand(), logCommand(), waitCommand(), lockCommand())
	group("Operate", statusCommand(), electionsCommand(), transferCommand(), votersCommand(), removeCommand(),
		snapshotCommand(), backupCommand())
	group("Repair a stopped node", verifyCommand(), resetCommand(), recoverCommand(), restoreCommand())
	root.AddCommand(versionCommand())
	return root
}

// takes accepts from least to most arguments, and otherwise says what the command wants.
func takes(least, most int, wanted string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("%s takes %s, but got %s", command.Name(), wanted, count(len(args), "argument"))
		}
		return nil
	}
}

func takesNothing() cobra.PositionalArgs { return takes(0, 0, "only flags") }
