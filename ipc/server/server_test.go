package server

import (
	"encoding/hex"
	"encoding/json"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"raftsidecar/ipc"
)

var read = ipc.Request{Op: ipc.OpRead, ID: 9}

func TestRequestsArriveInOrderHoweverTheBytesAreCut(t *testing.T) {
	for _, readBytes := range []int{0, 48 << 20} {
		p, random := start(t, func(l *limits) { l.readBytes = readBytes }).greet(), rand.New(rand.NewPCG(1, 2))
		var stream []byte
		var want []uint64
		for id := range int64(2000) {
			size := random.IntN(100)
			if id%20 == 0 {
				size = classBytes(random.IntN(8)) - random.IntN(60)
			}
			frame, bodyBytes := proposeFrame(id, size)
			stream, want = append(stream, frame...), append(want, bodyBytes)
		}
		go func() {
			for len(stream) > 0 {
				stream = stream[must(p.Write(stream[:min(len(stream), 1+random.IntN(1<<random.IntN(18)))])):]
			}
		}()
		for id, bodyBytes := range want {
			if m := p.receive(); m.ID != int64(id) || m.Index != bodyBytes {
				t.Fatalf("request %d got %+v, %v", id, m, m.Error)
			}
		}
	}
}

func TestEachInvalidVectorCostsOnlyItsClientAnError(t *testing.T) {
	var vectors struct {
		Invalid []struct {
			Hex  string
			ID   *int64
			Code ipc.Code
		} `json:"invalid_requests"`
	}
	must(0, json.Unmarshal(must(os.ReadFile("../../tests/vectors/protocol.json")), &vectors))
	h := start(t, nil)
	bystander := h.greet()
	for _, v := range vectors.Invalid {
		p := h.greet()
		must(p.Write(must(hex.DecodeString(v.Hex))))
		if v.ID == nil {
			p.expectClosed(v.Code)
		} else if m := p.receive(); m.ID != *v.ID || m.Error.Code != v.Code {
			t.Errorf("%s got %+v", v.Hex, m.Error)
		} else {
			p.expect(read, "")
		}
		bystander.expect(read, "")
	}
	eventually(t, "all are counted", h.holds(func() bool { return len(h.rejected) == len(vectors.Invalid) && len(h.rejected) > 0 }))
}

func TestHelloComesFirstAndOnce(t *testing.T) {
	p := start(t, nil).dial()
	p.expect(read, ipc.BadRequest)
	p.expect(ipc.Request{Op: ipc.OpHello, Version: 2}, ipc.UnsupportedVersion)
	p.expect(read, ipc.BadRequest)
	p.expect(ipc.Request{Op: ipc.OpHello, Version: 1}, "")
	p.expect(ipc.Request{Op: ipc.OpHello, Version: 1}, ipc.BadRequest)
	p.expect(read, "")
}

func TestOperatorRequestsGoByPeerCredentials(t *testing.T) {
	owner := start(t, nil).greet()
	stranger := start(t, func(l *limits) { l.operators = []int{os.Geteuid() + 1} }).greet()
	for _, op := range []ipc.Op{ipc.OpInit, ipc.OpTransfer, ipc.OpVoters, ipc.OpRemove, ipc.OpSnapshot, ipc.OpBackup} {
		owner.expect(ipc.Request{Op: op, Nodes: []string{"a"}}, "")
		stranger.expect(ipc.Request{Op: op, Nodes: []string{"a"}}, ipc.Forbidden)
	}
	stranger.expect(ipc.Request{Op: ipc.OpStatus}, "")
}

func TestTheLargestFrameIsTakenAndALargerOneExplained(t *testing.T) {
	p := start(t, nil).greet()
	frame, _ := proposeFrame(1, ipc.MaxFrameBytes-1000)
	frame, bodyBytes := proposeFrame(1, ipc.MaxFrameBytes-1000+ipc.MaxFrameBytes+ipc.LengthBytes-len(frame))
	if must(p.Write(frame)); ipc.FrameLength(frame) != ipc.MaxFrameBytes || p.receive().Index != bodyBytes {
		t.Fatal("the largest frame was not taken")
	}
	frame[3]++
	must(p.Write(frame[:ipc.LengthBytes]))
	p.expectClosed(ipc.TooLarge)
}

