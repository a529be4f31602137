package main

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"raftsidecar/consensus/storage"
)

func resetCommand() *cobra.Command {
	var flags offlineFlags
	command := &cobra.Command{
		Use:   "reset",
		Short: "Move a node's data aside, so that it joins as a new node",
		Long: `Move a stopped node's data into a folder inside its data directory. At its next start it joins as
a new node, and is refilled by the others. Use it on a node that is damaged or was removed, and
on the others after recover or restore. Nothing is deleted.`,
		Example: "  raftsidecar reset --config /etc/raftsidecar/raftsidecar.toml",
		Args:    takesNothing(),
		RunE:    func(*cobra.Command, []string) error { return reset(&flags) },
	}
	flags.register(command, true)
	return command
}

func reset(flags *offlineFlags) error {
	settings, err := flags.open()
	if err != nil {
		return err
	}
	folder := settings.Node.DataDir
	holds, err := describeData(folder)
	switch {
	case err != nil:
		return err
	case holds == "" && flags.path == "":
		return flags.noData(settings)
	case holds == "":
		return flags.print(map[string]any{"moved_to": nil}, "%s is blank already.", folder)
	}
	consequence := "The node then joins as a new one, and gets the log from the others. Reset one voter at a time,\n" +
		"and only while the rest have a majority: until it has caught up, the cluster has one copy fewer."
	if settings.Cluster == nil {
		consequence = "This node has no [cluster] to refill it, so it will start with an EMPTY log."
	}
	if err := flags.confirm("%s holds %s, which will be moved aside.\n%s", folder, holds, consequence); err != nil {
		return err
	}
	movedTo, err := storage.MoveAside(folder)
	if err != nil {
		return err
	}
	return flags.print(map[string]any{"moved_to": movedTo}, "Moved the data to %s.\nStart the node, and delete that folder once all is well.", movedTo)
}

// describeData says what a stopped node holds, however broken, or nothing if it is blank.
func describeData(folder string) (string, error) {
	state, err := storage.Verify(folder)
	switch {
	case isBlank(err):
		return "", nil
	case errors.Is(err, storage.ErrLocked), errors.Is(err, fs.ErrPermission):
		return "", err
	case isDamage(err):
		return "damaged data", nil
	case err != nil:
		return fmt.Sprintf("data that cannot be read (%v)", err), nil
	case state.Cluster == 0:
		return "a node that has joined no cluster", nil
	default:
		return fmt.Sprintf("the log of cluster %s through index %d", state.Cluster, state.Last), nil
	}
}
