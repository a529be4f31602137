package sidecar

import (
	cryptorand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/rs/zerolog"

	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/storage"
	"raftsidecar/discovery"
	"raftsidecar/discovery/plan"
	"raftsidecar/sidecar/config"
	"raftsidecar/sidecar/node"
)

func newRandom() *rand.Rand {
	var seed [32]byte
	_, _ = cryptorand.Read(seed[:]) // it never fails
	return rand.New(rand.NewChaCha8(seed))
}

func openStore(settings config.Config, logger zerolog.Logger) (*storage.Store, error) {
	random := newRandom()
	return storage.OpenDir(settings.Node.DataDir, storage.Options{
		SegmentSize: settings.Log.SegmentSize,
		NewID:       func() quorum.ID { return quorum.ID(max(random.Uint64(), 1)) },
		Report:      func(message string) { logger.Warn().Msg(message) },
	})
}

func nodeOptions(settings config.Config) (node.Options, error) {
	options := node.Options{
		Name: settings.Node.Name, Alone: settings.Cluster == nil,
		ElectionTimeout: settings.Raft.ElectionTimeout, Heartbeat: settings.Raft.Heartbeat,
		// With no network there are no learners to promote, and none is forgotten in a hurry.
		Membership:    plan.Settings{MaxVoters: 1, ReplaceAfter: time.Minute, ForgetAfter: 24 * time.Hour},
		SnapshotAfter: uint64(settings.Log.SnapshotAfter), SegmentSize: uint64(settings.Log.SegmentSize),
		PartitionWindow: settings.Log.PartitionWindow, KeyTTL: settings.Log.KeyTTL, Retention: settings.Log.Retention,
		Bounds: node.DefaultBounds(), Random: newRandom(),
	}
	if cluster := settings.Cluster; cluster != nil {
		address, err := discovery.AdvertiseAddress(cluster.Listen, cluster.Advertise)
		if err != nil {
			return options, fmt.Errorf("%w: %w", ErrMisconfigured, err)
		}
		options.Address, options.ReadOnly = address, !cluster.Voter
		options.Membership = plan.Settings{
			MaxVoters: cluster.MaxVoters, PromoteAfter: cluster.PromoteAfter, ReplaceAfter: cluster.ReplaceAfter, ForgetAfter: cluster.ForgetAfter,
		}
	}
	return options, nil
}
