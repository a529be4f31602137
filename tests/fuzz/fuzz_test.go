// Package fuzz gives any bytes to the parsers of peer messages, records and replicated state. Those
// of the socket, the links and the files are fuzzed in their own packages. tests/fuzz.sh runs all.
package fuzz

import (
	"bytes"
	"encoding/json"
	"reflect"
	"runtime"
	"testing"
	"unicode"

	"github.com/vmihailenco/msgpack/v5"

	"raftsidecar/consensus"
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
	"raftsidecar/internal/jsonpack"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/ledger"
	"raftsidecar/sidecar/snapshots"
	"raftsidecar/sidecar/wire"
)

// inProportion fails if parse allocates more than the input explains. One byte of nil may stand for
// a whole struct, hence the factor.
func inProportion(t *testing.T, input []byte, parse func() error) (accepted bool) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := parse()
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > 256<<10+512*uint64(len(input)) {
		t.Fatalf("%d bytes of input cost %d bytes of memory", len(input), used)
	}
	return err == nil
}

func expectSame(t *testing.T, first, again any, err error) {
	if err != nil || !reflect.DeepEqual(first, again) {
		t.Fatalf("%+v was accepted, but came back as %+v (%v)", first, again, err)
	}
}

// boast gives a map whose one field is an array (0xdd), bin (0xc6) or string (0xdb) that declares a
// million elements and has none.
func boast(field string, format byte) []byte {
	return append(append([]byte{0x81, 0xa0 + byte(len(field))}, field...), format, 0, 0x10, 0, 0)
}

var (
	config = quorum.Config{
		Members: []quorum.Member{{ID: 1, Name: "a", Address: "a:1"}, {ID: 2, ReadOnly: true}},
		Voters:  []quorum.ID{1}, Outgoing: []quorum.ID{2}, Removed: []quorum.ID{3},
	}
	limits = ledger.Limits{Sessions: 4, Unsettled: 4, Results: 8, Keys: 4, Locks: 4}
)

// sampleLog has every kind of record, and leaves something in each of the ledger's tables.
func sampleLog() (log []record.Record) {
	var end record.Position
	for _, fields := range []record.Fields{
		ledger.Op{Kind: ledger.OpenSession}.Fields(),
		ledger.Op{Kind: ledger.Lock, Name: "l", Owner: "a", TTLMs: 100}.Fields(),
		ledger.Op{Kind: ledger.Lock, Name: "l", Owner: "b", TTLMs: 100, Wait: true}.Fields(),
		{Kind: record.Noop},
		{Kind: record.Config, Body: config.Encode()},
		{
			Kind: record.Commands, Count: 2, Session: 1, Seq: 1, Key: []byte("k"), FenceLock: []byte("l"), FenceToken: 2,
			EventTimes: []int64{5, record.NoTime}, Body: []byte{0xc4, 1, 7, 0xc5, 0, 1, 8},
		},
	} {
		next := record.New(fields)
		next.Place(end, 1, 1000, false)
		log, end = append(log, next), next.End()
	}
	return log
}

func sampleLedger() *ledger.Ledger {
	l := ledger.New(limits)
	for _, next := range sampleLog() {
		if _, err := l.Apply(next); err != nil {
			panic(err)
		}
	}
	return l
}

// use does to an accepted record what a node does.
func use(t *testing.T, r record.Record) {
	lock, _ := r.Fence()
	if len(r.Key())+len(lock)+len(r.Body()) > len(r)-record.HeaderSize || r.End().Index < r.Index() {
		t.Fatalf("the parts of %x do not fit in it", r)
	}
	r.CommandTime(int(r.Count()) - 1)
	l := sampleLedger()
	ledger.NewAdmission(l, 0).Check(r)
	inProportion(t, r, func() error {
		_, err := l.Apply(r)
		return err
	})
}

func FuzzRecord(f *testing.F) {
	for _, next := range sampleLog() {
		f.Add([]byte(next))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if first, rest, err := record.Next(data); err == nil {
			expectSame(t, data, append(bytes.Clone(first), rest...), nil)
			use(t, first)
		}
	})
}

func FuzzRaftMessage(f *testing.F) {
	f.Add((&consensus.Message{Kind: consensus.Append, Term: 1, Commit: 3, Records: sampleLog()}).Encode(nil))
	f.Add((&consensus.Message{Kind: consensus.VoteRequest, Term: 9, PreVote: true, Log: record.Position{Index: 4, Term: 2}}).Encode(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, again consensus.Message
		if inProportion(t, data, func() error { return first.Decode(data) }) {
			err := again.Decode(first.Encode(nil))
			expectSame(t, first, again, err)
		}
	})
}

