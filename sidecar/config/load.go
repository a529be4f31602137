package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
)

// Error is one thing that is wrong with the settings. Load joins all that it finds.
type Error struct {
	Source  string // the file and line, or the environment variable
	Key     string // empty if the fault is in no one key
	Problem string // with its fix
}

func (e *Error) Error() string {
	var prefix strings.Builder
	for _, part := range []string{e.Source, e.Key} {
		if part != "" {
			prefix.WriteString(part + ": ")
		}
	}
	return prefix.String() + e.Problem
}

// Load reads the file at path, if path is not empty, and then the overrides in environ.
func Load(path string, environ []string) (Config, error) {
	return load(path, environ, true).result()
}

// LoadWithoutSecrets is Load for work on a stopped node, which needs no secret and may have none
// in reach: systemd gives credentials only to the running service.
func LoadWithoutSecrets(path string, environ []string) (Config, error) {
	return load(path, environ, false).result()
}

// Value is one setting in force.
type Value struct {
	Key    string `json:"key"`
	Value  any    `json:"value"`  // as the file would hold it; nil if not set
	Source string `json:"source"` // the file and line, the environment variable, or empty for a default
}

// Explain is Load, but gives each setting and where it came from. It gives no secret.
func Explain(path string, environ []string) ([]Value, error) {
	loaded := load(path, environ, true)
	config, err := loaded.result()
	if err != nil {
		return nil, err
	}
	var values []Value
	for _, s := range config.settings() {
		values = append(values, Value{s.key, s.value(), loaded.sources[s.key]})
	}
	return values, nil
}

type loader struct {
	config    Config
	path      string
	folder    string            // where relative paths start
	variables map[string]string // the environment, without its empty variables
	sources   map[string]string // where each key and section that was given came from
	problems  []error
}

func load(path string, environ []string, withSecrets bool) *loader {
	l := &loader{config: defaults(), path: path, variables: map[string]string{}, sources: map[string]string{}}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		if value = strings.TrimSpace(value); value != "" {
			l.variables[name] = value
		}
	}
	var err error
	if l.folder, err = filepath.Abs(filepath.Dir(path)); err != nil {
		l.fail(path, "", "the current folder is unusable (%v); change to another", err)
	}
	if path != "" {
		l.readFile()
	}
	l.readEnvironment()
	// What follows would only blame the defaults that stand in for the unreadable values.
	if len(l.problems) > 0 {
		return l
	}
	if l.sources["cluster"] == "" {
		l.config.Cluster = nil
	}
	l.resolvePaths()
	l.validate()
	if withSecrets {
		l.readSecrets()
		l.readToken()
	}
	return l
}

func (l *loader) result() (Config, error) {
	if len(l.problems) > 0 {
		return Config{}, errors.Join(l.problems...)
	}
	return l.config, nil
}

func (l *loader) set(s setting, value any, source string) {
	l.sources[s.key] = source
	if section := sectionOf(s.key); l.sources[section] == "" {
		l.sources[section] = source
	}
	if err := s.set(value); err != nil {
		l.fail(source, s.key, "%v", err)
	}
}

func (l *loader) fail(source, key, format string, args ...any) {
	l.problems = append(l.problems, &Error{Source: source, Key: key, Problem: fmt.Sprintf(format, args...)})
}

// refuse blames a key, at the place where it was given or else at the file.
func (l *loader) refuse(key, format string, args ...any) {
	source := l.sources[key]
	if source == "" {
		source = l.path
	}
	l.fail(source, key, format, args...)
}

func sectionOf(key string) string {
	section, _, _ := strings.Cut(key, ".")
	return section
}
