package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/sidecar/config"
)

// Settings override the configuration, by "section.key". A nil value leaves the key out.
type Settings map[string]any

// Options are the choices for a whole cluster.
type Options struct {
	Settings Settings // of every node
	Host     string   // default: 127.0.0.1
	Folder   string   // where the cluster's folder is made; default: the temporary one
	// Proxy puts a proxy in front of each node, which Cut and Isolate need. It works on Linux only.
	Proxy bool
	// Delay is added by the proxy to each direction of every link.
	Delay time.Duration
}

// Cluster is a set of daemons that share a secret.
type Cluster struct {
	Nodes []*Node
	// Seeds are the nodes whose addresses are written to a node's configuration when it starts.
	Seeds              []*Node
	Folder, SecretFile string

	t       T
	options Options
	context context.Context

	mu   sync.Mutex // guards what proxies read: Nodes, cuts, and each node's process and listen
	cuts map[[2]*Node]bool
}

// New lays out nodes n1 to nSIZE, all of them seeds, and starts none. One node alone gets no
// [cluster] section, until its Alone is cleared.
func New(t T, size int, options Options) *Cluster {
	t.Helper()
	// Not the test's own folder, whose path may be too long for a socket.
	folder, err := os.MkdirTemp(options.Folder, "cluster")
	Must(t, err)
	options.Host = cmp.Or(options.Host, "127.0.0.1")
	c := &Cluster{Folder: folder, SecretFile: filepath.Join(folder, "secret"), t: t, options: options, cuts: map[[2]*Node]bool{}}
	var cancel context.CancelFunc
	c.context, cancel = context.WithCancel(context.Background())
	t.Cleanup(func() { cancel(); c.close() })
	Must(t, os.WriteFile(c.SecretFile, []byte(config.NewSecret()+"\n"), 0o600))
	for range size {
		c.Add().Alone = size == 1
	}
	c.Seeds = slices.Clone(c.Nodes)
	return c
}

// Start is New, then starts every node and waits until all are ready.
func Start(t T, size int, options Options) *Cluster {
	t.Helper()
	c := New(t, size, options)
	c.Start(c.Nodes...)
	return c
}

// Add lays out one more node, which is no seed, and does not start it.
func (c *Cluster) Add() *Node {
	c.t.Helper()
	n := &Node{Name: fmt.Sprint("n", len(c.Nodes)+1), Settings: Settings{}, cluster: c, t: c.t}
	n.Folder = filepath.Join(c.Folder, n.Name)
	n.ConfigFile, n.DataDir, n.Socket = filepath.Join(n.Folder, "raftsidecar.toml"), filepath.Join(n.Folder, "data"), config.SocketIn(n.Folder)
	maps.Copy(n.Settings, c.options.Settings)
	Must(c.t, os.Mkdir(n.Folder, 0o700))
	n.Move()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.Nodes = append(c.Nodes, n)
	return n
}

// Grow adds and starts count nodes, and waits until they are ready.
func (c *Cluster) Grow(count int) (added []*Node) {
	c.t.Helper()
	for range count {
		added = append(added, c.Add())
	}
	c.Start(added...)
	return added
}

// Start starts the nodes all at once, and waits until they are ready.
func (c *Cluster) Start(nodes ...*Node) {
	c.t.Helper()
	for _, n := range nodes {
		n.Launch()
	}
	for _, n := range nodes {
		n.AwaitReady()
	}
}

// Context ends with the cluster, or after Patience.
func (c *Cluster) Context() context.Context {
	ctx, cancel := context.WithTimeout(c.context, Patience)
	context.AfterFunc(ctx, cancel)
	return ctx
}

// Running gives the nodes whose daemon runs and is not paused.
func (c *Cluster) Running() []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return !n.Running() })
}

// Except gives all the other nodes.
func (c *Cluster) Except(nodes ...*Node) []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return slices.Contains(nodes, n) })
}

// Leader waits until one of the nodes (by default, of those that run) leads, and none
// of them is in a later term with another leader.
func (c *Cluster) Leader(among ...*Node) (leader *Node) {
	c.t.Helper()
	if len(among) == 0 {
		among = c.Running()
	}
	Await(c.t, "a leader", func() bool {
		var term uint64
		for _, n := range among {
			status, err := n.TryStatus()
			if err != nil || status.Leader == nil {
				continue
			}
			if status.Term > term {
				leader, term = nil, status.Term
			}
			if status.Term == term && status.Role == ipc.Leader {
				leader = n
			}
		}
		return leader != nil
	})
	return leader
}

// Follower gives a running node that is not the leader.
func (c *Cluster) Follower() *Node {
	c.t.Helper()
	leader := c.Leader()
	return slices.DeleteFunc(c.Running(), func(n *Node) bool { return n == leader })[0]
}

// AwaitVoters waits until exactly these running nodes are the voters, in the eyes of each of them,
// with all alive and no change under way.
func (c *Cluster) AwaitVoters(voters ...*Node) {
	c.t.Helper()
	var want []string
	for _, n := range voters {
		want = append(want, n.Status().ID)
	}
	slices.Sort(want)
	for _, n := range voters {
		n.Await(fmt.Sprint("the voters ", Names(voters...)), func(status ipc.Status) bool {
			var got []string
			for _, member := range status.Members {
				if member.Voter {
					got = append(got, member.ID)
				}
			}
			slices.Sort(got)
			return slices.Equal(got, want) && !status.Joint && status.FailureTolerance == (len(want)-1)/2
		})
	}
}

// Names gives the nodes' names.
func Names(nodes ...*Node) (names []string) {
	for _, n := range nodes {
		names = append(names, n.Name)
	}
	return names
}

func (c *Cluster) close() {
	const shownLines = 40
	statuses := map[*Node]string{}
	if c.t.Failed() {
		for _, n := range c.Running() {
			status, err := n.TryStatus()
			statuses[n] = describe(status, err)
		}
	}
	for _, n := range c.Nodes {
		n.Kill()
		text := n.Log()
		for _, sign := range []string{"WARNING: DATA RACE", "\npanic: ", "\nfatal error: "} {
			if at := strings.Index(text, sign); at >= 0 {
				c.t.Errorf("%s crashed:\n%.6000s", n.Name, text[at:])
			}
		}
	}
	for _, n := range c.Nodes {
		if lines := strings.Split(n.Log(), "\n"); c.t.Failed() {
			c.t.Logf("%s at %s: %s\n%s", n.Name, n.Address, statuses[n], strings.Join(lines[max(0, len(lines)-shownLines):], "\n"))
		}
	}
	Must(c.t, os.RemoveAll(c.Folder))
}
