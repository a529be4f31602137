package ipc

import (
	"errors"
	"slices"
	"strings"
	"time"

	"raftsidecar/consensus/record"
)

const (
	// MaxChunkBytes bounds the data of one snapshot_chunk.
	MaxChunkBytes = 4 << 20
	// MaxNodes bounds the list in voters and remove.
	MaxNodes = 1024

	maxReasonBytes = 1024
)

// ops is searched in order, so the write path's requests come first.
var ops = [...]Op{
	OpPropose, OpRead, OpApplied, OpHello, OpClaim, OpSession, OpSubscribe, OpWait, OpSnapshotChunk,
	OpLock, OpRenew, OpUnlock, OpStatus, OpElections, OpInit, OpTransfer, OpVoters, OpRemove,
	OpSnapshot, OpBackup,
}

// DecodeRequest decodes a frame, given without its length, and checks all that needs no state.
// After an error only into.ID has a meaning: it is NoID if the error cannot be sent as a reply.
// It reuses the array of into.Proposal.EventTimes, and allocates nothing for a valid propose, read
// or applied.
func DecodeRequest(frame []byte, into *Request) *Error {
	*into = Request{ID: NoID, Proposal: record.Fields{EventTimes: into.Proposal.EventTimes[:0]}}
	if len(frame) > MaxFrameBytes {
		return FrameTooLarge(int64(len(frame)))
	}
	f := fields{frame: frame}
	if err := f.scan(); err != nil {
		return Errorf(BadRequest, "the frame cannot be read: %v", err)
	}
	if f.has(fieldID) {
		k, number, _ := token(frame, f.starts[fieldID])
		if id, ok := safeInteger(k, number); ok {
			into.ID = id
		}
	}
	into.Op = f.op()
	if into.ID == NoID && into.Op != OpApplied {
		f.require(fieldID)
		f.integer(fieldID, -MaxInteger, MaxInteger)
	}
	into.Timeout = DefaultTimeout
	if f.has(fieldTimeout) {
		into.Timeout = max(f.duration(fieldTimeout, 0, MaxTimeout), time.Millisecond)
	}
	f.body(into)
	return f.fault
}

// FrameTooLarge is the error for a frame whose length is over the limit.
func FrameTooLarge(length int64) *Error {
	return Errorf(TooLarge, "the frame has %d bytes, and the limit is %d; a frame starts with its length, "+
		"in 4 big-endian bytes", length, MaxFrameBytes)
}

func (f *fields) op() Op {
	f.require(fieldOp)
	name := f.bytes(fieldOp, kindStr)
	for _, op := range &ops {
		if string(name) == string(op) {
			return op
		}
	}
	f.fail(BadRequest, "op %q is not a request", string(name[:min(len(name), 64)]))
	return ""
}

func (f *fields) duration(key field, low, high time.Duration) time.Duration {
	return time.Duration(f.integer(key, low.Milliseconds(), high.Milliseconds())) * time.Millisecond
}

func (f *fields) body(r *Request) {
	switch r.Op {
	case OpHello:
		f.hello(r)
	case OpPropose:
		f.commands(&r.Proposal)
		f.numbers(&r.Proposal)
		f.eventTimes(&r.Proposal)
		f.conditions(&r.Proposal)
	case OpClaim:
		f.require(fieldKey)
		f.conditions(&r.Proposal)
	case OpSubscribe:
		f.subscribe(r)
	case OpApplied:
		f.require(fieldIndex)
		r.Index = f.unsigned(fieldIndex)
	case OpWait:
		f.wait(r)
	case OpSnapshotChunk:
		f.snapshotChunk(r)
	case OpLock:
		f.require(fieldName, fieldOwner, fieldTTL)
		r.Name, r.Owner = string(f.name(fieldName)), string(f.name(fieldOwner))
		r.TTL, r.Wait = f.duration(fieldTTL, MinLockTTL, MaxLockTTL), f.flag(fieldWait)
	case OpRenew:
		f.require(fieldName, fieldToken)
		r.Name, r.Token = string(f.name(fieldName)), f.unsigned(fieldToken)
	case OpUnlock:
		f.require(fieldName)
		if f.has(fieldToken) == f.has(fieldOwner) {
			f.fail(BadRequest, "unlock takes either token or owner")
		}
		r.Name, r.Token, r.Owner = string(f.name(fieldName)), f.unsigned(fieldToken), string(f.name(fieldOwner))
	case OpTransfer:
		r.Node = string(f.name(fieldNode))
	case OpVoters, OpRemove:
		r.Nodes = f.nodes()
	case OpBackup:
		r.Offset = f.unsigned(fieldOffset)
	case OpSession, OpRead, OpStatus, OpElections, OpInit, OpSnapshot:
	}
}

func (f *fields) hello(r *Request) {
	f.require(fieldVersion)
	// The version comes first, since another version may give the other fields other types.
	if version := f.unsigned(fieldVersion); version != Version {
		f.fail(UnsupportedVersion, "this daemon speaks version %d of the protocol, not version %d", Version, version)
	}
	r.Version, r.Cluster = Version, string(f.name(fieldCluster))
	if len(f.bytes(fieldName, kindStr)) > 0 {
		r.Name = string(f.name(fieldName))
	}
}

func (f *fields) commands(p *record.Fields) {
	f.require(fieldCommands)
	count, start, _ := f.typed(fieldCommands, kindArray)
	if count == 0 {
		f.fail(BadRequest, "commands must hold at least one command")
	} else if count > MaxCommands {
		f.fail(TooLarge, "commands holds %d commands, and the limit is %d", count, MaxCommands)
	}
	if f.fault != nil {
		return
	}
	at := start
	for nth := range int(count) {
		k, size, next := token(f.frame, at)
		if k != kindBin {
			f.fail(BadRequest, "commands[%d] must be bin, not %s: encode the command as msgpack, and send those bytes", nth, k)
			return
		}
		if err := CheckCommand(payload(f.frame, size, next)); err != nil {
			f.fail(err.Code, "commands[%d]: %s", nth, err.Message)
			return
		}
		at = next
	}
	p.Kind, p.Count, p.Body = record.Commands, int(count), f.frame[start:at:at]
}

