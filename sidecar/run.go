package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/storage"
	"raftsidecar/discovery"
	"raftsidecar/ipc"
	"raftsidecar/ipc/server"
	"raftsidecar/sidecar/config"
	"raftsidecar/sidecar/node"
	"raftsidecar/sidecar/peer"
	"raftsidecar/sidecar/web"
)

// Options are what Run needs.
type Options struct {
	Config  config.Config
	Logger  zerolog.Logger
	Version string
	// Listener is a socket that is already open, or nil.
	Listener net.Listener
	// Reload brings new settings, of which the seeds and secrets are taken.
	Reload <-chan config.Config
	// Ready is called once the socket listens.
	Ready func()
	// Alive is called about once a second, for as long as the node answers.
	Alive func(ipc.Status)
}

// ErrMisconfigured marks a failure that starting again will not mend.
var ErrMisconfigured = errors.New("bad configuration")

// Run serves until ctx ends or the node fails.
func Run(ctx context.Context, options Options) (err error) {
	store, err := openStore(options.Config, options.Logger)
	if err != nil {
		return markLasting(err)
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	d, err := newDaemon(options, store)
	if err != nil {
		return err
	}
	defer d.stop()
	if err := d.start(); err != nil {
		return markLasting(err)
	}
	if options.Ready != nil {
		options.Ready()
	}
	return d.serve(ctx)
}

// markLasting picks out the failures to start that come from a path which this user cannot use. A
// port or a lock that is taken may come free, so those are worth a restart.
func markLasting(err error) error {
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.ENOTDIR) {
		return fmt.Errorf("%w: %w", ErrMisconfigured, err)
	}
	return err
}

func newDaemon(options Options, store *storage.Store) (*daemon, error) {
	d := &daemon{
		options: options, store: store, metrics: web.NewMetrics(), began: time.Now(),
		connections: map[uint64]*connection{}, failed: make(chan error, 1), quit: make(chan struct{}),
		writes: make(chan *disk.Write, 1), prepare: make(chan struct{}, 1), flushes: make(chan struct{}, 1),
		reads: newLane(), snapshotWrites: newLane(),
	}
	settings, err := nodeOptions(options.Config)
	if err != nil {
		return nil, err
	}
	settings.Version, settings.Host = options.Version, host{d}
	d.node, err = node.New(settings, store, time.Since(d.began), time.Now().UnixMilli())
	if errors.Is(err, node.ErrUnfit) {
		err = fmt.Errorf("%w: %w", ErrMisconfigured, err)
	}
	return d, err
}

// start binds everything before the node takes its first step.
func (d *daemon) start() (err error) {
	settings, logger := d.options.Config, d.options.Logger
	listener := d.options.Listener
	if listener == nil {
		if listener, err = server.Listen(settings.IPC.Socket, settings.IPC.Group); err != nil {
			return err
		}
	}
	d.server = server.New(listener, clients{d})

	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopped = true // until all is in place; no step is taken if something fails
	if settings.HTTP.Listen != "" {
		d.web, err = web.Listen(web.Options{Address: settings.HTTP.Listen, Token: settings.HTTP.Token, Source: webSource{d}, Metrics: d.metrics, Logger: logger})
		if err != nil {
			return err
		}
	}
	self := d.node.Self()
	if cluster := settings.Cluster; cluster != nil {
		d.network, err = peer.Listen(peer.Options{Listen: cluster.Listen, Self: self, Secrets: cluster.Secrets, Handler: peers{d}, Logger: logger})
		if err != nil {
			return err
		}
		d.network.Start()
		d.discovery, err = discovery.Start(discovery.Options{
			Network: d.network, Self: self, Listen: cluster.Listen, Advertise: cluster.Advertise,
			Seeds: cluster.Seeds, Secrets: cluster.Secrets, Logger: logger, Changed: peers{d}.discovered,
		})
		if err != nil {
			return err
		}
	}
	logger.Info().Str("node", self.Name).Stringer("id", self.ID).Str("version", d.options.Version).
		Str("socket", listener.Addr().String()).Str("data", settings.Node.DataDir).Msg("started")

	d.stopped = false
	d.timer = time.AfterFunc(0, d.tick)
	d.startWorkers()
	go func() {
		if err := d.server.Serve(); err != nil {
			d.fail(err)
		}
	}()
	return nil
}

func (d *daemon) serve(ctx context.Context) error {
	seconds := time.NewTicker(time.Second)
	defer seconds.Stop()
	for {
		select {
		case err := <-d.failed:
			return err
		case <-ctx.Done():
			d.handOver()
			return nil
		case settings := <-d.options.Reload:
			d.reload(settings)
		case <-seconds.C:
			d.requestPrepare()
			if status, err := (webSource{d}).Status(ctx); err == nil && d.options.Alive != nil {
				d.options.Alive(status)
			}
		}
	}
}

func (d *daemon) reload(settings config.Config) {
	if d.discovery == nil || settings.Cluster == nil {
		return
	}
	d.discovery.SetSeeds(settings.Cluster.Seeds)
	if err := d.discovery.SetSecrets(settings.Cluster.Secrets); err != nil {
		d.options.Logger.Error().Err(err).Msg("the secrets were not changed")
	}
}

// handOver lets another voter take over before this node goes, so that clients hardly wait.
func (d *daemon) handOver() {
	d.options.Logger.Info().Msg("stopping")
	d.step(d.node.BeginStop)
	deadline := time.Now().Add(3 * d.options.Config.Raft.ElectionTimeout)
	for done := false; !done && time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		d.step(func() { done = d.node.MayStop() })
	}
	d.step(d.node.Stop)
}

// stop ends whatever start began.
func (d *daemon) stop() {
	d.mu.Lock()
	d.stopped = true
	d.mu.Unlock()
	close(d.quit)
	if d.timer != nil {
		d.timer.Stop()
	}
	if d.web != nil {
		d.web.Close()
	}
	if d.server != nil {
		d.server.Close()
	}
	if d.discovery != nil {
		d.discovery.Close()
	}
	if d.network != nil {
		d.network.Close()
	}
	d.workers.Wait()
}
