package peer

import (
	"errors"
	"net"
	"time"
)

// silenceTimeout ends a connection whose other side acknowledges nothing. Left alone, TCP would
// wait ever longer between retries, and a long partition would take minutes to heal.
const silenceTimeout = 3 * time.Second

// watchForSilence has the kernel do the watching, so an idle link wakes no goroutine.
func watchForSilence(socket *net.TCPConn) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var optionErr error
	err = raw.Control(func(fd uintptr) { optionErr = limitRetransmission(int(fd)) })
	keepAlive := net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 3}
	return errors.Join(err, optionErr, socket.SetKeepAliveConfig(keepAlive))
}
