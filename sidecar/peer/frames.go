package peer

import (
	"encoding/binary"
	"fmt"
	"io"
)

const (
	// MaxPayloadBytes bounds one frame's payload.
	MaxPayloadBytes = 18 << 20

	prefixBytes = 4
	// recordBytes is the most that one read from TLS gives.
	recordBytes = 16 << 10
	// keptBytes is the largest buffer that outlives the frame that needed it.
	keptBytes = 4 << 20
)

// frameBuffer cuts a stream into frames.
type frameBuffer struct {
	data     []byte
	payloads [][]byte
}

func (b *frameBuffer) readFrom(source io.Reader) error {
	if cap(b.data)-len(b.data) < recordBytes {
		b.resize(max(2*cap(b.data), 2*recordBytes))
	}
	count, err := source.Read(b.data[len(b.data):cap(b.data)])
	b.data = b.data[:len(b.data)+count]
	return err
}

// deliver lends all whole frames to handle, in one call, and keeps the rest.
func (b *frameBuffer) deliver(handle func([][]byte)) (err error) {
	rest, needed := b.data, 0
	for len(rest) >= prefixBytes {
		length := binary.BigEndian.Uint32(rest)
		if length > MaxPayloadBytes {
			err = fmt.Errorf("a frame of %d bytes is over the limit of %d", length, MaxPayloadBytes)
			break
		}
		end := prefixBytes + int(length)
		if len(rest) < end {
			needed = end
			break
		}
		b.payloads, rest = append(b.payloads, rest[prefixBytes:end:end]), rest[end:]
	}
	if len(b.payloads) > 0 {
		handle(b.payloads)
		clear(b.payloads)
		b.payloads, b.data = b.payloads[:0], b.data[:copy(b.data, rest)]
	}
	// Leave room for the whole frame, and for the read that brings its end.
	wanted := max(needed, len(b.data)) + maxReadBytes + 2*recordBytes
	if needed > cap(b.data) || (cap(b.data) > keptBytes && wanted <= keptBytes) {
		b.resize(wanted)
	}
	return err
}

func (b *frameBuffer) resize(capacity int) {
	b.data = append(make([]byte, 0, capacity), b.data...)
}
