package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"
)

// Patience bounds each wait. A test that passes never uses it up.
var Patience = time.Minute

// T is the part of testing.TB that this package needs.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Must ends the test on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Await ends the test unless the condition comes true.
func Await(t T, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 25*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// Main runs a package's tests, and then deletes the daemon if one was built.
func Main(m interface{ Run() int }) {
	code := m.Run()
	built.remove()
	os.Exit(code)
}

// Run gives body a T outside a test, cleans up after it, and returns its failures. Calls of Run
// must not overlap.
func Run(body func(T)) error {
	defer built.remove()
	t := &standalone{}
	t.run(body)
	return errors.Join(t.failures...)
}

func (s *standalone) run(body func(T)) {
	isolate(func() { body(s) })
	for _, cleanup := range slices.Backward(s.cleanups) {
		isolate(cleanup)
	}
}

// isolate lets Fatalf end the function and no more.
func isolate(function func()) {
	var done sync.WaitGroup
	done.Go(function)
	done.Wait()
}

type standalone struct {
	mu       sync.Mutex
	failures []error
	cleanups []func()
}

func (*standalone) Helper() {}

func (*standalone) Logf(format string, args ...any) { log.Printf(format, args...) }

func (s *standalone) Errorf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures = append(s.failures, fmt.Errorf(format, args...))
}

func (s *standalone) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *standalone) Failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.failures) > 0
}

func (s *standalone) Cleanup(cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

// Race reports whether this program, and so a daemon that it builds, has the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Binary gives the daemon's path. A build takes its flags, such as -overlay, from GOFLAGS.
func Binary(t T) string {
	t.Helper()
	if path := os.Getenv("RAFTSIDECAR_BIN"); path != "" {
		return path
	}
	built.mu.Lock()
	defer built.mu.Unlock()
	if built.path == "" && built.err == nil {
		built.err = built.build()
	}
	Must(t, built.err)
	return built.path
}

var built builtBinary

type builtBinary struct {
	mu   sync.Mutex
	path string
	err  error
}

func (b *builtBinary) build() error {
	root, err := exec.CommandContext(context.Background(), "go", "list", "-m", "-f", "{{.Dir}}", "raftsidecar").Output()
	if err != nil {
		return fmt.Errorf("cannot find the daemon's source; run inside the repository, or set RAFTSIDECAR_BIN: %w", err)
	}
	folder, err := os.MkdirTemp("", "raftsidecar-bin")
	if err != nil {
		return err
	}
	b.path = filepath.Join(folder, "raftsidecar")
	arguments := []string{"build", "-buildvcs=false", "-o", b.path}
	if Race() {
		arguments = append(arguments, "-race")
	}
	build := exec.CommandContext(context.Background(), "go", append(arguments, "./cmd/raftsidecar")...)
	build.Dir = strings.TrimSpace(string(root))
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot build the daemon: %w\n%s", err, output)
	}
	// `go test` reuses a result until something that the test itself opened has changed.
	for _, source := range []string{"cmd", "consensus", "discovery", "internal", "ipc", "sidecar"} {
		_ = filepath.WalkDir(filepath.Join(build.Dir, source), func(string, fs.DirEntry, error) error { return nil })
	}
	return nil
}

func (b *builtBinary) remove() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.path != "" {
		_ = os.RemoveAll(filepath.Dir(b.path))
	}
	b.path, b.err = "", nil
}
