package ipc

import "fmt"

// Code names an error. Codes are stable, and messages are not.
type Code string

// The error codes. docs/protocol.md says what each means for a request's outcome.
const (
	BadRequest         Code = "bad_request"
	TooLarge           Code = "too_large"
	Busy               Code = "busy"
	NoLeader           Code = "no_leader"
	Fenced             Code = "fenced"
	KeyMismatch        Code = "key_mismatch"
	TableFull          Code = "table_full"
	Forbidden          Code = "forbidden"
	Timeout            Code = "timeout"
	SessionExpired     Code = "session_expired"
	ShuttingDown       Code = "shutting_down"
	UnsupportedVersion Code = "unsupported_version"
	BadSeq             Code = "bad_seq"
	Compacted          Code = "compacted"
	WrongApp           Code = "wrong_app"
	WrongCluster       Code = "wrong_cluster"
	AheadOfLog         Code = "ahead_of_log"
	LockHeld           Code = "lock_held"
	LockLost           Code = "lock_lost"
	UnknownNode        Code = "unknown_node"
	Refused            Code = "refused"
)

// Error is a failed request, or the cause of a closed event.
type Error struct {
	Code    Code   `msgpack:"code" json:"code"`
	Message string `msgpack:"message" json:"message"`
	// NotApplied is set when this attempt was certainly not applied, and never will be.
	NotApplied bool `msgpack:"not_applied,omitempty" json:"not_applied,omitempty"`
}

// Errorf makes an Error, and sets NotApplied for the codes that always mean it.
func Errorf(code Code, format string, args ...any) *Error {
	err := &Error{Code: code, Message: fmt.Sprintf(format, args...)}
	switch code {
	case BadRequest, TooLarge, Busy, NoLeader, Fenced, KeyMismatch, TableFull, Forbidden:
		err.NotApplied = true
	default:
	}
	return err
}

// Stopping is the error of a request that the daemon's shutdown has cut short.
func Stopping() *Error { return Errorf(ShuttingDown, "the daemon is stopping") }

func (e *Error) Error() string { return e.Message + " (" + string(e.Code) + ")" }
