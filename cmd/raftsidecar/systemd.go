package main

import (
	"context"
	"errors"
	"net"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"

	"raftsidecar/internal/printable"
	"raftsidecar/ipc"
)

// activatedListener gives the socket that systemd passed, or nil if it passed none.
func activatedListener() (net.Listener, error) {
	listeners, err := activation.Listeners()
	if err != nil || len(listeners) == 0 {
		return nil, err
	}
	if _, isUnix := listeners[0].(*net.UnixListener); !isUnix || len(listeners) > 1 {
		return nil, errors.New("systemd must pass exactly one Unix stream socket; give the socket unit one ListenStream= with a path")
	}
	return listeners[0], nil
}

// serviceManager reports to systemd. Outside a unit its messages go nowhere.
type serviceManager struct {
	statuses chan string
}

func newServiceManager(ctx context.Context) serviceManager {
	manager := serviceManager{statuses: make(chan string, 1)}
	context.AfterFunc(ctx, func() { notify(daemon.SdNotifyStopping) })
	go func() {
		for status := range manager.statuses {
			notify(daemon.SdNotifyWatchdog + "\nSTATUS=" + status)
		}
	}()
	return manager
}

func (serviceManager) ready() { notify(daemon.SdNotifyReady) }

// alive is called by the daemon's loop, so the watchdog is fed only while the loop turns. It never waits.
func (m serviceManager) alive(status ipc.Status) {
	line := describeRole(status)
	if len(status.Notices) > 0 {
		line += "; " + status.Notices[0]
	}
	select {
	case m.statuses <- printable.Line(line):
	default:
	}
}

func notify(state string) {
	_, _ = daemon.SdNotify(false, state) // systemd acts on a message that is missing
}
