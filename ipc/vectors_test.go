package ipc

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"raftsidecar/consensus/record"
)

type vector struct {
	Name, Hex, To, Mentions string
	Message, Means          any
	Code                    Code
	ID                      *int64
	Ignored                 bool
}

type vectors struct {
	Requests, Replies, Events, Commands []vector
	InvalidRequests                     []vector `json:"invalid_requests"`
	Unreadable                          []vector `json:"unreadable_from_daemon"`
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func loadVectors(t testing.TB) (all vectors) {
	if err := json.Unmarshal(must(os.ReadFile("../tests/vectors/protocol.json")), &all); err != nil {
		t.Fatal(err)
	}
	return all
}

func (v vector) bytes() []byte { return must(hex.DecodeString(v.Hex)) }

func onlyFrame(t testing.TB, data []byte) []byte {
	t.Helper()
	frame, rest, ok := NextFrame(data)
	if !ok || len(rest) > 0 {
		t.Fatalf("%x is not one frame", data)
	}
	return frame
}

// asJSON decodes a frame with the msgpack library, into the notation of the vectors.
func asJSON(t testing.TB, data []byte) any {
	t.Helper()
	var convert func(any) any
	convert = func(value any) any {
		switch value := value.(type) {
		case []byte:
			return map[string]any{"$bin": hex.EncodeToString(value)}
		case []any:
			for nth := range value {
				value[nth] = convert(value[nth])
			}
		case map[string]any:
			for key := range value {
				value[key] = convert(value[key])
			}
		}
		return value
	}
	var decoded, plain any
	if err := msgpack.Unmarshal(onlyFrame(t, data), &decoded); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(must(json.Marshal(convert(decoded))), &plain); err != nil {
		t.Fatal(err)
	}
	return plain
}

// check holds the vector's bytes, and what we made of them, against its meaning.
func (v vector) check(t *testing.T, again []byte) {
	t.Helper()
	if got := asJSON(t, v.bytes()); !reflect.DeepEqual(got, v.Message) {
		t.Errorf("%s: the hex holds %v, not %v", v.Name, got, v.Message)
	}
	if v.Means == nil {
		v.Means = v.Message
	}
	if got := asJSON(t, again); !reflect.DeepEqual(got, v.Means) {
		t.Errorf("%s: it was read as %v, not %v", v.Name, got, v.Means)
	}
}

func recodeRequest(t *testing.T, data []byte) (Request, []byte) {
	var request Request
	if err := DecodeRequest(onlyFrame(t, data), &request); err != nil {
		t.Fatalf("%x: %v", data, err)
	}
	return request, AppendRequest(nil, &request)
}

func bodyOf[T any](t *testing.T, frame []byte) (body T) {
	if err := DecodeBody(frame, &body); err != nil {
		t.Fatal(err)
	}
	return body
}

// recodeMessage decodes a frame as a client does, and encodes it as the daemon does.
func recodeMessage(t *testing.T, data []byte, to Op) []byte {
	frame := onlyFrame(t, data)
	var m Message
	if err := DecodeMessage(frame, &m); err != nil {
		t.Fatalf("%x: %v", data, err)
	}
	switch m.Event {
	case EventEntries:
		return recodeEntries(&m)
	case EventRestore:
		return AppendEvent(nil, RestoreEvent{m.Index, m.Offset, m.Data, m.Done})
	case EventSnapshotRequest:
		return AppendEvent(nil, SnapshotRequestEvent{m.Index})
	case EventRole:
		return AppendEvent(nil, bodyOf[RoleEvent](t, frame))
	case EventClosed:
		return AppendEvent(nil, ClosedEvent{m.Scope, m.Error})
	}
	switch {
	case m.ID == NoID:
		return nil
	case m.Error != nil:
		return AppendError(nil, m.ID, m.Error)
	case to == OpPropose || to == OpRead:
		return AppendIndexReply(nil, m.ID, m.Index, m.Duplicate)
	}
	return AppendReply(nil, m.ID, map[Op]any{
		OpHello: bodyOf[HelloReply](t, frame), OpSession: bodyOf[SessionReply](t, frame),
		OpSubscribe: bodyOf[SubscribeReply](t, frame), OpLock: bodyOf[LockReply](t, frame),
		OpInit: bodyOf[InitReply](t, frame), OpTransfer: bodyOf[TransferReply](t, frame),
		OpElections: bodyOf[ElectionsReply](t, frame), OpBackup: bodyOf[BackupReply](t, frame),
	}[to])
}

func recodeEntries(m *Message) []byte {
	var builder EntriesBuilder
	out := builder.Begin(nil)
	for _, e := range m.Entries {
		rec := record.New(record.Fields{
			Kind: record.Commands, Count: 1, Session: e.Session, Seq: e.Seq, Key: e.Key,
			EventTimes: []int64{e.EventTime}, Body: AppendCommand(nil, e.Command),
		})
		rec.Place(record.Position{Index: e.Index - 1}, e.Term, e.Time, false)
		out = builder.Add(out, rec, 0, record.Always())
	}
	return builder.End(out, m.Through)
}

func TestValidVectors(t *testing.T) {
	all, seen := loadVectors(t), map[Op]bool{}
	for _, v := range all.Requests {
		request, again := recodeRequest(t, v.bytes())
		seen[request.Op] = true
		v.check(t, again)
	}
	if len(seen) != len(ops) {
		t.Errorf("the vectors cover only %v", seen)
	}
	for _, v := range append(all.Replies, all.Events...) {
		if again := recodeMessage(t, v.bytes(), Op(v.To)); v.Ignored != (again == nil) {
			t.Errorf("%s: ignored should be %v", v.Name, v.Ignored)
		} else if !v.Ignored {
			v.check(t, again)
		}
	}
}

func TestInvalidVectors(t *testing.T) {
	all := loadVectors(t)
	for _, v := range all.InvalidRequests {
		request, err := Request{ID: NoID}, FrameTooLarge(FrameLength(v.bytes()))
		if FrameLength(v.bytes()) <= MaxFrameBytes {
			err = DecodeRequest(onlyFrame(t, v.bytes()), &request)
		}
		if err == nil || err.Code != v.Code || !strings.Contains(err.Message, v.Mentions) {
			t.Errorf("%s: got %v, want %s about %q", v.Name, err, v.Code, v.Mentions)
		}
		if v.ID == nil && request.ID != NoID || v.ID != nil && request.ID != *v.ID {
			t.Errorf("%s: the id is %d", v.Name, request.ID)
		}
	}
	for _, v := range all.Unreadable {
		if FrameLength(v.bytes()) <= MaxEventBytes && DecodeMessage(onlyFrame(t, v.bytes()), &Message{}) == nil {
			t.Errorf("%s: it was accepted", v.Name)
		}
	}
	for _, v := range all.Commands {
		if err := CheckCommand(v.bytes()); (err == nil) != (v.Code == "") || err != nil && err.Code != v.Code {
			t.Errorf("%s: got %v, want %q", v.Name, err, v.Code)
		}
	}
}

func TestTheDocumentsExchangeIsWhatWeSend(t *testing.T) {
	document := must(os.ReadFile("../docs/protocol.md"))
	steps := regexp.MustCompile(`(?m)^([<>]) (\{.*\})\n((?:  [0-9a-f ]+\n)+)`).FindAllSubmatch(document, -1)
	if len(steps) < 10 {
		t.Fatalf("found only %d frames", len(steps))
	}
	var last Request
	for _, step := range steps {
		v := vector{Name: string(step[2]), Hex: strings.Join(strings.Fields(string(step[3])), "")}
		if err := json.Unmarshal(step[2], &v.Message); err != nil {
			t.Fatal(err)
		}
		var again []byte
		if step[1][0] == '>' {
			last, again = recodeRequest(t, v.bytes())
		} else if again = recodeMessage(t, v.bytes(), last.Op); hex.EncodeToString(again) != v.Hex {
			t.Errorf("%s: the daemon sends %x", v.Name, again)
		}
		v.check(t, again)
	}
}

func TestTheDocumentNamesEverything(t *testing.T) {
	document := string(must(os.ReadFile("../docs/protocol.md")))
	names := append([]string(nil), fieldNames[:]...)
	for _, op := range ops {
		names = append(names, string(op))
	}
	for limit := range reflect.TypeFor[Limits]().Fields() {
		names = append(names, limit.Tag.Get("msgpack"))
	}
	for _, name := range names {
		if !regexp.MustCompile("`" + name + "\\??`").MatchString(document) {
			t.Errorf("%s is not documented", name)
		}
	}
	for _, match := range regexp.MustCompile(`Code = "(\w+)"`).FindAllSubmatch(must(os.ReadFile("errors.go")), -1) {
		row := regexp.MustCompile(fmt.Sprintf("(?m)^\\| `%s` \\|[^|]+\\|([^|]+)\\|", match[1])).FindStringSubmatch(document)
		if row == nil || (row[1] == " always ") != Errorf(Code(match[1]), "").NotApplied {
			t.Errorf("the row of %s is missing or wrong: %q", match[1], row)
		}
	}
}
