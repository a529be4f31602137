// Package disk is the vocabulary between the pure code, which asks for disk work, and package
// storage, which does it. It is pure.
package disk

import (
	"errors"

	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
)

// Vote is Raft's current term, and the node that got this node's vote in it.
type Vote struct {
	Term uint64
	For  quorum.ID
}

// Floor describes what the log has discarded. The first record that it holds is at Index+1.
type Floor struct {
	Index, Term uint64
	// HighTime is the latest time of any discarded command. It has no meaning while Index is 0.
	HighTime int64
}

// Snapshot describes a snapshot file. To storage its content is Size opaque bytes: MetaSize of
// them are the daemon's own state, and the rest is the app's.
type Snapshot struct {
	File        uint64 // names the file on this node; zero means that there is no snapshot
	Index, Term uint64
	HighTime    int64 // the latest time of any command that it covers
	MetaSize    uint64
	Size        uint64
	Checksum    uint32 // CRC-32C of the content
}

// State is what is durable in a data directory.
type State struct {
	Node     quorum.ID
	Cluster  quorum.ClusterID
	Vote     Vote
	Floor    Floor
	Snapshot Snapshot
	Last     uint64 // the log's last index, or Floor.Index if it is empty
	Commit   uint64 // known to be committed: from Snapshot.Index to Last
	LogBytes uint64 // bytes of log held
}

// Write is one batch of changes. They become durable in the order of the fields, and one Write is
// in progress at a time.
type Write struct {
	Cluster quorum.ClusterID // if not zero, the cluster that this node now belongs to
	Vote    *Vote
	// Install makes a finished file the snapshot and discards the whole log, in one atomic step.
	Install *Snapshot
	// CutFrom, if not zero, drops the records from this index on. It is the start of a record.
	CutFrom uint64
	Records []record.Record
	// Commit travels with Records or Seal, and costs no sync of its own.
	Commit uint64
	// Seal marks all that came before as synced, so that a fault in it is known to be damage.
	Seal bool
	// Adopt makes a finished file the snapshot. The log holds its index and stays as it is.
	Adopt   *Snapshot
	Compact *Compaction
}

// Compaction discards the start of the log, as far as every limit allows.
type Compaction struct {
	Through   uint64 // nothing above this index goes, nor above the snapshot's
	KeepBytes uint64 // at least this much log stays
	KeepSince int64  // records whose leader's time is this or later stay
	// Records from index Wanted on stay too, if it is not zero, while the log is at most WantedBytes.
	Wanted, WantedBytes uint64
}

// JobKind says what a Job does.
type JobKind uint8

// Reads may run at any time. Snapshot writes and removals run one at a time, in order.
const (
	// ReadLog reads committed records, from the one that holds index From up to index Through. It
	// stops after about MaxBytes, but gives at least one record or skips ahead. It may leave out
	// records with no command in Span, unless Span is record.Always().
	ReadLog JobKind = iota + 1
	// ReadSnapshot reads up to MaxBytes of the content of a finished File, from any Offset.
	ReadSnapshot
	// WriteSnapshot adds Data to File, which is made at Offset 0. Finish makes the file durable.
	WriteSnapshot
	// RemoveSnapshot deletes File, finished or not. It is never the current snapshot.
	RemoveSnapshot
)

// Job is disk work beside the log's writes.
type Job struct {
	Kind JobKind
	// Ticket comes back in the Result, so that the asker can ignore a stale one.
	Ticket uint64

	From, Through uint64
	Span          record.Span
	MaxBytes      int

	File, Offset uint64
	Data         []byte
	Finish       bool
}

// Result is what came of a Job. Its memory belongs to the receiver.
type Result struct {
	Ticket  uint64
	Records []record.Record
	Through uint64 // ReadLog has dealt with every index up to this one
	Data    []byte
	// Err is nil, ErrGone or ErrNoSpace. Any other error stops the node.
	Err error
}

var (
	// ErrGone means that what was to be read has been compacted or removed.
	ErrGone = errors.New("no longer on disk")
	// ErrNoSpace means that there was no room to prepare a file. Nothing is damaged: the same Write
	// may be given again, and a snapshot file is to be removed.
	ErrNoSpace = errors.New("no space left for the data directory")
)
