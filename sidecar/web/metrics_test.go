package web

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"raftsidecar/ipc"
)

func busyStatus() ipc.Status {
	return ipc.Status{
		Node: "a", Role: ipc.Leader, Commit: 90,
		Members: []ipc.MemberStatus{{Name: "b", ID: "01", Lag: 40}, {Name: "b", ID: "02", Alive: true, Lag: 3}},
		Subscribers: []ipc.SubscriberStatus{
			{Name: "bank", Replica: true, Lag: 7}, {Name: "bank", Replica: true, Lag: 2}, {Name: "bank", Lag: 80},
		},
		Counters: ipc.Counters{Commands: 77, Refusals: map[ipc.Code]uint64{ipc.Busy: 4}},
	}
}

func TestMetricsFollowStatus(t *testing.T) {
	metrics := NewMetrics()
	metrics.ObserveCommit(3 * time.Millisecond)
	server := serve(t, Options{Source: &fakeNode{status: busyStatus()}, Metrics: metrics})
	got := get(t, server, "/metrics")
	for _, line := range []string{
		`loop_up 1`, `role{role="leader"} 1`, `role{role="follower"} 0`, `commit_index 90`, `commands_total 77`,
		`member_lag_entries{member="b",member_id="01"} 40`, `member_lag_entries{member="b",member_id="02"} 3`,
		`app_lag_entries{app="bank",replica="true"} 7`, `app_subscribers{app="bank",replica="true"} 2`, `replicas 2`,
		`refusals_total{code="busy"} 4`, `refusals_total{code="table_full"} 0`,
		`commit_seconds_bucket{le="0.002"} 0`, `commit_seconds_bucket{le="0.004"} 1`, `sync_seconds_count 0`,
	} {
		got.expect(t, 200, "\nraftsidecar_"+line+"\n")
	}
	get(t, server, "/v1/latency").expect(t, 200, `"commit":{"count":1,"seconds":0.003,`)
}

func TestAStuckLoopStillScrapes(t *testing.T) {
	got := get(t, serve(t, Options{Source: &fakeNode{err: errors.New("stuck")}}), "/metrics")
	got.expect(t, 200, "\nraftsidecar_loop_up 0\n")
	if strings.Contains(got.body, "raftsidecar_commit_index") {
		t.Error("it made up a commit index")
	}
}

func TestNoNameFailsAScrape(t *testing.T) {
	names := rapid.StringOfN(rapid.RuneFrom([]rune("a\"\\\n\x00?\uFFFD")), 0, 2, -1)
	rapid.Check(t, func(r *rapid.T) {
		var status ipc.Status
		for _, name := range rapid.SliceOf(names).Draw(r, "names") {
			status.Node = strings.ReplaceAll(name, "?", "\xff")
			status.Subscribers = append(status.Subscribers, ipc.SubscriberStatus{Name: status.Node})
		}
		server := serve(t, Options{Source: &fakeNode{status: status}})
		defer server.Close()
		if got := get(t, server, "/metrics"); got.code != 200 {
			r.Fatal(got.body)
		}
	})
}

func TestObservingDoesNotAllocate(t *testing.T) {
	metrics := NewMetrics()
	if count := testing.AllocsPerRun(100, func() { metrics.ObserveCommit(1); metrics.ObserveSync(1) }); count > 0 {
		t.Errorf("%v allocations", count)
	}
}

func TestDocsAndAlertsNameRealMetrics(t *testing.T) {
	pattern := regexp.MustCompile(`raftsidecar_[a-z_]+`)
	namesIn := func(text string) []string {
		histogramParts := strings.NewReplacer("_bucket", "", "_sum", "", "_count", "")
		return slices.Compact(slices.Sorted(slices.Values(pattern.FindAllString(histogramParts.Replace(text), -1))))
	}
	read := func(path string) []string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return namesIn(string(text))
	}
	served := namesIn(get(t, serve(t, Options{Source: &fakeNode{status: busyStatus()}}), "/metrics").body)
	if documented := read("../../docs/monitoring.md"); !slices.Equal(documented, served) {
		t.Errorf("documented %v\nserved %v", documented, served)
	}
	for _, name := range read("../../deploy/prometheus/alerts.yml") {
		if !slices.Contains(served, name) {
			t.Errorf("an alert uses %s, which is not served", name)
		}
	}
}
