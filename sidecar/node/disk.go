package node

import (
	"time"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/sidecar/effects"
)

// writes tracks the one write that may be in progress.
type writes struct {
	write  disk.Write
	active bool

	cluster, handedCluster quorum.ClusterID
	commit                 uint64 // the last that was stored
	unsealed               bool
	ended                  time.Duration

	free     uint64
	measured bool
	full     bool
}

// NextWrite gives what is to go to disk now. It gives nil if there is nothing, or if the write
// before has not been reported to Written. The Write is good until then.
func (n *Node) NextWrite() *disk.Write {
	s := &n.writes
	if s.active {
		return nil
	}
	clear(s.write.Records)
	w := &s.write
	*w = disk.Write{Records: w.Records[:0]}
	s.active = n.raft.FillWrite(w)
	s.active = n.snapshots.FillWrite(w) || s.active
	if s.handedCluster != n.Cluster() {
		w.Cluster, s.handedCluster, s.active = n.Cluster(), n.Cluster(), true
	}
	// On going idle, say that the last write was whole, and how much of the log is committed.
	if !s.active && (s.unsealed || w.Commit > s.commit) && (n.closed || n.clock.Now-s.ended >= 2*n.options.Heartbeat) {
		w.Seal, s.active = true, true
	}
	if !s.active {
		return nil
	}
	n.raft.Writing()
	return w
}

// NoSpace says that the write from NextWrite met disk.ErrNoSpace. It takes the records out of it, and
// the owner then makes it again. So votes and compactions still get through on a full disk.
func (n *Node) NoSpace() {
	n.raft.TakeBack(&n.writes.write)
	n.SetFreeBytes(0)
}

// Written says that the write from NextWrite is durable, and gives the store's state after it.
func (n *Node) Written(state disk.State) {
	s := &n.writes
	s.active, s.ended, s.cluster = false, n.clock.Now, s.handedCluster
	if w := &s.write; len(w.Records) > 0 || w.Seal {
		s.commit, s.unsealed = w.Commit, !w.Seal
	}
	for _, written := range s.write.Records {
		s.free -= min(s.free, uint64(len(written)))
	}
	n.raft.Written(state)
	n.snapshots.Written(state)
	if s.measured {
		n.checkRoom()
	}
}

// SetFreeBytes takes a fresh measure of the room on the disk.
func (n *Node) SetFreeBytes(free uint64) {
	n.writes.free, n.writes.measured = free, true
	n.checkRoom()
}

// checkRoom stops proposals while there is still room for the snapshot that would free some.
func (n *Node) checkRoom() {
	s, snapshotBytes := &n.writes, n.snapshots.Current().Size
	reserve := n.options.Bounds.ReserveBytes + 2*n.options.SegmentSize + snapshotBytes + snapshotBytes/4
	if s.full {
		reserve += reserve / 8 // so that it does not flap
	}
	full := s.free < reserve
	if full == s.full {
		return
	}
	s.full = full
	n.snapshots.SetDiskFull(full)
	n.members.SetDiskFull(full)
	if full {
		n.out.Logf(effects.Warn, "the data directory's disk is nearly full (%d MiB free); proposals get busy until more than %d MiB is", s.free>>20, (reserve+reserve/8)>>20)
	} else {
		n.out.Logf(effects.Info, "the disk has room again")
	}
}
