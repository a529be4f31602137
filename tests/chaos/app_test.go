package chaos

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"raftsidecar/tests/cluster"
)

// request is a line to an app.
type request struct {
	ID        int64  `json:"id"`
	Op        string `json:"op"`
	TimeoutMs int64  `json:"timeout_ms"`
	Register  string `json:"register,omitempty"`
	Value     int64  `json:"value,omitempty"`
	Padding   int    `json:"padding,omitempty"`
	Key       string `json:"key,omitempty"`
	Token     int64  `json:"token,omitempty"`
	Local     bool   `json:"local,omitempty"`
}

// reply is a line from an app. Its times are all on this process's clock, and enclose the call.
type reply struct {
	ID            int64
	Value         json.RawMessage
	Code, Message string
	Outcome       outcome

	sent, received time.Duration
}

func (r reply) ok() bool { return r.Code == "" }

func (r reply) number() (number int64) {
	_ = json.Unmarshal(r.Value, &number)
	return number
}

var began = time.Now()

func now() time.Duration { return time.Since(began) }

// app is one run of app.py or app.mjs.
type app struct {
	t       *testing.T
	name    string
	command *exec.Cmd
	killed  atomic.Bool
	exited  chan struct{}

	mu      sync.Mutex
	input   io.Writer
	lastID  int64
	waiting map[int64]chan reply
}

var (
	python     = []string{"../../.tools/venv/bin/python", "app.py"}
	javascript = []string{"node", "--no-warnings", "app.mjs"}
)

func requireSDKs(t *testing.T) {
	for folder, built := range map[string]string{"sdk/python": python[0], "sdk/node": "../../sdk/node/lib/index.js"} {
		if _, err := os.Stat(built); err != nil {
			t.Fatalf("the apps need the SDKs; run `make -C %s setup`: %v", folder, err)
		}
	}
}

// startApp does not wait: requests queue until the app has caught up. It ends with its input.
func startApp(t *testing.T, node *cluster.Node, words []string) *app {
	a := &app{t: t, name: words[len(words)-1] + " on " + node.Name, exited: make(chan struct{}), waiting: map[int64]chan reply{}}
	log, err := os.OpenFile(filepath.Join(node.Folder, "app.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	cluster.Must(t, err)
	defer log.Close()
	a.command = exec.Command(words[0], words[1:]...)
	a.command.Env, a.command.Stderr = append(os.Environ(), "RAFTSIDECAR_SOCKET="+node.Socket), log
	a.input, err = a.command.StdinPipe()
	cluster.Must(t, err)
	output, err := a.command.StdoutPipe()
	cluster.Must(t, err)
	cluster.Must(t, a.command.Start())
	go func() {
		defer close(a.exited)
		a.readReplies(json.NewDecoder(output))
		if err := a.command.Wait(); !a.killed.Load() {
			text, _ := os.ReadFile(log.Name())
			t.Errorf("%s ended by itself: %v\n%s", a.name, err, text[max(0, len(text)-3000):])
		}
	}()
	return a
}

func (a *app) readReplies(lines *json.Decoder) {
	for {
		var next reply
		if lines.Decode(&next) != nil {
			return
		}
		next.received = now()
		a.mu.Lock()
		a.waiting[next.ID] <- next
		delete(a.waiting, next.ID)
		a.mu.Unlock()
	}
}

// send gives the request's place in the order of this app's calls, and a wait for its reply.
func (a *app) send(r request) (place int64, wait func() reply) {
	replied := make(chan reply, 1)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lastID++
	r.ID, a.waiting[a.lastID] = a.lastID, replied
	sent := now()
	_ = json.NewEncoder(a.input).Encode(r) // it fails only once the app has ended
	return r.ID, func() reply {
		result := reply{Code: codeAppKilled, Outcome: unknown}
		select {
		case result = <-replied:
		case <-a.exited:
		case <-time.After(2 * cluster.Patience):
			a.t.Errorf("%s never answered %+v", a.name, r)
		}
		result.sent = sent
		return result
	}
}

const codeAppKilled = "app_killed"

func (a *app) call(r request) reply {
	_, wait := a.send(r)
	return wait()
}

func (a *app) signal(signal syscall.Signal) { _ = a.command.Process.Signal(signal) }

func (a *app) kill() {
	a.killed.Store(true)
	a.signal(syscall.SIGKILL)
	<-a.exited
}
