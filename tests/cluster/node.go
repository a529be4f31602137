package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/BurntSushi/toml"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

// Node is one daemon's place in a cluster. Changes to its fields take effect when it next starts.
type Node struct {
	Name, Folder, ConfigFile, DataDir, Socket string

	Address  string // where the other nodes reach it
	Settings Settings
	Alone    bool     // leaves the [cluster] section out
	Prefix   []string // a command that execs the daemon, such as prlimit or ip netns exec
	Env      []string // added to the daemon's environment

	cluster *Cluster
	t       T
	listen  string // behind the proxy, if there is one
	process *process
	peakRSS uint64
}

func (n *Node) String() string { return n.Name }

// Move gives a stopped node a new address.
func (n *Node) Move() {
	n.t.Helper()
	c := n.cluster
	n.Address = FreeAddress(n.t, c.options.Host)
	if c.options.Proxy {
		listen := FreeAddress(n.t, c.options.Host)
		c.mu.Lock()
		defer c.mu.Unlock()
		n.listen = listen
	}
}

// Wipe kills the node and deletes its data.
func (n *Node) Wipe() {
	n.t.Helper()
	n.Kill()
	Must(n.t, os.RemoveAll(n.DataDir))
}

// WriteConfig writes the configuration file, as each start does.
func (n *Node) WriteConfig() {
	n.t.Helper()
	c := n.cluster
	settings := Settings{
		"node.name": n.Name, "node.data_dir": n.DataDir, "ipc.socket": n.Socket, "logging.format": "json",
		"cluster.listen": n.Address, "cluster.secret_file": c.SecretFile,
	}
	if c.options.Proxy {
		settings["cluster.listen"], settings["cluster.advertise"] = n.listen, n.Address
	}
	seeds := []string{}
	for _, seed := range c.Seeds {
		seeds = append(seeds, seed.Address)
	}
	settings["cluster.seeds"] = seeds
	maps.Copy(settings, n.Settings)
	sections := map[string]map[string]any{}
	for name, value := range settings {
		section, key, _ := strings.Cut(name, ".")
		if value == nil || n.Alone && section == "cluster" {
			continue
		}
		if sections[section] == nil {
			sections[section] = map[string]any{}
		}
		sections[section][key] = value
	}
	text, err := toml.Marshal(sections)
	Must(n.t, err)
	Must(n.t, os.WriteFile(n.ConfigFile, text, 0o600))
}

// Command prepares the command line, aimed at this node's socket.
func (n *Node) Command(args ...string) *exec.Cmd {
	n.t.Helper()
	return n.command(nil, args)
}

func (n *Node) command(prefix, args []string) *exec.Cmd {
	n.t.Helper()
	words := slices.Concat(prefix, []string{Binary(n.t)}, args)
	command := exec.Command(words[0], words[1:]...)
	command.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "RAFTSIDECAR_") || strings.HasPrefix(variable, "NOTIFY_SOCKET=")
	})
	command.Env = append(command.Env, "RAFTSIDECAR_SOCKET="+n.Socket, "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	command.SysProcAttr = diesWithParent()
	return command
}

// Run gives the output of a subcommand that must succeed.
func (n *Node) Run(stdin io.Reader, args ...string) string {
	n.t.Helper()
	var problems strings.Builder
	command := n.Command(args...)
	command.Stdin, command.Stderr = stdin, &problems
	output, err := command.Output()
	if err != nil {
		n.t.Fatalf("raftsidecar %v on %s: %v\n%s", args, n.Name, err, &problems)
	}
	return string(output)
}

// Dial connects, until the test ends or the daemon stops.
func (n *Node) Dial() *client.Client {
	n.t.Helper()
	connection, err := client.Dial(n.cluster.Context(), n.Socket, client.Options{})
	Must(n.t, err)
	n.t.Cleanup(connection.Close)
	return connection
}

// Session opens a session that retries for as long as Patience.
func (n *Node) Session() *client.Session {
	n.t.Helper()
	session, err := client.OpenSession(n.cluster.Context(), n.Socket, client.SessionOptions{Timeout: Patience})
	Must(n.t, err)
	n.t.Cleanup(session.Close)
	return session
}

// TryStatus asks once for the status. Any goroutine may call it.
func (n *Node) TryStatus() (ipc.Status, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	connection, err := client.Dial(ctx, n.Socket, client.Options{})
	if err != nil {
		return ipc.Status{}, err
	}
	defer connection.Close()
	return connection.Status(ctx)
}

// Status waits for the daemon to answer.
func (n *Node) Status() ipc.Status {
	n.t.Helper()
	return n.Await("an answer", func(ipc.Status) bool { return true })
}

// Await waits for a status that meets the condition, and gives it.
func (n *Node) Await(what string, condition func(ipc.Status) bool) (status ipc.Status) {
	n.t.Helper()
	Await(n.t, what+" on "+n.Name, func() bool {
		var err error
		if status, err = n.TryStatus(); err != nil && n.Exited() {
			n.t.Fatalf("%s is down, so there is no waiting for %s", n.Name, what)
		}
		return err == nil && condition(status)
	})
	return status
}

// AwaitReady waits until the node has a leader and has caught up.
func (n *Node) AwaitReady() ipc.Status {
	n.t.Helper()
	return n.Await("readiness", func(status ipc.Status) bool { return status.Ready })
}

// Log gives all that the node's daemons have logged.
func (n *Node) Log() string {
	text, _ := os.ReadFile(n.logFile())
	return string(text)
}

func (n *Node) logFile() string { return filepath.Join(n.Folder, "log") }

// AwaitLog waits until the log holds the text.
func (n *Node) AwaitLog(text string) {
	n.t.Helper()
	Await(n.t, fmt.Sprintf("%q in the log of %s", text, n.Name), func() bool { return strings.Contains(n.Log(), text) })
}

// DiskBytes gives the size of the files in the data directory. Any goroutine may call it.
func (n *Node) DiskBytes() (total uint64) {
	_ = filepath.WalkDir(n.DataDir, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
			total += uint64(max(info.Size(), 0))
		}
		return nil
	})
	return total
}

func describe(status ipc.Status, err error) string {
	if err != nil {
		return err.Error()
	}
	text, _ := json.Marshal(status)
	return string(text)
}
