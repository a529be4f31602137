// Package config reads the daemon's settings from a TOML file and the environment, and refuses
// those that cannot work, each with its key, its line and a fix.
package config

import (
	"fmt"
	"time"
)

// DefaultSocket is where clients look for the daemon, and where one with a data_dir listens.
const DefaultSocket = "/run/raftsidecar/raftsidecar.sock"

// Config holds the settings in force. Its paths are absolute.
type Config struct {
	Node    Node
	IPC     IPC
	Cluster *Cluster // nil for a single node with no network
	Raft    Raft
	Log     Log
	HTTP    HTTP
	Logging Logging
}

// Node is the [node] section.
type Node struct {
	Name, DataDir string
}

// IPC is the [ipc] section.
type IPC struct {
	Socket string
	Group  string // a name or a number; empty for the daemon's own
}

// Cluster is the [cluster] section.
type Cluster struct {
	Listen     string
	Advertise  string // empty for the listen address, or this host's private one
	Seeds      []string
	SecretFile string
	// Secrets has at least one secret of SecretBytes. The first is used, and all are accepted.
	Secrets      [][]byte `json:"-"`
	Voter        bool
	MaxVoters    int
	PromoteAfter time.Duration
	ReplaceAfter time.Duration
	ForgetAfter  time.Duration
}

// Raft is the [raft] section.
type Raft struct {
	ElectionTimeout, Heartbeat time.Duration
}

// Log is the [log] section.
type Log struct {
	SnapshotAfter, SegmentSize int64
	PartitionWindow, KeyTTL    time.Duration
	Retention                  time.Duration // zero if not set
}

// HTTP is the [http] section.
type HTTP struct {
	Listen    string // empty for off
	TokenFile string
	Token     string `json:"-"`
}

// Logging is the [logging] section.
type Logging struct {
	Level, Format string
}

// Format keeps the secrets out of anything that prints the section.
func (c Cluster) Format(out fmt.State, _ rune) {
	_, _ = fmt.Fprintf(out, "{listen %s, seeds %v, %d secrets}", c.Listen, c.Seeds, len(c.Secrets))
}

// Format keeps the token out of anything that prints the section.
func (h HTTP) Format(out fmt.State, _ rune) {
	_, _ = fmt.Fprintf(out, "{listen %s, token file %s}", h.Listen, h.TokenFile)
}

func defaults() Config {
	return Config{
		Cluster: &Cluster{
			Listen:       "0.0.0.0:" + defaultPort,
			Voter:        true,
			MaxVoters:    5,
			PromoteAfter: 2 * time.Second,
			ReplaceAfter: time.Minute,
			ForgetAfter:  24 * time.Hour,
		},
		Raft:    Raft{ElectionTimeout: 300 * time.Millisecond, Heartbeat: 50 * time.Millisecond},
		Log:     Log{SnapshotAfter: 64 << 20, SegmentSize: 16 << 20, PartitionWindow: time.Hour, KeyTTL: time.Hour},
		Logging: Logging{Level: "info", Format: "auto"},
	}
}
