package ipc

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"pgregory.net/rapid"

	"raftsidecar/consensus/record"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line is parsed later, and overrides it
	os.Exit(m.Run())
}

func drawValue(t *rapid.T, room int) (value any, depth int) {
	if room == 0 || rapid.Bool().Draw(t, "leaf") {
		size := rapid.SampledFrom([]int{0, 1, 31, 32, 255, 256, 65535, 65536}).Draw(t, "size")
		number := rapid.Int64().Draw(t, "number")
		return rapid.SampledFrom([]any{
			nil, true, number, uint64(number), int8(number), int16(number), int32(number), uint8(number),
			uint16(number), uint32(number), float32(number), float64(number), time.Unix(number>>20, number&0xff),
			strings.Repeat("x", size), make([]byte, size),
		}).Draw(t, "scalar"), 0
	}
	list, table := []any{}, map[string]any{}
	for nth := range rapid.SampledFrom([]int{0, 1, 2, 16}).Draw(t, "length") {
		child, below := drawValue(t, room-1)
		list, table[string(rune('a'+nth))], depth = append(list, child), child, max(depth, below)
	}
	return rapid.SampledFrom([]any{list, table}).Draw(t, "container"), depth + 1
}

func TestCheckValueTakesExactlyWhatTheLibraryWrites(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value, depth := drawValue(t, 3)
		data := must(msgpack.Marshal(value))
		cut := rapid.IntRange(0, len(data)-1).Draw(t, "cut")
		switch {
		case CheckValue(data, depth) != nil:
			t.Fatal("refused at its own depth")
		case depth > 0 && !errors.Is(CheckValue(data, depth-1), ErrTooDeep):
			t.Fatal("accepted below its depth")
		case !errors.Is(CheckValue(data[:cut], depth), ErrTruncated):
			t.Fatal("accepted a prefix")
		case !errors.Is(CheckValue(append(data, 0), depth), ErrTrailing):
			t.Fatal("accepted a trailing byte")
		}
	})
}

func agreeWithTheLibrary(t *testing.T, data []byte) {
	data = data[:min(len(data), 4096)] // the library recurses
	valid := CheckValue(data, len(data)+1) == nil
	if end, err := skip(data, 0); valid != (err == nil && end == len(data)) {
		t.Fatalf("%x: skip gives %d, %v, and CheckValue %v", data, end, err, valid)
	}
	input := bytes.NewReader(data)
	if err := msgpack.NewDecoder(input).Skip(); valid != (err == nil && input.Len() == 0) {
		t.Fatalf("%x: the library gives %v, and CheckValue %v", data, err, valid)
	}
}

func TestEveryFirstByteIsReadAsTheLibraryReadsIt(t *testing.T) {
	for first := range 256 {
		for size := range 33 {
			agreeWithTheLibrary(t, append([]byte{byte(first)}, make([]byte, size)...))
		}
	}
}

func FuzzCheckValue(f *testing.F) {
	for _, v := range loadVectors(f).Commands {
		f.Add(v.bytes())
	}
	f.Fuzz(agreeWithTheLibrary)
}

func FuzzFrame(f *testing.F) {
	all := loadVectors(f)
	for _, v := range slices.Concat(all.Requests, all.InvalidRequests, all.Replies, all.Events, all.Unreadable) {
		f.Add(v.bytes()[LengthBytes:])
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		_ = DecodeMessage(frame, &Message{})
		_ = DecodeBody(frame, &Status{})
		var request, again Request
		if err := DecodeRequest(frame, &request); err != nil {
			var reply Message
			if request.ID != NoID && (DecodeMessage(onlyFrame(t, AppendError(nil, request.ID, err)), &reply) != nil ||
				reply.ID != request.ID || *reply.Error != *err) {
				t.Fatalf("%v does not make the trip back", err)
			}
			return
		}
		err := DecodeRequest(onlyFrame(t, AppendRequest(nil, &request)), &again)
		if request.Op == OpApplied {
			request.ID = NoID
		}
		if err != nil || !reflect.DeepEqual(request, again) {
			t.Fatalf("%+v became %+v, %v", request, again, err)
		}
		if request.Op == OpPropose {
			rec, _, err := record.Next(record.New(request.Proposal))
			if err != nil {
				t.Fatal(err)
			}
			rec.Place(record.Position{}, 1, 0, false)
			var m Message
			err = DecodeMessage(onlyFrame(t, entriesOf(nil, rec)), &m)
			if err != nil || len(m.Entries) != request.Proposal.Count {
				t.Fatalf("%d entries came of %+v, %v", len(m.Entries), request, err)
			}
		}
	})
}

func entriesOf(dst []byte, rec record.Record) []byte {
	var builder EntriesBuilder
	return builder.End(builder.Add(builder.Begin(dst), rec, 0, record.Always()), rec.Last())
}

