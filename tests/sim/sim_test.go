package sim

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"runtime/debug"
	"strings"
	"testing"
	"time"
)

var (
	first    = flag.Uint64("first", 1, "the first seed")
	seeds    = flag.Uint64("seeds", quickSeeds, "how many seeds to run")
	failures = flag.Int("failures", 1, "stop after this many seeds have failed")
	seed     = flag.Uint64("seed", 0, "run only this seed")
	story    = flag.Bool("story", false, "print the faults, elections, changes of members and log lines")
	messages = flag.Bool("messages", false, "print every message, write and request too")
)

// longRun is the number of seeds that must reach every path.
const longRun = 3000

func TestMain(m *testing.M) {
	// A run keeps little and allocates much, so the default would collect many times a seed.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(96 << 20)
	os.Exit(m.Run())
}

func TestSeeds(t *testing.T) {
	from, count := *first, *seeds
	if *seed != 0 {
		from, count = *seed, 1
	}
	var options Options
	if *story || *messages {
		options = Options{Story: os.Stdout, Messages: *messages}
	}
	var paths Paths
	var events, failed int
	var simulated time.Duration
	for next := from; next < from+count; next++ {
		result := Run(next, options)
		paths, events, simulated = paths.Add(result.Paths), events+result.Events, simulated+result.Elapsed
		if result.Failure == "" {
			continue
		}
		t.Errorf("seed %d failed %s\nreplay it with: go test ./tests/sim -v -run TestSeeds -seed %d -story", next, result.Failure, next)
		if failed++; failed == *failures {
			t.FailNow()
		}
	}
	t.Logf("%d seeds from %d: %d events in %v of simulated time\n%s", count, from, events, simulated.Round(time.Second), paths)
	if missed := paths.Missed(); count >= longRun && len(missed) > 0 {
		t.Errorf("never reached: %s", strings.Join(missed, "; "))
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	digests := map[uint32]bool{}
	const count = quickSeeds / 25
	for seed := uint64(1); seed <= count; seed++ {
		var told strings.Builder
		quiet, loud := Run(seed, Options{}), Run(seed, Options{Story: &told, Messages: seed == 1})
		if !reflect.DeepEqual(quiet, loud) || told.Len() == 0 {
			t.Fatalf("seed %d ran in two ways:\n%s\n%s", seed, brief(quiet), brief(loud))
		}
		digests[quiet.Digest] = true
	}
	if len(digests) != count {
		t.Errorf("%d seeds gave only %d different runs", count, len(digests))
	}
}

func brief(result Result) string {
	return fmt.Sprintf("digest %08x after %d events and %v %s", result.Digest, result.Events, result.Elapsed, result.Failure)
}
