package ledger

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"raftsidecar/internal/unpack"
)

// frozen is the ledger in a snapshot. The long tables are rows of little-endian numbers.
type frozen struct {
	App         string          `msgpack:"app"`
	TokenBase   uint64          `msgpack:"token_base"`
	LastCommand uint64          `msgpack:"last_command"`
	HighTime    int64           `msgpack:"high_time"`
	Sessions    []frozenSession `msgpack:"sessions"`
	Locks       []frozenLock    `msgpack:"locks"`
	Keys        []byte          `msgpack:"keys"` // hash, index, digest
}

type frozenSession struct {
	ID      uint64 `msgpack:"id"`
	Next    uint64 `msgpack:"next"`
	Used    uint64 `msgpack:"used"`
	Own     bool   `msgpack:"own"`
	Results []byte `msgpack:"results"` // seq, numbers, outcome, value
}

type frozenLock struct {
	Name    string      `msgpack:"name"`
	Holder  contender   `msgpack:"holder"`
	Token   uint64      `msgpack:"token"`
	Renewed uint64      `msgpack:"renewed"`
	Waiters []contender `msgpack:"waiters,omitempty"`
}

const rowBytes = 32

var le = binary.LittleEndian

// Freeze encodes the ledger. Equal ledgers give equal bytes.
func (l *Ledger) Freeze() []byte {
	f := frozen{App: l.app, TokenBase: l.tokenBase, LastCommand: l.lastCommand, HighTime: l.highTime}
	for _, id := range slices.Sorted(maps.Keys(l.sessions)) {
		s := l.sessions[id]
		rows := make([]byte, 0, rowBytes*len(s.results))
		for _, result := range s.results {
			for _, number := range [...]uint64{result.Seq, result.Numbers, uint64(result.Outcome), result.Value} {
				rows = le.AppendUint64(rows, number)
			}
		}
		f.Sessions = append(f.Sessions, frozenSession{id, s.next, s.used, s.own, rows})
	}
	for _, name := range slices.Sorted(maps.Keys(l.locks)) {
		k := l.locks[name]
		f.Locks = append(f.Locks, frozenLock{name, k.holder, k.token, k.renewed, k.waiters.list()})
	}
	f.Keys = make([]byte, 0, rowBytes*len(l.keys.rows))
	for _, entry := range l.keys.rows {
		f.Keys = le.AppendUint64(le.AppendUint64(append(f.Keys, entry.hash[:]...), entry.index), entry.digest)
	}
	return encode(f)
}

// Thaw replaces the ledger's state with what Freeze wrote. On an error it changes nothing.
func (l *Ledger) Thaw(data []byte) error {
	var f frozen
	if err := unpack.Strict(data, &f); err != nil {
		return fmt.Errorf("unreadable ledger: %w", err)
	}
	if len(f.Keys)%rowBytes != 0 || slices.ContainsFunc(f.Sessions, func(s frozenSession) bool { return len(s.Results)%rowBytes != 0 }) {
		return errors.New("unreadable ledger: a table ends inside a row")
	}
	*l = *New(l.limits)
	l.app, l.tokenBase, l.lastCommand, l.highTime = f.App, f.TokenBase, f.LastCommand, f.HighTime
	for _, stored := range f.Sessions {
		s := &session{next: stored.Next, used: stored.Used, own: stored.Own}
		for row := range slices.Chunk(stored.Results, rowBytes) {
			s.results = append(s.results, Result{le.Uint64(row), le.Uint64(row[8:]), Outcome(row[16]), le.Uint64(row[24:])})
		}
		l.sessions[stored.ID] = s
		l.results += len(s.results)
	}
	for _, stored := range f.Locks {
		l.locks[stored.Name] = &lock{holder: stored.Holder, token: stored.Token, renewed: stored.Renewed, waiters: newQueue(stored.Waiters)}
		l.claims += 1 + len(stored.Waiters)
	}
	l.keys = keyTable{rows: make([]keyEntry, 0, len(f.Keys)/rowBytes), places: make(map[keyHash]uint32, len(f.Keys)/rowBytes)}
	for row := range slices.Chunk(f.Keys, rowBytes) {
		l.keys.put(keyEntry{keyHash(row[:16]), le.Uint64(row[16:]), le.Uint64(row[24:])})
	}
	return nil
}
