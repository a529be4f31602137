package config

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	// SecretBytes is the size of a cluster's secret.
	SecretBytes = 32
	// ExposedBits are the permissions that a file with a secret must not have. Its group may read
	// it, since systemd credentials and Kubernetes secrets come that way.
	ExposedBits fs.FileMode = 0o027

	maxSecrets = 8
)

// NewSecret gives a random secret, as a line of the secret file holds it.
func NewSecret() string {
	secret := make([]byte, SecretBytes)
	_, _ = rand.Read(secret) // never fails
	return hex.EncodeToString(secret)
}

// No error in this file quotes what it read.
func parseSecret(text string) ([]byte, error) {
	secret, err := hex.DecodeString(text)
	if err != nil {
		secret, err = base64.StdEncoding.DecodeString(text)
	}
	if err != nil || len(secret) != SecretBytes {
		return nil, fmt.Errorf("is not %d random bytes in hexadecimal or base64", SecretBytes)
	}
	if guessable(secret) {
		return nil, errors.New("is text or a pattern, which can be guessed")
	}
	return secret, nil
}

// guessable spots what a person made up. Fewer than one random secret in 10^13 looks so.
func guessable(secret []byte) bool {
	steps := map[byte]bool{}
	for i := 1; i < len(secret); i++ {
		steps[secret[i]-secret[i-1]] = true
	}
	return len(steps) < 12 || !slices.ContainsFunc(secret, func(b byte) bool { return b < ' ' || b > '~' })
}

func (l *loader) readSecrets() {
	const key, fix = "cluster.secret_file", "make one with `raftsidecar keygen > FILE`, and give every node the same"
	cluster := l.config.Cluster
	if cluster == nil {
		return
	}
	if cluster.SecretFile == "" {
		cluster.SecretFile = l.credential("secret")
	}
	if cluster.SecretFile == "" {
		l.refuse(key, "is required with [cluster], unless systemd passes a credential named secret; %s", fix)
		return
	}
	lines, err := readPrivate(cluster.SecretFile)
	if err != nil {
		l.refuse(key, "%v", err)
		return
	}
	for i, line := range lines {
		if line == "" {
			continue
		}
		secret, err := parseSecret(line)
		if err != nil {
			l.refuse(key, "line %d of %s %v; %s", i+1, cluster.SecretFile, err, fix)
			return
		}
		if !slices.ContainsFunc(cluster.Secrets, func(other []byte) bool { return slices.Equal(other, secret) }) {
			cluster.Secrets = append(cluster.Secrets, secret)
		}
	}
	if count := len(cluster.Secrets); count == 0 {
		l.refuse(key, "%s holds no secret; %s", cluster.SecretFile, fix)
	} else if count > maxSecrets {
		l.refuse(key, "%s holds %d secrets, and the most is %d; remove those no longer in use", cluster.SecretFile, count, maxSecrets)
	}
}

var tokenForm = regexp.MustCompile(`^[!-~]{16,512}$`)

func (l *loader) readToken() {
	const key, fix = "http.token_file", "make one with `raftsidecar keygen > FILE`"
	web := &l.config.HTTP
	if web.Listen == "" {
		return
	}
	if web.TokenFile == "" {
		web.TokenFile = l.credential("token")
	}
	if web.TokenFile == "" {
		if !isLoopback(web.Listen) {
			l.refuse("http.listen", "%q is open to the network, which needs a token; %s and set %s, or listen on 127.0.0.1",
				web.Listen, fix, key)
		}
		return
	}
	lines, err := readPrivate(web.TokenFile)
	if err != nil {
		l.refuse(key, "%v", err)
		return
	}
	lines = slices.DeleteFunc(lines, func(line string) bool { return line == "" })
	if len(lines) != 1 || !tokenForm.MatchString(lines[0]) {
		l.refuse(key, "%s must hold one token of 16 to 512 ASCII characters, with no space; %s", web.TokenFile, fix)
		return
	}
	web.Token = lines[0]
	if cluster := l.config.Cluster; cluster != nil {
		secret, _ := parseSecret(web.Token)
		if slices.ContainsFunc(cluster.Secrets, func(other []byte) bool { return slices.Equal(other, secret) }) {
			l.refuse(key, "%s holds the cluster's secret, which HTTP would send in the clear; %s", web.TokenFile, fix)
		}
	}
}

// credential gives the path of a systemd credential, or nothing if the unit passes none of that name.
func (l *loader) credential(name string) string {
	folder := l.variables["CREDENTIALS_DIRECTORY"]
	path := filepath.Join(folder, name)
	if _, err := os.Stat(path); folder == "" || err != nil {
		return ""
	}
	return path
}

// readPrivate gives the trimmed lines of a file that must be private. A comment becomes an empty line.
func readPrivate(path string) ([]string, error) {
	text, mode, err := readText(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s does not exist; copy it from another node, or make the first with `raftsidecar keygen > FILE`", path)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("user %d may not read %s; give the file to the daemon's user with chown", os.Geteuid(), path)
	case err != nil:
		return nil, err
	case mode&ExposedBits != 0:
		return nil, fmt.Errorf("%s has mode %04o, so other users can read or change it; run `chmod 600` on it", path, mode.Perm())
	}
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(text), "\n")
	for i, line := range lines {
		if lines[i] = strings.TrimSpace(line); strings.HasPrefix(lines[i], "#") {
			lines[i] = ""
		}
	}
	return lines, nil
}
