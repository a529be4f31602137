package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// results holds a sample from each round, for each piece of work.
type results struct {
	names   []string
	samples map[string][]sample
}

func (r *results) add(name string, measured sample) {
	if r.samples[name] == nil {
		r.names = append(r.names, name)
	}
	r.samples[name] = append(r.samples[name], measured)
}

type field func(sample) float64

func rate(s sample) float64    { return s.Rate }
func latency(s sample) float64 { return s.Median }
func tail(s sample) float64    { return s.P99 }
func value(s sample) float64   { return s.Value }

// median is zero for work that was not run.
func (r *results) median(name string, of field) float64 {
	sorted := slices.SortedFunc(slices.Values(r.samples[name]), func(a, b sample) int { return cmp.Compare(of(a), of(b)) })
	if len(sorted) == 0 {
		return 0
	}
	return (of(sorted[len(sorted)/2]) + of(sorted[(len(sorted)-1)/2])) / 2
}

func (s sample) String() string {
	switch {
	case s.Rate == 0:
		return fmt.Sprintf("%.2f", s.Value)
	case s.Median == 0:
		return fmt.Sprintf("%.0f/s", s.Rate)
	default:
		return fmt.Sprintf("%.0f/s, median %.0f µs, p99 %.0f µs", s.Rate, s.Median, s.P99)
	}
}

func (r *results) printMedians() {
	fmt.Print("\n| work | median of the rounds |\n| --- | --- |\n")
	for _, name := range r.names {
		fmt.Printf("| %s | %s |\n", name, sample{r.median(name, rate), r.median(name, latency), r.median(name, tail), r.median(name, value)})
	}
}

// target is a bound on the ratio of our figure to the best of some others.
type target struct {
	title   string
	of      field
	ours    string
	against []string
	atLeast float64 // for a rate
	atMost  float64 // for a time or a size
}

func targets() []target {
	const lone, deep = "write, 1 in flight", "write, 1024 in flight"
	same := func(title, name string, of field, atLeast, atMost float64, peers ...string) target {
		t := target{title, of, name, nil, atLeast, atMost}
		for _, peer := range peers {
			t.against = append(t.against, peer+": "+name)
		}
		return t
	}
	return []target{
		same("writes/s, 1,024 in flight", deep, rate, 10, 0, "NATS"),
		{"the same through a follower", rate, "write through a follower, 1024 in flight", []string{"NATS: " + deep}, 7, 0},
		same("writes/s, 64 in flight", "write, 64 in flight", rate, 6, 0, "NATS"),
		same("µs a write, 1 in flight, median", lone, latency, 0, 0.5, "NATS", "etcd", "hashicorp/raft"),
		same("the same, p99", lone, tail, 0, 1, "NATS", "etcd", "hashicorp/raft"),
		same("Python calls/s, 1,024 in flight", "python, 1024 in flight", rate, 7, 0, "NATS"),
		same("the same", "python, 1024 in flight", rate, 4, 0, "PySyncObj"),
		same("Node calls/s, 1,024 in flight", "node, 1024 in flight", rate, 10, 0, "NATS"),
		same("µs a Python call, 1 in flight", "python, 1 in flight", latency, 0, 0.6, "NATS"),
		same("µs a Node call, 1 in flight", "node, 1 in flight", latency, 0, 0.6, "NATS"),
		same("linearizable reads/s, 1,024 in flight", "read, 1024 in flight", rate, 10, 0, "etcd"),
		same("ms from SIGKILL of the leader to a write", "ms from SIGKILL to a write", value, 0, 0.1, "etcd"),
		same("ms from SIGSTOP of the leader to a write", "ms from SIGSTOP to a write", value, 0, 0.5, "etcd"),
		{"commands/s replayed to a subscriber", rate, "replay", []string{"raftsidecar: " + deep}, 3, 0},
		{"commands/s of a new node's catch-up", rate, "a new node's catch-up", []string{"raftsidecar: " + deep}, 3, 0},
		same("MiB of an idle node", "MiB idle", value, 0, 0.5, "etcd"),
		same("the same, without its program file", "MiB idle, without its program file", value, 0, 0.5, "etcd"),
		same("MiB of a node under load, at the peak", "MiB at the peak", value, 0, 1, "NATS"),
	}
}

func (r *results) printTargets() {
	heading := "\n| measure | raftsidecar | against | ratio | target | |\n| --- | --- | --- | --- | --- | --- |\n"
	for _, t := range targets() {
		best := slices.MinFunc(t.against, func(a, b string) int { return cmp.Compare(r.median(a, t.of), r.median(b, t.of)) })
		ours, theirs := r.median("raftsidecar: "+t.ours, t.of), r.median(best, t.of)
		if ours == 0 || theirs == 0 {
			continue
		}
		bound, met := fmt.Sprint("≥ ", t.atLeast), ours/theirs >= t.atLeast
		if t.atMost != 0 {
			bound, met = fmt.Sprint("≤ ", t.atMost), ours/theirs <= t.atMost
		}
		peer, _, _ := strings.Cut(best, ":")
		fmt.Printf("%s| %s | %.0f | %s %.0f | %.2f | %s | %s |\n", heading, t.title, ours, peer, theirs, ours/theirs, bound, map[bool]string{true: "met", false: "missed"}[met])
		heading = ""
	}
}
