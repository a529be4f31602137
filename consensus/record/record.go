package record

import (
	"encoding/binary"
	"errors"
	"math"
)

// Kind says what a record's body is. Only Commands reach apps.
type Kind uint8

// The kinds are stored on disk, so their numbers are fixed.
const (
	Commands Kind = 1 // the app's commands
	Noop     Kind = 2 // opens a leader's term
	Config   Kind = 3 // a quorum.Config
	Ledger   Kind = 4 // an operation on the daemon's own state
)

const (
	// HeaderSize is the size of the fixed part.
	HeaderSize = 72
	// MaxSize bounds one record: a full frame of commands, with its event times and header.
	MaxSize = 17 << 20
	// NoTime stands for a command that has no event time.
	NoTime = math.MinInt64

	hasEventTimes = 1 << 0
	onBehalf      = 1 << 1
)

var le = binary.LittleEndian

// Record is one encoded record. Its methods are safe once Next has accepted it. It never changes
// after it is in a log, so it may be shared between goroutines.
type Record []byte

// Fields is what a proposer puts in a record.
type Fields struct {
	Kind                  Kind
	Count                 int // commands in Body; other kinds span one index
	Session, Seq, Settled uint64
	Key                   []byte
	FenceLock             []byte
	FenceToken            uint64
	EventTimes            []int64 // none, or one for each command
	Body                  []byte
}

// Size gives the size of the encoded record.
func (f *Fields) Size() int {
	return HeaderSize + len(f.Key) + f.fenceSize() + 8*len(f.EventTimes) + len(f.Body)
}

func (f *Fields) fenceSize() int {
	if len(f.FenceLock) == 0 {
		return 0
	}
	return 8 + len(f.FenceLock)
}

// New encodes a record that has no place in a log yet.
func New(f Fields) Record { return f.Append(make([]byte, 0, f.Size())) }

// Append encodes the record onto dst.
func (f *Fields) Append(dst []byte) []byte {
	var header [HeaderSize]byte
	le.PutUint32(header[0:], uint32(f.Size()))
	header[4] = byte(f.Kind)
	if len(f.EventTimes) > 0 {
		header[5] = hasEventTimes
	}
	le.PutUint16(header[6:], uint16(len(f.Key)))
	le.PutUint32(header[8:], uint32(max(f.Count, 1)))
	le.PutUint16(header[12:], uint16(f.fenceSize()))
	le.PutUint64(header[48:], f.Session)
	le.PutUint64(header[56:], f.Seq)
	le.PutUint64(header[64:], f.Settled)
	dst = append(append(dst, header[:]...), f.Key...)
	if len(f.FenceLock) > 0 {
		dst = append(le.AppendUint64(dst, f.FenceToken), f.FenceLock...)
	}
	for _, eventTime := range f.EventTimes {
		dst = le.AppendUint64(dst, uint64(eventTime))
	}
	return append(dst, f.Body...)
}

// ErrMalformed is returned for bytes that are no record.
var ErrMalformed = errors.New("malformed record")

// Next splits the first record off data and checks its layout.
func Next(data []byte) (first Record, rest []byte, err error) {
	if len(data) < HeaderSize {
		return nil, nil, ErrMalformed
	}
	size := int(le.Uint32(data))
	if size < HeaderSize || size > MaxSize || size > len(data) {
		return nil, nil, ErrMalformed
	}
	r := Record(data[:size:size])
	kind, count, fence := r.Kind(), r.Count(), r.fenceSize()
	switch {
	case kind < Commands || kind > Ledger, count == 0, count > MaxSize, kind != Commands && count != 1,
		fence != 0 && fence <= 8, r.bodyStart() > size, r.Index() > math.MaxInt64:
		return nil, nil, ErrMalformed
	}
	return r, data[size:], nil
}

// Split appends every record in data to records.
func Split(records []Record, data []byte) ([]Record, error) {
	for len(data) > 0 {
		next, rest, err := Next(data)
		if err != nil {
			return records, err
		}
		records, data = append(records, next), rest
	}
	return records, nil
}

// Kind says what the body is.
func (r Record) Kind() Kind { return Kind(r[4]) }

// Count is the number of indexes that the record spans.
func (r Record) Count() uint64 { return uint64(le.Uint32(r[8:])) }

// Index is the record's first index.
func (r Record) Index() uint64 { return le.Uint64(r[16:]) }

// Last is the record's last index.
func (r Record) Last() uint64 { return r.Index() + r.Count() - 1 }

// Term is the term of the leader that made the record.
func (r Record) Term() uint64 { return le.Uint64(r[24:]) }

// Time is the leader's time in Unix milliseconds. It never goes back along a log.
func (r Record) Time() int64 { return int64(le.Uint64(r[32:])) }

// Partition is the number of the record's time partition.
func (r Record) Partition() uint32 { return le.Uint32(r[40:]) }

// Session is the proposer's session, or zero for a record of the leader's own.
func (r Record) Session() uint64 { return le.Uint64(r[48:]) }

// Seq is the number of the first command in its session.
func (r Record) Seq() uint64 { return le.Uint64(r[56:]) }

// Settled is the number up to which the proposer no longer needs answers.
func (r Record) Settled() uint64 { return le.Uint64(r[64:]) }

// OnBehalf reports whether the session is a daemon's, used for a client that has none.
func (r Record) OnBehalf() bool { return r[5]&onBehalf != 0 }

// Key is the idempotency key, if any.
func (r Record) Key() []byte { return r[HeaderSize:r.fenceStart()] }

// Fence gives the lock and token that must hold. The name is empty if there is no fence.
func (r Record) Fence() (lock []byte, token uint64) {
	if r.fenceSize() == 0 {
		return nil, 0
	}
	return r[r.fenceStart()+8 : r.timesStart()], le.Uint64(r[r.fenceStart():])
}

// Body is the payload.
func (r Record) Body() []byte { return r[r.bodyStart():] }

func (r Record) fenceSize() int  { return int(le.Uint16(r[12:])) }
func (r Record) fenceStart() int { return HeaderSize + int(le.Uint16(r[6:])) }
func (r Record) timesStart() int { return r.fenceStart() + r.fenceSize() }

func (r Record) bodyStart() int {
	if r[5]&hasEventTimes == 0 {
		return r.timesStart()
	}
	return r.timesStart() + 8*int(r.Count())
}

// NumberOnBehalf puts a record that is in no log yet into a daemon's own session.
func (r Record) NumberOnBehalf(session, seq, settled uint64) {
	r[5] |= onBehalf
	le.PutUint64(r[48:], session)
	le.PutUint64(r[56:], seq)
	le.PutUint64(r[64:], settled)
}

// NextCommand splits the first command off a Commands body. It gives nil if there is none.
func NextCommand(body []byte) (command, rest []byte) {
	var start, size int
	switch {
	case len(body) >= 2 && body[0] == 0xc4:
		start, size = 2, int(body[1])
	case len(body) >= 3 && body[0] == 0xc5:
		start, size = 3, int(binary.BigEndian.Uint16(body[1:]))
	case len(body) >= 5 && body[0] == 0xc6:
		start, size = 5, int(binary.BigEndian.Uint32(body[1:]))
	default:
		return nil, nil
	}
	if size > len(body)-start {
		return nil, nil
	}
	return body[start : start+size], body[start+size:]
}
