package nowait

import (
	"errors"
	"io"
	"syscall"
)

// Reader reads a socket as net.Conn does, deadlines included. One goroutine uses it at a time.
type Reader struct {
	raw     syscall.RawConn
	attempt func(fd uintptr) bool // made once, so that a read allocates nothing
	into    []byte
	size    int
	err     error
}

// NewReader makes a Reader.
func NewReader(socket syscall.Conn) (*Reader, error) {
	raw, err := socket.SyscallConn()
	r := &Reader{raw: raw}
	r.attempt = func(fd uintptr) bool {
		r.size, r.err = Read(fd, r.into)
		return !errors.Is(r.err, syscall.EAGAIN)
	}
	return r, err
}

func (r *Reader) Read(into []byte) (int, error) {
	r.into = into
	err := r.raw.Read(r.attempt)
	r.into = nil
	switch {
	case err != nil:
		return 0, err
	case r.err != nil:
		return 0, r.err
	case r.size == 0:
		return 0, io.EOF
	default:
		return r.size, nil
	}
}
