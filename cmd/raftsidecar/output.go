package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"raftsidecar/internal/printable"
)

// output prints a command's result, for people or as JSON.
type output struct {
	json bool
}

func (o *output) register(command *cobra.Command) {
	command.Flags().BoolVar(&o.json, "json", false, "print the result as JSON")
}

// print writes value as a line of JSON, or else the text.
func (o *output) print(value any, format string, args ...any) error {
	stdout := printable.Writer{To: os.Stdout}
	if !o.json {
		_, err := fmt.Fprintln(stdout, strings.TrimRight(fmt.Sprintf(format, args...), "\n"))
		return err
	}
	encoder := json.NewEncoder(stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

type indexResult struct {
	Index uint64 `json:"index"`
}

// note tells the user something that is not the result.
func note(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "raftsidecar:", printable.Line(fmt.Sprintf(format, args...)))
}

// table aligns rows. No cell can break its line or its column.
func table(indent string, rows [][]string) string {
	var aligned bytes.Buffer
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			_, _ = io.WriteString(columns, printable.Line(cell)+"\t")
		}
		_, _ = io.WriteString(columns, "\n")
	}
	_ = columns.Flush() // a buffer takes every write
	var text strings.Builder
	for line := range strings.Lines(aligned.String()) {
		text.WriteString(indent + strings.TrimRight(line, " \n") + "\n")
	}
	return text.String()
}

func count[N int | uint64](number N, noun string) string {
	if number != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", number, noun)
}

const timeLayout = "2006-01-02T15:04:05.000Z"

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// progress keeps one line up to date on a terminal, and is silent elsewhere.
type progress struct {
	enabled, shown bool
	last           time.Time
}

func newProgress() *progress { return &progress{enabled: isTerminal(os.Stderr), last: time.Now()} }

func (p *progress) show(format string, args ...any) {
	if p.enabled && time.Since(p.last) >= 100*time.Millisecond {
		p.shown, p.last = true, time.Now()
		fmt.Fprintf(os.Stderr, "\r"+format+"\x1b[K", args...)
	}
}

func (p *progress) clear() {
	if p.shown {
		p.shown = false
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