func TestIntegersAgreeWithTheLibrary(t *testing.T) {
	for shift := range 63 {
		for _, value := range []int64{1<<shift - 1, 1 << shift, -1 << shift, -1<<shift - 1} {
			var want bytes.Buffer
			_ = msgpack.NewEncoder(&want).EncodeInt(value)
			k, number, _ := token(want.Bytes(), 0)
			got, safe := safeInteger(k, number)
			if !bytes.Equal(appendInt(nil, value), want.Bytes()) || got != value || safe != (math.Abs(float64(value)) < 1<<53) {
				t.Errorf("%d is written as %x and read as %d, %v", value, appendInt(nil, value), got, safe)
			}
		}
	}
}

func TestEntriesAreTheCommandsAfterTheCursorAndInTheSpan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		times := rapid.Int64Range(-5, 20)
		after, span := rapid.Uint64Range(0, 12).Draw(t, "after"), record.Always()
		if rapid.Bool().Draw(t, "filtered") {
			span = record.Span{Low: times.Draw(t, "low"), High: times.Draw(t, "high")}
		}
		var builder EntriesBuilder
		var end record.Position
		var want []Entry
		out := builder.Begin([]byte("kept"))
		for range rapid.IntRange(0, 6).Draw(t, "records") {
			fields := record.Fields{
				Kind: rapid.SampledFrom([]record.Kind{record.Commands, record.Ledger}).Draw(t, "kind"), Count: 1,
				Session: rapid.Uint64Range(0, MaxInteger).Draw(t, "session"), Seq: 126,
				Key: rapid.SampledFrom([][]byte{nil, bytes.Repeat([]byte("k"), 256)}).Draw(t, "key"),
			}
			if fields.Kind == record.Commands {
				fields.Count = rapid.IntRange(1, 4).Draw(t, "count")
			}
			onBehalf, timed, now := rapid.Bool().Draw(t, "on behalf"), rapid.Bool().Draw(t, "timed"), end.Time+3
			for nth := range uint64(fields.Count) {
				value, _ := drawValue(t, 0)
				e := Entry{Index: end.Index + 1 + nth, Term: 7, Time: now, Command: must(msgpack.Marshal(value)), EventTime: record.NoTime, Key: fields.Key}
				if fields.Session != 0 && !onBehalf {
					e.Session, e.Seq = fields.Session, fields.Seq+nth
				}
				when := now
				if timed && rapid.Bool().Draw(t, "has time") {
					when = times.Draw(t, "event time")
					e.EventTime = when
				}
				if fields.Body = AppendCommand(fields.Body, e.Command); timed {
					fields.EventTimes = append(fields.EventTimes, e.EventTime)
				}
				if fields.Kind == record.Commands && e.Index > after && span.Low <= when && when <= span.High {
					want = append(want, e)
				}
			}
			rec := record.New(fields)
			if onBehalf {
				rec.NumberOnBehalf(9, 9, 8)
			}
			rec.Place(end, 7, now, false)
			out, end = builder.Add(out, rec, after, span), rec.End()
		}
		out = builder.End(out, end.Index)
		var m Message
		err := DecodeMessage(out[len("kept")+LengthBytes:], &m)
		if err != nil || !bytes.HasPrefix(out, []byte("kept")) || m.Through != end.Index || !reflect.DeepEqual(m.Entries, want) {
			t.Fatalf("got %+v, %v; want %+v", m, err, want)
		}
	})
}

func commandOfSize(size int) []byte {
	return append(be.AppendUint32([]byte{0xc6}, uint32(size-5)), make([]byte, size-5)...)
}

func proposal(count int, command []byte) *Request {
	return &Request{Op: OpPropose, ID: 1, Proposal: record.Fields{
		Kind: record.Commands, Count: count, Session: 3, Seq: 1, Body: bytes.Repeat(AppendCommand(nil, command), count),
	}}
}

func TestLimitsAreExact(t *testing.T) {
	for name, build := range map[string]func(over int) *Request{
		"command": func(over int) *Request { return proposal(1, commandOfSize(MaxCommandBytes+over)) },
		"count":   func(over int) *Request { return proposal(MaxCommands+over, []byte{1}) },
		"depth": func(over int) *Request {
			return proposal(1, append(bytes.Repeat([]byte{0x91}, MaxCommandDepth+over*4_000_000), 1))
		},
		"name":  func(over int) *Request { return &Request{Op: OpTransfer, Node: strings.Repeat("n", MaxNameBytes+over)} },
		"chunk": func(over int) *Request { return &Request{Op: OpSnapshotChunk, Data: make([]byte, MaxChunkBytes+over)} },
		"nodes": func(over int) *Request {
			return &Request{Op: OpRemove, Nodes: slices.Repeat([]string{"n"}, MaxNodes+over)}
		},
	} {
		if err := DecodeRequest(onlyFrame(t, AppendRequest(nil, build(0))), &Request{}); err != nil {
			t.Errorf("%s at the limit: %v", name, err)
		}
		if err := DecodeRequest(onlyFrame(t, AppendRequest(nil, build(1))), &Request{}); err == nil || err.Code != TooLarge {
			t.Errorf("%s over the limit: %v", name, err)
		}
	}
}

