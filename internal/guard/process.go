// Package guard runs a command so that neither it nor its children outlive their permission.
//
// A small process, the guard, stands between the caller and the command. It ends them all when the
// command exits, when a deadline passes, or when its link to the caller closes. It has a process
// group of its own, so it still acts when the caller is stopped or gets SIGKILL.
package guard

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Argument, as the program's first argument, must make it call Main.
const Argument = "internal-guard"

// Command says what to run.
type Command struct {
	Args, Env      []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Grace is the time from SIGTERM to SIGKILL.
	Grace time.Duration
	// Deadline, on the clock of Now, is when SIGKILL comes unless Extend is called. Zero is never.
	Deadline time.Duration
	// Foreground keeps the command in the caller's process group, so that it can use the terminal.
	Foreground bool
}

// Result is how a command ended.
type Result struct {
	Code    int  // as a shell gives it: 128 and the signal's number, if Killed
	Killed  bool // by a signal
	Expired bool // it was ended for its deadline
}

func (r Result) String() string {
	if r.Killed {
		return "was ended by " + unix.SignalName(syscall.Signal(r.Code-128))
	}
	return fmt.Sprint("exited with code ", r.Code)
}

// order is a message to the guard. The first has Grace and Group, and starts the command.
type order struct {
	Grace, Deadline time.Duration
	Group           int
	Signal          syscall.Signal
	Stop, Kill      bool
}

// report is a message from the guard: first PID or Failure, then Result.
type report struct {
	PID     int
	Failure string
	Result  Result
}

// Process is a running command. Its methods may be called from any goroutine, also after its end.
type Process struct {
	PID int // the command's own

	guard   *exec.Cmd
	link    *os.File
	reports *json.Decoder
	sending sync.Mutex
}

// Now reads a clock that all processes share, and that runs on while the machine sleeps.
func Now() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(sharedClock, &now) // fails only for an unknown clock
	return time.Duration(now.Nano())
}

// Start runs the command under a guard.
func Start(command Command) (*Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ours, theirs, err := linkPair()
	if err != nil {
		return nil, err
	}
	guard := exec.Command(self, append([]string{Argument}, command.Args...)...) //nolint:gosec,noctx // the user's own command, ended by the guard
	guard.Env, guard.Stdin, guard.Stdout, guard.Stderr = command.Env, command.Stdin, command.Stdout, command.Stderr
	guard.ExtraFiles = []*os.File{theirs}
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	guard.WaitDelay = time.Second
	err = guard.Start()
	_ = theirs.Close()
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	process := &Process{guard: guard, link: ours, reports: json.NewDecoder(ours)}
	first := order{Grace: command.Grace, Deadline: command.Deadline}
	if command.Foreground {
		first.Group = syscall.Getpgrp()
	}
	process.send(first)
	var started report
	if err := process.reports.Decode(&started); err != nil {
		started.Failure = "its guard process died"
	}
	if started.Failure != "" {
		_, _ = ours.Close(), guard.Wait()
		return nil, fmt.Errorf("cannot run %s: %s", command.Args[0], started.Failure)
	}
	process.PID = started.PID
	return process, nil
}

func linkPair() (ours, theirs *os.File, err error) {
	// A child that inherited our end would hide our death from the guard.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	return os.NewFile(uintptr(ends[0]), "guard"), os.NewFile(uintptr(ends[1]), "caller"), nil
}

// Extend moves the deadline. It has no effect once the command is being ended for it.
func (p *Process) Extend(deadline time.Duration) { p.send(order{Deadline: deadline}) }

// Signal passes a signal to the command itself.
func (p *Process) Signal(signal syscall.Signal) { p.send(order{Signal: signal}) }

// Stop sends SIGTERM to the command and its children, and SIGKILL after the grace.
func (p *Process) Stop() { p.send(order{Stop: true}) }

// Kill sends SIGKILL to the command and its children.
func (p *Process) Kill() { p.send(order{Kill: true}) }

func (p *Process) send(message order) {
	p.sending.Lock()
	defer p.sending.Unlock()
	_ = json.NewEncoder(p.link).Encode(message) // if the guard is gone, Wait says so
}

// Wait returns once the command and all its children are gone. Call it once.
func (p *Process) Wait() Result {
	var last report
	if p.reports.Decode(&last) != nil {
		// The guard itself was killed, so its work falls to us.
		signalAll(p.PID, p.PID, syscall.SIGKILL)
		_ = syscall.Kill(p.PID, syscall.SIGKILL)
		last.Result = Result{Code: 128 + int(syscall.SIGKILL), Killed: true}
	}
	_, _ = p.guard.Wait(), p.link.Close()
	return last.Result
}
