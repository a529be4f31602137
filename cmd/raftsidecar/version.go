package main

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"raftsidecar/ipc"
)

// version is set by the linker: -ldflags "-X main.version=…".
var version string

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(version, info.Main.Version)
	}
	return version
}

func versionCommand() *cobra.Command {
	var out output
	command := &cobra.Command{
		Use:   "version",
		Short: "Print this program's version",
		Long:  "Print this program's version. `raftsidecar status` gives that of a running daemon.",
		Args:  takesNothing(),
		RunE: func(*cobra.Command, []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			return out.print(map[string]any{"version": buildVersion(), "protocol": ipc.Version, "go": runtime.Version(), "platform": platform},
				"raftsidecar %s (socket protocol %d, %s, %s)", buildVersion(), ipc.Version, runtime.Version(), platform)
		},
	}
	out.register(command)
	return command
}
