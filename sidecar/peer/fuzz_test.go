package peer

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"

	"raftsidecar/discovery/plan"
)

func FuzzHello(f *testing.F) {
	whole := hello{purposeProbe, 3, plan.Peer{ID: 1, Cluster: 2, Name: "a", Address: "b", ReadOnly: true, SeedsHash: 4}}.encode()
	for length := range len(whole) - 1 {
		f.Add(append([]byte{0, byte(length)}, whole[2:]...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := readHello(bytes.NewReader(data))
		if err != nil {
			return
		}
		if again, err := readHello(bytes.NewReader(first.encode())); err != nil || again != first || first.purpose > purposeStream {
			t.Fatalf("%+v became %+v, %v", first, again, err)
		}
	})
}

// FuzzFrames compares the buffer, fed in pieces, with a naive reading of the whole stream.
func FuzzFrames(f *testing.F) {
	f.Add(framed("a", "", "bcd"), uint16(0))
	f.Add(framed(string(make([]byte, 100_000)), "tail")[:100_010], uint16(9000))
	f.Add(append(framed("a"), 0xff, 0, 0, 0, 1), uint16(3))
	f.Fuzz(func(t *testing.T, stream []byte, piece uint16) {
		var want, got []string
		tooLarge := false
		for rest := stream; len(rest) >= 4; {
			length := int(binary.BigEndian.Uint32(rest))
			if tooLarge = length > MaxPayloadBytes; tooLarge || len(rest) < 4+length {
				break
			}
			want, rest = append(want, string(rest[4:4+length])), rest[4+length:]
		}
		var buffer frameBuffer
		var err error
		for source := bytes.NewReader(stream); err == nil && buffer.readFrom(io.LimitReader(source, int64(piece)+1)) == nil; {
			err = buffer.deliver(func(payloads [][]byte) {
				for _, payload := range payloads {
					got = append(got, string(payload))
				}
			})
		}
		if !slices.Equal(got, want) || (err != nil) != tooLarge {
			t.Fatalf("got %d frames and %v, want %d", len(got), err, len(want))
		}
	})
}
