package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"raftsidecar/ipc"
	"raftsidecar/sidecar/config"
)

// patience bounds each wait. A test that passes never uses it up.
const patience = time.Minute

// TestMain also puts this binary on PATH as raftsidecar, so the tests run the real program.
func TestMain(m *testing.M) {
	// Under the race detector a process would otherwise sleep for a second as it exits.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
	// Most of these tests wait for a lock or a timeout to pass, which needs no core.
	_ = flag.Set("test.parallel", "8")
	testscript.Main(m, map[string]func(){"raftsidecar": main})
}

func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", os.Getenv("GORACE"))
			env.Setenv("RAFTSIDECAR_SOCKET", socketUnder(env.WorkDir))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// ready waits for the daemon.
			"ready": func(ts *testscript.TestScript, _ bool, _ []string) {
				if !poll(func() bool { return statusOf(ts.Getenv("RAFTSIDECAR_SOCKET")).Ready }) {
					ts.Fatalf("the daemon did not become ready")
				}
			},
			// exits CODE ARG... runs raftsidecar.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				if code := codeOf(ts.Exec("raftsidecar", args[1:]...)); strconv.Itoa(code) != args[0] {
					ts.Fatalf("exit code %d", code)
				}
			},
		},
	})
}

func socketUnder(folder string) string {
	return config.SocketIn(filepath.Join(folder, "raftsidecar-data"))
}

func statusOf(socket string) ipc.Status {
	status, _ := quickStatus(context.Background(), socket)
	return status
}

func codeOf(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	} else if err != nil {
		return -1
	}
	return 0
}

func poll(condition func() bool) bool {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if condition() {
			return true
		}
	}
	return false
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	if !poll(condition) {
		t.Fatal("never happened:", what)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type transcript struct {
	mutex sync.Mutex
	text  bytes.Buffer
}

func (r *transcript) Write(data []byte) (int, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.text.Write(data)
}

func (r *transcript) String() string {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.text.String()
}

// program is a running raftsidecar.
type program struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr transcript
	exited         chan struct{}
}

// site is a folder to run programs in, and the socket that they use.
type site struct {
	t              *testing.T
	folder, socket string
	environ        []string
}

func newSite(t *testing.T, environ ...string) *site {
	folder, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	return &site{t, folder, socketUnder(folder), environ}
}

func (s *site) path(name string) string { return filepath.Join(s.folder, name) }

func (s *site) write(name, text string) {
	s.t.Helper()
	check(s.t, os.WriteFile(s.path(name), []byte(text), 0o600))
}

func (s *site) prepare(args ...string) *program {
	p := &program{Cmd: exec.Command("raftsidecar", args...), t: s.t, exited: make(chan struct{})}
	p.Dir, p.Stdout, p.Stderr = s.folder, &p.stdout, &p.stderr
	p.Env = append(p.Environ(), append(s.environ, "RAFTSIDECAR_SOCKET="+s.socket)...)
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return p
}

func (p *program) start() *program {
	p.t.Helper()
	check(p.t, p.Start())
	go func() { _ = p.Wait(); close(p.exited) }()
	p.t.Cleanup(func() {
		_ = p.Process.Kill()
		p.wait()
		if p.t.Failed() {
			p.t.Logf("%v\n%.4000s%.4000s", p.Args, &p.stdout, &p.stderr)
		}
	})
	return p
}

func (s *site) start(args ...string) *program { return s.prepare(args...).start() }

// daemon starts a single node with no settings, and waits until it is ready.
func (s *site) daemon() *program {
	s.t.Helper()
	daemon := s.start("run")
	s.ready()
	return daemon
}

func (s *site) ready() {
	s.t.Helper()
	eventually(s.t, "a ready daemon", func() bool { return statusOf(s.socket).Ready })
}

// run gives the output of a command that must succeed.
func (s *site) run(stdin io.Reader, args ...string) string {
	s.t.Helper()
	p := s.prepare(args...)
	p.Stdin = stdin
	p.start().exits(0)
	return p.stdout.String()
}

// wait also waits for every process that inherited the program's output.
func (p *program) wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("%v, or a child of it, did not end", p.Args)
	}
	return p.ProcessState.ExitCode()
}

func (p *program) exits(want int) {
	p.t.Helper()
	if code := p.wait(); code != want {
		p.t.Fatalf("%v exited with %d, want %d", p.Args, code, want)
	}
}

func (p *program) signal(signal syscall.Signal) *program {
	p.t.Helper()
	check(p.t, p.Process.Signal(signal))
	return p
}

// says waits for the output to match, and gives the pattern's groups.
func (p *program) says(pattern string) (groups []string) {
	p.t.Helper()
	matcher := regexp.MustCompile(pattern)
	eventually(p.t, fmt.Sprint(p.Args, " says ", pattern), func() bool {
		groups = matcher.FindStringSubmatch(p.stdout.String() + p.stderr.String())
		return groups != nil
	})
	return groups[1:]
}

// commandsIn gives the JSON text of each command in the output of log --json.
func commandsIn(t *testing.T, output string) (commands []string) {
	t.Helper()
	for line := range strings.Lines(output) {
		var entry struct{ Command json.RawMessage }
		check(t, json.Unmarshal([]byte(line), &entry))
		commands = append(commands, string(entry.Command))
	}
	return commands
}

func numberLines(from, to int) string {
	var lines strings.Builder
	for number := from; number <= to; number++ {
		fmt.Fprintln(&lines, number)
	}
	return lines.String()
}

func number(t *testing.T, text string) int {
	t.Helper()
	value, err := strconv.Atoi(strings.TrimSpace(text))
	check(t, err)
	return value
}

// alive is false for a zombie too, as a container's first process may reap none.
func alive(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return syscall.Kill(pid, 0) == nil && !bytes.Contains(stat, []byte(") Z "))
}
