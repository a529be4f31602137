package web

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"raftsidecar/ipc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fakeNode has committed 10 and applied 5. A wait past that blocks.
type fakeNode struct {
	status  ipc.Status
	err     error
	waiting chan struct{}
}

func (n *fakeNode) Status(context.Context) (ipc.Status, error)        { return n.status, n.err }
func (n *fakeNode) Elections(context.Context) ([]ipc.Election, error) { return nil, n.err }

func (n *fakeNode) Wait(ctx context.Context, index uint64, applied bool) (uint64, error) {
	reached := uint64(10)
	if applied {
		reached = 5
	}
	if n.err != nil || index <= reached {
		return reached, n.err
	}
	if n.waiting != nil {
		n.waiting <- struct{}{}
	}
	<-ctx.Done()
	return 0, ctx.Err()
}

func serve(t *testing.T, options Options) *Server {
	t.Helper()
	options.Address = "127.0.0.1:0"
	if options.Metrics == nil {
		options.Metrics = NewMetrics()
	}
	server, err := Listen(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return server
}

type answer struct {
	code   int
	body   string
	header http.Header
}

// get gives code 0 if the connection failed.
func get(t *testing.T, server *Server, path string, changes ...func(*http.Request)) answer {
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+server.Address()+path, nil)
	for _, change := range changes {
		change(request)
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	return answer{response.StatusCode, string(body), response.Header}
}

func (a answer) expect(t *testing.T, code int, text string) {
	t.Helper()
	if a.code != code || !strings.Contains(a.body, text) {
		t.Errorf("got %d %q, want %d with %q", a.code, a.body, code, text)
	}
}

var privatePaths = []string{"/", "/main.js", "/metrics", "/v1/status", "/v1/elections", "/v1/latency", "/v1/wait?index=1"}

func TestProbesTellAliveFromReady(t *testing.T) {
	for _, c := range []struct {
		node          fakeNode
		health, ready int
	}{
		{fakeNode{status: ipc.Status{Ready: true}}, 200, 200},
		{fakeNode{status: ipc.Status{Notices: []string{"private"}}}, 200, 503},
		{fakeNode{status: ipc.Status{Ready: true}, err: errors.New("private")}, 503, 503},
	} {
		server := serve(t, Options{Source: &c.node, Token: "token"})
		health, ready := get(t, server, "/healthz"), get(t, server, "/readyz")
		health.expect(t, c.health, "")
		ready.expect(t, c.ready, "")
		if strings.Contains(health.body+ready.body, "private") {
			t.Errorf("a probe with no token told %q", health.body+ready.body)
		}
	}
}

func TestTokenGuardsAllButTheProbes(t *testing.T) {
	server := serve(t, Options{Source: &fakeNode{}, Token: "right:token"})
	header := func(value string) func(*http.Request) {
		return func(r *http.Request) { r.Header.Set("Authorization", value) }
	}
	for _, path := range privatePaths {
		for _, wrong := range []string{"", "Bearer", "Bearer right", "Bearer right:token2", "right:token", "Basic !"} {
			got := get(t, server, path, header(wrong))
			got.expect(t, 401, "token_file")
			if !strings.HasPrefix(got.header.Get("WWW-Authenticate"), "Basic ") {
				t.Errorf("%s: a browser would not ask for the token", path)
			}
		}
		get(t, server, path, header("bearer right:token")).expect(t, 200, "")
		get(t, server, path, func(r *http.Request) { r.SetBasicAuth("anyone", "right:token") }).expect(t, 200, "")
	}
	if got := get(t, server, "/healthz/../v1/status"); got.code == 200 {
		t.Error("a path through a probe passed the guard")
	}
}

func TestOffLoopbackNeedsAToken(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		_, err := Listen(Options{Address: address, Source: &fakeNode{}, Metrics: NewMetrics()})
		if err == nil || !strings.Contains(err.Error(), "http.token_file") {
			t.Errorf("%s: got %v", address, err)
		}
	}
}