func TestConnectionsOverTheLimitAreToldSo(t *testing.T) {
	h := start(t, func(l *limits) { l.connections, l.refusals = 2, 1 })
	first, second := h.greet(), h.greet()
	for range 5 {
		h.dial().expectClosed(ipc.Busy)
	}
	_ = first.Close()
	eventually(t, "there is room", h.holds(func() bool { return len(h.open) == 1 }))
	h.greet().expect(read, "")
	second.expect(read, "")
	h.conn(3)
}

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestIdleConnectionsAndDeclaredLengthsCostLittle(t *testing.T) {
	h := start(t, nil)
	before := liveBytes()
	var peers []peer
	for range 1000 {
		peers = append(peers, h.greet())
	}
	eventually(t, "idle connections are small", func() bool { return liveBytes()-before < 4<<20 })
	for _, p := range peers {
		must(p.Write([]byte{0, 0xff, 0xff, 0xff, 0x81}))
	}
	h.greet().expect(read, "")
	eventually(t, "lengths cost no budget", h.holds(func() bool { return h.budget.used == 0 }))
	if grown := liveBytes() - before; grown > 32<<20 {
		t.Errorf("1,000 declared lengths of 16 MiB cost %d bytes", grown)
	}
}

func TestAHalfSentFrameHasADeadlineAndAnIdleConnectionNone(t *testing.T) {
	h := start(t, func(l *limits) { l.frameTime, l.contendedFrameTime = 100*time.Millisecond, 40*time.Millisecond })
	idle, slow := h.greet(), h.greet()
	frame, _ := proposeFrame(1, 100_000)
	go func() {
		for nth := range frame {
			if _, err := slow.Write(frame[nth : nth+1]); err != nil {
				return
			}
			time.Sleep(time.Millisecond)
		}
	}()
	slow.expectClosed(ipc.Timeout)
	_ = slow.Close()
	idle.expect(read, "")
}

func TestLargeFramesNeverDeadlockOverTheBudget(t *testing.T) {
	h := start(t, func(l *limits) { l.readBytes, l.contendedFrameTime = 1<<20, patience })
	frame, bodyBytes := proposeFrame(1, 2<<20)
	var group sync.WaitGroup
	for range 20 {
		p := h.greet()
		group.Go(func() {
			for range 2 {
				if must(p.Write(frame)); p.receive().Index != bodyBytes || !h.holds(func() bool { return h.budget.used <= 1<<20 })() {
					t.Error("a frame was damaged, or the budget passed")
				}
			}
		})
	}
	group.Wait()
}

// stall fills the budget and its overdraft with frames that are never finished.
func stall(h *harness, count int) (peers []peer) {
	frame, _ := proposeFrame(1, 2<<20)
	for range count {
		p := h.greet()
		go func() { _, _ = p.Write(frame[:1<<20]) }()
		peers = append(peers, p)
	}
	return peers
}

func TestHalfSendersDoNotStarveSmallRequests(t *testing.T) {
	h := start(t, func(l *limits) { l.readBytes, l.contendedFrameTime = 1<<20, patience })
	stall(h, 10)
	eventually(t, "the budget is spent", h.holds(func() bool { return h.budget.overdrawn && len(h.budget.waiting) >= 8 }))
	p := h.greet()
	frame, bodyBytes := proposeFrame(1, 16_000)
	if must(p.Write(frame)); p.receive().Index != bodyBytes {
		t.Error("the request was damaged")
	}
}

