// Package storage keeps a node's durable state: the log, snapshots, and the small catalog that
// holds identity, term and vote and lists the other files. docs/storage.md has the formats.
//
// Three rules make it safe. No write touches a sector with the only copy of something acknowledged,
// so a torn write harms only itself. Whatever drops records (a cut, an install, a compaction, a
// recovery) is one atomic save of the catalog. A file is reused or deleted only after a save that
// leaves it out.
//
// A Store starts no goroutine and has no clock or randomness, so a simulation of it is repeatable.
package storage
