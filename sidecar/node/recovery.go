package node

import (
	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
	"raftsidecar/sidecar/ledger"
	"raftsidecar/sidecar/members"
)

// Recovery gives the write that turns a stopped node into a new cluster of one, with all of its
// log committed. It also gives the configuration that the node had.
//
// The cluster's ID is written first. So if the rest is interrupted, the node is already cut off from
// the old cluster, and the recovery can be run again.
func Recovery(options Options, store Store, wall int64) (*disk.Write, quorum.Config, error) {
	n, err := load(options, store, 0, wall)
	if err != nil {
		return nil, quorum.Config{}, err
	}
	end := n.raft.End()
	term := max(n.raft.Term(), end.Term) + 1
	w := &disk.Write{
		Cluster: quorum.ClusterID(options.Random.Uint64() | 1),
		Vote:    &disk.Vote{Term: term, For: n.id},
		Seal:    true,
		Records: []record.Record{
			// Tokens that the lost nodes gave out were below the time in microseconds.
			record.New(ledger.Op{Kind: ledger.Recover, Token: uint64(max(wall, end.Time)) * 1000}.Fields()),
			record.New(record.Fields{Kind: record.Config, Body: members.Alone(n.members.Self).Encode()}),
		},
	}
	for i, next := range w.Records {
		next.Place(end, term, wall, i == 0)
		end = next.End()
	}
	w.Commit = end.Index
	return w, n.raft.Config(), nil
}
