// Package shell writes the commands that the program suggests, so that they are safe to paste.
package shell

import (
	"regexp"
	"strings"

	"raftsidecar/internal/printable"
)

var plainWord = regexp.MustCompile(`^[\w./:@%+-]+$`)

// Quote gives text as one word of a POSIX shell.
func Quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(printable.Line(text), "'", `'\''`) + "'"
}

// Export gives the command that sets an environment variable.
func Export(name, value string) string { return "export " + name + "=" + Quote(value) }
