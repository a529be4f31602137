// Package jsonpack turns JSON into msgpack and back for the command line. It goes token by token,
// since Go's maps and floats in between would lose the order of keys and round large integers.
package jsonpack

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5"

	"raftsidecar/ipc"
)

// Packer turns JSON into msgpack. Its zero value is ready, and it reuses its memory.
type Packer struct {
	out     bytes.Buffer
	encoder *msgpack.Encoder
	lengths []int // of each array and object, in the order in which they open
	keys    map[objectKey]struct{}
}

type objectKey struct {
	object int
	name   string
}

// Pack gives the msgpack form of one JSON value, valid until the next call. It refuses what would
// not arrive as written.
func (p *Packer) Pack(text []byte) ([]byte, error) {
	if !utf8.Valid(text) {
		return nil, errors.New("is not UTF-8; convert it, for example with iconv")
	}
	if !json.Valid(text) {
		err := json.Unmarshal(text, new(json.RawMessage))
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("%w, at byte %d", err, syntax.Offset)
		}
		return nil, fmt.Errorf("is not one JSON value: %w", err)
	}
	if err := p.measure(text); err != nil {
		return nil, err
	}
	if p.encoder == nil {
		p.encoder = msgpack.NewEncoder(&p.out)
	}
	p.out.Reset()
	lengths := p.lengths
	for token, rest := next(text); token != nil; token, rest = next(rest) {
		var err error
		switch token[0] {
		case '[':
			err, lengths = p.encoder.EncodeArrayLen(lengths[0]), lengths[1:]
		case '{':
			err, lengths = p.encoder.EncodeMapLen(lengths[0]/2), lengths[1:]
		case ']', '}':
		default:
			err = p.scalar(token)
		}
		if err != nil {
			return nil, err
		}
	}
	if p.out.Len() > ipc.MaxCommandBytes {
		return nil, fmt.Errorf("makes a command of %d bytes, and the limit is %d; split it", p.out.Len(), ipc.MaxCommandBytes)
	}
	return p.out.Bytes(), nil
}

// measure counts the keys and values in each container, which msgpack writes first.
func (p *Packer) measure(text []byte) error {
	type container struct {
		number   int
		isObject bool
	}
	open := make([]container, 0, ipc.MaxCommandDepth)
	p.lengths = p.lengths[:0]
	// Clearing costs as much as the map ever held, so a large one is not kept.
	if p.keys == nil || len(p.keys) > 256 {
		p.keys = map[objectKey]struct{}{}
	}
	clear(p.keys)
	for token, rest := next(text); token != nil; token, rest = next(rest) {
		if token[0] == ']' || token[0] == '}' {
			open = open[:len(open)-1]
			continue
		}
		if len(open) > 0 {
			parent := open[len(open)-1]
			if p.lengths[parent.number]++; parent.isObject && p.lengths[parent.number]%2 == 1 {
				if err := p.noteKey(parent.number, token); err != nil {
					return err
				}
			}
		}
		if token[0] == '[' || token[0] == '{' {
			if len(open) == ipc.MaxCommandDepth {
				return fmt.Errorf("is nested more than %d levels deep; flatten it", ipc.MaxCommandDepth)
			}
			open = append(open, container{len(p.lengths), token[0] == '{'})
			p.lengths = append(p.lengths, 0)
		}
	}
	return nil
}

func (p *Packer) noteKey(object int, token []byte) error {
	name, err := unquote(token)
	if err != nil {
		return err
	}
	if _, repeated := p.keys[objectKey{object, name}]; repeated {
		return fmt.Errorf("has the key %.40q twice in one object; keep one", name)
	}
	p.keys[objectKey{object, name}] = struct{}{}
	return nil
}

func (p *Packer) scalar(token []byte) error {
	switch token[0] {
	case 'n':
		return p.encoder.EncodeNil()
	case 't', 'f':
		return p.encoder.EncodeBool(token[0] == 't')
	case '"':
		text, err := unquote(token)
		if err != nil {
			return err
		}
		return p.encoder.EncodeString(text)
	}
	number := string(token)
	if bytes.ContainsAny(token, ".eE") || number == "-0" {
		if value, err := strconv.ParseFloat(number, 64); err == nil {
			return p.encoder.EncodeFloat64(value)
		}
	} else if value, err := strconv.ParseInt(number, 10, 64); err == nil {
		return p.encoder.EncodeInt(value)
	} else if value, err := strconv.ParseUint(number, 10, 64); err == nil {
		return p.encoder.EncodeUint(value)
	}
	return fmt.Errorf("has the number %.40s, which does not fit in 64 bits; put it in quotes", number)
}

// next splits the first token off valid JSON. Commas and colons count as space.
func next(text []byte) (token, rest []byte) {
	if text = bytes.TrimLeft(text, " \t\r\n,:"); len(text) == 0 {
		return nil, nil
	}
	end := 1
	switch text[0] {
	case '[', ']', '{', '}':
	case '"':
		for ; text[end] != '"'; end++ {
			if text[end] == '\\' {
				end++
			}
		}
		end++
	default:
		for end < len(text) && text[end] > ' ' && text[end] != ',' && text[end] != ']' && text[end] != '}' {
			end++
		}
	}
	return text[:end], text[end:]
}

func unquote(token []byte) (string, error) {
	if bytes.IndexByte(token, '\\') < 0 {
		return string(token[1 : len(token)-1]), nil
	}
	// encoding/json would put U+FFFD in the place of half a surrogate pair, and say nothing.
	for i := 0; i < len(token); i++ {
		if token[i] != '\\' {
			continue
		}
		if first := escapedUnit(token[i:]); utf16.IsSurrogate(first) {
			if utf16.DecodeRune(first, escapedUnit(token[i+6:])) == utf8.RuneError {
				return "", fmt.Errorf("has %s, half of a surrogate pair, which UTF-8 cannot hold; complete or remove it", token[i:i+6])
			}
			i += 6
		}
		i++
	}
	var text string
	err := json.Unmarshal(token, &text)
	return text, err
}

// escapedUnit gives the value of the \uXXXX at the start of text, or 0 if there is none.
func escapedUnit(text []byte) rune {
	if !bytes.HasPrefix(text, []byte(`\u`)) {
		return 0
	}
	unit, _ := strconv.ParseUint(string(text[2:6]), 16, 16)
	return rune(unit)
}

// Field gives the JSON text of a top-level field of an object that Pack accepted, or nil.
func Field(text []byte, name string) []byte {
	token, rest := next(text)
	if token[0] != '{' {
		return nil
	}
	for token, rest = next(rest); token[0] != '}'; token, rest = next(rest) {
		key, _ := unquote(token)
		start := bytes.TrimLeft(rest, " \t\r\n:")
		for depth, first := 0, true; first || depth > 0; first = false {
			switch token, rest = next(rest); token[0] {
			case '[', '{':
				depth++
			case ']', '}':
				depth--
			}
		}
		if key == name {
			return start[:len(start)-len(rest)]
		}
	}
	return nil
}
