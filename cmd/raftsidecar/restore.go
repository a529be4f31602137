package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"raftsidecar/consensus/storage"
	"raftsidecar/sidecar"
)

func restoreCommand() *cobra.Command {
	var flags offlineFlags
	command := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a new cluster from a backup",
		Long: `Make this stopped node the only voter of a new cluster, with the contents of a backup. Restore on
one node only; the others are reset and join it. The file is checked before anything is touched,
and any data that the node has is moved aside, not deleted.`,
		Example: "  raftsidecar restore raftsidecar.backup --config /etc/raftsidecar/raftsidecar.toml",
		Args:    takes(1, 1, "the backup's FILE"),
		RunE:    func(_ *cobra.Command, args []string) error { return restore(&flags, args[0]) },
	}
	flags.register(command, true)
	return command
}

func restore(flags *offlineFlags, path string) error {
	file, summary, err := openBackup(path)
	if err != nil {
		return fmt.Errorf("%w\nNothing was changed", err)
	}
	defer func() { _ = file.Close() }()
	settings, err := flags.open()
	if err != nil {
		return err
	}
	if settings.Cluster != nil && !settings.Cluster.Voter {
		return exitf(exitMisconfigured, "this node has cluster.voter = false, so it cannot be the new cluster's only voter; restore on another")
	}
	folder := settings.Node.DataDir
	holds, err := describeData(folder)
	if err != nil {
		return err
	}
	warning := fmt.Sprintf("This makes a NEW cluster in %s from %s.\n- No command past index %d will be in it.\n"+
		"- Apps that stored their state are told that the cluster changed, and must rebuild it.", folder, summary, summary.Index)
	if holds != "" {
		warning += fmt.Sprintf("\n- The directory holds %s, which will be moved aside.", holds)
	}
	if _, err := os.Stat(folder); err != nil && os.Geteuid() == 0 {
		warning += "\n- The directory is new and will belong to root. If the daemon runs as another user, chown -R it."
	}
	if err := flags.confirm("%s", warning); err != nil {
		return err
	}
	movedTo, err := storage.MoveAside(folder)
	if err != nil {
		return err
	}
	if movedTo != "" {
		note("moved the old data to %s", movedTo)
	}
	content, meter := readWithProgress(file, "restoring")
	cluster, err := sidecar.Restore(settings, content)
	meter.clear()
	if err != nil {
		return fmt.Errorf("%w\nThe backup is not restored; run restore again before starting this node", err)
	}
	return flags.print(clusterResult{cluster.String(), movedTo}, "Restored through index %d, as the new cluster %s.\n%s", summary.Index, cluster, joinAdvice)
}
