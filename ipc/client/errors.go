package client

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"raftsidecar/ipc"
)

var (
	// ErrClosed is the error of a Client or Session that was closed by its owner.
	ErrClosed = errors.New("the client is closed")
	// ErrDisconnected is the error of a connection that ended with no word from the daemon.
	ErrDisconnected = errors.New("the connection to the daemon was lost")
)

// unsentError marks a failure that left no copy of the request anywhere.
type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

// NotApplied reports whether the call that gave err certainly had no effect, and never will.
// Otherwise its outcome is unknown.
func NotApplied(err error) bool {
	if _, ok := errors.AsType[unsentError](err); ok {
		return true
	}
	refusal, ok := errors.AsType[*ipc.Error](err)
	return ok && refusal.NotApplied
}

// Code gives the daemon's code for err, or "" if the error is not the daemon's.
func Code(err error) ipc.Code {
	if refusal, ok := errors.AsType[*ipc.Error](err); ok {
		return refusal.Code
	}
	return ""
}

// withVerdict gives err again, such that NotApplied says notApplied of it.
func withVerdict(err error, notApplied bool) error {
	if refusal, ok := errors.AsType[*ipc.Error](err); ok {
		return &ipc.Error{Code: refusal.Code, Message: refusal.Message, NotApplied: notApplied}
	}
	if unsent, ok := errors.AsType[unsentError](err); ok {
		err = unsent.error
	}
	if notApplied {
		return unsentError{err}
	}
	return err
}

func explainDial(socket string, err error) error {
	var errno syscall.Errno
	if !errors.As(err, &errno) {
		return fmt.Errorf("cannot connect to %s: %w", socket, err)
	}
	advice := "check that the path is the daemon's [ipc] socket"
	switch {
	case len(socket) >= len(syscall.RawSockaddrUnix{}.Path):
		advice = "the path is too long for a Unix socket"
	case errors.Is(errno, fs.ErrNotExist):
		advice = "no daemon is running there: start one with `raftsidecar run`, or set RAFTSIDECAR_SOCKET to its socket"
	case errno == syscall.ECONNREFUSED:
		advice = "no daemon is listening there: it has stopped, or is still starting"
	case errors.Is(errno, fs.ErrPermission):
		advice = "this user must be in the socket's group ([ipc] group) and be able to enter its folder"
	case errno == syscall.EAGAIN:
		advice = "the daemon is not accepting connections: it is paused or overloaded"
	}
	return fmt.Errorf("cannot connect to %s (%w); %s", socket, errno, advice)
}
