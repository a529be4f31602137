// Package effects gathers what the pure code wants done, in reused buffers, until the node is
// flushed. So a batch of events costs one write for each socket. It is pure.
package effects

import (
	"encoding/binary"
	"fmt"
	"time"

	"raftsidecar/consensus"
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/sidecar/wire"
)

// Level says how much a log line matters.
type Level uint8

// The levels.
const (
	Debug Level = iota
	Info
	Warn
)

// Host carries out effects. Its methods never wait, never call the node, and copy what they keep.
type Host interface {
	// SendPeer takes frames, each a 4-byte big-endian length and a payload. They may be lost.
	SendPeer(to quorum.ID, bulk bool, frames []byte)
	// SendClient returns the bytes that the client's socket has not taken yet. If there are any, the
	// host calls Drained once they have gone.
	SendClient(client uint64, frames []byte) (backlog int)
	// CloseClient closes the connection after what was sent to it.
	CloseClient(client uint64)
	// Run starts a job, whose result goes to JobDone. The job's Data is the host's to keep.
	Run(job disk.Job)
	// ClusterChanged says that the node's cluster is now durable, or that its members have changed.
	ClusterChanged(cluster quorum.ClusterID, members []quorum.Member)
	// ObserveCommit takes the time from a proposal to its answer, for a sample of them.
	ObserveCommit(latency time.Duration)
	Log(level Level, message string)
}

// Buffer holds effects until Flush.
type Buffer struct {
	Host Host

	clients      map[uint64]*client
	dirtyClients []*client
	peers        []peerOutput
	spare        [][]byte

	tickets uint64
	jobs    map[uint64]func(disk.Result)

	Counters Counters
}

type peerOutput struct {
	to     quorum.ID
	bulk   bool
	frames []byte
}

// New makes an empty Buffer.
func New(host Host) *Buffer {
	b := &Buffer{Host: host, clients: map[uint64]*client{}, jobs: map[uint64]func(disk.Result){}}
	b.Counters.Refusals = Refusals{}
	return b
}

// Logf logs a line. Text that users chose goes in with %q.
func (b *Buffer) Logf(level Level, format string, args ...any) {
	b.Host.Log(level, fmt.Sprintf(format, args...))
}

// Run starts a disk job, and calls done with its result.
func (b *Buffer) Run(job disk.Job, done func(disk.Result)) {
	b.tickets++
	job.Ticket, b.jobs[b.tickets] = b.tickets, done
	b.Host.Run(job)
}

// JobDone takes the result of a job.
func (b *Buffer) JobDone(result disk.Result) {
	if done := b.jobs[result.Ticket]; done != nil {
		delete(b.jobs, result.Ticket)
		for _, read := range result.Records {
			b.Counters.LogBytesRead += uint64(len(read))
		}
		done(result)
	}
}

// SendRaft queues one of Raft's messages.
func (b *Buffer) SendRaft(message *consensus.Message) {
	out, start := b.beginFrame(message.To, message.Kind.Bulk())
	out.endFrame(start, message.Encode(out.frames))
}

// SendForward queues a proposal for the leader.
func (b *Buffer) SendForward(to quorum.ID, forward wire.Forward) {
	out, start := b.beginFrame(to, true)
	out.endFrame(start, forward.Encode(out.frames))
}

// Send queues any other message.
func (b *Buffer) Send(to quorum.ID, message wire.Message) {
	_, bulk := message.(wire.Chunk)
	out, start := b.beginFrame(to, bulk)
	out.endFrame(start, wire.Encode(out.frames, message))
}

func (b *Buffer) beginFrame(to quorum.ID, bulk bool) (out *peerOutput, start int) {
	for i := range b.peers {
		if b.peers[i].to == to && b.peers[i].bulk == bulk {
			out = &b.peers[i]
		}
	}
	if out == nil {
		b.peers = append(b.peers, peerOutput{to, bulk, b.takeSpare()})
		out = &b.peers[len(b.peers)-1]
	}
	start = len(out.frames)
	out.frames = append(out.frames, 0, 0, 0, 0)
	return out, start
}

func (out *peerOutput) endFrame(start int, frames []byte) {
	binary.BigEndian.PutUint32(frames[start:], uint32(len(frames)-start-4))
	out.frames = frames
}

// FlushPeers hands the host what is queued for peers.
func (b *Buffer) FlushPeers() {
	for i, out := range b.peers {
		b.Host.SendPeer(out.to, out.bulk, out.frames)
		b.giveSpare(out.frames)
		b.peers[i].frames = nil
	}
	b.peers = b.peers[:0]
}

func (b *Buffer) takeSpare() []byte {
	last := len(b.spare) - 1
	if last < 0 {
		return nil
	}
	buffer := b.spare[last]
	b.spare[last], b.spare = nil, b.spare[:last]
	return buffer
}

// giveSpare keeps a few large buffers and many small ones, which suits both one busy connection
// and many quiet ones.
func (b *Buffer) giveSpare(buffer []byte) {
	if cap(buffer) <= 4<<10 || cap(buffer) <= 3<<20 && len(b.spare) < 6 {
		b.spare = append(b.spare, buffer[:0])
	}
}
