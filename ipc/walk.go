package ipc

import (
	"encoding/binary"
	"errors"
)

// The ways in which bytes fail to be one msgpack value.
var (
	ErrTruncated = errors.New("the msgpack value is cut short")
	ErrTrailing  = errors.New("bytes follow the msgpack value")
	ErrReserved  = errors.New("the byte 0xc1 starts no msgpack value")
	ErrTooDeep   = errors.New("the msgpack value is nested too deeply")
)

type kind uint8

const (
	kindReserved kind = iota
	kindNil
	kindBool
	kindUint
	kindInt // signed on the wire, whatever its value
	kindFloat
	kindStr
	kindBin
	kindExt
	kindArray
	kindMap
	kindTruncated
)

func (k kind) String() string {
	return [...]string{
		"malformed", "nil", "a boolean", "an integer", "an integer", "a float", "a string", "bin",
		"an extension", "an array", "a map", "malformed",
	}[k]
}

// formats describes the first bytes from 0xc0 to 0xdf. A big-endian number of width bytes follows
// each, and bias is added to it.
var formats = [32]struct {
	kind        kind
	width, bias uint8
}{
	{kindNil, 0, 0}, {kindReserved, 0, 0}, {kindBool, 0, 0}, {kindBool, 0, 1},
	{kindBin, 1, 0}, {kindBin, 2, 0}, {kindBin, 4, 0},
	{kindExt, 1, 1}, {kindExt, 2, 1}, {kindExt, 4, 1},
	{kindFloat, 4, 0}, {kindFloat, 8, 0},
	{kindUint, 1, 0}, {kindUint, 2, 0}, {kindUint, 4, 0}, {kindUint, 8, 0},
	{kindInt, 1, 0}, {kindInt, 2, 0}, {kindInt, 4, 0}, {kindInt, 8, 0},
	{kindExt, 0, 2}, {kindExt, 0, 3}, {kindExt, 0, 5}, {kindExt, 0, 9}, {kindExt, 0, 17},
	{kindStr, 1, 0}, {kindStr, 2, 0}, {kindStr, 4, 0},
	{kindArray, 2, 0}, {kindArray, 4, 0}, {kindMap, 2, 0}, {kindMap, 4, 0},
}

var be = binary.BigEndian

// token reads the item at data[at]. Its number is a scalar's value, a container's length, or the
// size of the payload that ends at next. It is kindTruncated unless that payload is all there.
func token(data []byte, at int) (k kind, number uint64, next int) {
	if at >= len(data) {
		return kindTruncated, 0, at
	}
	first := data[at]
	at++
	switch {
	case first < 0x80:
		return kindUint, uint64(first), at
	case first < 0x90:
		return kindMap, uint64(first & 0x0f), at
	case first < 0xa0:
		return kindArray, uint64(first & 0x0f), at
	case first < 0xc0:
		k, number = kindStr, uint64(first&0x1f)
	case first >= 0xe0:
		return kindInt, uint64(int8(first)), at
	default:
		format := formats[first&0x1f]
		if int(format.width) > len(data)-at {
			return kindTruncated, 0, at
		}
		switch format.width {
		case 1:
			number = uint64(data[at])
		case 2:
			number = uint64(be.Uint16(data[at:]))
		case 4:
			number = uint64(be.Uint32(data[at:]))
		case 8:
			number = be.Uint64(data[at:])
		}
		k, number, at = format.kind, number+uint64(format.bias), at+int(format.width)
		if k == kindInt {
			unused := 64 - 8*format.width
			number = uint64(int64(number<<unused) >> unused)
		}
	}
	if k < kindStr || k > kindExt {
		return k, number, at
	}
	if number > uint64(len(data)-at) {
		return kindTruncated, 0, at
	}
	return k, number, at + int(number)
}

// CheckValue reports whether data is exactly one msgpack value, with at most maxDepth arrays and
// maps inside one another. It does not look into strings or extensions. It never recurses, and up
// to a depth of MaxCommandDepth it allocates nothing.
func CheckValue(data []byte, maxDepth int) error {
	var room [MaxCommandDepth]uint64
	enclosing := room[:0] // how many values each open container still owes
	at, owed := 0, uint64(1)
	for {
		for owed == 0 {
			last := len(enclosing) - 1
			if last < 0 {
				if at < len(data) {
					return ErrTrailing
				}
				return nil
			}
			owed, enclosing = enclosing[last], enclosing[:last]
		}
		k, number, next := token(data, at)
		at, owed = next, owed-1
		switch k {
		case kindTruncated:
			return ErrTruncated
		case kindReserved:
			return ErrReserved
		case kindMap, kindArray:
			if len(enclosing) >= maxDepth {
				return ErrTooDeep
			}
			enclosing, owed = append(enclosing, owed), children(k, number)
		default:
		}
	}
}

// skip gives the end of the value at data[at]. It keeps no stack, so any depth will do.
func skip(data []byte, at int) (int, error) {
	for owed := uint64(1); owed > 0; owed-- {
		k, number, next := token(data, at)
		at, owed = next, owed+children(k, number)
		if k == kindReserved {
			return 0, ErrReserved
		}
		// Each value takes a byte at least, which also keeps the count from overflowing.
		if k == kindTruncated || owed-1 > uint64(len(data)-at) {
			return 0, ErrTruncated
		}
	}
	return at, nil
}

func children(k kind, length uint64) uint64 {
	switch k {
	case kindArray:
		return length
	case kindMap:
		return 2 * length
	default:
		return 0
	}
}

// payload gives the bytes of the str or bin token that ended at next.
func payload(data []byte, size uint64, next int) []byte { return data[next-int(size) : next : next] }

// safeInteger gives a token's value if it is an integer that every language holds exactly.
func safeInteger(k kind, number uint64) (int64, bool) {
	value := int64(number)
	return value, k == kindUint && number <= MaxInteger || k == kindInt && -MaxInteger <= value && value <= MaxInteger
}
