package ipc

import (
	"errors"
	"unicode/utf8"
)

// field is a key that some request has.
type field uint8

const (
	fieldOp field = iota
	fieldID
	fieldCommands
	fieldSession
	fieldSeq
	fieldSettled
	fieldTimeout
	fieldIndex
	fieldKey
	fieldEventTimes
	fieldFence
	fieldVersion
	fieldName
	fieldCluster
	fieldAfter
	fieldReplica
	fieldSince
	fieldUntil
	fieldNode
	fieldLevel
	fieldNodes
	fieldOffset
	fieldData
	fieldDone
	fieldDecline
	fieldOwner
	fieldTTL
	fieldWait
	fieldToken
	fieldCount
)

// fieldNames is searched in order, so the write path's keys come first.
var fieldNames = [fieldCount]string{
	"op", "id", "commands", "session", "seq", "settled", "timeout_ms", "index", "key", "event_times",
	"fence", "version", "name", "cluster", "after", "replica", "since", "until", "node", "level",
	"nodes", "offset", "data", "done", "decline", "owner", "ttl_ms", "wait", "token",
}

func (f field) String() string { return fieldNames[f] }

func fieldNamed(name []byte) field {
	for f := range fieldCount {
		if string(name) == fieldNames[f] {
			return f
		}
	}
	return fieldCount
}

var errNotMap = errors.New("it must be a msgpack map")

// fields reads a request's values by key. It keeps the first fault, and a read that fails gives a
// zero value, so callers check once at the end.
type fields struct {
	frame  []byte
	starts [fieldCount]int // zero: not there
	fault  *Error
}

func (f *fields) fail(code Code, format string, args ...any) {
	if f.fault == nil {
		f.fault = Errorf(code, format, args...)
	}
}

// scan finds each value. After it succeeds the whole frame is known to be well formed.
func (f *fields) scan() error {
	k, pairs, at := token(f.frame, 0)
	if k != kindMap {
		return errNotMap
	}
	for range pairs {
		keyKind, size, start := token(f.frame, at)
		key := fieldCount
		var err error
		if keyKind == kindStr {
			key = fieldNamed(payload(f.frame, size, start))
		} else {
			f.fail(BadRequest, "a request's keys must be strings, and one is %s", keyKind)
			if start, err = skip(f.frame, at); err != nil {
				return err
			}
		}
		if at, err = skip(f.frame, start); err != nil {
			return err
		}
		switch {
		case key == fieldCount:
			if CheckValue(f.frame[start:at], MaxCommandDepth) != nil {
				f.fail(TooLarge, "an unknown field is nested more than %d levels deep", MaxCommandDepth)
			}
		case f.starts[key] != 0:
			f.fail(BadRequest, "%s is given twice", key)
		default:
			f.starts[key] = start
		}
	}
	if at < len(f.frame) {
		return ErrTrailing
	}
	return nil
}

func (f *fields) has(key field) bool {
	return f.starts[key] != 0 && f.frame[f.starts[key]] != nilByte
}

func (f *fields) require(keys ...field) {
	for _, key := range keys {
		if !f.has(key) {
			f.fail(BadRequest, "%s is missing", key)
		}
	}
}

// typed reads a field's first token. It reports false if the field is absent or of another kind.
func (f *fields) typed(key field, want kind) (number uint64, next int, ok bool) {
	if !f.has(key) {
		return 0, 0, false
	}
	k, number, next := token(f.frame, f.starts[key])
	if k != want {
		f.fail(BadRequest, "%s must be %s, not %s", key, want, k)
		return 0, 0, false
	}
	return number, next, true
}

func (f *fields) flag(key field) bool {
	number, _, _ := f.typed(key, kindBool)
	return number == 1
}

func (f *fields) bytes(key field, want kind) []byte {
	size, next, ok := f.typed(key, want)
	if !ok {
		return nil
	}
	return payload(f.frame, size, next)
}

func (f *fields) integer(key field, low, high int64) int64 {
	if !f.has(key) {
		return 0
	}
	value, _ := f.integerAt(f.starts[key], key.String(), low, high)
	return value
}

func (f *fields) unsigned(key field) uint64 { return uint64(f.integer(key, 0, MaxInteger)) }

func (f *fields) integerAt(at int, what string, low, high int64) (value int64, next int) {
	k, number, next := token(f.frame, at)
	value, ok := safeInteger(k, number)
	switch {
	case k != kindUint && k != kindInt:
		f.fail(BadRequest, "%s must be an integer, not %s", what, k)
	case !ok || value < low || value > high:
		f.fail(BadRequest, "%s must be from %d to %d", what, low, high)
	default:
		return value, next
	}
	return 0, next
}

func (f *fields) name(key field) []byte {
	if !f.has(key) {
		return nil
	}
	name, _ := f.nameAt(f.starts[key], key.String())
	return name
}

func (f *fields) nameAt(at int, what string) (name []byte, next int) {
	k, size, next := token(f.frame, at)
	switch {
	case k != kindStr:
		f.fail(BadRequest, "%s must be a string, not %s", what, k)
	case size == 0:
		f.fail(BadRequest, "%s must not be empty", what)
	case size > MaxNameBytes:
		f.fail(TooLarge, "%s has %d bytes, and the limit is %d", what, size, MaxNameBytes)
	case !utf8.Valid(payload(f.frame, size, next)):
		f.fail(BadRequest, "%s is not valid UTF-8", what)
	default:
		name = payload(f.frame, size, next)
	}
	return name, next
}
