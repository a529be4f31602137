package cluster

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math/rand/v2"
)

// State is the model state machine: for each writer of a Load, a digest of its commands and their
// indexes. All other commands count as writer 0's.
type State map[uint64]Tally

// Tally is a digest of a sequence of commands.
type Tally struct{ Count, Hash uint64 }

// Equal reports whether the same commands, at the same indexes, made both states.
func (s State) Equal(other State) bool { return maps.Equal(s, other) }

// Count gives the number of commands that made the state.
func (s State) Count() (count uint64) {
	for _, tally := range s {
		count += tally.Count
	}
	return count
}

// Apply adds a command. It fails if a Load's command is not the next of its writer.
func (s State) Apply(index uint64, command []byte) error {
	writer, number := parseCommand(command)
	tally := s[writer]
	if writer != 0 && number != tally.Count+1 {
		return fmt.Errorf("index %d holds command %d of writer %x, after its command %d", index, number, writer, tally.Count)
	}
	s[writer] = tally.with(index, command)
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (t Tally) with(index uint64, command []byte) Tally {
	const prime = 1099511628211
	return Tally{t.Count + 1, ((t.Hash^index)*prime ^ uint64(crc32.Checksum(command, castagnoli))) * prime}
}

// A Load's command is a msgpack bin 32 that holds: "load" | writer u64 | number u64 | padding.
const (
	markAt, writerAt, numberAt = 5, 9, 17
	minCommandBytes            = 25
	mark                       = "load"
)

func newCommand(writer uint64, size int) []byte {
	size = max(size, minCommandBytes)
	command := binary.BigEndian.AppendUint32([]byte{0xc6}, uint32(size-markAt))
	command = binary.BigEndian.AppendUint64(append(command, mark...), writer)
	return append(command, bytes.Repeat([]byte{'.'}, size-numberAt)...)
}

func numbered(command []byte, number uint64) []byte {
	binary.BigEndian.PutUint64(command[numberAt:], number)
	return command
}

func parseCommand(command []byte) (writer, number uint64) {
	if len(command) < minCommandBytes || string(command[markAt:writerAt]) != mark {
		return 0, 0
	}
	return binary.BigEndian.Uint64(command[writerAt:]), binary.BigEndian.Uint64(command[numberAt:])
}

// snapshotHeader is a snapshot's first line. Padding follows that the reader can check, so that
// neither side holds a large snapshot.
type snapshotHeader struct {
	Index   uint64
	Padding int64
	State   State
}

func (h snapshotHeader) padding() io.Reader {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], h.Index)
	return io.LimitReader(rand.NewChaCha8(seed), h.Padding)
}

func (h snapshotHeader) encode() io.Reader {
	line, _ := json.Marshal(h)
	return io.MultiReader(bytes.NewReader(append(line, '\n')), h.padding())
}

// restoration checks a snapshot as its pieces arrive.
type restoration struct {
	header   snapshotHeader
	offset   uint64
	line     []byte
	expected io.Reader // the rest of the padding; nil until the header is whole
	scratch  []byte
}

func (r *restoration) add(index, offset uint64, data []byte, done bool) error {
	if offset != r.offset {
		return fmt.Errorf("a restore went from offset %d to %d", r.offset, offset)
	}
	r.offset += uint64(len(data))
	if r.expected == nil {
		start, rest, whole := bytes.Cut(data, []byte{'\n'})
		if r.line = append(r.line, start...); !whole && !done {
			return nil
		}
		if err := json.Unmarshal(r.line, &r.header); err != nil {
			return fmt.Errorf("a restore's header is damaged: %w", err)
		}
		r.expected, data = r.header.padding(), rest
	}
	r.scratch = append(r.scratch[:0], data...)
	if _, err := io.ReadFull(r.expected, r.scratch); err != nil || !bytes.Equal(r.scratch, data) {
		return fmt.Errorf("a restore differs from its snapshot after offset %d", offset)
	}
	// The daemon may carry a snapshot forward over indexes that hold no command, but never back.
	if index < r.header.Index {
		return fmt.Errorf("the snapshot of index %d came back as index %d", r.header.Index, index)
	}
	if done {
		if more, _ := r.expected.Read(make([]byte, 1)); more > 0 {
			return errors.New("a restore ended early")
		}
	}
	return nil
}
