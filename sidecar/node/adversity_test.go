package node_test

import (
	"strconv"
	"testing"
	"time"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/node"
)

func retaining(options *node.Options) { options.Retention = time.Second }

func TestAClientCannotUseTheDaemonsOwnSession(t *testing.T) {
	r := newRig(t, 3, nil)
	owner := r.nodes[1]
	own := owner.await(owner.propose(1, record.Fields{})).Index - 1
	if !owner.Ledger().IsOwn(own) {
		t.Fatalf("%d is not the daemon's session", own)
	}
	for _, m := range r.nodes {
		m.await(m.ask(1, ipc.Request{Op: ipc.OpHello, Cluster: m.Cluster().String()}))
		for seq := uint64(1); seq <= 2; seq++ {
			if reply := m.answer(m.propose(1, record.Fields{Session: own, Seq: seq})); reply.Error == nil || reply.Error.Code != ipc.SessionExpired {
				t.Errorf("seq %d: %+v", seq, reply)
			}
		}
	}
}

func TestALeaderIsElectedThoughAVoteTakesLongerToSaveThanTheTimeout(t *testing.T) {
	r := newRig(t, 3, nil)
	r.syncTime, r.nodes[0].cut = 200*time.Millisecond, true
	r.nodes[1].await(r.nodes[1].propose(1, record.Fields{}))
}

func TestALeaderHandsOverWhenItsDiskStallsOnASeal(t *testing.T) {
	r := newRig(t, 3, nil)
	leader, follower := r.nodes[0], r.nodes[1]
	leader.stallsOn = func(write *disk.Write) bool { return write.Seal }
	r.pass(time.Second)
	follower.await(follower.propose(1, record.Fields{}))
	r.until("a handover", func() bool { return follower.Raft().Leader() > leader.id })
}

func TestASnapshotCrossesALinkOnWhichAChunkTakesSeconds(t *testing.T) {
	r := newRig(t, 3, retaining)
	leader, behind := r.nodes[0], r.nodes[2]
	behind.cut = true
	var last int64
	for key := range 30_000 {
		last = leader.propose(1, record.Fields{Key: []byte(strconv.Itoa(key))})
	}
	index := leader.await(last).Index
	r.pass(15 * time.Second)
	r.bytesPerSecond, behind.cut = 200_000, false
	r.until("it has caught up", func() bool { return behind.Raft().Applied() >= index })
	if behind.Status().Counters.SnapshotsInstalled != 1 {
		t.Errorf("%+v", behind.Status().Counters)
	}
}

func TestASlowLinkIsNotFilledWithCopiesOfAProposal(t *testing.T) {
	const size = 4_000_000
	r := newRig(t, 3, nil)
	r.bytesPerSecond = 2_000_000
	r.nodes[1].await(r.nodes[1].propose(size, record.Fields{}))
	if copies := r.bulkBytes / size; copies > 4 {
		t.Errorf("%d copies were sent, where 3 are needed", copies)
	}
}

func TestAReplicaThatCannotStartDoesNotEndRetention(t *testing.T) {
	r := newRig(t, 1, retaining)
	m := r.nodes[0]
	r.until("the log has been compacted", func() bool {
		m.await(m.propose(32<<10, record.Fields{}))
		r.pass(100 * time.Millisecond)
		return m.Raft().Floor().Index > 0
	})
	if reply := m.answer(m.ask(1, ipc.Request{Op: ipc.OpSubscribe, Replica: "late"})); reply.Error == nil || reply.Error.Code != ipc.Compacted || m.Ledger().App() != "" {
		t.Errorf("%+v, and the app is %q", reply, m.Ledger().App())
	}
}

func TestSubscribersTakeTurnsAtALargeRecord(t *testing.T) {
	const subscribers, size = 30, 4 << 20
	r := newRig(t, 1, nil)
	m := r.nodes[0]
	for client := uint64(2); client < 2+subscribers; client++ {
		m.Connected(client)
		m.ask(client, ipc.Request{Op: ipc.OpSubscribe})
	}
	m.await(m.propose(size, record.Fields{}))
	if m.unread > 40<<20 {
		t.Errorf("%d bytes were built at once", m.unread)
	}
	r.until("each has been sent it", func() bool { return m.unread > subscribers*size })
}

func TestAWaiterThatLeftDuringAnOutageDoesNotTakeTheLock(t *testing.T) {
	r := newRig(t, 3, nil)
	m := r.nodes[1]
	m.cut = true
	r.pass(time.Second)
	m.Connected(2)
	m.ask(2, ipc.Request{Op: ipc.OpLock, Name: "job", Owner: "gone", TTL: time.Hour, Wait: true})
	m.step(func() { m.Disconnected(2) })
	m.cut = false
	m.await(m.ask(1, ipc.Request{Op: ipc.OpLock, Name: "job", Owner: "here", TTL: time.Hour}))
}

