package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"raftsidecar/tests/cluster"
)

// pySyncObjSuite tries several tunings, since the target is against the best. Like hashicorp/raft it
// is a library, so the node that becomes the leader runs the load and prints the sample.
func pySyncObjSuite(t cluster.T) []work {
	return []work{{"PySyncObj: python, 1024 in flight", func() (best sample, err error) {
		for _, tuning := range []string{"batched-1ms", "batched-5ms", "unbatched"} {
			measured, err := runPySyncObj(t, tuning)
			if err != nil {
				return best, err
			}
			if measured.Rate > best.Rate {
				best = measured
			}
		}
		return best, nil
	}}}
}

func runPySyncObj(t cluster.T, tuning string) (measured sample, err error) {
	answers, answersOut, err := os.Pipe()
	if err != nil {
		return measured, err
	}
	defer func(pipes ...io.Closer) {
		for _, end := range pipes {
			_ = end.Close()
		}
	}(answers, answersOut)
	addresses := threeAddresses(t)
	for _, address := range addresses {
		node := script("python", "pysyncobj", address, "1024", fmt.Sprint(span.Seconds()), tuning, scratch(t), strings.Join(addresses, ","))
		node.Stdout, node.Stderr = answersOut, nil // it warns of every resend
		defer spawn(t, node).Kill()                //nolint:errcheck // it may have ended
	}
	cluster.Must(t, answers.SetReadDeadline(time.Now().Add(*span+time.Minute)))
	err = json.NewDecoder(answers).Decode(&measured)
	return measured, err
}
