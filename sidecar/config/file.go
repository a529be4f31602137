package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// maxFileBytes is small because the TOML parser's time grows with the square of a key's depth.
const maxFileBytes = 32 << 10

// readText reads a small file that a person may have saved, without its byte order mark.
func readText(path string) (string, fs.FileMode, error) {
	file, err := os.Open(path) //nolint:gosec // the operator names the file
	if err != nil {
		return "", 0, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return "", 0, err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	text := strings.TrimPrefix(string(data), "\ufeff")
	switch {
	case err != nil:
		return "", 0, err
	case len(data) > maxFileBytes:
		return "", 0, fmt.Errorf("%s is over %s; check that it is the right file", path, formatSize(maxFileBytes))
	case strings.ContainsRune(text, 0):
		return "", 0, fmt.Errorf("%s is UTF-16 or not text; save it as UTF-8", path)
	}
	return text, info.Mode(), nil
}

func (l *loader) readFile() {
	text, _, err := readText(l.path)
	if err != nil {
		l.fail("", "", "cannot read the configuration: %v", err)
		return
	}
	var sections map[string]toml.Primitive
	meta, err := toml.Decode(text, &sections)
	if err != nil {
		l.failSyntax(err, text)
		return
	}
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		l.readSection(&meta, name, sections[name])
	}
}

func (l *loader) readSection(meta *toml.MetaData, name string, raw toml.Primitive) {
	settings, source := l.config.settings(), l.locate(meta, raw)
	// The library leaves the map nil, with no error, for a value that is not a table.
	var section map[string]toml.Primitive
	isTable := meta.PrimitiveDecode(raw, &section) == nil && section != nil
	if known := keysOf(name, settings) != ""; !known || !isTable {
		l.fail(source, toml.Key{name}.String(), "%s", misplaced(name, known, isTable, settings))
		return
	}
	l.sources[name] = source
	for _, key := range slices.Sorted(maps.Keys(section)) {
		l.readKey(meta, toml.Key{name, key}.String(), section[key], settings)
	}
}

func (l *loader) readKey(meta *toml.MetaData, key string, raw toml.Primitive, settings []setting) {
	source := l.locate(meta, raw)
	index := slices.IndexFunc(settings, func(s setting) bool { return s.key == key })
	if index < 0 {
		l.fail(source, key, "no such setting; %s", suggestKey(key, settings))
		return
	}
	var value any
	if err := meta.PrimitiveDecode(raw, &value); err != nil {
		l.fail(source, key, "%v", err)
		return
	}
	l.set(settings[index], value, source)
}

// locator fails to decode, since an error is the only way in which the library tells a key's line.
type locator struct{}

func (*locator) UnmarshalTOML(any) error { return errors.ErrUnsupported }

func (l *loader) locate(meta *toml.MetaData, raw toml.Primitive) string {
	if located, ok := errors.AsType[toml.ParseError](meta.PrimitiveDecode(raw, &locator{})); ok && located.Position.Line > 0 {
		return fmt.Sprintf("%s:%d", l.path, located.Position.Line)
	}
	return l.path
}

var unquotedValue = regexp.MustCompile(`^\s*[\w.]+\s*=\s*\[?\s*[^\s"'\[]`)

// failSyntax never quotes the line: the file may be the secret, given by mistake.
func (l *loader) failSyntax(err error, text string) {
	syntax, ok := errors.AsType[toml.ParseError](err)
	if !ok {
		l.fail(l.path, "", "not valid TOML: %v", err)
		return
	}
	before := text[:min(max(syntax.Position.Start, 0), len(text))]
	line, _, _ := strings.Cut(text[strings.LastIndexByte(before, '\n')+1:], "\n")
	fix := "compare it with config.example.toml"
	switch {
	case strings.Contains(syntax.Message, "UTF-8"):
		fix = "save the file as UTF-8"
	case strings.Contains(strings.TrimSuffix(line, "\r"), "\r"):
		fix = "save the file with LF or CRLF line ends"
	case strings.ContainsAny(line, "“”‘’"):
		fix = `replace the curly quotes with plain ones (")`
	case strings.ContainsAny(line, "\u00a0\u200b\ufeff"):
		fix = "retype the line, which holds an invisible character"
	case strings.Contains(syntax.Message, "already been defined"):
		fix = "keep only one of the two"
	case unquotedValue.MatchString(line):
		fix = `put text, durations and sizes in double quotes, as in heartbeat = "50ms"`
	}
	l.fail(fmt.Sprintf("%s:%d", l.path, strings.Count(before, "\n")+1), "", "not valid TOML: %s; %s", syntax.Message, fix)
}
