package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"raftsidecar/internal/nettest"
	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
	"raftsidecar/tests/cluster"
)

const smallDiskBytes = 48 << 20

// startOnSmallDisks gives each daemon a tmpfs in a mount namespace that ends with it.
func startOnSmallDisks(t *testing.T) *cluster.Cluster {
	unshare := []string{"unshare", "--map-root-user", "--mount"}
	if output, err := exec.Command(unshare[0], append(unshare[1:], "true")...).CombinedOutput(); err != nil {
		t.Skipf("this system does not allow user and mount namespaces: %v: %s", err, output)
	}
	c := cluster.New(t, 3, cluster.Options{Settings: smallLog()})
	for _, n := range c.Nodes {
		script := fmt.Sprintf(`mount --mkdir -t tmpfs -o size=%d,mode=0700 disk "$0" && exec "$@"`, smallDiskBytes)
		n.Prefix = append(unshare, "sh", "-c", script, n.DataDir)
	}
	c.Start(c.Nodes...)
	return c
}

// fill leaves not one byte, and gives the way to make room again.
func fill(t *testing.T, n *cluster.Node) (empty func()) {
	path := filepath.Join(fmt.Sprintf("/proc/%d/root", n.PID()), n.DataDir, "filler")
	if err := os.WriteFile(path, make([]byte, smallDiskBytes), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the disk did not fill: %v", err)
	}
	n.AwaitLog("disk is nearly full")
	return func() { cluster.Must(t, os.Remove(path)) }
}

func TestFullDisksRefuseWritesUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	c := startOnSmallDisks(t)
	load := c.StartLoad(cluster.LoadOptions{CommandBytes: 4000}, c.Nodes...)
	load.Progress()
	var empties []func()
	for _, n := range c.Nodes {
		empties = append(empties, fill(t, n))
	}
	for _, n := range c.Nodes {
		_, err := n.Dial().Propose(c.Context(), text("refused"))
		if client.Code(err) != ipc.Busy || !client.NotApplied(err) {
			t.Fatalf("a write on the full disk of %s gave %v", n, err)
		}
	}
	for _, empty := range empties {
		empty()
	}
	load.Progress()
	load.Verify()
	if refused := c.Nodes[0].Replay()[0].Count; refused != 0 {
		t.Fatalf("%d refused writes were applied", refused)
	}
}

func TestAFollowerWithAFullDiskHoldsNobodyUpAndCatchesUp(t *testing.T) {
	t.Parallel()
	c := startOnSmallDisks(t)
	follower := c.Follower()
	empty := fill(t, follower)
	load := c.StartLoad(cluster.LoadOptions{CommandBytes: 4000}, c.Except(follower)...)
	follower.Await("its log to run out of room", notices("a write to this node's disk"))
	load.Progress()
	empty()
	load.Verify()
	index := write(t, follower, "room again")
	c.Leader().Await("the follower's disk to catch up", func(status ipc.Status) bool {
		return status.Members[0].Match >= index && status.Members[1].Match >= index && status.Members[2].Match >= index
	})
}

// tamper has strace change what some system calls do in a running daemon, until undo.
func tamper(t *testing.T, n *cluster.Node, calls, effect string) (undo func()) {
	var said nettest.Log
	strace := exec.Command("strace", "-f", "-p", fmt.Sprint(n.PID()), "-o", os.DevNull, "-e", "trace="+calls, "-e", "inject="+calls+":"+effect)
	strace.Stderr = &said
	cluster.Must(t, strace.Start())
	undo = sync.OnceFunc(func() { _ = strace.Process.Kill(); _ = strace.Wait() })
	t.Cleanup(undo)
	cluster.Await(t, "strace to attach", func() bool { return strings.Contains(said.String(), "\n") })
	if strings.Contains(said.String(), "not permitted") {
		t.Skipf("this system does not allow tracing: %s", &said)
	}
	if !strings.Contains(said.String(), "attached") {
		t.Fatal(said.String())
	}
	return undo
}

