package server

import (
	"slices"
	"sync"

	"raftsidecar/ipc"
)

// Read buffers come in classes. Each is twice the one before, and the last holds the largest frame.
const (
	smallestBytes = 4 << 10
	// freeClass (16 KiB) needs no budget, so a small request never waits for a large one.
	freeClass = 2
	// bulkClass (128 KiB) is what a read gets when memory is plentiful.
	bulkClass = 5
	// pooledClass (2 MiB) is the largest that is kept for reuse.
	pooledClass = 9
)

var pools [pooledClass + 1]sync.Pool

// buffer holds bytes that were read, and room for the requests that borrow from them.
type buffer struct {
	class    int
	data     []byte
	requests []ipc.Request
}

func classBytes(class int) int { return smallestBytes<<class + ipc.LengthBytes }

func takeBuffer(class int) *buffer {
	if class <= pooledClass {
		if b, ok := pools[class].Get().(*buffer); ok {
			return b
		}
	}
	return &buffer{class: class, data: make([]byte, 0, classBytes(class))}
}

func (b *buffer) recycle() {
	if b.class <= pooledClass {
		b.data = b.data[:0]
		pools[b.class].Put(b)
	}
}

// batchSize keeps a buffer's decoded requests from taking much more memory than the buffer does.
func (b *buffer) batchSize() int { return 16 << min(b.class, bulkClass) }

// budget shares memory between read buffers. Frames grow as their bytes come, so all of it may be
// held by frames that each need more. The overdraft ends that: one frame at a time, the one that
// has waited longest, grows beyond the limit until it is whole.
type budget struct {
	limit int

	mu        sync.Mutex
	used      int
	overdrawn bool
	waiting   []*share
}

// share is one reader's part of the budget.
type share struct {
	bytes     int
	overdraft bool
	wanted    int
	granted   chan struct{}
}

// offer gives a share of bytes only if that leaves most of the budget for frames that need it.
func (b *budget) offer(s *share, bytes int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used+bytes > b.limit/4 {
		return false
	}
	b.used, s.bytes = b.used+bytes-s.bytes, bytes
	return true
}

// grow waits until the share may hold bytes. It reports false if done is closed first.
func (b *budget) grow(s *share, bytes int, done <-chan struct{}) bool {
	b.mu.Lock()
	s.wanted = bytes
	if b.grant(s) {
		b.mu.Unlock()
		return true
	}
	s.granted = make(chan struct{})
	b.waiting = append(b.waiting, s)
	b.mu.Unlock()
	select {
	case <-s.granted:
		return true
	case <-done:
		b.mu.Lock()
		defer b.mu.Unlock()
		b.waiting = slices.DeleteFunc(b.waiting, func(other *share) bool { return other == s })
		return false
	}
}

func (b *budget) grant(s *share) bool {
	switch {
	case s.overdraft:
	case b.used+s.wanted-s.bytes <= b.limit:
		b.used, s.bytes = b.used+s.wanted-s.bytes, s.wanted
	case !b.overdrawn:
		b.overdrawn, s.overdraft = true, true
	default:
		return false
	}
	return true
}

func (b *budget) release(s *share) {
	if s.bytes == 0 && !s.overdraft {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used, b.overdrawn = b.used-s.bytes, b.overdrawn && !s.overdraft
	s.bytes, s.overdraft = 0, false
	left := b.waiting[:0]
	for _, waiter := range b.waiting {
		if b.grant(waiter) {
			close(waiter.granted)
		} else {
			left = append(left, waiter)
		}
	}
	clear(b.waiting[len(left):])
	b.waiting = left
}

func (b *budget) contended() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiting) > 0
}
