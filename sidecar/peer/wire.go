package peer

import (
	"io"
	"net"
	"os"
	"sync"
	"time"

	"raftsidecar/internal/outbox"
)

const (
	minReadBytes   = 4 << 10
	maxReadBytes   = 512 << 10
	maxGatherBytes = 1 << 20
)

// wire lies beneath tls.Conn, which by itself makes a system call or two for each 16 KiB record.
type wire struct {
	net.Conn

	// Only the reading goroutine uses these.
	source         io.Reader
	buffer, unread []byte
	filled         bool // the last read filled the buffer
	// bufferedOnly makes Read time out rather than go to the socket. tls.Conn survives that.
	bufferedOnly bool

	// outbox is set before the connection is shared as a link. Until then writes go straight out.
	outbox   *outbox.Outbox
	mu       sync.Mutex
	gathered []byte
}

func (w *wire) Read(into []byte) (int, error) {
	if len(w.unread) == 0 {
		if w.bufferedOnly {
			return 0, os.ErrDeadlineExceeded
		}
		if w.buffer == nil || (w.filled && len(w.buffer) < maxReadBytes) {
			w.buffer = make([]byte, max(minReadBytes, 2*len(w.buffer)))
		}
		count, err := w.source.Read(w.buffer)
		if count == 0 {
			return 0, err
		}
		w.unread, w.filled = w.buffer[:count], count == len(w.buffer)
	}
	count := copy(into, w.unread)
	w.unread = w.unread[count:]
	return count, nil
}

// Write only gathers a link's records. They leave at flush.
func (w *wire) Write(record []byte) (int, error) {
	if w.outbox == nil {
		return w.Conn.Write(record)
	}
	w.mu.Lock()
	w.gathered = append(w.gathered, record...)
	full := len(w.gathered) >= maxGatherBytes
	w.mu.Unlock()
	if full {
		w.flush()
	}
	return len(record), nil
}

// flush never blocks. It returns the bytes that the kernel has not taken yet.
func (w *wire) flush() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	backlog := w.outbox.Send(w.gathered)
	w.gathered = w.gathered[:0]
	return backlog
}

// SetWriteDeadline is ignored on a link: tls.Conn.CloseWrite would cut off the backlog with it.
func (w *wire) SetWriteDeadline(deadline time.Time) error {
	if w.outbox != nil {
		return nil
	}
	return w.Conn.SetWriteDeadline(deadline)
}
