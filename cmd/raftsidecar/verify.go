package main

import (
	"errors"
	"io/fs"

	"github.com/spf13/cobra"

	"raftsidecar/consensus/storage"
)

func verifyCommand() *cobra.Command {
	var flags offlineFlags
	command := &cobra.Command{
		Use:   "verify [BACKUP]",
		Short: "Check a stopped node's data, or a backup",
		Long: `Check every checksum in a stopped node's data directory, or in the file BACKUP. It changes
nothing, and exits with 65 if it finds damage.`,
		Example: "  raftsidecar verify --config /etc/raftsidecar/raftsidecar.toml\n  raftsidecar verify raftsidecar.backup",
		Args:    takes(0, 1, "at most one BACKUP"),
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return verifyNode(&flags)
			}
			file, summary, err := openBackup(args[0])
			if err != nil {
				return err
			}
			return errors.Join(file.Close(), flags.print(summary, "The backup is intact. %s.", summary))
		},
	}
	flags.register(command, false)
	return command
}

func isBlank(err error) bool {
	return !isDamage(err) && (errors.Is(err, storage.ErrNoData) || errors.Is(err, fs.ErrNotExist))
}

func verifyNode(flags *offlineFlags) error {
	settings, err := flags.open()
	if err != nil {
		return err
	}
	state, err := storage.Verify(settings.Node.DataDir)
	if isBlank(err) {
		return flags.noData(settings)
	} else if err != nil {
		return err
	}
	result := map[string]any{
		"data_dir": settings.Node.DataDir, "id": state.Node.String(), "cluster": state.Cluster.String(), "term": state.Vote.Term,
		"first_index": state.Floor.Index + 1, "last_index": state.Last, "commit": state.Commit, "snapshot_index": state.Snapshot.Index,
	}
	return flags.print(result, "%s is intact: node %s of cluster %s, in term %d.\nIts log ends at index %d, and is known to be committed through %d.",
		settings.Node.DataDir, state.Node, orDash(state.Cluster.String()), state.Vote.Term, state.Last, state.Commit)
}
