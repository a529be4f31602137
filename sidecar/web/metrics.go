package web

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	model "github.com/prometheus/client_model/go"

	"raftsidecar/ipc"
)

const (
	metricPrefix = "raftsidecar_"
	maxScrapes   = 8
)

// Metrics holds the latencies that the daemon records as it runs. Every other metric is read from
// Status at scrape time, and costs the write path nothing. It is safe for concurrent use.
type Metrics struct {
	commit prometheus.Histogram
	sync   prometheus.Histogram
}

// NewMetrics makes empty histograms.
func NewMetrics() *Metrics {
	return &Metrics{
		commit: newLatency("commit_seconds", "Time from a proposal on this node to its answer, for one proposal of each batch."),
		sync:   newLatency("sync_seconds", "Time that one write of the log took to reach the disk."),
	}
}

func newLatency(name, help string) prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    metricPrefix + name,
		Help:    help,
		Buckets: prometheus.ExponentialBuckets(62.5e-6, 2, 18), // 62.5 µs to 8.2 s
	})
}

// ObserveCommit records one batch's commit latency. It does not allocate or lock.
func (m *Metrics) ObserveCommit(took time.Duration) { m.commit.Observe(took.Seconds()) }

// ObserveSync records one disk sync's latency. It does not allocate or lock.
func (m *Metrics) ObserveSync(took time.Duration) { m.sync.Observe(took.Seconds()) }

func (m *Metrics) handler(status func(context.Context) (ipc.Status, error)) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		m.commit, m.sync, statusCollector(status),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}

// latency is a histogram since the daemon's start. The dashboard subtracts one from the next.
type latency struct {
	Count   uint64    `json:"count"`
	Seconds float64   `json:"seconds"` // the sum
	Bounds  []float64 `json:"bounds"`
	Counts  []uint64  `json:"counts"` // of observations up to each bound
}

func (m *Metrics) serveLatency(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK, map[string]latency{"commit": readLatency(m.commit), "sync": readLatency(m.sync)})
}

func readLatency(histogram prometheus.Histogram) latency {
	var metric model.Metric
	_ = histogram.Write(&metric) // a histogram's Write has no way to fail
	read := metric.GetHistogram()
	result := latency{Count: read.GetSampleCount(), Seconds: read.GetSampleSum()}
	for _, bucket := range read.GetBucket() {
		result.Bounds = append(result.Bounds, bucket.GetUpperBound())
		result.Counts = append(result.Counts, bucket.GetCumulativeCount())
	}
	return result
}
