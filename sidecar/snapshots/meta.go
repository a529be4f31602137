package snapshots

import (
	"fmt"

	"github.com/vmihailenco/msgpack/v5"

	"raftsidecar/consensus"
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
	"raftsidecar/internal/unpack"
)

// Meta is the daemon's own state in a snapshot.
type Meta struct {
	End    record.Position `msgpack:"end"`
	Config quorum.Config   `msgpack:"config"`
	// HasState is false if no replica ever gave its state, which differs from an empty state.
	HasState    bool   `msgpack:"has_state"`
	LastCommand uint64 `msgpack:"last_command"`
	Ledger      []byte `msgpack:"ledger"`
}

// Checkpoint gives Raft's part.
func (m Meta) Checkpoint() consensus.Checkpoint {
	return consensus.Checkpoint{End: m.End, Config: m.Config}
}

func (m Meta) encode() []byte {
	data, err := msgpack.Marshal(m)
	if err != nil {
		panic(err) // plain structs always encode
	}
	return data
}

func decodeMeta(snapshot disk.Snapshot, data []byte) (Meta, error) {
	var meta Meta
	if uint64(len(data)) != snapshot.MetaSize {
		return meta, fmt.Errorf("the snapshot at index %d is shorter than it says", snapshot.Index)
	}
	if err := unpack.Strict(data, &meta); err != nil {
		return meta, fmt.Errorf("the snapshot at index %d cannot be read by this version: %w", snapshot.Index, err)
	}
	if meta.End.Index != snapshot.Index || meta.End.Term != snapshot.Term {
		return meta, fmt.Errorf("the snapshot at index %d says that it is at %d", snapshot.Index, meta.End.Index)
	}
	return meta, nil
}

// LoadMeta reads a snapshot's Meta at start-up. With no snapshot it gives that of an empty log.
func LoadMeta(snapshot disk.Snapshot, read func(disk.Job) disk.Result) (Meta, error) {
	if snapshot.File == 0 {
		return Meta{}, nil
	}
	data := make([]byte, 0, min(snapshot.MetaSize, snapshot.Size))
	for len(data) < cap(data) {
		result := read(disk.Job{Kind: disk.ReadSnapshot, File: snapshot.File, Offset: uint64(len(data)), MaxBytes: min(cap(data)-len(data), 1<<20)})
		if result.Err != nil {
			return Meta{}, result.Err
		}
		data = append(data, result.Data...)
	}
	return decodeMeta(snapshot, data)
}
