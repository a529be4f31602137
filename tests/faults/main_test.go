// Package faults plays, on real daemons, faults that other consensus systems have shipped, and
// overload. docs/guarantees.md lists the cases. The overload is scaled down unless -full is given:
//
//	go test ./tests/faults -v -run Overload -full
package faults

import (
	"context"
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
	"raftsidecar/tests/cluster"
)

var full = flag.Bool("full", false, "fill every table to its cap, and flood for longer")

func TestMain(m *testing.M) {
	// Most of these tests wait for a timeout to pass, which needs no core.
	_ = flag.Set("test.parallel", "4")
	flag.Parse()
	if *full {
		cluster.Patience = 5 * time.Minute
	}
	cluster.Main(m)
}

// smallLog has the log compacted after every few dozen commands of a kibibyte.
func smallLog() cluster.Settings {
	return cluster.Settings{"log.snapshot_after": "64KiB", "log.segment_size": "64KiB", "cluster.promote_after": "200ms"}
}

// calm is an election timeout that no pause of a busy machine reaches.
const calm = "3s"

func within(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

// text is a proposal of one short msgpack string.
func text(command string) client.Proposal {
	return client.Proposal{Commands: [][]byte{append([]byte{0xa0 | byte(len(command))}, command...)}}
}

func write(t *testing.T, n *cluster.Node, command string) (index uint64) {
	t.Helper()
	result, err := n.Session().Propose(t.Context(), text(command))
	cluster.Must(t, err)
	return result.Index
}

func notices(words string) func(ipc.Status) bool {
	return func(status ipc.Status) bool {
		return slices.ContainsFunc(status.Notices, func(notice string) bool { return strings.Contains(notice, words) })
	}
}
