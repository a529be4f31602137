package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"raftsidecar/ipc"
)

// process is one run of a daemon.
type process struct {
	command  *exec.Cmd
	exited   chan struct{}
	paused   bool
	expected bool // the test asked for its exit, or waited for it
}

// Launch starts the daemon and does not wait for it.
func (n *Node) Launch() {
	n.t.Helper()
	if !n.Exited() {
		n.t.Fatalf("%s runs already", n.Name)
	}
	n.Kill() // reports an earlier run that ended unasked
	n.WriteConfig()
	logFile, err := os.OpenFile(n.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	Must(n.t, err)
	defer func() { _ = logFile.Close() }()
	_, _ = fmt.Fprintln(logFile, "--- start")
	p := &process{command: n.command(n.Prefix, []string{"run", "--config", n.ConfigFile}), exited: make(chan struct{})}
	p.command.Env = append(p.command.Env, n.Env...)
	p.command.Stdout, p.command.Stderr = logFile, logFile

	closeProxy := n.openProxy()
	started := make(chan error)
	go func() {
		// The signal for a parent's death comes when this thread ends, so it must stay.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		defer closeProxy()
		err := p.command.Start()
		if started <- err; err == nil {
			_ = p.command.Wait()
		}
	}()
	Must(n.t, <-started)
	n.cluster.mu.Lock()
	defer n.cluster.mu.Unlock()
	n.process = p
}

// Start starts the daemon and waits until its socket answers.
func (n *Node) Start() ipc.Status {
	n.t.Helper()
	n.Launch()
	return n.Status()
}

// Exited reports whether the node has no process.
func (n *Node) Exited() bool {
	if n.process == nil {
		return true
	}
	select {
	case <-n.process.exited:
		return true
	default:
		return false
	}
}

// Running reports whether the node has a process that is not paused.
func (n *Node) Running() bool { return !n.Exited() && !n.process.paused }

// PID gives the ID of the node's latest process.
func (n *Node) PID() int { return n.process.command.Process.Pid }

// Signal signals the daemon, if it runs.
func (n *Node) Signal(signal syscall.Signal) {
	if !n.Exited() {
		n.PeakRSS()
		_ = n.process.command.Process.Signal(signal)
	}
}

// Kill ends the daemon with SIGKILL, if it runs, and waits until it has gone.
func (n *Node) Kill() {
	n.t.Helper()
	Kill(n)
}

// Kill ends the daemons at the same moment.
func Kill(nodes ...*Node) {
	for _, n := range nodes {
		if n.t.Helper(); n.process != nil && n.Exited() && !n.process.expected {
			n.t.Errorf("%s ended by itself: %v", n.Name, n.process.command.ProcessState)
		}
		n.Signal(syscall.SIGKILL)
	}
	for _, n := range nodes {
		if n.process != nil {
			n.AwaitExit()
		}
	}
}

// Stop ends the daemon with SIGTERM, and demands a clean exit.
func (n *Node) Stop() {
	n.t.Helper()
	n.Signal(syscall.SIGTERM)
	if code := n.AwaitExit(); code != 0 {
		n.t.Fatalf("%s exited with %d after SIGTERM", n.Name, code)
	}
}

// AwaitExit waits for the daemon to end, and gives its exit code, or -1 after a signal.
func (n *Node) AwaitExit() int {
	n.t.Helper()
	Await(n.t, n.Name+" to exit", n.Exited)
	n.process.expected = true
	return n.process.command.ProcessState.ExitCode()
}

// Pause freezes the daemon with SIGSTOP, and waits until all its threads have stopped.
func (n *Node) Pause() {
	n.Signal(syscall.SIGSTOP)
	if n.Running() {
		_, _ = syscall.Wait4(n.PID(), nil, syscall.WUNTRACED, nil)
	}
	n.process.paused = true
}

// Resume undoes Pause.
func (n *Node) Resume() {
	n.Signal(syscall.SIGCONT)
	n.process.paused = false
}

// PeakRSS gives the most bytes that any of the node's daemons has had resident. It is 0 off Linux.
func (n *Node) PeakRSS() uint64 {
	if !n.Exited() {
		n.peakRSS = max(n.peakRSS, peakResidentBytes(n.PID()))
	}
	return n.peakRSS
}
