package guard

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

const (
	linkDescriptor = 3
	never          = time.Duration(math.MaxInt64)
	// Go's timers stand still while the machine sleeps, so the clock is read at least this often.
	longestWait = 250 * time.Millisecond
	sweepEvery  = 10 * time.Millisecond
)

// Main is the guard process. It gives the process's exit code.
func Main(args []string) int {
	syscall.CloseOnExec(linkDescriptor)
	link := os.NewFile(linkDescriptor, "caller")
	orders, reports := json.NewDecoder(link), json.NewEncoder(link)
	var first order
	if len(args) == 0 || orders.Decode(&first) != nil {
		fmt.Fprintln(os.Stderr, "raftsidecar starts "+Argument+" itself; see `raftsidecar lock --help`")
		return 2
	}
	// The caller decides what a signal means. They are caught, as the command would inherit "ignored".
	Notify(make(chan os.Signal, 1))

	pid, err := launch(args, first)
	if err != nil {
		_ = reports.Encode(report{Failure: err.Error()})
		return 1
	}
	_ = reports.Encode(report{PID: pid})
	watched := watch{pid: pid, grace: first.Grace, killAt: never}
	watched.obey(first)
	_ = reports.Encode(report{Result: watched.run(readOrders(orders), reap(pid))})
	return 0
}

// Notify catches the signals that are worth passing to a command, except those that this process
// was told to ignore, as under nohup.
func Notify(signals chan<- os.Signal) {
	for _, each := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2} {
		if !signal.Ignored(each) {
			signal.Notify(signals, each)
		}
	}
}

func launch(args []string, first order) (int, error) {
	if first.Deadline != 0 && Now() >= first.Deadline-first.Grace {
		return 0, errors.New("its time ran out before it could start")
	}
	runtime.LockOSThread()                        // Linux ties the command's life to this thread
	command := exec.Command(args[0], args[1:]...) //nolint:gosec,noctx // the user's own command, ended by watch
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: first.Group}
	if err := adopt(command.SysProcAttr); err != nil {
		return 0, err
	}
	if err := command.Start(); err != nil {
		return 0, err
	}
	return command.Process.Pid, nil
}

// readOrders takes the end of the link as an order to stop.
func readOrders(decoder *json.Decoder) <-chan order {
	orders := make(chan order)
	go func() {
		for {
			var next order
			if decoder.Decode(&next) != nil {
				orders <- order{Stop: true}
				return
			}
			orders <- next
		}
	}()
	return orders
}

// reap collects the command, and the orphans that come to this process.
func reap(pid int) <-chan syscall.WaitStatus {
	exit := make(chan syscall.WaitStatus, 1)
	go func() {
		for {
			var status syscall.WaitStatus
			reaped, err := syscall.Wait4(-1, &status, 0, nil)
			if errors.Is(err, syscall.ECHILD) {
				return
			}
			if reaped == pid {
				exit <- status
			}
		}
	}()
	return exit
}

type watch struct {
	pid              int
	grace, killAt    time.Duration
	stopping, exited bool
	result           Result
}

func (w *watch) run(orders <-chan order, exit <-chan syscall.WaitStatus) Result {
	for {
		wait := sweepEvery
		if !w.stopping {
			wait = min(w.killAt-w.grace-Now(), longestWait)
		}
		select {
		case next := <-orders:
			w.obey(next)
		case status := <-exit:
			w.exited, w.result.Killed, w.result.Code = true, status.Signaled(), status.ExitStatus()
			if status.Signaled() {
				w.result.Code = 128 + int(status.Signal())
			}
			w.stop()
		case <-time.After(wait):
		}
		if !w.stopping && Now() >= w.killAt-w.grace {
			w.result.Expired = true
			w.stop()
		}
		if w.stopping && Now() >= w.killAt {
			signalAll(os.Getpid(), w.pid, syscall.SIGKILL)
		}
		if w.exited && len(family(os.Getpid(), w.pid)) == 0 {
			return w.result
		}
	}
}

func (w *watch) obey(next order) {
	switch {
	case next.Kill:
		w.stopping, w.killAt = true, 0
	case next.Stop:
		w.stop()
	case next.Signal != 0 && !w.exited:
		_ = syscall.Kill(w.pid, next.Signal)
	case next.Deadline != 0 && !w.stopping:
		w.killAt = next.Deadline
	}
}

func (w *watch) stop() {
	if !w.stopping {
		w.stopping, w.killAt = true, min(w.killAt, Now()+w.grace)
		signalAll(os.Getpid(), w.pid, syscall.SIGTERM)
	}
}
