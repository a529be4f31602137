package main

import (
	"errors"
	"fmt"

	"raftsidecar/consensus/storage"
	"raftsidecar/sidecar"
	"raftsidecar/sidecar/config"
)

// The exit codes. The systemd unit does not restart on exitDamaged or exitMisconfigured.
const (
	exitFailed        = 1
	exitUsage         = 2
	exitDamaged       = 65
	exitLockHeld      = 75
	exitLockLost      = 76
	exitMisconfigured = 78
	exitCannotRun     = 126
	exitNotFound      = 127
	exitBySignal      = 128 // and the signal's number
)

// exitError ends the program with a code of its own. With no cause, nothing is printed.
type exitError struct {
	code  int
	cause error
}

func (e *exitError) Error() string {
	if e.cause == nil {
		return ""
	}
	return e.cause.Error()
}

func exitf(code int, format string, args ...any) error {
	return &exitError{code, fmt.Errorf(format, args...)}
}

// exitWith passes on the code of a child, which has said for itself what went wrong.
func exitWith(code int) error {
	if code == 0 {
		return nil
	}
	return &exitError{code: code}
}

func isSilent(err error) bool { return err.Error() == "" }

func exitCode(err error) int {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.code
	}
	if isDamage(err) || errors.Is(err, storage.ErrBadBackup) {
		return exitDamaged
	}
	// A restart mends data from a later version no more than it mends damage.
	if _, ok := errors.AsType[*storage.VersionError](err); ok {
		return exitDamaged
	}
	if _, ok := errors.AsType[*config.Error](err); ok || errors.Is(err, sidecar.ErrMisconfigured) {
		return exitMisconfigured
	}
	return exitFailed
}

func isDamage(err error) bool {
	_, ok := errors.AsType[*storage.DamageError](err)
	return ok
}
