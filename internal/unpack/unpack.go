// Package unpack decodes the msgpack of replicated state, which comes from peers and backups. It is
// pure.
package unpack

import (
	"bytes"

	"github.com/vmihailenco/msgpack/v5"

	"raftsidecar/ipc"
)

const maxDepth = 8

// Strict decodes exactly one value into a struct.
func Strict(data []byte, into any) error {
	// The library allocates a declared length before it reads, and recurses with no limit.
	if err := ipc.CheckValue(data, maxDepth); err != nil {
		return err
	}
	decoder := msgpack.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields(true) // to ignore one would be to differ from newer nodes
	return decoder.Decode(into)
}
