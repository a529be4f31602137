package ledger

import (
	"crypto/sha256"
	"hash/crc32"

	"raftsidecar/consensus/record"
)

// keyHash stands for an idempotency key, so that every key takes the same small room.
type keyHash [16]byte

type keyEntry struct {
	hash   keyHash
	index  uint64
	digest uint64 // of the commands, to tell a retry from a key used again by mistake
}

type keyTable struct {
	rows    []keyEntry         // by index, so that they expire and freeze in order
	places  map[keyHash]uint32 // less dropped, the place in rows; both may wrap
	dropped uint32
	expired uint64 // keys up to this index are gone
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func hashKey(key []byte) keyHash {
	sum := sha256.Sum256(key)
	return keyHash(sum[:16])
}

// digest covers the commands themselves, and not the width that a client gave their lengths.
func digest(r record.Record) uint64 {
	if r.Kind() != record.Commands {
		return 0
	}
	var high, low uint32
	for command, rest := record.NextCommand(r.Body()); command != nil; command, rest = record.NextCommand(rest) {
		high, low = crc32.Update(high, castagnoli, command), crc32.Update(low, crc32.IEEETable, command)
	}
	return uint64(high)<<32 | uint64(low)
}

func (t *keyTable) add(r record.Record) {
	if key := r.Key(); len(key) > 0 {
		t.put(keyEntry{hashKey(key), r.Index(), digest(r)})
	}
}

func (t *keyTable) put(entry keyEntry) {
	t.places[entry.hash] = t.dropped + uint32(len(t.rows))
	t.rows = append(t.rows, entry)
}

func (t *keyTable) find(hash keyHash) (keyEntry, bool) {
	if place, known := t.places[hash]; known {
		return t.rows[place-t.dropped], true
	}
	return keyEntry{}, false
}

func (t *keyTable) expire(through uint64) {
	t.expired = max(t.expired, through)
	t.drop(through)
}

func (t *keyTable) drop(through uint64) {
	for len(t.rows) > 0 && t.rows[0].index <= through {
		delete(t.places, t.rows[0].hash)
		t.rows, t.dropped = t.rows[1:], t.dropped+1
	}
}

// oldest gives the index of the oldest live key, or zero.
func (t *keyTable) oldest() uint64 {
	if len(t.rows) == 0 {
		return 0
	}
	return t.rows[0].index
}
