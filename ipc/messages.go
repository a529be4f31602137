package ipc

import (
	"time"

	"raftsidecar/consensus/record"
)

// Version is the version of the socket protocol.
const Version = 1

// The protocol's limits.
const (
	MaxCommandBytes = 4 << 20
	MaxCommandDepth = 64
	MaxFrameBytes   = 16 << 20
	// MaxEventBytes bounds a frame from the daemon: entries repeat fields that a request has once.
	MaxEventBytes  = 40 << 20
	MaxCommands    = 1 << 16 // in one request
	MaxNameBytes   = 256
	MaxConnections = 1024
	MaxKeys        = 1_000_000
	MaxSessions    = 1 << 16
	MaxLocks       = 1 << 16 // holders and waiters together
	MaxUnsettled   = 1 << 16 // requests of one session whose answers are kept
	MaxInteger     = 1<<53 - 1

	DefaultTimeout = 15 * time.Second
	MaxTimeout     = 24 * time.Hour
	MinLockTTL     = 100 * time.Millisecond
	MaxLockTTL     = 24 * time.Hour
	SessionTTL     = 10 * time.Minute
)

// Op names a request.
type Op string

// The requests.
const (
	OpHello         Op = "hello"
	OpPropose       Op = "propose"
	OpClaim         Op = "claim"
	OpSession       Op = "session"
	OpSubscribe     Op = "subscribe"
	OpApplied       Op = "applied"
	OpRead          Op = "read"
	OpWait          Op = "wait"
	OpSnapshotChunk Op = "snapshot_chunk"
	OpLock          Op = "lock"
	OpRenew         Op = "renew"
	OpUnlock        Op = "unlock"
	OpStatus        Op = "status"
	OpElections     Op = "elections"
	OpInit          Op = "init"
	OpTransfer      Op = "transfer"
	OpVoters        Op = "voters"
	OpRemove        Op = "remove"
	OpSnapshot      Op = "snapshot"
	OpBackup        Op = "backup"
)

// ForOperators reports whether the request needs the daemon's own user or root.
func (op Op) ForOperators() bool {
	switch op {
	case OpInit, OpTransfer, OpVoters, OpRemove, OpSnapshot, OpBackup:
		return true
	default:
		return false
	}
}

// Request is any request, decoded and checked. Its slices borrow from the frame.
type Request struct {
	Op      Op
	ID      int64
	Timeout time.Duration // never zero once decoded

	Version int    // hello
	Name    string // hello: the app; lock, renew, unlock: the lock
	Cluster string // hello

	// Proposal is the body of propose, with Kind, Count and Body set, or the key and fence of claim.
	Proposal record.Fields

	After   uint64      // subscribe
	Replica string      // subscribe
	Span    record.Span // subscribe: since to until-1; record.Always() with neither

	Index   uint64   // applied, wait, snapshot_chunk
	Node    string   // wait, transfer
	Applied bool     // wait: level is "applied"
	Nodes   []string // voters, remove

	Offset  uint64 // snapshot_chunk, backup
	Data    []byte // snapshot_chunk
	Done    bool   // snapshot_chunk
	Decline string // snapshot_chunk

	Owner string        // lock; unlock, in place of a token
	TTL   time.Duration // lock
	Wait  bool          // lock
	Token uint64        // renew, unlock
}

// Limits tells a client what the daemon refuses.
type Limits struct {
	CommandBytes int   `msgpack:"command_bytes"`
	CommandDepth int   `msgpack:"command_depth"`
	FrameBytes   int   `msgpack:"frame_bytes"`
	EventBytes   int   `msgpack:"event_bytes"`
	Commands     int   `msgpack:"commands"`
	NameBytes    int   `msgpack:"name_bytes"`
	Connections  int   `msgpack:"connections"`
	Keys         int   `msgpack:"keys"`
	Sessions     int   `msgpack:"sessions"`
	Locks        int   `msgpack:"locks"`
	Unsettled    int   `msgpack:"unsettled"`
	WindowBytes  int   `msgpack:"window_bytes"`
	KeyTTLMs     int64 `msgpack:"key_ttl_ms"`
	SessionTTLMs int64 `msgpack:"session_ttl_ms"`
}

// HelloReply answers hello.
type HelloReply struct {
	Version int    `msgpack:"version"`
	Node    string `msgpack:"node"`
	Cluster string `msgpack:"cluster,omitempty"`
	Limits  Limits `msgpack:"limits"`
}

// SessionReply answers session.
type SessionReply struct {
	Session uint64 `msgpack:"session"`
	Cluster string `msgpack:"cluster"`
}

// SubscribeReply answers subscribe.
type SubscribeReply struct {
	Cluster string `msgpack:"cluster"`
	Commit  uint64 `msgpack:"commit"`
}

// LockReply answers lock.
type LockReply struct {
	Token uint64 `msgpack:"token"`
}

// InitReply answers init.
type InitReply struct {
	Cluster string `msgpack:"cluster" json:"cluster"`
}

// TransferReply answers transfer.
type TransferReply struct {
	Leader string `msgpack:"leader" json:"leader"`
}

// BackupReply answers backup with the next piece of the file.
type BackupReply struct {
	Index uint64 `msgpack:"index"` // the last index in the backup
	Data  []byte `msgpack:"data"`
	Done  bool   `msgpack:"done"`
}

// ElectionsReply answers elections, oldest first.
type ElectionsReply struct {
	Elections []Election `msgpack:"elections" json:"elections"`
}

// RoleEvent tells a client this node's part in the cluster.
type RoleEvent struct {
	Role   Role   `msgpack:"role"`
	Leader string `msgpack:"leader,omitempty"`
	Term   uint64 `msgpack:"term"`
}

// RestoreEvent carries a piece of the snapshot that replaces a replica's state.
type RestoreEvent struct {
	Index  uint64 `msgpack:"index"`
	Offset uint64 `msgpack:"offset"`
	Data   []byte `msgpack:"data"`
	Done   bool   `msgpack:"done"`
}

// SnapshotRequestEvent asks a replica for its state at this point of its stream.
type SnapshotRequestEvent struct {
	Index uint64 `msgpack:"index"`
}

// The scopes of a ClosedEvent.
const (
	ScopeSubscription = "subscription"
	ScopeConnection   = "connection"
)

// ClosedEvent ends a subscription or a connection.
type ClosedEvent struct {
	Scope string `msgpack:"scope"`
	Error *Error `msgpack:"error"`
}
