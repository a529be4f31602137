package ledger

import (
	"bytes"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"

	"raftsidecar/consensus/record"
	"raftsidecar/internal/unpack"
)

// OpKind says what an Op does. The numbers are stored on disk.
type OpKind uint8

// The kinds, and the fields that each uses.
const (
	OpenOwnSession OpKind = 1  // Nonce: a daemon's session for its clients that have none
	OpenSession    OpKind = 2  //
	ExpireSession  OpKind = 3  // Session, Index of its last use
	Refuse         OpKind = 4  // Outcome, Numbers, Index of a known key
	Claim          OpKind = 5  // the record's key
	ExpireKeys     OpKind = 6  // Index, up to which they go
	Lock           OpKind = 7  // Name, Owner, TTLMs, Wait
	Renew          OpKind = 8  // Name, Token
	Unlock         OpKind = 9  // Name, and Token or Owner
	Withdraw       OpKind = 10 // Name, Owner: leaves the queue, but keeps the lock if it has it
	ExpireLock     OpKind = 11 // Name, Index of the renewal that it ends
	NameApp        OpKind = 12 // Name
	Recover        OpKind = 13 // Token, which later ones exceed
)

// Op is the body of a Ledger record.
type Op struct {
	Kind    OpKind  `msgpack:"k"`
	Name    string  `msgpack:"n,omitempty"`
	Owner   string  `msgpack:"o,omitempty"`
	Token   uint64  `msgpack:"t,omitempty"`
	TTLMs   int64   `msgpack:"l,omitempty"`
	Wait    bool    `msgpack:"w,omitempty"`
	Nonce   uint64  `msgpack:"r,omitempty"`
	Session uint64  `msgpack:"s,omitempty"`
	Index   uint64  `msgpack:"i,omitempty"`
	Numbers uint64  `msgpack:"c,omitempty"`
	Outcome Outcome `msgpack:"u,omitempty"`
}

// Outcome is the committed answer to a request. The numbers are stored on disk.
type Outcome uint8

// The outcomes, and what Result.Value then is.
const (
	Done        Outcome = 0 // the index, which is also a new session's ID; or a lock's token
	Duplicate   Outcome = 1 // the first index of the key
	KeyMismatch Outcome = 2 // the same
	Fenced      Outcome = 3
	TableFull   Outcome = 4
	LockHeld    Outcome = 5
	LockQueued  Outcome = 6
	LockLost    Outcome = 7
)

// Result is kept for each request until it is settled, so that a repeat gets the same answer.
type Result struct {
	Seq     uint64
	Numbers uint64
	Outcome Outcome
	Value   uint64
}

// Fields gives the fields of a record that holds the op.
func (op Op) Fields() record.Fields { return record.Fields{Kind: record.Ledger, Body: encode(op)} }

// DecodeOp reads the body of a Ledger record.
func DecodeOp(r record.Record) (Op, error) {
	var op Op
	if err := unpack.Strict(r.Body(), &op); err != nil {
		return op, fmt.Errorf("unreadable ledger operation: %w", err)
	}
	if op.Kind < OpenOwnSession || op.Kind > Recover {
		return op, fmt.Errorf("ledger operation %d is unknown to this version; upgrade this node", op.Kind)
	}
	return op, nil
}

func encode(value any) []byte {
	var out bytes.Buffer
	encoder := msgpack.NewEncoder(&out)
	encoder.UseCompactInts(true)
	if err := encoder.Encode(value); err != nil {
		panic(err) // plain structs always encode
	}
	return out.Bytes()
}
