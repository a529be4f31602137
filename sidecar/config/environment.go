package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

const variablePrefix = "RAFTSIDECAR_"

// The variables that belong to clients, and that the daemon therefore passes over.
const (
	SocketVariable    = variablePrefix + "SOCKET"
	NodeVariable      = variablePrefix + "NODE"
	LockTokenVariable = variablePrefix + "LOCK_TOKEN"
	binaryVariable    = variablePrefix + "BIN"
)

// Kubernetes makes variables of these shapes for each service, such as one named raftsidecar-cluster.
var serviceLink = regexp.MustCompile(`^\w+(_SERVICE_(HOST|PORT\w*)=|_PORT_\d+_\w+=|_PORT=\w+://)`)

func variableFor(key string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
}

func (l *loader) readEnvironment() {
	settings := l.config.settings()
	for _, name := range slices.Sorted(maps.Keys(l.variables)) {
		rest, ours := strings.CutPrefix(name, variablePrefix)
		text := l.variables[name]
		forClients := slices.Contains([]string{SocketVariable, NodeVariable, LockTokenVariable, binaryVariable}, name)
		if !ours || forClients || serviceLink.MatchString(name+"="+text) {
			continue
		}
		if i := slices.IndexFunc(settings, func(s setting) bool { return variableFor(s.key) == name }); i >= 0 {
			l.set(settings[i], settings[i].fromText(text), name)
			continue
		}
		// A name that is like no setting may be the app's own, so it is left alone.
		key := strings.Replace(strings.ToLower(rest), "_", ".", 1)
		if near := nearestKey(settings, key, strings.ToLower(rest)); near != "" {
			l.fail(name, "", "no such setting; did you mean %s?", variableFor(near))
		} else if keys := keysOf(sectionOf(key), settings); keys != "" {
			l.fail(name, "", "no such setting; [%s] has %s", sectionOf(key), keys)
		}
	}
}
