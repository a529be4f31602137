package ipc

import "raftsidecar/consensus/record"

// entryFields is the length of an entry's array. A later version may send more.
const entryFields = 8

// Entry is one committed command. Its slices borrow from the frame.
type Entry struct {
	Index, Term  uint64
	Time         int64  // the leader's
	Session, Seq uint64 // zero for a propose with no session
	Command      []byte
	EventTime    int64 // record.NoTime if it has none
	Key          []byte
}

// EntriesBuilder appends one entries event and allocates nothing. Each call takes the slice that
// the one before gave, and nothing else may be appended between Begin and End.
type EntriesBuilder struct {
	start, countAt, count int
}

// Begin starts the event.
func (b *EntriesBuilder) Begin(dst []byte) []byte {
	w := beginFrame(dst)
	w.text("op", string(EventEntries))
	dst = append(w.key("entries"), 0xdd, 0, 0, 0, 0)
	*b = EntriesBuilder{start: w.start, countAt: len(dst) - 4}
	return dst
}

// Add appends the record's commands that have an index above after and a time in span. A record
// of another kind adds nothing. One record adds less than MaxEventBytes by 3 MiB or more.
func (b *EntriesBuilder) Add(dst []byte, rec record.Record, after uint64, span record.Span) []byte {
	if rec.Kind() != record.Commands || rec.Last() <= after {
		return dst
	}
	numbered := rec.Session() != 0 && !rec.OnBehalf()
	var room [27]byte
	shared := appendInt(appendUint(room[:0], rec.Term()), rec.Time())
	if numbered {
		shared = appendUint(shared, rec.Session())
	} else {
		shared = append(shared, nilByte, nilByte)
	}
	first, firstSeq, key, body := rec.Index(), rec.Seq(), rec.Key(), rec.Body()
	filtered := span != record.Always()
	for nth := range rec.Count() {
		command, rest := record.NextCommand(body)
		if command == nil {
			// Going on would show apps a gap, as if the command had never been committed.
			panic("ipc: a record holds fewer commands than it counts")
		}
		encoded := body[:len(body)-len(rest)]
		body = rest
		if first+nth <= after || filtered && !span.Holds(rec.CommandTime(int(nth))) {
			continue
		}
		dst = append(appendUint(append(dst, 0x90|entryFields), first+nth), shared...)
		if numbered {
			dst = appendUint(dst, firstSeq+nth)
		}
		dst = appendEventTime(append(dst, encoded...), rec.EventTime(int(nth)))
		if len(key) == 0 {
			dst = append(dst, nilByte)
		} else {
			dst = appendStr(dst, key)
		}
		b.count++
	}
	return dst
}

// Count is the number of entries added since Begin.
func (b *EntriesBuilder) Count() int { return b.count }

// End finishes the event, which says that every command up to through has been delivered.
func (b *EntriesBuilder) End(dst []byte, through uint64) []byte {
	be.PutUint32(dst[b.countAt:], uint32(b.count))
	w := frameWriter{out: dst, start: b.start}
	w.unsigned("through", through)
	return w.end()
}
