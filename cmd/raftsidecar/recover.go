package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"raftsidecar/internal/printable"
	"raftsidecar/sidecar"
)

func recoverCommand() *cobra.Command {
	var flags offlineFlags
	command := &cobra.Command{
		Use:   "recover",
		Short: "Make a new cluster from this node, after a majority is lost for good",
		Long: `Make this stopped node the only voter of a new cluster, with all of its log. It is the last resort
when a majority of the voters is gone for good: acknowledged commands that never reached this
node are lost. If several nodes survive, compare them with ` + "`raftsidecar verify`" + `, and recover only
the one whose log goes furthest.`,
		Example: "  raftsidecar recover --config /etc/raftsidecar/raftsidecar.toml",
		Args:    takesNothing(),
		RunE:    func(*cobra.Command, []string) error { return recoverNode(&flags) },
	}
	flags.register(command, true)
	return command
}

func recoverNode(flags *offlineFlags) error {
	settings, err := flags.open()
	if err != nil {
		return err
	}
	found, err := sidecar.Inspect(settings.Node.DataDir)
	switch {
	case isBlank(err):
		return flags.noData(settings)
	case err != nil:
		return err
	case found.State.Cluster == 0:
		return fmt.Errorf("the node in %s never joined a cluster, so it has nothing to recover; choose one that did", settings.Node.DataDir)
	}
	if err := flags.confirm("%s", recoveryWarning(found)); err != nil {
		return err
	}
	cluster, err := sidecar.Recover(settings)
	if err != nil {
		return err
	}
	return flags.print(clusterResult{Cluster: cluster.String()}, "This node is now the only voter of the new cluster %s.\n%s", cluster, joinAdvice)
}

func recoveryWarning(found sidecar.Inspection) string {
	state := found.State
	lines := []string{
		fmt.Sprintf("This makes a NEW cluster from this node's copy of cluster %s, which ends at index %d.", state.Cluster, state.Last),
		fmt.Sprintf("- Any acknowledged command past index %d is LOST.", state.Last),
	}
	if state.Commit < state.Last {
		lines = append(lines, fmt.Sprintf("- Indexes %d to %d become committed, though their senders may never have been told so.", state.Commit+1, state.Last))
	}
	var others []string
	for _, member := range found.Config.Members {
		if member.ID != state.Node {
			others = append(others, printable.Line(member.Name))
		}
	}
	if len(others) > 0 {
		lines = append(lines, fmt.Sprintf("- The other members (%s) are left out. Stop any that still run, or two clusters may take writes.", strings.Join(others, ", ")))
	}
	return strings.Join(append(lines, "- Apps that stored their state are told that the cluster changed, and must rebuild it."), "\n")
}
