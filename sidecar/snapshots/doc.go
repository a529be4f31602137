// Package snapshots decides when a node needs a snapshot, gets one, and compacts the log under it.
// It is pure.
//
// A snapshot is the daemon's own state (Meta) followed by the app's. It is built in one draft at a
// time, in chunks, from one of three sources: a replica on this node, the snapshot before it if no
// command has come since, or a peer. A follower that the leader's log can no longer serve fetches
// the leader's in the same way.
package snapshots
