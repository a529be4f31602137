package cluster

import (
	"bytes"
	"net"
	"time"
)

// delayLine holds each write back for a fixed time, with any number on their way, as a long link does.
type delayLine struct {
	net.Conn
	delay   time.Duration
	pending chan delayedWrite
	drained chan struct{}
}

type delayedWrite struct {
	due  time.Time
	data []byte
}

func delayed(conn net.Conn, delay time.Duration) *delayLine {
	line := &delayLine{conn, delay, make(chan delayedWrite, 1024), make(chan struct{})}
	go func() {
		for write := range line.pending {
			time.Sleep(time.Until(write.due))
			_, _ = conn.Write(write.data) // the relay of the other direction notices a failure
		}
		close(line.drained)
	}()
	return line
}

func (l *delayLine) Write(data []byte) (int, error) {
	l.pending <- delayedWrite{time.Now().Add(l.delay), bytes.Clone(data)}
	return len(data), nil
}

// drain waits until all that was written has arrived.
func (l *delayLine) drain() {
	close(l.pending)
	<-l.drained
}
