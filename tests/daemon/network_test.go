package daemon

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"raftsidecar/ipc"
	"raftsidecar/tests/cluster"
)

func awaitAddresses(c *cluster.Cluster) {
	for _, n := range c.Nodes {
		n.Await("every address", func(s ipc.Status) bool {
			return !slices.ContainsFunc(c.Nodes, func(other *cluster.Node) bool { return member(s, other).Address != other.Address })
		})
	}
}

func TestALongPartitionHealsByItself(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{Settings: eager(), Proxy: true})
	replicas := startApps(c.Nodes...)
	load := c.StartLoad(cluster.LoadOptions{CommandBytes: 200}, c.Nodes...)
	load.Progress()
	cutOff := c.Leader()
	majority := c.Except(cutOff)
	c.Isolate(cutOff)
	lasted := time.After(sized(0, time.Minute))
	load.Progress(majority...)
	// With no leader, a node's status shows whom its gossip still believes in.
	cutOff.Await("gossip to give up", func(s ipc.Status) bool {
		return s.Leader == nil && !member(s, majority[0]).Alive && !member(s, majority[1]).Alive
	})
	<-lasted
	if term := c.Leader(majority...).Status().Term; cutOff.Status().Term >= term {
		t.Errorf("the node that was cut off raised its term to %d", cutOff.Status().Term)
	}

	healed := time.Now()
	c.Heal()
	load.Progress()
	c.AwaitVoters(c.Nodes...)
	t.Logf("whole again after %v", time.Since(healed).Round(time.Millisecond))
	// Only gossip can tell the leader of a node that knows no other seed.
	c.Seeds = []*cluster.Node{cutOff}
	load.Verify(append(replicas, startApps(c.Grow(1)...)...)...)
}

func TestTheClusterReformsAfterEveryAddressChanges(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{})
	load := c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
	for name, move := range map[string]func(){
		"new addresses": func() {
			for _, n := range c.Nodes {
				n.Move()
			}
		},
		"each other's": func() {
			a, b, d := c.Nodes[0], c.Nodes[1], c.Nodes[2]
			a.Address, b.Address, d.Address = b.Address, d.Address, a.Address
		},
	} {
		t.Log("moving to", name)
		load.Progress()
		cluster.Kill(c.Nodes...)
		move()
		c.Start(c.Nodes...)
		c.AwaitVoters(c.Nodes...)
		awaitAddresses(c)
	}
	load.Verify()
}

func TestAMovedNodeIsFoundByPeersThatNeverHadItsAddress(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, cluster.Options{})
	load := c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
	for _, n := range c.Nodes {
		n.Kill()
		n.Move()
		c.Start(n)
		awaitAddresses(c)
		load.Progress()
	}
	c.AwaitVoters(c.Nodes...)
	load.Verify()
}

func TestAClusterFormsGrowsAndFailsOver(t *testing.T) {
	t.Parallel()
	for _, host := range []string{"::1", "localhost"} {
		t.Run("on "+host, func(t *testing.T) {
			t.Parallel()
			probe, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
			if err != nil {
				t.Skipf("this machine has no such address: %v", err)
			}
			cluster.Must(t, probe.Close())
			c := cluster.Start(t, 2, cluster.Options{Host: host, Settings: cluster.Settings{"cluster.promote_after": "200ms"}})
			c.Grow(1)
			c.AwaitVoters(c.Nodes...)
			load := c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
			old := c.Leader()
			old.Kill()
			load.Progress()
			c.Start(old)
			awaitAddresses(c)
			load.Verify()
		})
	}
}

func TestAHostNameIsLookedUpAfreshWhenItsNodeMoves(t *testing.T) {
	t.Parallel()
	if output, err := exec.Command("unshare", "-rm", "true").CombinedOutput(); err != nil {
		t.Skipf("this machine allows no mount namespace: %v %s", err, output)
	}
	c := cluster.New(t, 3, with(cluster.Settings{"cluster.promote_after": "200ms"}))
	hosts, resolvers := filepath.Join(c.Folder, "hosts"), filepath.Join(c.Folder, "nsswitch.conf")
	cluster.Must(t, os.WriteFile(resolvers, []byte("hosts: files\n"), 0o600))
	subnets := map[*cluster.Node]int{}
	move := func(nodes ...*cluster.Node) {
		for _, n := range nodes {
			subnets[n]++
		}
		var lines strings.Builder
		for nth, n := range c.Nodes {
			fmt.Fprintf(&lines, "127.0.%d.%d %s.test\n", subnets[n], nth+1, n.Name)
		}
		cluster.Must(t, os.WriteFile(hosts, []byte(lines.String()), 0o600))
	}
	for _, n := range c.Nodes {
		n.Address = strings.Replace(n.Address, "127.0.0.1", n.Name+".test", 1)
		n.Prefix = []string{"unshare", "-rm", "sh", "-ec", `mount --bind "$0" /etc/hosts; mount --bind "$1" /etc/nsswitch.conf; shift; exec "$@"`, hosts, resolvers}
	}
	move(c.Nodes...)
	c.Start(c.Nodes...)
	load := c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
	load.Progress()

	moved := c.Follower()
	moved.Kill()
	move(moved)
	c.Start(moved)
	c.AwaitVoters(c.Nodes...)
	// A blank node dials no link, so the others must look its name up to reach it.
	moved.Wipe()
	move(moved)
	c.Start(moved)
	c.AwaitVoters(c.Nodes...)
	load.Verify()
}