func FuzzWireMessage(f *testing.F) {
	for _, next := range sampleLog() {
		f.Add(wire.Forward{Attempt: 300, Record: next}.Encode(nil))
	}
	for _, message := range []wire.Message{
		wire.Refusal{Attempt: 1}, wire.Fetch{File: 2}, wire.Chunk{Snapshot: disk.Snapshot{Size: 4}, Data: []byte("data")},
		wire.Report{Members: []wire.MemberReport{{ID: 1, Reason: "why"}}},
		wire.Elections{Elections: []consensus.Election{{Term: 2, Votes: []consensus.Vote{{Voter: 1}}}}},
		wire.Order{Op: ipc.OpVoters, Nodes: config.Voters}, wire.OrderReply{Refusal: "no"}, wire.PositionQuery{}, wire.Position{Commit: 1},
	} {
		f.Add(wire.Encode(nil, message))
	}
	boasting := boast("Members", 0xdd)
	f.Add(append([]byte{wire.Encode(nil, wire.Report{})[0], byte(len(boasting))}, boasting...))
	f.Fuzz(func(t *testing.T, data []byte) {
		var forward wire.Forward
		var message wire.Message
		switch {
		case wire.IsRaft(data):
		case wire.IsForward(data):
			if inProportion(t, data, func() (err error) { forward, err = wire.DecodeForward(data); return err }) {
				again, err := wire.DecodeForward(forward.Encode(nil))
				expectSame(t, forward, again, err)
				use(t, forward.Record)
			}
		case inProportion(t, data, func() (err error) { message, err = wire.Decode(data); return err }) && message != nil:
			again, err := wire.Decode(wire.Encode(nil, message))
			expectSame(t, message, again, err)
		}
	})
}

func FuzzConfig(f *testing.F) {
	f.Add(config.Encode())
	f.Add(boast("members", 0xdd))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first quorum.Config
		if inProportion(t, data, func() (err error) { first, err = quorum.Decode(data); return err }) {
			again, err := quorum.Decode(first.Encode())
			expectSame(t, first, again, err)
		}
	})
}

func FuzzLedgerOp(f *testing.F) {
	for kind := ledger.OpenOwnSession; kind <= ledger.Recover; kind++ {
		f.Add(ledger.Op{Kind: kind, Name: "l", Owner: "b", Token: 2, Session: 1, Index: 6}.Fields().Body)
	}
	f.Add(boast("n", 0xdb))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := record.New(record.Fields{Kind: record.Ledger, Body: data})
		var first ledger.Op
		if inProportion(t, data, func() (err error) { first, err = ledger.DecodeOp(r); return err }) {
			again, err := ledger.DecodeOp(record.New(first.Fields()))
			expectSame(t, first, again, err)
			use(t, r)
		}
	})
}

func FuzzFrozenLedger(f *testing.F) {
	sample := sampleLedger().Freeze()
	f.Add(sample)
	f.Add(boast("sessions", 0xdd))
	f.Add(boast("keys", 0xc6))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, again := sampleLedger(), ledger.New(limits)
		if !inProportion(t, data, func() error { return first.Thaw(data) }) {
			expectSame(t, sample, first.Freeze(), nil)
			return
		}
		err := again.Thaw(first.Freeze())
		expectSame(t, first.Freeze(), again.Freeze(), err)
		for _, next := range sampleLog() {
			ledger.NewAdmission(first, 0).Appended(next, 0)
		}
	})
}

func FuzzSnapshotMeta(f *testing.F) {
	end := record.Position{Index: 7, Term: 1}
	encode := func(meta snapshots.Meta) []byte {
		data, _ := msgpack.Marshal(meta)
		return data
	}
	load := func(data []byte, size int) (snapshots.Meta, error) {
		snapshot := disk.Snapshot{File: 1, Index: end.Index, Term: end.Term, MetaSize: uint64(size), Size: uint64(len(data))}
		return snapshots.LoadMeta(snapshot, func(job disk.Job) disk.Result {
			return disk.Result{Data: data[job.Offset:min(len(data), int(job.Offset)+job.MaxBytes)]}
		})
	}
	sample := encode(snapshots.Meta{End: end, Config: config, HasState: true, Ledger: sampleLedger().Freeze()})
	f.Add(sample, uint32(0))
	f.Add(sample, uint32(1<<20))
	f.Add(boast("ledger", 0xc6), uint32(0))
	// A peer says how long its Meta is, so that may be wrong too.
	f.Fuzz(func(t *testing.T, data []byte, excess uint32) {
		var first snapshots.Meta
		if inProportion(t, data, func() (err error) { first, err = load(data, len(data)+int(excess)); return err }) {
			again, err := load(encode(first), len(encode(first)))
			expectSame(t, first, again, err)
		}
	})
}

func FuzzJSONToMsgpack(f *testing.F) {
	f.Add([]byte(`{"a": [1, -2.5e3, "\ud83d\ude00\n", null, true], "b": {"a": 18446744073709551615}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var packed []byte
		if !inProportion(t, text, func() (err error) { packed, err = new(jsonpack.Packer).Pack(text); return err }) {
			return
		}
		jsonpack.Field(text, "a")
		shown, err := new(jsonpack.Shower).Append(nil, packed)
		if err != nil || ipc.CheckCommand(packed) != nil {
			t.Fatalf("%x is no command (%v)", packed, err)
		}
		again, err := new(jsonpack.Packer).Pack(shown)
		expectSame(t, packed, again, err)
	})
}

func FuzzMsgpackToJSON(f *testing.F) {
	f.Add(config.Encode())
	f.Add([]byte("\x82\x01\xd6\xff\x00\x00\x00\x01\xa2\xff\x1b\x92\xca\x7f\xc0\x00\x00\xc4\x01\x00"))
	for _, format := range []byte{0xdd, 0xdf, 0xc6, 0xc9, 0xdb} {
		f.Add(boast("a", format))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		var shown []byte
		if inProportion(t, value, func() (err error) { shown, err = new(jsonpack.Shower).Append(nil, value); return err }) &&
			(!json.Valid(shown) || bytes.ContainsFunc(shown, unicode.IsControl)) {
			t.Fatalf("%x was shown as %q", value, shown)
		}
	})
}
