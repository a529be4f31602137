package quorum

import "fmt"

// ID is a node's random identity, made with its data directory. Zero means no node.
type ID uint64

// ClusterID is a cluster's random identity. Zero means that a node has no cluster yet.
type ClusterID uint64

// String gives 16 hexadecimal digits, or nothing for zero.
func (id ID) String() string {
	if id == 0 {
		return ""
	}
	return fmt.Sprintf("%016x", uint64(id))
}

// String gives 16 hexadecimal digits, or nothing for zero.
func (id ClusterID) String() string { return ID(id).String() }
