package faults

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
	"raftsidecar/tests/cluster"
)

// flood is a crowd of clients that send as fast as their sockets take it, and wait for no reply.
type flood struct {
	t       *testing.T
	clients sync.WaitGroup

	mu           sync.Mutex
	acknowledged map[uint64][]byte // commands, by index
	answers      map[ipc.Code]int  // "" is success
	longestWrite time.Duration
}

func newFlood(t *testing.T) *flood {
	return &flood{t: t, acknowledged: map[uint64][]byte{}, answers: map[ipc.Code]int{}}
}

func (f *flood) connect(n *cluster.Node) net.Conn {
	conn, err := net.Dial("unix", n.Socket)
	cluster.Must(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	// A small buffer, since all that the kernel holds has to be worked off afterwards.
	cluster.Must(f.t, conn.(*net.UnixConn).SetWriteBuffer(16<<10))
	_, _ = conn.Write(ipc.AppendRequest(nil, &ipc.Request{Op: ipc.OpHello, Version: ipc.Version}))
	return conn
}

// blob is a msgpack value of that size that no other number gives.
func blob(number, size int) []byte {
	command := binary.BigEndian.AppendUint32([]byte{0xc6}, uint32(size-5))
	return append(binary.BigEndian.AppendUint32(command, uint32(number)), make([]byte, size-9)...)
}

func proposalOf(command []byte) ipc.Request {
	return ipc.Request{Op: ipc.OpPropose, Proposal: record.Fields{Count: 1, Body: ipc.AppendCommand(nil, command)}}
}

// send makes requests until next gives none, and takes every reply. Any proposals are of command.
func (f *flood) send(conn net.Conn, command []byte, next func() (ipc.Request, bool)) {
	var sent, answered atomic.Int64
	var ended atomic.Bool
	go func() { defer ended.Store(true); f.takeReplies(conn, command, &answered) }()
	f.clients.Go(func() {
		var frames []byte
		var longest time.Duration
		for more := true; more && !ended.Load(); {
			for frames = frames[:0]; more && len(frames) < 8<<10; {
				var request ipc.Request
				if request, more = next(); more {
					request.ID, request.Timeout = sent.Add(1), 2*cluster.Patience
					frames = ipc.AppendRequest(frames, &request)
				}
			}
			began := time.Now()
			_, _ = conn.Write(frames) // a failure shows as missing replies
			longest = max(longest, time.Since(began))
		}
		for deadline := time.Now().Add(2 * cluster.Patience); answered.Load() < sent.Load(); time.Sleep(50 * time.Millisecond) {
			if ended.Load() || time.Now().After(deadline) {
				f.t.Errorf("a client got %d answers to %d requests", answered.Load(), sent.Load())
				break
			}
		}
		_ = conn.Close()
		f.mu.Lock()
		defer f.mu.Unlock()
		f.longestWrite = max(f.longestWrite, longest)
	})
}

func readMessage(input *bufio.Reader, frame *bytes.Buffer, message *ipc.Message) error {
	length, err := input.Peek(ipc.LengthBytes)
	if err != nil {
		return err
	}
	frame.Reset()
	if _, err := io.CopyN(frame, input, ipc.LengthBytes+ipc.FrameLength(length)); err != nil {
		return err
	}
	return ipc.DecodeMessage(frame.Bytes()[ipc.LengthBytes:], message)
}

func (f *flood) takeReplies(conn net.Conn, command []byte, answered *atomic.Int64) {
	var frame bytes.Buffer
	var message ipc.Message
	for input := bufio.NewReader(conn); readMessage(input, &frame, &message) == nil; {
		if message.ID <= 0 {
			continue
		}
		f.mu.Lock()
		switch {
		case message.Error != nil:
			f.answers[message.Error.Code]++
		case command != nil && f.acknowledged[message.Index] != nil:
			f.answers["an index given twice"]++
		case command != nil:
			f.acknowledged[message.Index] = command
			fallthrough
		default:
			f.answers[""]++
		}
		f.mu.Unlock()
		answered.Add(1)
	}
}

// finish waits for every reply, and demands that each failure is one of the given refusals.
func (f *flood) finish(what string, refusals ...ipc.Code) (answers map[ipc.Code]int) {
	f.clients.Wait()
	answers, f.answers = f.answers, map[ipc.Code]int{}
	summary := fmt.Sprint(answers[""], " taken")
	for code, count := range answers {
		if code != "" {
			summary += fmt.Sprintf(", %d %s", count, code)
		}
		if code != "" && !slices.Contains(refusals, code) {
			f.t.Errorf("%s: %d requests ended in %s", what, count, code)
		}
	}
	f.t.Logf("%s: %s", what, summary)
	return answers
}

// tally gives what a replica must have made of the floods, if it applied exactly what was acknowledged.
func (f *flood) tally() cluster.Tally {
	state := cluster.State{}
	for _, index := range slices.Sorted(maps.Keys(f.acknowledged)) {
		cluster.Must(f.t, state.Apply(index, f.acknowledged[index]))
	}
	return state[0]
}

// misbehave writes the bytes again and again, or once, and never reads.
func (f *flood) misbehave(ctx context.Context, conn net.Conn, data []byte, again bool) {
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	go func() {
		for _, err := conn.Write(data); err == nil && again; {
			_, err = conn.Write(data)
		}
	}()
}
