// Command bench runs raftsidecar and the systems that a user could pick instead, in turn, on the
// same work, and prints the medians and their ratios. Run it with `make bench`, on an idle machine.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"time"

	"raftsidecar/tests/cluster"
)

var (
	rounds = flag.Int("rounds", 3, "how often each system is run")
	span   = flag.Duration("span", 3*time.Second, "how long each piece of work lasts")
	only   = flag.String("only", "", "run only the work whose name matches this pattern")
	others = flag.Bool("others", false, "run raftsidecar's other workloads, in place of the comparison")
	chart  = flag.String("chart", "", "write a chart of the comparison to this SVG file")
	python = flag.String("python", "python3", "a Python with the SDK and clients/requirements.txt")
	tools  = flag.String("tools", "", "the folder that holds nats-server and etcd")
)

const commandBytes = 128

// A suite lists the work of one cluster, which it starts when the first piece runs.
type suite func(t cluster.T) []work

type work struct {
	name string
	run  func() (sample, error)
}

func main() {
	if len(os.Args) > 1 && os.Args[1] == hashicorpNodeCommand {
		serveHashicorp(os.Args[2:])
		return
	}
	flag.Parse()
	suites := []suite{ourWrites, ourCatchUp, ourClient("python"), ourClient("node"), ourFailover, natsSuite, etcdSuite, hashicorpSuite, pySyncObjSuite}
	if *others {
		suites = otherSuites()
	}
	all, err := run(suites, regexp.MustCompile(*only))
	if err == nil && *chart != "" {
		err = os.WriteFile(*chart, drawChart(all), 0o644)
	}
	all.printMedians()
	all.printTargets()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(suites []suite, wanted *regexp.Regexp) (*results, error) {
	all := &results{samples: map[string][]sample{}}
	for round := range *rounds {
		for _, list := range suites {
			err := cluster.Run(func(t cluster.T) {
				for _, next := range list(t) {
					if !wanted.MatchString(next.name) {
						continue
					}
					measured, err := next.run()
					if err != nil {
						t.Fatalf("%s: %v", next.name, err)
					}
					fmt.Fprintf(os.Stderr, "round %d: %-52s %s\n", round+1, next.name, measured)
					all.add(next.name, measured)
				}
			})
			if err != nil {
				return all, err
			}
		}
	}
	return all, nil
}

// lazy starts something when it is first asked for.
func lazy[T any](start func() T) func() T {
	var value *T
	return func() T {
		if value == nil {
			value = new(start())
		}
		return *value
	}
}

// must gives the value, or ends the suite.
func must[T any](value T, err error) func(cluster.T) T {
	return func(t cluster.T) T {
		t.Helper()
		cluster.Must(t, err)
		return value
	}
}
