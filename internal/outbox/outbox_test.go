package outbox

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pair(t *testing.T) (o *Outbox, far net.Conn, drained chan struct{}) {
	var ends [2]net.Conn
	for nth, fd := range must(syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)) {
		file := os.NewFile(uintptr(fd), "")
		ends[nth] = must(net.FileConn(file))
		_ = file.Close()
		_ = ends[nth].SetDeadline(time.Now().Add(time.Minute))
		t.Cleanup(func() { _ = ends[nth].Close() })
	}
	drained = make(chan struct{}, 1<<16)
	return must(New(ends[0].(Socket), func() { drained <- struct{}{} })), ends[1], drained
}

func TestBytesArriveInOrderThoughTheCallerReusesItsBuffer(t *testing.T) {
	o, far, _ := pair(t)
	source := rand.NewChaCha8([32]byte{})
	random, buffer := rand.New(source), make([]byte, 1<<18)
	var want []byte
	got := make(chan []byte)
	for round := range 400 {
		data := buffer[:random.IntN(1<<random.IntN(19))]
		_, _ = source.Read(data)
		want = append(want, data...)
		if backlog := o.Send(data); round == 200 {
			if backlog == 0 {
				t.Fatal("the test never made a backlog")
			}
			go func() { got <- must(io.ReadAll(far)) }()
		}
	}
	o.CloseWhenDrained()
	o.Send([]byte("too late"))
	if !bytes.Equal(<-got, want) {
		t.Error("the bytes differ")
	}
}

func TestConcurrentSendsStayWhole(t *testing.T) {
	o, far, _ := pair(t)
	const size, senders, each = 50_000, 4, 40
	var group sync.WaitGroup
	for sender := range byte(senders) {
		group.Go(func() {
			for range each {
				o.Send(bytes.Repeat([]byte{sender}, size))
			}
		})
	}
	message := make([]byte, size)
	for range senders * each {
		if must(io.ReadFull(far, message)); bytes.Count(message, message[:1]) != size {
			t.Fatal("two messages were mixed")
		}
	}
	group.Wait()
}

func TestDrainedComesOnceTheBacklogHasGone(t *testing.T) {
	o, far, drained := pair(t)
	if o.Send(make([]byte, 4<<20)) == 0 || len(drained) > 0 {
		t.Fatal("there is no backlog")
	}
	must(io.CopyN(io.Discard, far, 4<<20))
	if <-drained; o.Backlog() != 0 || o.Failed() {
		t.Errorf("the backlog is %d, and failed is %v", o.Backlog(), o.Failed())
	}
}

func TestAFailedWriteDropsTheBacklogAndClosesTheSocket(t *testing.T) {
	o, far, drained := pair(t)
	o.Send(make([]byte, 4<<20))
	_ = far.Close()
	if <-drained; !o.Failed() || o.Send([]byte("more")) != 0 || o.socket.Close() == nil {
		t.Error("the outbox went on")
	}
}

func TestASendThatFitsAllocatesNothing(t *testing.T) {
	o, far, drained := pair(t)
	data := make([]byte, 100)
	if allocations := testing.AllocsPerRun(100, func() { o.Send(data); must(far.Read(data)) }); allocations > 0 || len(drained) > 0 {
		t.Errorf("it allocated %v times, and left %d sends to a goroutine", allocations, len(drained))
	}
}
