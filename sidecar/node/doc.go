// Package node is a whole daemon with no I/O: it composes Raft, the ledger, proposals, the feed,
// snapshots and membership, and routes between them. It is pure, and not safe for concurrent use.
//
// Its owner, the daemon or the simulator, repeats one step:
//
//	SetTime
//	any events: Receive, LinkUp, PeerGone, Discovered, Connected, Request, Drained, Disconnected,
//	            Rejected, JobDone, Written, SetFreeBytes, Tick
//	Flush, again for as long as it reports more
//
// Effects reach the effects.Host. The one exception is the log's writes, which the owner takes with
// NextWrite whenever the disk is free, so that each holds all that has gathered.
package node
