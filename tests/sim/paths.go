package sim

import (
	"fmt"
	"strings"

	"raftsidecar/ipc"
)

// path is something that should happen now and then. A run that never reaches one proves nothing
// about it.
type path int

var pathNames []string

func newPath(name string) path {
	pathNames = append(pathNames, name)
	return path(len(pathNames) - 1)
}

var (
	pathFounded        = newPath("cluster founded")
	pathRecovered      = newPath("cluster recovered from one node")
	pathRecoveryTwice  = newPath("recovery interrupted and run again")
	pathElection       = newPath("leader elected")
	pathJointElection  = newPath("leader elected in a joint configuration")
	pathOutsideLeader  = newPath("leader elected that is no voter in its own log")
	pathSlowElection   = newPath("leader elected on disks slower than the timeout")
	pathHandover       = newPath("leadership handed over")
	pathTwoLeaders     = newPath("a deposed leader still leads an earlier term")
	pathCommand        = newPath("request committed")
	pathInherited      = newPath("record committed by a later term's leader")
	pathCut            = newPath("log cut on disk")
	pathConfigCut      = newPath("configuration cut from a log")
	pathVotersChanged  = newPath("change of voters finished")
	pathLeaderLeft     = newPath("leader committed its own demotion")
	pathOperatorVoters = newPath("operator set the voters")
	pathOperatorRemove = newPath("operator removed members")

	pathSnapshotTaken     = newPath("snapshot taken")
	pathSnapshotFetched   = newPath("peer's snapshot fetched to compact")
	pathSnapshotInstalled = newPath("peer's snapshot installed")
	pathInstallOverBranch = newPath("snapshot installed over a conflicting log")
	pathSnapshotFailed    = newPath("snapshot given up")
	pathColdRead          = newPath("log read from disk")
	pathReadGone          = newPath("disk read overtaken by compaction")
	pathRestore           = newPath("replica restored")
	pathRestoreRestarted  = newPath("restore begun again part of the way")
	pathDeclined          = newPath("replica declined a snapshot")
	pathFiltered          = newPath("command left out by a time filter")
	pathBacklog           = newPath("client's socket full")

	pathKilled      = newPath("process killed")
	pathPowerCut    = newPath("power cut")
	pathBlackout    = newPath("power cut on all machines")
	pathCrashInDisk = newPath("crash in the middle of a write or job")
	pathCrashInOpen = newPath("crash during start")
	pathTorn        = newPath("torn write dropped at start")
	pathStopped     = newPath("graceful stop")
	pathIOError     = newPath("node stopped by a disk error")
	pathNoSpace     = newPath("write or job met a full disk")
	pathWiped       = newPath("machine wiped")
	pathVoterWiped  = newPath("voter wiped")

	pathResent       = newPath("committed request resent and answered as before")
	pathGivenUp      = newPath("request given up by settling over it")
	pathNewSession   = newPath("request moved to a new session")
	pathUnknownLands = newPath("request committed after its attempt timed out")
	pathDuplicate    = newPath("known key answered as a duplicate")
	pathKeyExpired   = newPath("key used again after it expired")
	pathRead         = newPath("read answered")
	pathWait         = newPath("wait answered")
	pathLockGranted  = newPath("lock granted")
	pathLockWaited   = newPath("lock granted after a wait past its time to live")
	pathFencedWrite  = newPath("fenced write committed")

	errorPaths = newErrorPaths(
		ipc.Busy, ipc.NoLeader, ipc.Fenced, ipc.KeyMismatch, ipc.TableFull, ipc.Timeout, ipc.SessionExpired, ipc.ShuttingDown,
		ipc.BadSeq, ipc.Compacted, ipc.WrongApp, ipc.WrongCluster, ipc.AheadOfLog, ipc.LockHeld, ipc.LockLost, ipc.UnknownNode, ipc.Refused,
	)
)

// newErrorPaths lists the errors that a correct client may get. Any other fails the run.
func newErrorPaths(codes ...ipc.Code) map[ipc.Code]path {
	paths := map[ipc.Code]path{}
	for _, code := range codes {
		paths[code] = newPath("error " + string(code))
	}
	return paths
}

func (w *world) reach(p path) { w.Paths[p]++ }

// Paths counts how often each path was reached.
type Paths []uint64

// Add gives the sum of two counts, and may reuse p.
func (p Paths) Add(other Paths) Paths {
	if p == nil {
		p = make(Paths, len(other))
	}
	for i, count := range other {
		p[i] += count
	}
	return p
}

// Missed names the paths that were never reached.
func (p Paths) Missed() (names []string) {
	for i, count := range p {
		if count == 0 {
			names = append(names, pathNames[i])
		}
	}
	return names
}

func (p Paths) String() string {
	var table strings.Builder
	for i, count := range p {
		fmt.Fprintf(&table, "%10d  %s\n", count, pathNames[i])
	}
	return table.String()
}
