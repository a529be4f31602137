package ipc

import "math"

// LengthBytes is the size of the length that starts a frame.
const LengthBytes = 4

// NoID is the ID of a message that has none, or none that could be read.
const NoID = math.MinInt64

// FrameLength reads the length at the start of data. It does not count the length's own bytes.
func FrameLength(data []byte) int64 { return int64(be.Uint32(data)) }

// NextFrame splits the first frame off data and drops its length. It reports false if the frame
// is not all there.
func NextFrame(data []byte) (frame, rest []byte, ok bool) {
	if len(data) < LengthBytes || FrameLength(data) > int64(len(data)-LengthBytes) {
		return nil, data, false
	}
	end := LengthBytes + int(FrameLength(data))
	return data[LengthBytes:end:end], data[end:], true
}

// frameWriter appends one frame: a map of at most 15 keys.
type frameWriter struct {
	out   []byte
	start int
}

func beginFrame(dst []byte) frameWriter {
	return frameWriter{out: append(dst, 0, 0, 0, 0, 0x80), start: len(dst)}
}

func (w *frameWriter) end() []byte {
	be.PutUint32(w.out[w.start:], uint32(len(w.out)-w.start-LengthBytes))
	return w.out
}

// key counts one more pair, and gives the bytes onto which its value goes.
func (w *frameWriter) key(name string) []byte {
	w.out[w.start+LengthBytes]++
	return appendStr(w.out, name)
}

func (w *frameWriter) unsigned(name string, value uint64) { w.out = appendUint(w.key(name), value) }
func (w *frameWriter) signed(name string, value int64)    { w.out = appendInt(w.key(name), value) }
func (w *frameWriter) text(name, value string)            { w.out = appendStr(w.key(name), value) }

func (w *frameWriter) textIfAny(name, value string) {
	if value != "" {
		w.text(name, value)
	}
}

func (w *frameWriter) flagIfSet(name string, set bool) {
	if set {
		w.out = append(w.key(name), trueByte)
	}
}

const (
	nilByte  = 0xc0
	trueByte = 0xc3
)

func appendUint(dst []byte, value uint64) []byte {
	switch {
	case value < 1<<7:
		return append(dst, byte(value))
	case value < 1<<8:
		return append(dst, 0xcc, byte(value))
	case value < 1<<16:
		return append(dst, 0xcd, byte(value>>8), byte(value))
	case value < 1<<32:
		return append(dst, 0xce, byte(value>>24), byte(value>>16), byte(value>>8), byte(value))
	default:
		return be.AppendUint64(append(dst, 0xcf), value)
	}
}

func appendInt(dst []byte, value int64) []byte {
	switch {
	case value >= 0:
		return appendUint(dst, uint64(value))
	case value >= -32:
		return append(dst, byte(value))
	case value >= math.MinInt8:
		return append(dst, 0xd0, byte(value))
	case value >= math.MinInt16:
		return be.AppendUint16(append(dst, 0xd1), uint16(value))
	case value >= math.MinInt32:
		return be.AppendUint32(append(dst, 0xd2), uint32(value))
	default:
		return be.AppendUint64(append(dst, 0xd3), uint64(value))
	}
}

// appendLength writes a length in 16 bits after the byte first, or in 32 after the next byte up.
func appendLength(dst []byte, first byte, length int) []byte {
	if length < 1<<16 {
		return be.AppendUint16(append(dst, first), uint16(length))
	}
	return be.AppendUint32(append(dst, first+1), uint32(length))
}

func appendStr[T string | []byte](dst []byte, text T) []byte {
	switch size := len(text); {
	case size < 32:
		dst = append(dst, 0xa0|byte(size))
	case size < 256:
		dst = append(dst, 0xd9, byte(size))
	default:
		dst = appendLength(dst, 0xda, size)
	}
	return append(dst, text...)
}

func appendArray(dst []byte, length int) []byte {
	if length < 16 {
		return append(dst, 0x90|byte(length))
	}
	return appendLength(dst, 0xdc, length)
}

// AppendCommand appends a command as a msgpack bin value, as it stands in a proposal's Body.
func AppendCommand(dst, command []byte) []byte {
	if len(command) < 256 {
		return append(append(dst, 0xc4, byte(len(command))), command...)
	}
	return append(appendLength(dst, 0xc5, len(command)), command...)
}