func TestAHalfSenderGivesWayToAFrameThatNeedsItsMemory(t *testing.T) {
	h := start(t, func(l *limits) { l.readBytes, l.contendedFrameTime = 0, 100*time.Millisecond })
	slow := stall(h, 1)[0]
	eventually(t, "it has the overdraft", h.holds(func() bool { return h.budget.overdrawn }))
	p := h.greet()
	frame, bodyBytes := proposeFrame(1, 1<<20)
	if must(p.Write(frame)); p.receive().Index != bodyBytes {
		t.Error("the request was damaged")
	}
	slow.expectClosed(ipc.Busy)
}

func TestAClientThatDoesNotReadIsNotRead(t *testing.T) {
	h := start(t, func(l *limits) { l.replyBytes = 1 << 20 })
	p := h.greet()
	p.send(ipc.Request{Op: ipc.OpBackup, ID: 1, Offset: 3 << 20})
	eventually(t, "it has a backlog", func() bool { return h.backlog.Load() > 1<<20 })
	p.send(read)
	other := h.greet()
	for range 100 {
		other.expect(read, "")
	}
	if !h.holds(func() bool { return h.requests == 103 })() {
		t.Error("a request was read behind the backlog")
	}
	if p.receive().ID != 1 || p.receive().ID != read.ID {
		t.Error("the replies are wrong")
	}
	eventually(t, "the handler hears of it", h.holds(func() bool { return h.drained > 0 }))
}

func TestASubscriberIsStillReadBehindALargeEvent(t *testing.T) {
	h := start(t, func(l *limits) { l.replyBytes = 1 << 20 })
	p := h.greet()
	p.expect(ipc.Request{Op: ipc.OpSubscribe}, "")
	h.conn(1).Send(bulk(1, 3<<20))
	for sent := range 3 {
		p.send(read)
		eventually(t, "it is read", h.holds(func() bool { return h.requests == 3+sent }))
	}
}

func TestTheMostBackedUpConnectionIsDropped(t *testing.T) {
	h := start(t, func(l *limits) { l.backlogBytes = 8 << 20 })
	worst, other := h.greet(), h.greet()
	first, second := h.conn(1), h.conn(2)
	if first.Send(bulk(1, 7<<20)); first.closing() {
		t.Fatal("it was dropped within the limit")
	}
	second.Send(bulk(2, 4<<20))
	<-first.Done()
	eventually(t, "its backlog is freed", func() bool { return first.outbox.Backlog() == 0 })
	if got, _ := io.Copy(io.Discard, worst); got >= 7<<20 || len(other.receive().Data) != 4<<20 {
		t.Errorf("the worst still got %d bytes, or the other lost some", got)
	}
}

func TestCloseDeliversWhatWasSentAndNothingLater(t *testing.T) {
	h := start(t, nil)
	p := h.greet()
	c := h.conn(1)
	c.Send(slices.Concat(bulk(1, 3<<20), closedEvent(ipc.Errorf(ipc.WrongCluster, "no"))))
	c.Close()
	c.Send(bulk(2, 1))
	// A client that only reads after its write must still get there.
	frame, _ := proposeFrame(3, 2<<20)
	if must(p.Write(frame)); len(p.receive().Data) != 3<<20 {
		t.Error("the backlog was cut")
	}
	p.expectClosed(ipc.WrongCluster)
}

func TestTheServerClosesThoughAClientNeverReads(t *testing.T) {
	h := start(t, func(l *limits) { l.drainTime = 50 * time.Millisecond })
	h.greet()
	h.conn(1).Send(bulk(1, 3<<20))
	h.Close()
	if _, err := os.Stat(h.path); !os.IsNotExist(err) || len(h.open) > 0 {
		t.Errorf("the socket gives %v, and %d connections are open", err, len(h.open))
	}
}

func TestAClientThatDiesBehindABacklogIsClosed(t *testing.T) {
	h := start(t, func(l *limits) { l.replyBytes = 1 << 20 })
	p := h.greet()
	p.send(ipc.Request{Op: ipc.OpBackup, Offset: 3 << 20})
	eventually(t, "it has a backlog", func() bool { return h.backlog.Load() > 1<<20 })
	_ = p.Close()
	eventually(t, "it is closed", h.holds(func() bool { return len(h.open) == 0 }))
}
