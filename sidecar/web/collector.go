package web

import (
	"context"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"raftsidecar/ipc"
)

// statusCollector turns one Status into metrics at each scrape.
type statusCollector func(context.Context) (ipc.Status, error)

// Describe sends nothing, which tells the registry that the set of metrics varies.
func (statusCollector) Describe(chan<- *prometheus.Desc) {}

// Collect still succeeds when the loop is stuck, since the Go runtime's metrics help most then.
func (read statusCollector) Collect(metrics chan<- prometheus.Metric) {
	out := scrape(metrics)
	status, err := read(context.Background())
	out.gauge("loop_up", "1 if the daemon's loop answered this scrape.", flag(err == nil))
	if err != nil {
		return
	}
	out.node(&status)
	out.log(&status)
	out.members(&status)
	out.apps(&status)
	out.counters(&status.Counters)
}

type scrape chan<- prometheus.Metric

func (out scrape) node(status *ipc.Status) {
	cluster := ""
	if status.Cluster != nil {
		cluster = *status.Cluster
	}
	out.gauge("info", "Always 1; the labels name this node.", 1,
		"node_name", status.Node, "node_id", status.ID, "cluster_id", cluster, "version", status.Version)
	for _, role := range []ipc.Role{ipc.Leader, ipc.Follower, ipc.Candidate, ipc.Learner, ipc.Joining} {
		out.gauge("role", "1 for this node's role.", flag(status.Role == role), "role", string(role))
	}
	out.gauge("has_leader", "1 if this node knows a leader.", flag(status.Leader != nil))
	out.gauge("ready", "1 if /readyz passes.", flag(status.Ready))
	out.gauge("term", "The current term.", float64(status.Term))
	out.gauge("joint", "1 during a change of voters.", flag(status.Joint))
	out.gauge("failure_tolerance", "How many more voters may fail.", float64(status.FailureTolerance))
	out.gauge("connections", "Open connections to the socket.", float64(status.Connections))
	out.gauge("sessions", "Live client sessions in the cluster.", float64(status.Sessions))
	out.gauge("keys", "Live idempotency keys in the cluster.", float64(status.Keys))
	out.gauge("locks", "Live locks in the cluster.", float64(status.Locks))
}

func (out scrape) log(status *ipc.Status) {
	out.gauge("commit_index", "The last committed index.", float64(status.Commit))
	out.gauge("first_index", "The first index still in the log.", float64(status.FirstIndex))
	out.gauge("last_index", "The last index in the log.", float64(status.LastIndex))
	out.gauge("snapshot_index", "The index of the latest snapshot.", float64(status.SnapshotIndex))
	out.gauge("snapshot_bytes", "The size of the latest snapshot.", float64(status.SnapshotBytes))
	out.gauge("log_bytes", "The size of the log.", float64(status.LogBytes))
	out.gauge("disk_free_bytes", "Free space on the data directory's file system.", float64(status.FreeBytes))
}

func (out scrape) members(status *ipc.Status) {
	for _, member := range status.Members {
		// A node and its replacement share a name, so the ID is part of the series.
		labels := []string{"member", member.Name, "member_id", member.ID}
		out.gauge("member_alive", "1 if the leader hears from the member.", flag(member.Alive), labels...)
		out.gauge("member_voter", "1 if the member votes, in either half of a joint configuration.", flag(member.Voter || member.Outgoing), labels...)
		out.gauge("member_lag_entries", "Entries that the member lacks.", float64(member.Lag), labels...)
	}
}

// apps gives one series for all subscribers of a name, such as a web server's workers.
func (out scrape) apps(status *ipc.Status) {
	type app struct {
		name    string
		replica bool
	}
	counts, lags := map[app]int{}, map[app]uint64{}
	replicas := 0
	for _, subscriber := range status.Subscribers {
		key := app{labelValue(subscriber.Name), subscriber.Replica}
		counts[key]++
		lags[key] = max(lags[key], subscriber.Lag)
		if subscriber.Replica {
			replicas++
		}
	}
	out.gauge("replicas", "Replicas connected to this node.", float64(replicas))
	for key, count := range counts {
		labels := []string{"app", key.name, "replica", strconv.FormatBool(key.replica)}
		out.gauge("app_subscribers", "Subscriptions of this name on this node.", float64(count), labels...)
		out.gauge("app_lag_entries", "Committed entries that the slowest of them has not applied.", float64(lags[key]), labels...)
	}
}

func (out scrape) counters(counters *ipc.Counters) {
	out.counter("commands_total", "Commands committed.", counters.Commands)
	out.counter("reads_total", "Linearizable reads.", counters.Reads)
	out.counter("elections_total", "Campaigns by this node, pre-votes aside.", counters.Elections)
	out.counter("leader_changes_total", "Changes of leader that this node saw.", counters.LeaderChanges)
	out.counter("snapshots_taken_total", "Snapshots made on this node.", counters.SnapshotsTaken)
	out.counter("snapshots_fetched_total", "Snapshots fetched from a peer in order to compact.", counters.SnapshotsFetched)
	out.counter("snapshots_installed_total", "Snapshots taken from a peer in place of the log.", counters.SnapshotsInstalled)
	out.counter("snapshots_failed_total", "Snapshots begun and given up.", counters.SnapshotsFailed)
	out.counter("restores_total", "Snapshots sent to replicas.", counters.Restores)
	out.counter("log_read_bytes_total", "Bytes of log read from disk for followers and apps.", counters.LogBytesRead)

	const help = "Requests answered with an error, by code."
	for code, count := range counters.Refusals {
		out.counter("refusals_total", help, count, "code", string(code))
	}
	// rate() misses the jump with which a series appears, so those worth an alert start at zero.
	for _, code := range []ipc.Code{ipc.Busy, ipc.NoLeader, ipc.TableFull, ipc.Timeout} {
		if _, seen := counters.Refusals[code]; !seen {
			out.counter("refusals_total", help, 0, "code", string(code))
		}
	}
}

func (out scrape) gauge(name, help string, value float64, labelPairs ...string) {
	out.send(prometheus.GaugeValue, name, help, value, labelPairs)
}

func (out scrape) counter(name, help string, value uint64, labelPairs ...string) {
	out.send(prometheus.CounterValue, name, help, float64(value), labelPairs)
}

func (out scrape) send(kind prometheus.ValueType, name, help string, value float64, labelPairs []string) {
	labels := prometheus.Labels{}
	for i := 0; i+1 < len(labelPairs); i += 2 {
		labels[labelPairs[i]] = labelValue(labelPairs[i+1])
	}
	out <- prometheus.MustNewConstMetric(prometheus.NewDesc(metricPrefix+name, help, nil, labels), kind, value)
}

// labelValue mends the one thing that Prometheus refuses in a value, so no name can fail a scrape.
func labelValue(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