func TestAFailedWriteOrSyncStopsTheNode(t *testing.T) {
	t.Parallel()
	for _, call := range []string{"pwrite64", "fdatasync"} {
		t.Run(call, func(t *testing.T) {
			c := cluster.Start(t, 1, cluster.Options{})
			n := c.Nodes[0]
			acknowledged := write(t, n, "before")
			connection := n.Dial()
			// Only the first call of each thread fails, so a node that tried again would soon succeed.
			tamper(t, n, call, "error=EIO:when=1")
			if result, err := connection.Propose(c.Context(), text("doomed")); err == nil {
				t.Fatalf("a command was acknowledged at %d after a failed %s", result.Index, call)
			}
			if code := n.AwaitExit(); code <= 0 || !strings.Contains(n.Log(), "input/output error") {
				t.Fatalf("it exited with %d, and should have named the error", code)
			}
			n.Start()
			if after := write(t, n, "after"); after <= acknowledged || n.Replay().Count() < 2 {
				t.Fatal("the command from before the failure is lost")
			}
		})
	}
}

func TestWritesGoOnWhileTheLeadersDiskStalls(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{})
	load := c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
	load.Progress()
	stalled := c.Leader()
	undo := tamper(t, stalled, "fdatasync,fsync", "delay_enter=600s")
	stalled.Await("the stall to be noticed, and a handover", func(status ipc.Status) bool {
		return notices("a write to this node's disk")(status) && status.Role != ipc.Leader
	})
	load.Progress(c.Except(stalled)...)
	undo()
	load.Verify()
}

func TestNothingIsAcknowledgedUntilAMajorityHasSyncedIt(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{Settings: cluster.Settings{"raft.election_timeout": calm}})
	leader := c.Leader()
	session := leader.Session()
	_, err := session.Propose(c.Context(), text("before"))
	cluster.Must(t, err)
	// Each pair of stalled disks leaves one copy, be it the leader's or a follower's.
	for _, healthy := range []*cluster.Node{leader, c.Follower()} {
		var undos []func()
		for _, n := range c.Except(healthy) {
			undos = append(undos, tamper(t, n, "fdatasync,fsync", "delay_enter=600s"))
		}
		if result, err := session.Propose(within(t, time.Second), text("on one disk")); err == nil {
			t.Fatalf("index %d was acknowledged while only %s could sync", result.Index, healthy)
		}
		for _, undo := range undos {
			undo()
		}
		cluster.Must(t, session.Flush(c.Context()))
	}
}

// A vote takes several syncs on the candidate, and then on the voter.
func TestALeaderIsElectedThoughAVoteTakesLongerThanTheTimeout(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{})
	leader := c.Leader()
	write(t, leader, "before")
	for _, n := range c.Except(leader) {
		tamper(t, n, "fdatasync,fsync", "delay_enter=200ms")
	}
	leader.Kill()
	write(t, c.Running()[0], "after")
}

func TestAFollowerCatchesUpThoughWritesOutrunItsSnapshot(t *testing.T) {
	t.Parallel()
	settings := smallLog()
	settings["raft.election_timeout"] = calm
	c := cluster.Start(t, 3, cluster.Options{Settings: settings})
	leader, behind := c.Leader(), c.Follower()
	behind.Kill()
	missing := write(t, leader, "missed")
	replica := leader.StartReplica(cluster.ReplicaOptions{SnapshotBytes: 4 << 20})
	load := c.StartLoad(cluster.LoadOptions{CommandBytes: 1000}, leader)
	operator := leader.Dial()
	// Each step writes more than is kept under a snapshot, and compacts.
	outrun := func() ipc.Status {
		goal := leader.Status().Commit + 200
		replica.Await(goal)
		_, err := operator.Snapshot(c.Context())
		cluster.Must(t, err)
		return leader.Status()
	}
	cluster.Await(t, "compaction", func() bool { return outrun().FirstIndex > missing })

	undo := tamper(t, leader, "pread64", "delay_enter=1s") // for each piece of the snapshot
	behind.Start()
	cluster.Await(t, "the transfer to begin", func() bool {
		drafts, _ := filepath.Glob(filepath.Join(behind.DataDir, "snapshot-*"))
		return len(drafts) > 0
	})
	for range 3 {
		outrun()
	}
	undo()
	_, err := behind.Dial().Wait(c.Context(), leader.Status().Commit, client.WaitOptions{})
	cluster.Must(t, err)
	if installed := behind.Status().Counters.SnapshotsInstalled; installed != 1 {
		t.Fatalf("it needed %d snapshots, so the leader did not keep the log for it", installed)
	}
	load.Verify(replica, behind.StartReplica(cluster.ReplicaOptions{}))
}
