package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"raftsidecar/internal/printable"
	"raftsidecar/sidecar/config"
)

// offlineFlags are what the commands for a stopped node take.
type offlineFlags struct {
	output
	path string
	yes  bool
}

func (f *offlineFlags) register(command *cobra.Command, changesData bool) {
	f.output.register(command)
	registerConfigFlag(command, &f.path)
	if changesData {
		command.Flags().BoolVarP(&f.yes, "yes", "y", false, "do not ask first")
	}
}

// open loads the settings and then acts as the owner of the data directory. Open other files first.
func (f *offlineFlags) open() (config.Config, error) {
	settings, err := config.LoadWithoutSecrets(f.path, os.Environ())
	if err != nil {
		return settings, err
	}
	return settings, becomeOwner(settings.Node.DataDir)
}

// becomeOwner gives up root for good. A later chown would leave root's files behind after a crash,
// and would follow links that the owner had put there.
func becomeOwner(folder string) error {
	// A directory that is yet to be made goes by its parent.
	var owner syscall.Stat_t
	for syscall.Stat(folder, &owner) != nil && folder != "/" {
		folder = filepath.Dir(folder)
	}
	if os.Geteuid() != 0 || owner.Uid == 0 {
		return nil
	}
	group := int(owner.Gid)
	if err := errors.Join(syscall.Setgroups([]int{group}), syscall.Setgid(group), syscall.Setuid(int(owner.Uid))); err != nil {
		return fmt.Errorf("cannot act as user %d, who owns %s; run this command as that user: %w", owner.Uid, folder, err)
	}
	return nil
}

// noData explains that there is nothing to work on, most often for want of --config.
func (f *offlineFlags) noData(settings config.Config) error {
	advice := "check node.data_dir in " + f.path
	if f.path == "" {
		advice = "name the node's file with --config"
	}
	return fmt.Errorf("%s holds no raftsidecar data; %s", settings.Node.DataDir, advice)
}

// confirm tells the consequences, also with --yes, so that they are in a script's log.
func (f *offlineFlags) confirm(format string, args ...any) error {
	fmt.Fprintln(os.Stderr, printable.Lines(fmt.Sprintf(format, args...)))
	if f.yes {
		return nil
	}
	if !isTerminal(os.Stdin) {
		return errors.New("nothing was changed, as there is no terminal to ask on; pass --yes to go ahead")
	}
	fmt.Fprint(os.Stderr, "Type yes to go ahead: ")
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // no answer is a no
	if !strings.EqualFold(strings.TrimSpace(answer), "yes") {
		return errors.New("nothing was changed")
	}
	return nil
}

// joinAdvice is the last step of recover and restore.
const joinAdvice = "Start this node. Then run `raftsidecar reset` on each of the others and start it, so that it joins."

type clusterResult struct {
	Cluster string `json:"cluster"`
	MovedTo string `json:"moved_to,omitempty"`
}