func TestANodeWithAFullDiskStillVotesAndCatchesUpOnceThereIsRoom(t *testing.T) {
	r := newRig(t, 3, nil)
	leader, healthy, full := r.nodes[0], r.nodes[1], r.nodes[2]
	full.disk.SetCapacity(1)
	index := leader.await(leader.propose(2<<20, record.Fields{})).Index
	r.pass(time.Second)
	leader.cut = true
	r.until("a new leader", func() bool { return healthy.Raft().Leader() > leader.id })
	if full.Raft().Durable() >= index {
		t.Fatal("the disk was not full")
	}
	full.disk.SetCapacity(1 << 30)
	r.until("it has caught up", func() bool { return full.Raft().Durable() > index })
}

func TestAnIdleReplicaIsAskedForASnapshotAsSoonAsOneIsDue(t *testing.T) {
	r := newRig(t, 1, nil)
	m := r.nodes[0]
	m.await(m.ask(1, ipc.Request{Op: ipc.OpSubscribe, Replica: "app"}))
	m.ask(1, ipc.Request{Op: ipc.OpApplied, Index: m.Raft().Applied()})
	r.pass(10 * time.Second)
	m.await(m.propose(100<<10, record.Fields{}))
	if notices := m.Status().Notices; len(notices) > 0 {
		t.Error(notices)
	}
}

func TestASessionThatWasNeverOpenedIsRefusedWithoutWaitingForTheTimeout(t *testing.T) {
	m := newRig(t, 3, nil).nodes[1]
	m.await(m.ask(1, ipc.Request{Op: ipc.OpHello, Cluster: m.Cluster().String()}))
	if reply := m.answer(m.propose(1, record.Fields{Session: 1 << 40, Seq: 1})); reply.Error == nil || reply.Error.Code != ipc.SessionExpired {
		t.Errorf("%+v", reply)
	}
}

func TestARequestWhoseSessionExpiredInsideASnapshotIsUnknownAndNotSentAgain(t *testing.T) {
	r := newRig(t, 3, func(options *node.Options) { options.Retention, options.Bounds.SessionTTL = time.Second, 2*time.Second })
	leader, behind := r.nodes[0], r.nodes[2]
	behind.await(behind.propose(1, record.Fields{}))
	before := leader.Ledger().LastCommand()
	request := behind.propose(1, record.Fields{})
	behind.cut = true // the request is on its way already
	r.until("it is applied", func() bool { return leader.Ledger().LastCommand() > before })
	r.pass(15 * time.Second)
	behind.cut = false
	if reply := behind.answer(request); reply.Error == nil || reply.Error.Code != ipc.SessionExpired || reply.Error.NotApplied {
		t.Errorf("%+v", reply)
	}
}

func TestAWaiterWhoseTurnPassedInsideASnapshotQueuesAgain(t *testing.T) {
	r := newRig(t, 3, retaining)
	leader, behind := r.nodes[0], r.nodes[2]
	leader.await(leader.ask(1, ipc.Request{Op: ipc.OpLock, Name: "job", Owner: "first", TTL: time.Second}))
	request := behind.ask(1, ipc.Request{Op: ipc.OpLock, Name: "job", Owner: "second", TTL: time.Second, Wait: true})
	r.pass(100 * time.Millisecond)
	behind.cut = true
	r.pass(15 * time.Second)
	behind.cut = false
	behind.await(request)
	if behind.Status().Counters.SnapshotsInstalled != 1 {
		t.Errorf("%+v", behind.Status().Counters)
	}
}

func TestANewLeaderHearsFromTheMembersBeforeItRefusesAChange(t *testing.T) {
	r := newRig(t, 3, nil)
	old, next, slow := r.nodes[0], r.nodes[1], r.nodes[2]
	slow.cut = true
	old.await(old.ask(1, ipc.Request{Op: ipc.OpTransfer, Node: "2"}))
	request := next.ask(1, ipc.Request{Op: ipc.OpVoters, Nodes: []string{"3"}})
	r.pass(200 * time.Millisecond)
	slow.cut = false
	next.await(request)
}

func TestAClaimTakesAKeyOnceAndDeliversNothing(t *testing.T) {
	r := newRig(t, 3, nil)
	claim := func(m *member) ipc.Message {
		return m.await(m.ask(1, ipc.Request{Op: ipc.OpClaim, Proposal: record.Fields{Key: []byte("k")}}))
	}
	first, second := claim(r.nodes[1]), claim(r.nodes[2])
	if first.Duplicate || !second.Duplicate || second.Index != first.Index || r.nodes[2].Ledger().LastCommand() != 0 {
		t.Errorf("%+v, then %+v", first, second)
	}
}