// CheckCommand gives the error that the daemon would give for a command, if any.
func CheckCommand(command []byte) *Error {
	if len(command) > MaxCommandBytes {
		return Errorf(TooLarge, "the command has %d bytes, and the limit is %d", len(command), MaxCommandBytes)
	}
	switch err := CheckValue(command, MaxCommandDepth); {
	case err == nil:
		return nil
	case errors.Is(err, ErrTooDeep):
		return Errorf(TooLarge, "the command is nested more than %d levels deep", MaxCommandDepth)
	default:
		return Errorf(BadRequest, "a command must be exactly one msgpack value, but %v", err)
	}
}

func (f *fields) numbers(p *record.Fields) {
	p.Session = uint64(f.integer(fieldSession, 1, MaxInteger))
	p.Seq = uint64(f.integer(fieldSeq, 1, MaxInteger-int64(p.Count)+1))
	p.Settled = f.unsigned(fieldSettled)
	switch {
	case p.Session == 0 && (p.Seq != 0 || p.Settled != 0):
		f.fail(BadRequest, "seq and settled need a session")
	case p.Session != 0 && p.Seq == 0:
		f.fail(BadRequest, "seq is missing, and a propose with a session needs it")
	case p.Session != 0 && p.Settled >= p.Seq:
		f.fail(BadRequest, "settled (%d) must be less than seq (%d)", p.Settled, p.Seq)
	}
}

func (f *fields) eventTimes(p *record.Fields) {
	count, at, ok := f.typed(fieldEventTimes, kindArray)
	if !ok {
		return
	}
	if count != uint64(p.Count) {
		f.fail(BadRequest, "event_times must have one element for each command: %d, not %d", p.Count, count)
		return
	}
	p.EventTimes = slices.Grow(p.EventTimes, p.Count)[:p.Count]
	for nth := 0; nth < p.Count && f.fault == nil; nth++ {
		if f.frame[at] == nilByte {
			p.EventTimes[nth], at = record.NoTime, at+1
		} else {
			p.EventTimes[nth], at = f.integerAt(at, "each of event_times", -MaxInteger, MaxInteger)
		}
	}
}

func (f *fields) conditions(p *record.Fields) {
	p.Key = f.name(fieldKey)
	length, at, ok := f.typed(fieldFence, kindArray)
	if !ok {
		return
	}
	if length != 2 {
		f.fail(BadRequest, "fence must be [lock, token]")
		return
	}
	p.FenceLock, at = f.nameAt(at, "the lock in fence")
	fenceToken, _ := f.integerAt(at, "the token in fence", 0, MaxInteger)
	p.FenceToken = uint64(fenceToken)
}

func (f *fields) subscribe(r *Request) {
	f.require(fieldAfter)
	r.After, r.Replica, r.Span = f.unsigned(fieldAfter), string(f.name(fieldReplica)), record.Always()
	if f.has(fieldSince) {
		r.Span.Low = f.integer(fieldSince, -MaxInteger, MaxInteger)
	}
	if f.has(fieldUntil) {
		until := f.integer(fieldUntil, -MaxInteger, MaxInteger)
		if until < r.Span.Low {
			f.fail(BadRequest, "until (%d) is before since (%d)", until, r.Span.Low)
		}
		r.Span.High = until - 1
	}
	if r.Replica != "" && r.Span != record.Always() {
		f.fail(BadRequest, "a replica needs every command, so it cannot have since or until")
	}
}

func (f *fields) wait(r *Request) {
	f.require(fieldIndex)
	r.Index, r.Node = f.unsigned(fieldIndex), string(f.name(fieldNode))
	level := f.bytes(fieldLevel, kindStr)
	r.Applied = string(level) == "applied"
	if f.has(fieldLevel) && !r.Applied && string(level) != "committed" {
		f.fail(BadRequest, `level must be "committed" or "applied"`)
	}
}

func (f *fields) snapshotChunk(r *Request) {
	f.require(fieldIndex)
	r.Index = f.unsigned(fieldIndex)
	if f.has(fieldDecline) {
		// A reason is only ever shown, so a poor one must not keep the refusal from arriving.
		reason := f.bytes(fieldDecline, kindStr)
		r.Decline = strings.ToValidUTF8(string(reason[:min(len(reason), maxReasonBytes)]), "?")
		if r.Decline == "" {
			r.Decline = "no reason given"
		}
		return
	}
	f.require(fieldOffset, fieldData)
	r.Offset, r.Data, r.Done = f.unsigned(fieldOffset), f.bytes(fieldData, kindBin), f.flag(fieldDone)
	if len(r.Data) > MaxChunkBytes {
		f.fail(TooLarge, "data has %d bytes, and the limit is %d: send smaller chunks", len(r.Data), MaxChunkBytes)
	}
}

func (f *fields) nodes() (nodes []string) {
	f.require(fieldNodes)
	count, at, _ := f.typed(fieldNodes, kindArray)
	if count == 0 {
		f.fail(BadRequest, "nodes must name at least one node")
	} else if count > MaxNodes {
		f.fail(TooLarge, "nodes names %d nodes, and the limit is %d", count, MaxNodes)
	}
	for ; count > 0 && f.fault == nil; count-- {
		var name []byte
		name, at = f.nameAt(at, "each of nodes")
		nodes = append(nodes, string(name))
	}
	return nodes
}
