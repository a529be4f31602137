package ipc

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
)

// The events.
const (
	EventEntries         Op = "entries"
	EventRestore         Op = "restore"
	EventSnapshotRequest Op = "snapshot_request"
	EventRole            Op = "role"
	EventClosed          Op = "closed"
)

type statusReply struct {
	Status *Status `msgpack:"status"`
}

type errorReply struct {
	Error *Error `msgpack:"error"`
}

// AppendIndexReply appends a reply that holds an index. It allocates nothing.
func AppendIndexReply(dst []byte, id int64, index uint64, duplicate bool) []byte {
	w := beginFrame(dst)
	w.signed("id", id)
	w.unsigned("index", index)
	w.flagIfSet("duplicate", duplicate)
	return w.end()
}

// AppendReply appends a reply with the fields of body, which is nil or a reply struct. A Status
// goes under the key "status", since it has an id of its own.
func AppendReply(dst []byte, id int64, body any) []byte {
	w := beginFrame(dst)
	w.signed("id", id)
	switch body := body.(type) {
	case nil:
	case Status:
		w.inline(statusReply{&body})
	case *Status:
		w.inline(statusReply{body})
	default:
		w.inline(body)
	}
	return w.end()
}

// AppendError appends the reply of a request that failed.
func AppendError(dst []byte, id int64, err *Error) []byte {
	return AppendReply(dst, id, errorReply{err})
}

// AppendEvent appends a RoleEvent, RestoreEvent, SnapshotRequestEvent or ClosedEvent.
func AppendEvent(dst []byte, event any) []byte {
	var op Op
	switch typed := event.(type) {
	case RoleEvent:
		op = EventRole
	case RestoreEvent:
		op = EventRestore
	case SnapshotRequestEvent:
		op = EventSnapshotRequest
	case ClosedEvent:
		// A client hands this error to its unanswered requests, which may well have been applied.
		typed.Error = &Error{Code: typed.Error.Code, Message: typed.Error.Message}
		op, event = EventClosed, typed
	default:
		panic(fmt.Sprintf("ipc: %T is not an event", event))
	}
	w := beginFrame(dst)
	w.text("op", string(op))
	w.inline(event)
	return w.end()
}

// inline adds a struct's fields to the frame's own map.
func (w *frameWriter) inline(body any) {
	// The struct's map header lands on the last byte so far, which is then put back.
	last := len(w.out) - 1
	kept := w.out[last]
	buffer := bytes.NewBuffer(w.out[:last])
	encoder := msgpack.NewEncoder(buffer)
	encoder.SetCustomStructTag("json")
	encoder.UseCompactInts(true)
	err := encoder.EncodeValue(portable(reflect.ValueOf(body)))
	w.out = buffer.Bytes()
	if err != nil || w.out[last] < 0x80 || w.out[last] >= 0x8f {
		panic(fmt.Sprintf("ipc: %T is not a struct of fewer than 15 fields: %v", body, err))
	}
	w.out[w.start+LengthBytes] += w.out[last] & 0x0f
	w.out[last] = kept
}

// portable copies a value into the form that any client can take: nil slices and maps become
// empty, and strings valid UTF-8, since strict decoders would reject the whole frame.
func portable(value reflect.Value) reflect.Value {
	result := reflect.New(value.Type()).Elem()
	result.Set(value)
	switch kind := value.Kind(); {
	case kind == reflect.String:
		result.SetString(strings.ToValidUTF8(value.String(), "\uFFFD"))
	case kind == reflect.Pointer && !value.IsNil():
		result.Set(portable(value.Elem()).Addr())
	case kind == reflect.Struct:
		for nth := range value.NumField() {
			result.Field(nth).Set(portable(value.Field(nth)))
		}
	case kind == reflect.Map && value.IsNil():
		result.Set(reflect.MakeMap(value.Type()))
	case kind == reflect.Slice && (value.IsNil() || value.Type().Elem().Kind() != reflect.Uint8):
		result.Set(reflect.MakeSlice(value.Type(), value.Len(), value.Len()))
		for nth := range value.Len() {
			result.Index(nth).Set(portable(value.Index(nth)))
		}
	}
	return result
}

// DecodeBody decodes a frame from the daemon into a pointer to a reply or event struct, or to a
// Status. The result borrows nothing.
func DecodeBody(frame []byte, into any) error {
	if err := CheckValue(frame, MaxCommandDepth); err != nil {
		return err
	}
	if status, ok := into.(*Status); ok {
		into = &statusReply{status}
	}
	decoder := msgpack.NewDecoder(bytes.NewReader(frame))
	decoder.SetCustomStructTag("json")
	return decoder.Decode(into)
}
