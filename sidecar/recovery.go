package sidecar

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/rs/zerolog"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/storage"
	"raftsidecar/sidecar/config"
	"raftsidecar/sidecar/node"
)

// Inspection is what a stopped node holds.
type Inspection struct {
	State  disk.State
	Config quorum.Config
}

// Inspect reads a stopped node's data, so that an operator can be told what a recovery would keep.
func Inspect(dataDir string) (found Inspection, err error) {
	if _, err := storage.Verify(dataDir); err != nil {
		return found, err
	}
	err = withStore(config.Config{Node: config.Node{DataDir: dataDir}}, func(store *storage.Store, options node.Options) error {
		found.State = store.State()
		_, found.Config, err = node.Recovery(options, store, 0)
		return err
	})
	return found, err
}

// Recover makes a stopped node a new cluster of one, with all that its log holds.
func Recover(settings config.Config) (quorum.ClusterID, error) {
	return startAfresh(settings, func(store *storage.Store) error {
		if store.State().Last == 0 {
			return fmt.Errorf("%s holds no log to recover from; run recover on the survivor that has the most", settings.Node.DataDir)
		}
		return nil
	})
}

// Restore makes a blank node a new cluster of one, with all that a backup holds.
func Restore(settings config.Config, backup io.Reader) (quorum.ClusterID, error) {
	return startAfresh(settings, func(store *storage.Store) error { return store.LoadBackup(backup) })
}

func startAfresh(settings config.Config, fill func(*storage.Store) error) (cluster quorum.ClusterID, err error) {
	if settings.Cluster != nil && !settings.Cluster.Voter {
		return 0, fmt.Errorf("%w: this node would be the new cluster's only voter, so it needs cluster.voter = true", ErrMisconfigured)
	}
	err = withStore(settings, func(store *storage.Store, options node.Options) error {
		if err := fill(store); err != nil {
			return err
		}
		write, _, err := node.Recovery(options, store, time.Now().UnixMilli())
		if err != nil {
			return err
		}
		cluster = write.Cluster
		_, err = store.Write(write)
		return err
	})
	return cluster, err
}

func withStore(settings config.Config, use func(*storage.Store, node.Options) error) error {
	options, err := nodeOptions(settings)
	if err != nil {
		return err
	}
	store, err := openStore(settings, zerolog.Nop())
	if err != nil {
		return err
	}
	return errors.Join(use(store, options), store.Close())
}
