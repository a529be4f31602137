// Package printable keeps text that users chose from acting on a terminal.
package printable

import (
	"fmt"
	"io"
	"unicode"
	"unicode/utf8"
)

// Append adds text with its control characters, line breaks and direction overrides written as
// \uXXXX, and U+FFFD for each byte that is not UTF-8. Inside a JSON string the meaning is unchanged.
func Append(out, text []byte) []byte { return escape(out, text, false) }

// Line is Append for one string.
func Line(text string) string { return string(escape(nil, []byte(text), false)) }

// Lines is Line, but keeps each "\n".
func Lines(text string) string { return string(escape(nil, []byte(text), true)) }

// Writer does to each write what Lines does. A write must not end inside a character.
type Writer struct{ To io.Writer }

func (w Writer) Write(text []byte) (int, error) {
	if _, err := w.To.Write(escape(nil, text, true)); err != nil {
		return 0, err
	}
	return len(text), nil
}

func escape(out, text []byte, keepNewlines bool) []byte {
	for len(text) > 0 {
		char, size := utf8.DecodeRune(text)
		text = text[size:]
		switch {
		case char >= ' ' && char <= '~', char == '\n' && keepNewlines:
			out = append(out, byte(char))
		case unicode.In(char, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control):
			out = fmt.Appendf(out, `\u%04x`, char)
		default:
			out = utf8.AppendRune(out, char)
		}
	}
	return out
}
