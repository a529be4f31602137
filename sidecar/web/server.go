package web

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/net/netutil"

	"raftsidecar/ipc"
)

const (
	maxConnections = 256
	// maxWaits leaves most connections free, so that slow waits cannot starve the probes.
	maxWaits       = 64
	maxWait        = time.Minute
	maxHeaderBytes = 16 << 10
	loopTimeout    = 3 * time.Second
	readTimeout    = 5 * time.Second
	writeTimeout   = 10 * time.Second
	idleTimeout    = 30 * time.Second
)

//go:embed dashboard
var embedded embed.FS

// Source is the node, as HTTP sees it. Every method returns once its context is done.
type Source interface {
	// Status fails if the loop does not answer.
	Status(ctx context.Context) (ipc.Status, error)
	Elections(ctx context.Context) ([]ipc.Election, error)
	// Wait returns once this node has committed the index or, with applied, once its replicas
	// have applied it. The error may be an *ipc.Error.
	Wait(ctx context.Context, index uint64, applied bool) (uint64, error)
}

// Options configure a Server.
type Options struct {
	Address string
	// Token guards everything but the probes. It may be empty only on a loopback address.
	Token   string
	Source  Source
	Metrics *Metrics
	Logger  zerolog.Logger
}

// Server is a running HTTP server.
type Server struct {
	http    *http.Server
	address net.Addr
	stopped chan struct{}
}

// Listen binds the address and serves in the background until Close.
func Listen(options Options) (*Server, error) {
	address, err := net.ResolveTCPAddr("tcp", options.Address)
	if err != nil {
		return nil, fmt.Errorf("http.listen: %w; write it as HOST:PORT, such as 127.0.0.1:7381", err)
	}
	loopback := address.IP.IsLoopback()
	if !loopback && options.Token == "" {
		return nil, fmt.Errorf("http.listen = %q can be reached from other hosts: set http.token_file, or listen on 127.0.0.1", options.Address)
	}
	handler, err := routes(options)
	if err != nil {
		return nil, err
	}
	if loopback {
		handler = localHostsOnly(options.Address, handler)
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("http.listen: %w", err)
	}
	server := &Server{
		address: listener.Addr(),
		stopped: make(chan struct{}),
		http: &http.Server{
			Handler:           withSafeHeaders(handler),
			ReadHeaderTimeout: readTimeout,
			ReadTimeout:       readTimeout,
			WriteTimeout:      writeTimeout,
			IdleTimeout:       idleTimeout,
			MaxHeaderBytes:    maxHeaderBytes,
			ErrorLog:          log.New(options.Logger.With().Str(zerolog.LevelFieldName, zerolog.LevelWarnValue).Logger(), "", 0),
		},
	}
	go func() {
		defer close(server.stopped)
		if err := server.http.Serve(netutil.LimitListener(listener, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
			options.Logger.Error().Err(err).Msg("the HTTP server stopped")
		}
	}()
	return server, nil
}

// Address is the bound HOST:PORT.
func (s *Server) Address() string { return s.address.String() }

// Close frees the port and ends every request. No request changes anything, so none is drained.
func (s *Server) Close() {
	_ = s.http.Close() // it can only report that the listener was closed already
	<-s.stopped
}

func routes(options Options) (http.Handler, error) {
	dashboard, err := fs.Sub(embedded, "dashboard")
	if err != nil {
		return nil, fmt.Errorf("open the embedded dashboard: %w", err)
	}
	node := newAPI(options.Source)

	private := http.NewServeMux()
	private.HandleFunc("GET /v1/status", node.serveStatus)
	private.HandleFunc("GET /v1/elections", node.serveElections)
	private.HandleFunc("GET /v1/wait", node.serveWait)
	private.HandleFunc("GET /v1/latency", options.Metrics.serveLatency)
	private.Handle("GET /metrics", options.Metrics.handler(node.status))
	private.Handle("GET /", http.FileServerFS(dashboard))

	public := http.NewServeMux()
	public.HandleFunc("GET /healthz", node.serveHealth)
	public.HandleFunc("GET /readyz", node.serveReadiness)
	public.Handle("/", requireToken(options.Token, private))
	return public, nil
}
