package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"raftsidecar/consensus/storage"
	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

func backupCommand() *cobra.Command {
	var flags clientFlags
	var force bool
	command := flags.asking(&cobra.Command{
		Use:   "backup FILE",
		Short: "Write a backup of this running node",
		Long: `Write this node's snapshot and the committed log after it to FILE, with mode 0600. The file is
read back and checked before it gets its name, so it is whole or absent, and an earlier backup of
that name stays until then. It holds the app's data unencrypted, but not the cluster's secret.`,
		Example: "  raftsidecar backup /var/backups/raftsidecar.backup",
		Args:    takes(1, 1, "the FILE to write"),
	}, ipc.DefaultTimeout, func(ctx context.Context, daemon *client.Client, args []string) error {
		if err := checkBackupTarget(args[0], force); err != nil {
			return err
		}
		// The timeout bounds the wait for a majority. The copy then takes as long as its size needs.
		if _, err := daemon.Read(ctx); err != nil {
			return fmt.Errorf("no backup was written: %w\nWith no majority, stop the node and copy its data directory; start such a copy only after `raftsidecar recover`", err)
		}
		ctx, stop := untilStopped(context.WithoutCancel(ctx))
		defer stop()
		summary, err := writeBackup(ctx, daemon, args[0])
		if err != nil {
			return fmt.Errorf("no backup was written: %v", err) //nolint:errorlint // the cause's advice is that it may still happen, and it will not
		}
		return flags.print(summary, "Wrote and verified %s.", summary)
	})
	command.Flags().BoolVar(&force, "force", false, "replace FILE even if it is not an intact backup")
	return command
}

// backupSummary describes a backup that has been checked.
type backupSummary struct {
	File    string `json:"file"`
	Bytes   uint64 `json:"bytes"`
	Cluster string `json:"cluster"`
	Index   uint64 `json:"index"`
}

func (b backupSummary) String() string {
	return fmt.Sprintf("%s: cluster %s through index %d, %s", b.File, b.Cluster, b.Index, humanize.IBytes(b.Bytes))
}

// checkBackupTarget lets a backup replace an older one, but nothing else that a slip could name.
func checkBackupTarget(path string, force bool) error {
	info, err := os.Lstat(path)
	switch {
	case path == "-", err == nil && !info.Mode().IsRegular():
		return exitf(exitUsage, "%s is not a plain file, so a backup to it could not be checked; give a file's name", path)
	case errors.Is(err, fs.ErrNotExist), err == nil && (force || info.Size() == 0):
		return nil
	case err != nil:
		return err
	}
	old, _, err := openBackup(path)
	if err != nil {
		return fmt.Errorf("%w\nIt is left as it is; choose another name, or replace it with --force", err)
	}
	return old.Close()
}

func writeBackup(ctx context.Context, daemon *client.Client, path string) (backupSummary, error) {
	folder := filepath.Dir(path)
	partial, err := os.CreateTemp(folder, ".raftsidecar-backup-*.partial") // mode 0600
	if err != nil {
		return backupSummary{}, fmt.Errorf("cannot make a file in %s: %w", folder, errors.Unwrap(err))
	}
	defer func() { _, _ = partial.Close(), os.Remove(partial.Name()) }()

	copied := &byteMeter{progress: newProgress(), doing: "copying"}
	_, err = daemon.Backup(ctx, io.MultiWriter(partial, copied))
	copied.clear()
	if err != nil {
		return backupSummary{}, err
	}
	if err := partial.Sync(); err != nil {
		return backupSummary{}, err
	}
	summary, err := checkBackup(partial)
	if err != nil {
		return backupSummary{}, err
	}
	if err := os.Rename(partial.Name(), path); err != nil {
		return backupSummary{}, err
	}
	summary.File = path
	return summary, syncFolder(folder)
}

func syncFolder(path string) error {
	folder, err := os.Open(path) //nolint:gosec // the user names the folder
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// openBackup gives a backup that has been checked from end to end.
func openBackup(path string) (*os.File, backupSummary, error) {
	file, err := os.Open(path) //nolint:gosec // the user names the file
	if err != nil {
		return nil, backupSummary{}, err
	}
	summary, err := checkBackup(file)
	if err != nil {
		return nil, backupSummary{}, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return file, summary, nil
}

func checkBackup(file *os.File) (backupSummary, error) {
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return backupSummary{}, errors.New("a backup must be a plain file, since it is checked before it is used")
	}
	content, meter := readWithProgress(file, "verifying")
	defer meter.clear()
	info, err := storage.VerifyBackup(content)
	return backupSummary{file.Name(), meter.bytes, info.Cluster.String(), info.Last}, err
}

// readWithProgress reads a file from its start.
func readWithProgress(file *os.File, doing string) (io.Reader, *byteMeter) {
	meter := &byteMeter{progress: newProgress(), doing: doing}
	if info, err := file.Stat(); err == nil {
		meter.of = " of " + humanize.IBytes(uint64(info.Size()))
	}
	return bufio.NewReaderSize(io.TeeReader(io.NewSectionReader(file, 0, 1<<62), meter), 1<<20), meter
}

// byteMeter shows how much has been written to it.
type byteMeter struct {
	*progress
	doing, of string
	bytes     uint64
}

func (m *byteMeter) Write(data []byte) (int, error) {
	m.bytes += uint64(len(data))
	m.show("%s: %s%s", m.doing, humanize.IBytes(m.bytes), m.of)
	return len(data), nil
}
