package record_test

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"

	"raftsidecar/consensus/record"
)

func TestARecordGivesBackItsFields(t *testing.T) {
	var arena record.Arena
	rapid.Check(t, func(t *rapid.T) {
		some := rapid.SliceOfN(rapid.Byte(), 0, 300)
		f := record.Fields{
			Kind: record.Commands, Session: rapid.Uint64().Draw(t, "session"), Seq: rapid.Uint64().Draw(t, "seq"), Settled: rapid.Uint64().Draw(t, "settled"),
			Key: some.Draw(t, "key"), FenceLock: some.Draw(t, "lock"), FenceToken: 7, Body: some.Draw(t, "body"),
			EventTimes: rapid.SliceOf(rapid.Int64()).Draw(t, "times"),
		}
		f.Count = max(len(f.EventTimes), 1)
		r, rest, err := record.Next(append(arena.New(&f), 0xff))
		if err != nil || len(rest) != 1 {
			t.Fatal(err, rest)
		}
		lock, token := r.Fence()
		if !bytes.Equal(r.Key(), f.Key) || !bytes.Equal(lock, f.FenceLock) || len(lock) > 0 && token != 7 || !bytes.Equal(r.Body(), f.Body) ||
			r.Session() != f.Session || r.Seq() != f.Seq || r.Settled() != f.Settled || r.Count() != uint64(f.Count) {
			t.Fatalf("%x is not %+v", r, f)
		}
		for nth, want := range f.EventTimes {
			if r.EventTime(nth) != want || !r.Span().Holds(r.CommandTime(nth)) {
				t.Fatalf("time %d is %d, in %+v", nth, r.EventTime(nth), r.Span())
			}
		}
	})
}