func TestLoopbackRefusesForeignHosts(t *testing.T) {
	server := serve(t, Options{Source: &fakeNode{}})
	for host, code := range map[string]int{
		"localhost": 200, "LocalHost:9": 200, "127.0.0.1:7381": 200, "[::1]:7381": 200, "[::1]": 200,
		"site.example": 403, "localhost.example": 403, "127.0.0.1.example:7381": 403, "192.0.2.1": 403,
	} {
		for _, path := range privatePaths {
			get(t, server, path, func(r *http.Request) { r.Host = host }).expect(t, code, "")
		}
	}
}

func TestOnlyReadsAreServed(t *testing.T) {
	server := serve(t, Options{Source: &fakeNode{}})
	for _, path := range append(privatePaths, "/healthz") {
		get(t, server, path, func(r *http.Request) { r.Method = http.MethodPost }).expect(t, 405, "")
	}
	get(t, server, "/v1/log").expect(t, 404, "")
}

func TestNamesStayText(t *testing.T) {
	const name = "<script>\"\n"
	server := serve(t, Options{Source: &fakeNode{status: ipc.Status{Node: name}}})
	got := get(t, server, "/v1/status")
	var status ipc.Status
	if err := json.Unmarshal([]byte(got.body), &status); err != nil || status.Node != name || strings.Contains(got.body, "<") {
		t.Errorf("got %q, %v", got.body, err)
	}
	if policy := get(t, server, "/").header.Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") {
		t.Errorf("the page's policy is %q", policy)
	}
	get(t, server, "/v1/elections").expect(t, 200, `{"elections":[]}`)
}

func TestWait(t *testing.T) {
	server := serve(t, Options{Source: &fakeNode{}})
	get(t, server, "/v1/wait?index=7").expect(t, 200, `{"index":10}`)
	get(t, server, "/v1/wait?index=3&level=applied").expect(t, 200, `{"index":5}`)
	get(t, server, "/v1/wait?index=7&level=applied&timeout_ms=1").expect(t, 504, `"timeout"`)
	for query, cause := range map[string]string{
		"":                         "index is missing",
		"index=-1":                 "whole number",
		"index=9007199254740992":   "whole number",
		"index=1&index=99":         "more than once",
		"index=1&level=durable":    "committed or applied",
		"index=1&applied=true":     "not a parameter",
		"index=1&timeout_ms=60001": "60000",
		"index=1&level=%zz":        "cannot be read",
	} {
		get(t, server, "/v1/wait?"+query).expect(t, 400, cause)
	}
	stopping := serve(t, Options{Source: &fakeNode{err: ipc.Errorf(ipc.ShuttingDown, "stopping")}})
	get(t, stopping, "/v1/wait?index=1").expect(t, 503, `"shutting_down"`)
}

func TestWaitsAreBoundedAndEndAtClose(t *testing.T) {
	node := &fakeNode{waiting: make(chan struct{})}
	server := serve(t, Options{Source: node})
	var clients sync.WaitGroup
	for range maxWaits {
		clients.Go(func() { get(t, server, "/v1/wait?index=99&timeout_ms=60000").expect(t, 0, "") })
		<-node.waiting
	}
	get(t, server, "/v1/wait?index=99").expect(t, 429, `"busy"`)
	get(t, server, "/healthz").expect(t, 200, "ok")
	server.Close()
	clients.Wait()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", server.Address())
	if err != nil {
		t.Fatalf("the port is still held: %v", err)
	}
	_ = listener.Close()
}

type stuckNode struct{ fakeNode }

func (*stuckNode) Status(ctx context.Context) (ipc.Status, error) {
	<-ctx.Done()
	return ipc.Status{}, ctx.Err()
}

func TestAStuckLoopFailsTheProbeInsteadOfHangingIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder := httptest.NewRecorder()
		newAPI(&stuckNode{}).serveHealth(recorder, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/healthz", nil))
		if recorder.Code != 503 {
			t.Errorf("got %d", recorder.Code)
		}
	})
}