func TestTheLargestRequestFitsARecordAndAnEvent(t *testing.T) {
	request := proposal(MaxCommands, commandOfSize(252))
	request.Proposal.Session, request.Proposal.Seq = MaxInteger, MaxInteger-MaxCommands
	request.Proposal.Key, request.Proposal.EventTimes = bytes.Repeat([]byte("k"), MaxNameBytes), make([]int64, MaxCommands)
	if err := DecodeRequest(onlyFrame(t, AppendRequest(nil, request)), request); err != nil {
		t.Fatal(err)
	}
	rec := record.New(request.Proposal)
	rec.Place(record.Position{Index: 1 << 50}, 1<<50, 1<<50, false)
	if event := entriesOf(nil, rec); len(rec) > record.MaxSize || len(event) > MaxEventBytes-3<<20 {
		t.Errorf("the record has %d bytes, and the event %d", len(rec), len(event))
	}
}

func TestStatusOnTheSocketIsItsJSONWithNoNilLists(t *testing.T) {
	leader := "b"
	status := Status{ID: "id", Leader: &leader, Commit: 1 << 40, App: "a\xff", Members: []MemberStatus{{Name: "b", Voter: true}}}
	frame := AppendReply([]byte("kept"), 7, &status)[len("kept"):]
	if status.Notices != nil || !bytes.Equal(frame, AppendReply(nil, 7, status)) {
		t.Error("the status was changed, or a pointer to it encodes differently")
	}
	status.App, status.Notices, status.Subscribers, status.Counters.Refusals = "a\uFFFD", []string{}, []SubscriberStatus{}, map[Code]uint64{}
	var want any
	_ = json.Unmarshal(must(json.Marshal(map[string]any{"id": 7, "status": status})), &want)
	if got := asJSON(t, frame); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := bodyOf[Status](t, onlyFrame(t, frame)); !reflect.DeepEqual(got, status) {
		t.Errorf("got %+v, want %+v", got, status)
	}
}

func TestAClosedEventNeverSaysNotApplied(t *testing.T) {
	cause := Errorf(Busy, "full")
	frame := onlyFrame(t, AppendEvent(nil, ClosedEvent{ScopeConnection, cause}))
	if got := bodyOf[ClosedEvent](t, frame).Error; got.NotApplied || got.Code != Busy || !cause.NotApplied {
		t.Errorf("got %+v from %+v", got, cause)
	}
}

// writePath has each step of the write path, on a request of 1,000 commands of 128 bytes.
func writePath(t testing.TB) map[string]func() {
	request := proposal(1000, must(msgpack.Marshal([]any{"set", []any{1234, strings.Repeat("x", 117)}})))
	request.Proposal.Key, request.Proposal.EventTimes = []byte("key"), make([]int64, 1000)
	rec := record.New(request.Proposal)
	rec.Place(record.Position{Index: 1 << 20}, 3, 1<<41, false)
	var out []byte
	var decoded Request
	var message Message
	decodeRequest := func(request *Request) func() {
		frame := onlyFrame(t, AppendRequest(nil, request))
		return func() {
			if err := DecodeRequest(frame, &decoded); err != nil {
				t.Fatal(err)
			}
		}
	}
	decodeMessage := func(data []byte) func() {
		return func() {
			if err := DecodeMessage(data[LengthBytes:], &message); err != nil {
				t.Fatal(err)
			}
		}
	}
	return map[string]func(){
		"append_propose": func() { out = AppendRequest(out[:0], request) },
		"decode_propose": decodeRequest(request),
		"decode_read":    decodeRequest(&Request{Op: OpRead, ID: 1000, Timeout: time.Second}),
		"decode_applied": decodeRequest(&Request{Op: OpApplied, Index: 1000}),
		"append_reply":   func() { out = AppendIndexReply(out[:0], 1000, 1000, true) },
		"decode_reply":   decodeMessage(AppendIndexReply(nil, 1000, 1000, true)),
		"append_entries": func() { out = entriesOf(out[:0], rec) },
		"decode_entries": decodeMessage(entriesOf(nil, rec)),
	}
}

func TestTheWritePathAllocatesNothing(t *testing.T) {
	for name, step := range writePath(t) {
		if allocations := testing.AllocsPerRun(10, step); allocations > 0 {
			t.Errorf("%s allocates %v times", name, allocations)
		}
	}
}

func BenchmarkWritePath(b *testing.B) {
	for name, step := range writePath(b) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				step()
			}
		})
	}
}
