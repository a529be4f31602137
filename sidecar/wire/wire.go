// Package wire holds what daemons say to each other beside Raft's own messages. It is pure.
//
// A payload starts with one byte for its kind; kinds below Forward are Raft's. A Forward is a
// varint and a record. The others are a length and one msgpack value; a Chunk then has its data.
package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"

	"raftsidecar/consensus"
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/ledger"
)

// The kinds. The numbers are on the wire.
const (
	kindForward byte = iota + 64
	kindRefusal
	kindFetch
	kindChunk
	kindReport
	kindElections
	kindOrder
	kindOrderReply
	kindPositionQuery
	kindPosition
)

// Message is any of this package's messages.
type Message interface{ kind() byte }

// Forward takes a proposal to the leader. The answer is the record itself, once it is committed.
type Forward struct {
	Attempt uint64
	Record  record.Record
}

// Refusal says that the leader did not take one copy of a proposal. Another copy may yet be taken.
type Refusal struct {
	Attempt, Session, Seq uint64
	Verdict               ledger.Verdict
}

// Fetch asks for a piece of a snapshot: of File, or else of the current one if its index is in
// (After, Through].
type Fetch struct {
	Ticket, File, Offset uint64
	After, Through       uint64
}

// Chunk answers a Fetch. Its Snapshot is zero if the peer has none that fits.
type Chunk struct {
	Ticket, Offset uint64
	Term           uint64 // the sender's
	Snapshot       disk.Snapshot
	Data           []byte `msgpack:"-"`
}

// Report is the leader's view of the members, so that any node's status can show it.
type Report struct {
	DiskFull bool
	Commit   uint64
	Members  []MemberReport
}

// MemberReport is one member in a Report.
type MemberReport struct {
	ID        quorum.ID
	Alive     bool
	Match     uint64
	Path      consensus.Path
	Partition uint32
	Reason    string
}

// Elections is a candidate's account of its recent campaigns.
type Elections struct{ Elections []consensus.Election }

// Order is an operator's request, sent to the leader again and again until it is done or refused.
type Order struct {
	Ticket uint64
	Op     ipc.Op
	Nodes  []quorum.ID
}

// OrderReply ends an Order.
type OrderReply struct {
	Ticket  uint64
	Index   uint64
	Refusal string
}

// PositionQuery asks how far a node has come.
type PositionQuery struct{}

// Position answers it.
type Position struct{ Commit, Applied uint64 }

func (Forward) kind() byte       { return kindForward }
func (Refusal) kind() byte       { return kindRefusal }
func (Fetch) kind() byte         { return kindFetch }
func (Chunk) kind() byte         { return kindChunk }
func (Report) kind() byte        { return kindReport }
func (Elections) kind() byte     { return kindElections }
func (Order) kind() byte         { return kindOrder }
func (OrderReply) kind() byte    { return kindOrderReply }
func (PositionQuery) kind() byte { return kindPositionQuery }
func (Position) kind() byte      { return kindPosition }

// IsRaft reports whether a payload is a consensus.Message.
func IsRaft(payload []byte) bool { return len(payload) == 0 || payload[0] < kindForward }

// IsForward reports whether a payload is for DecodeForward.
func IsForward(payload []byte) bool { return len(payload) > 0 && payload[0] == kindForward }

// Encode appends the payload to dst, with no allocation.
func (f Forward) Encode(dst []byte) []byte {
	return append(binary.AppendUvarint(append(dst, kindForward), f.Attempt), f.Record...)
}

// ErrMalformed is returned for bytes that are no message.
var ErrMalformed = errors.New("malformed message")

// DecodeForward reads a Forward, whose record borrows from the payload.
func DecodeForward(payload []byte) (Forward, error) {
	attempt, size := binary.Uvarint(payload[1:])
	if size <= 0 {
		return Forward{}, ErrMalformed
	}
	proposal, rest, err := record.Next(payload[1+size:])
	switch {
	case err != nil:
	case proposal.Kind() == record.Ledger:
		_, err = ledger.DecodeOp(proposal)
	case proposal.Kind() != record.Commands:
		err = ErrMalformed
	}
	if err == nil && len(rest) > 0 {
		err = ErrMalformed
	}
	return Forward{attempt, proposal}, err
}

// Encode appends the payload of any message but a Forward to dst.
func Encode(dst []byte, message Message) []byte {
	body, err := msgpack.Marshal(message)
	if err != nil {
		panic(err) // plain structs always encode
	}
	dst = append(binary.AppendUvarint(append(dst, message.kind()), uint64(len(body))), body...)
	if chunk, ok := message.(Chunk); ok {
		dst = append(dst, chunk.Data...)
	}
	return dst
}

// Decode reads what Encode wrote, and shares no memory with the payload. It gives nil for a kind
// that only a newer version knows.
func Decode(payload []byte) (Message, error) {
	const maxDepth = 8
	size, width := binary.Uvarint(payload[1:])
	if width <= 0 || size > uint64(len(payload)-1-width) {
		return nil, ErrMalformed
	}
	body, rest := payload[1+width:][:size], payload[1+width:][size:]
	// The library trusts declared lengths and recurses with no limit.
	if err := ipc.CheckValue(body, maxDepth); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	switch payload[0] {
	case kindRefusal:
		return decode[Refusal](body)
	case kindFetch:
		return decode[Fetch](body)
	case kindChunk:
		chunk, err := decode[Chunk](body)
		chunk.Data = bytes.Clone(rest)
		return chunk, err
	case kindReport:
		return decode[Report](body)
	case kindElections:
		return decode[Elections](body)
	case kindOrder:
		return decode[Order](body)
	case kindOrderReply:
		return decode[OrderReply](body)
	case kindPositionQuery:
		return decode[PositionQuery](body)
	case kindPosition:
		return decode[Position](body)
	default:
		return nil, nil
	}
}

func decode[T Message](body []byte) (message T, err error) {
	err = msgpack.Unmarshal(body, &message)
	return message, err
}
