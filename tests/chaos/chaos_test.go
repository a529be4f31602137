package chaos

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/tests/cluster"
)

var (
	seedFlag       = flag.Uint64("seed", 1, "the schedule of faults; 0 picks one at random")
	durationFlag   = flag.Duration("duration", 15*time.Second, "no round starts after this long")
	namespacesFlag = flag.Bool("namespaces", false, "give each node a network, and some a small disk, of its own")
)

func TestMain(m *testing.M) { cluster.Main(m) }

func TestChaos(t *testing.T) {
	seed := *seedFlag
	if seed == 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	if *namespacesFlag && !insideNamespaces() {
		rerunInNamespaces(t, seed)
		return
	}
	t.Logf("seed %d", seed)
	r := startRun(t, 5, *namespacesFlag)
	defer func() {
		r.countLogs()
		t.Logf("seed %d, %d rounds, each healed within %v%s", seed, r.round, r.slowestHealing.Round(time.Millisecond), &r.counts)
	}()
	for end := now() + *durationFlag; now() < end && !t.Failed(); {
		r.playRound(rand.New(rand.NewPCG(seed, uint64(r.round))))
	}
	for _, h := range r.hosts {
		h.app.Load().kill()
	}
	for _, h := range r.hosts {
		h.Stop()
		h.Run(nil, "verify", "--config", h.ConfigFile)
		t.Logf("%s: at most %d MiB resident, and %d KiB on disk at the end", h.Name, h.PeakRSS()>>20, h.DiskBytes()>>10)
	}
}

// host is a daemon and the app beside it.
type host struct {
	*cluster.Node
	appWords  []string
	app       atomic.Pointer[app]
	status    atomic.Pointer[ipc.Status] // the latest, which may be stale
	smallDisk string                     // the mount point, if it has one
}

type run struct {
	t         *testing.T
	cluster   *cluster.Cluster
	hosts     []*host
	network   network
	history   *history
	counts    counts
	round     int64
	lastValue atomic.Int64

	slowestHealing time.Duration
}

func startRun(t *testing.T, size int, namespaces bool) *run {
	requireSDKs(t)
	r := &run{t: t, history: newHistory(), counts: counts{groups: map[string]map[string]int{}}}
	proxy := !namespaces && runtime.GOOS == "linux"
	if namespaces {
		system(t, "", "ip", "link", "set", "lo", "up")
	}
	r.cluster = cluster.New(t, size, cluster.Options{Proxy: proxy, Settings: cluster.Settings{
		"log.snapshot_after": "64KiB", "log.segment_size": "64KiB", "log.partition_window": "1s", "log.key_ttl": "3m",
		"cluster.promote_after": "300ms", "cluster.replace_after": "2s",
	}})
	for i, node := range r.cluster.Nodes {
		r.hosts = append(r.hosts, &host{Node: node, appWords: [][]string{python, javascript}[i%2]})
	}
	if namespaces {
		r.network = r.buildNamespaces()
	} else if proxy {
		r.network = proxies{r.cluster}
	}
	r.cluster.Start(r.cluster.Nodes...)

	ctx, cancel := context.WithCancel(context.Background())
	var watchers sync.WaitGroup
	t.Cleanup(func() { cancel(); watchers.Wait(); r.keepEvidence() })
	for _, h := range r.hosts {
		status := h.Status()
		h.status.Store(&status)
		watchers.Go(func() { r.watch(ctx, h) })
		h.app.Store(startApp(t, h.Node, h.appWords))
		t.Cleanup(func() { h.app.Load().kill() })
	}
	r.heal()
	return r
}

func (r *run) hostOf(node *cluster.Node) *host { return r.hosts[slices.Index(r.cluster.Nodes, node)] }

func (r *run) playRound(random *rand.Rand) {
	stopWorkload := r.startWorkload(random)
	defer func() {
		if r.t.Failed() {
			for _, h := range r.hosts {
				h.app.Load().kill() // so that no call is left waiting
			}
		}
		stopWorkload()
	}()
	story := r.injectFaults(random)
	r.t.Logf("round %d: %s", r.round+1, strings.Join(story, ", "))
	faultsEnded := now()
	r.heal()
	r.slowestHealing = max(r.slowestHealing, now()-faultsEnded)
	stopWorkload()

	journal := r.closeRound()
	for _, e := range journal {
		if w := r.history.writes[e[0]]; w != nil && w.outcome == unknown {
			r.counts.add("rare paths", "writes in doubt that were applied", 1)
		}
	}
	if err := r.history.check(journal, filepath.Join(r.cluster.Folder, "history.html")); err != nil {
		r.t.Fatalf("round %d: %v", r.round, err)
	}
}

// heal waits for the cluster to be whole again, with no help, and for every app to be served.
// Each round thus begins with three or more voters that all have their data, and may lose one.
func (r *run) heal() {
	for _, h := range r.hosts {
		h.Await("a whole cluster", func(status ipc.Status) bool {
			whole := status.Ready && !status.Joint && status.FailureTolerance > 0 && len(status.Members) == len(r.hosts)
			return whole && !slices.ContainsFunc(r.hosts, func(other *host) bool {
				id := other.Status().ID
				return !slices.ContainsFunc(status.Members, func(member ipc.MemberStatus) bool { return member.ID == id && member.Alive })
			})
		})
		r.mustWrite(h)
	}
}

// closeRound has the replicas start afresh, and gives their journal of the round, which must be
// the same on all.
func (r *run) closeRound() (journal []entry) {
	r.round++
	must := func(h *host, call request) reply {
		call.TimeoutMs = patientMs()
		answer := h.app.Load().call(call)
		if !answer.ok() && answer.Outcome != applied {
			r.t.Fatalf("%s on %s failed in a whole cluster: %s: %s", call.Op, h.Name, answer.Code, answer.Message)
		}
		return answer
	}
	must(r.hosts[0], request{Op: "close", Value: r.round})
	for i, h := range r.hosts {
		var own []entry
		cluster.Must(r.t, json.Unmarshal(must(h, request{Op: "journal"}).Value, &own))
		if i > 0 && !slices.Equal(own, journal) {
			r.t.Fatalf("round %d: the state on %s (%d entries) differs from that on %s (%d)", r.round, h.Name, len(own), r.hosts[0].Name, len(journal))
		}
		journal = own
	}
	return journal
}

// keepEvidence saves a failed run's logs, and Porcupine's picture, from the cluster's clean-up.
func (r *run) keepEvidence() {
	if !r.t.Failed() {
		return
	}
	folder, err := os.MkdirTemp("", "raftsidecar-chaos-")
	cluster.Must(r.t, err)
	files := map[string]string{"history.html": filepath.Join(r.cluster.Folder, "history.html")}
	for _, h := range r.hosts {
		files[h.Name+".log"], files[fmt.Sprint(h.Name, "-app.log")] = filepath.Join(h.Folder, "log"), filepath.Join(h.Folder, "app.log")
	}
	for name, path := range files {
		if text, err := os.ReadFile(path); err == nil {
			cluster.Must(r.t, os.WriteFile(filepath.Join(folder, name), text, 0o600))
		}
	}
	r.t.Logf("the logs are kept in %s", folder)
}
