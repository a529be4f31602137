package ipc

import (
	"errors"
	"fmt"

	"raftsidecar/consensus/record"
)

// Message is a frame from the daemon, as a client sees it. It has the fields of the frequent
// replies and of a subscription's events; DecodeBody gives the others. Its slices borrow from the
// frame.
type Message struct {
	Event Op     // empty for a reply, and for an event that this version does not know
	ID    int64  // NoID for an event
	Error *Error // a failed request; closed
	Scope string // closed

	Index     uint64 // index replies, backup, restore, snapshot_request
	Duplicate bool   // propose, claim

	Entries []Entry // entries
	Through uint64  // entries

	Offset uint64 // restore
	Data   []byte // restore, backup
	Done   bool   // restore, backup
}

var errFieldType = errors.New("a field has the wrong type")

// DecodeMessage decodes a frame, given without its length. It reuses the array of into.Entries,
// and allocates nothing else for entries or an index reply.
func DecodeMessage(frame []byte, into *Message) error {
	*into = Message{ID: NoID, Entries: into.Entries[:0]}
	c := cursor{data: frame}
	pairs := c.expect(kindMap)
	first := c.at
	// The op is found first, since an unknown event may use our keys for other types. The daemon
	// puts op or id first, so this seldom goes far.
	isReply := false
	for nth := uint64(0); nth < pairs && c.err == nil && !isReply && into.Event == ""; nth++ {
		key := c.bytes(kindStr)
		switch {
		case c.absent():
		case string(key) == "id":
			isReply = true
		case string(key) == "op":
			if into.Event = eventNamed(c.bytes(kindStr)); into.Event == "" {
				return c.err
			}
		default:
			c.skip()
		}
	}
	for c.at = first; pairs > 0 && c.err == nil; pairs-- {
		if key := c.bytes(kindStr); !c.absent() {
			c.field(key, into)
		}
	}
	switch {
	case c.err != nil:
		return c.err
	case c.at < len(frame):
		return ErrTrailing
	case !isReply && into.Event == "":
		return errors.New("the message has neither id nor op")
	case into.Event == EventClosed && into.Error == nil:
		return errors.New("the closed event has no error")
	}
	return nil
}

func eventNamed(name []byte) Op {
	for _, event := range [...]Op{EventEntries, EventRestore, EventSnapshotRequest, EventRole, EventClosed} {
		if string(name) == string(event) {
			return event
		}
	}
	return ""
}

// cursor reads values in order, and keeps the first error.
type cursor struct {
	data []byte
	at   int
	err  error
}

func (c *cursor) field(key []byte, m *Message) {
	switch string(key) {
	case "id":
		m.ID = c.integer()
	case "index":
		m.Index = c.unsigned()
	case "duplicate":
		m.Duplicate = c.expect(kindBool) == 1
	case "entries":
		for count := c.expect(kindArray); count > 0 && c.err == nil; count-- {
			m.Entries = append(m.Entries, Entry{EventTime: record.NoTime})
			c.entry(&m.Entries[len(m.Entries)-1])
		}
	case "through":
		m.Through = c.unsigned()
	case "offset":
		m.Offset = c.unsigned()
	case "data":
		m.Data = c.bytes(kindBin)
	case "done":
		m.Done = c.expect(kindBool) == 1
	case "scope":
		m.Scope = string(c.bytes(kindStr))
	case "error":
		start := c.at
		if c.skip(); c.err == nil {
			m.Error = &Error{}
			c.err = DecodeBody(c.data[start:c.at], m.Error)
		}
	default:
		c.skip()
	}
}

func (c *cursor) entry(e *Entry) {
	length := c.expect(kindArray)
	if length < entryFields {
		c.fail(errors.New("an entry has too few elements"))
		return
	}
	e.Index, e.Term, e.Time = c.unsigned(), c.unsigned(), c.integer()
	if !c.absent() {
		e.Session = c.unsigned()
	}
	if !c.absent() {
		e.Seq = c.unsigned()
	}
	e.Command = c.bytes(kindBin)
	if !c.absent() {
		e.EventTime = c.integer()
	}
	if !c.absent() {
		e.Key = c.bytes(kindStr)
	}
	for ; length > entryFields && c.err == nil; length-- {
		c.skip()
	}
}

func (c *cursor) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *cursor) mismatch(got, want kind) {
	c.fail(fmt.Errorf("%w: %s in place of %s, at byte %d", errFieldType, got, want, c.at))
}

// absent passes over a nil, if that is what comes next.
func (c *cursor) absent() bool {
	if c.at < len(c.data) && c.data[c.at] == nilByte {
		c.at++
		return true
	}
	return false
}

func (c *cursor) skip() {
	end, err := skip(c.data, c.at)
	c.fail(err)
	c.at = max(c.at, end)
}

func (c *cursor) expect(want kind) uint64 {
	k, number, next := token(c.data, c.at)
	if k != want {
		c.mismatch(k, want)
		return 0
	}
	c.at = next
	return number
}

func (c *cursor) bytes(want kind) []byte {
	size := c.expect(want)
	return payload(c.data, size, c.at)
}

func (c *cursor) integer() int64 {
	// Five of an entry's elements are integers, so their usual forms skip the general reader.
	if rest := c.data[c.at:]; len(rest) >= 9 {
		switch {
		case rest[0] < 0x80:
			c.at++
			return int64(rest[0])
		case rest[0] == 0xce:
			c.at += 5
			return int64(be.Uint32(rest[1:]))
		case rest[0] == 0xcf:
			c.at += 9
			return int64(be.Uint64(rest[1:]))
		}
	}
	k, number, next := token(c.data, c.at)
	if k != kindUint && k != kindInt {
		c.mismatch(k, kindInt)
	}
	c.at = next
	return int64(number)
}

func (c *cursor) unsigned() uint64 {
	value := c.integer()
	if value < 0 {
		c.fail(errors.New("an index or count is negative"))
	}
	return uint64(value)
}
