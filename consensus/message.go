package consensus

import (
	"encoding/binary"
	"errors"
	"math"

	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
)

// Kind says what a Message is. The numbers are on the wire.
type Kind uint8

// The kinds.
const (
	VoteRequest Kind = iota + 1
	VoteReply
	Append
	AppendReply
	Heartbeat // an Append with no records, at the last index that the follower acknowledged
	HeartbeatReply
	SnapshotOffer // an Append with no records, at the leader's floor
	TimeoutNow
	ReadRequest
	ReadReply
)

// Bulk reports whether the kind travels with the data. The rest must never queue behind it.
func (k Kind) Bulk() bool { return k == Append || k == AppendReply }

func (k Kind) fromLeader() bool { return k == Append || k == Heartbeat || k == SnapshotOffer }

// Message is what two Rafts say to each other.
type Message struct {
	Kind     Kind
	From, To quorum.ID // not encoded: the link knows them
	Term     uint64

	// From a leader, Index and LogTerm name the entry before Records. In a reply, Index is the last
	// that matches and is durable; in a rejection, the two are the follower's guess at a match.
	Index, LogTerm uint64
	// Seen is the last index that matches, durable or not. In a rejection, it is the one rejected.
	Seen    uint64
	Commit  uint64
	Round   uint64 // a leader's round of heartbeats, or a follower's batch of reads
	Records []record.Record

	Rejected bool
	Quiet    bool // an Append that only brings Commit, and needs no reply

	PreVote  bool
	Transfer bool // the leader asked for this campaign
	Reason   Reason
	Log      record.Position // the end of a candidate's or voter's log
}

const (
	flagRejected = 1 << iota
	flagQuiet
	flagPreVote
	flagTransfer
)

// ErrMalformed is returned for bytes that are no message.
var ErrMalformed = errors.New("malformed Raft message")

// Encode appends the message to dst. Its first byte is its Kind.
func (m *Message) Encode(dst []byte) []byte {
	var flags byte
	for bit, set := range [...]bool{m.Rejected, m.Quiet, m.PreVote, m.Transfer} {
		if set {
			flags |= 1 << bit
		}
	}
	dst = append(dst, byte(m.Kind), flags, byte(m.Reason))
	for _, number := range [...]uint64{
		m.Term, m.Index, m.LogTerm, m.Seen, m.Commit, m.Round,
		m.Log.Index, m.Log.Term, uint64(m.Log.Partition), uint64(m.Log.Count),
	} {
		dst = binary.AppendUvarint(dst, number)
	}
	for _, r := range m.Records {
		dst = append(dst, r...)
	}
	return dst
}

// Decode reads what Encode wrote. The records borrow from data, and reuse m's slice.
func (m *Message) Decode(data []byte) error {
	if len(data) < 3 || Kind(data[0]) < VoteRequest || Kind(data[0]) > ReadReply {
		return ErrMalformed
	}
	var numbers [10]uint64
	rest := data[3:]
	for i := range numbers {
		number, size := binary.Uvarint(rest)
		if size <= 0 || number > math.MaxInt64 {
			return ErrMalformed
		}
		numbers[i], rest = number, rest[size:]
	}
	records, err := record.Split(m.Records[:0], rest)
	if err != nil {
		return err
	}
	flags := data[1]
	*m = Message{
		Kind: Kind(data[0]), Reason: Reason(data[2]), Records: records,
		Rejected: flags&flagRejected != 0, Quiet: flags&flagQuiet != 0,
		PreVote: flags&flagPreVote != 0, Transfer: flags&flagTransfer != 0,
		Term: numbers[0], Index: numbers[1], LogTerm: numbers[2], Seen: numbers[3], Commit: numbers[4], Round: numbers[5],
		Log: record.Position{Index: numbers[6], Term: numbers[7], Partition: uint32(numbers[8]), Count: uint32(numbers[9])},
	}
	return m.checkRecords()
}

// checkRecords makes sure that the records could be a piece of the sender's log.
func (m *Message) checkRecords() error {
	index, term := m.Index, m.LogTerm
	for _, r := range m.Records {
		if r.Index() != index+1 || r.Term() < term || r.Term() > m.Term {
			return ErrMalformed
		}
		if r.Kind() == record.Config {
			if _, err := quorum.Decode(r.Body()); err != nil {
				return err
			}
		}
		index, term = r.Last(), r.Term()
	}
	return nil
}
