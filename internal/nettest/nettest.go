// Package nettest helps the tests of packages peer and discovery, which use real sockets.
package nettest

import (
	"bytes"
	"sync"
	"testing"
	"time"
)

// Secrets makes a list of secrets, one for each letter.
func Secrets(letters string) (secrets [][]byte) {
	for _, letter := range []byte(letters) {
		secrets = append(secrets, bytes.Repeat([]byte{letter}, 32))
	}
	return secrets
}

// Await fails the test unless the condition comes true.
func Await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Log collects what a logger writes.
type Log struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
