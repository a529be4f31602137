package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"golang.org/x/sync/semaphore"

	"raftsidecar/ipc"
)

// api answers the probes and /v1 from the Source.
type api struct {
	source Source
	// statusTurn lets one question at a time reach the loop. The probes need no token, so a flood
	// of them must queue here and not in front of Raft's own work.
	statusTurn *semaphore.Weighted
	waits      *semaphore.Weighted
}

func newAPI(source Source) *api {
	return &api{source: source, statusTurn: semaphore.NewWeighted(1), waits: semaphore.NewWeighted(maxWaits)}
}

func (a *api) status(ctx context.Context) (ipc.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, loopTimeout)
	defer cancel()
	if err := a.statusTurn.Acquire(ctx, 1); err != nil {
		return ipc.Status{}, err
	}
	defer a.statusTurn.Release(1)
	return a.source.Status(ctx)
}

func (a *api) serveHealth(w http.ResponseWriter, r *http.Request) {
	_, err := a.status(r.Context())
	writeProbe(w, err == nil, "the loop does not answer")
}

func (a *api) serveReadiness(w http.ResponseWriter, r *http.Request) {
	status, err := a.status(r.Context())
	writeProbe(w, err == nil && status.Ready, "not ready: `raftsidecar status` says why")
}

// writeProbe answers in fixed words: anyone may ask, and notices hold names and addresses.
func writeProbe(w http.ResponseWriter, passed bool, failure string) {
	if !passed {
		http.Error(w, failure, http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}

func (a *api) serveStatus(w http.ResponseWriter, r *http.Request) {
	status, err := a.status(r.Context())
	writeLoopAnswer(w, status, err)
}

func (a *api) serveElections(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), loopTimeout)
	defer cancel()
	elections, err := a.source.Elections(ctx)
	if elections == nil {
		elections = []ipc.Election{}
	}
	writeLoopAnswer(w, ipc.ElectionsReply{Elections: elections}, err)
}

func writeLoopAnswer(w http.ResponseWriter, answer any, err error) {
	if err != nil {
		writeError(w, http.StatusServiceUnavailable, ipc.Timeout, "the daemon's loop does not answer: "+err.Error())
		return
	}
	writeJSON(w, http.StatusOK, answer)
}

func (a *api) serveWait(w http.ResponseWriter, r *http.Request) {
	query, err := parseWait(r.URL.RawQuery)
	if err != nil {
		writeError(w, http.StatusBadRequest, ipc.BadRequest, err.Error())
		return
	}
	if !a.waits.TryAcquire(1) {
		writeError(w, http.StatusTooManyRequests, ipc.Busy,
			fmt.Sprintf("%d waits are open already: try again, or wait over the socket", maxWaits))
		return
	}
	defer a.waits.Release(1)

	// It fails only on a closed connection, whose context is cancelled anyway.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(query.timeout + writeTimeout))
	ctx, cancel := context.WithTimeout(r.Context(), query.timeout)
	defer cancel()
	index, err := a.source.Wait(ctx, query.index, query.applied)

	var refusal *ipc.Error
	switch {
	case err == nil:
		writeJSON(w, http.StatusOK, map[string]uint64{"index": index})
	case errors.As(err, &refusal) && refusal.Code != ipc.Timeout:
		writeError(w, http.StatusServiceUnavailable, refusal.Code, refusal.Message)
	case refusal != nil || ctx.Err() != nil:
		writeError(w, http.StatusGatewayTimeout, ipc.Timeout,
			fmt.Sprintf("index %d was not reached in %v", query.index, query.timeout))
	default:
		writeLoopAnswer(w, nil, err)
	}
}

type waitQuery struct {
	index   uint64
	applied bool
	timeout time.Duration
}

// parseWait refuses what it does not know: a misspelt level must not pass as a weaker wait.
func parseWait(rawQuery string) (waitQuery, error) {
	query := waitQuery{timeout: ipc.DefaultTimeout}
	values, err := url.ParseQuery(rawQuery)
	if err != nil {
		return query, fmt.Errorf("the query cannot be read: %w", err)
	}
	if !values.Has("index") {
		return query, errors.New("index is missing: ask for /v1/wait?index=N")
	}
	for name, given := range values {
		if len(given) > 1 {
			return query, fmt.Errorf("%q is given more than once", name)
		}
		if err := query.set(name, given[0]); err != nil {
			return query, err
		}
	}
	return query, nil
}

func (q *waitQuery) set(name, value string) error {
	switch name {
	case "index":
		index, err := strconv.ParseUint(value, 10, 64)
		if err != nil || index > ipc.MaxInteger {
			return fmt.Errorf("index must be a whole number from 0 to %d", uint64(ipc.MaxInteger))
		}
		q.index = index
	case "level":
		if value != "committed" && value != "applied" {
			return errors.New("level must be committed or applied")
		}
		q.applied = value == "applied"
	case "timeout_ms":
		milliseconds, err := strconv.ParseInt(value, 10, 64)
		if err != nil || milliseconds < 1 || milliseconds > maxWait.Milliseconds() {
			return fmt.Errorf("timeout_ms must be a whole number from 1 to %d", maxWait.Milliseconds())
		}
		q.timeout = time.Duration(milliseconds) * time.Millisecond
	default:
		return fmt.Errorf("%q is not a parameter: use index, level and timeout_ms", name)
	}
	return nil
}

func writeError(w http.ResponseWriter, status int, code ipc.Code, message string) {
	writeJSON(w, status, map[string]ipc.Error{"error": {Code: code, Message: message}})
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // these types always encode, so the client has gone
}
