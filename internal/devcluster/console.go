package devcluster

import (
	"bytes"
	"fmt"
	"io"
	"sync"
)

const longestLine = 64 << 10

// console lets many processes share one output, a whole line at a time.
type console struct {
	mutex sync.Mutex
	out   io.Writer
}

func (c *console) line(label, format string, args ...any) {
	c.write(fmt.Sprintf("%-6s | %s\n", label, fmt.Sprintf(format, args...)))
}

func (c *console) write(text string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	_, _ = io.WriteString(c.out, text) // there is nowhere else to report it
}

// labelled is one process's output.
type labelled struct {
	console *console
	label   string
	partial []byte
}

func (l *labelled) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		if l.partial = append(l.partial, piece...); piece[len(piece)-1] == '\n' || len(l.partial) >= longestLine {
			l.flush()
		}
	}
	return len(data), nil
}

func (l *labelled) flush() {
	if len(l.partial) > 0 {
		l.console.line(l.label, "%s", bytes.TrimRight(l.partial, "\r\n"))
		l.partial = l.partial[:0]
	}
}
