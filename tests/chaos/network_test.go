package chaos

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"raftsidecar/tests/cluster"
)

// drop loses a share of the packets that go one way between two hosts.
type drop struct {
	from, to *host
	percent  int
}

// network puts in force exactly the drops that it is given.
type network interface{ set([]drop) }

// proxies can only cut a link whole.
type proxies struct{ cluster *cluster.Cluster }

func (p proxies) set(drops []drop) {
	p.cluster.Heal()
	for _, d := range drops {
		p.cluster.Cut(d.from.Node, d.to.Node)
	}
}

// firewalls drop packets as they arrive, so a sender gets no sign of it.
type firewalls struct {
	run   *run
	rules map[*host]string
}

func (f firewalls) set(drops []drop) {
	for _, h := range f.run.hosts {
		var rules string
		for _, d := range drops {
			if address, _, _ := strings.Cut(d.from.Address, ":"); d.to == h {
				rules += fmt.Sprintf("ip saddr %s numgen random mod 100 <= %d drop\n", address, d.percent-1)
			}
		}
		if rules != f.rules[h] {
			f.rules[h] = rules
			script := "flush ruleset\ntable ip chaos {\nchain input {\ntype filter hook input priority 0\n" + rules + "}\n}\n"
			system(f.run.t, script, "ip", "netns", "exec", h.Name, "nft", "-f", "-")
		}
	}
}

const insideVariable = "CHAOS_INSIDE_NAMESPACES"

// insideNamespaces guards every change to interfaces, rules and mounts. Only the process that
// unshare made has both the variable and the first PID.
func insideNamespaces() bool { return os.Getenv(insideVariable) != "" && os.Getpid() == 1 }

// rerunInNamespaces runs the test again as the first process of new namespaces. When that ends, in
// any way, the kernel ends the rest and frees their interfaces and mounts.
func rerunInNamespaces(t *testing.T, seed uint64) {
	self, err := os.Executable()
	cluster.Must(t, err)
	child := exec.Command("setpriv", "--pdeathsig", "KILL",
		"unshare", "--map-root-user", "--net", "--mount", "--pid", "--mount-proc", "--kill-child",
		self, "-test.run=^TestChaos$", "-test.v", "-namespaces", fmt.Sprint("-seed=", seed), fmt.Sprint("-duration=", *durationFlag))
	child.Env = append(os.Environ(), insideVariable+"=1", "RAFTSIDECAR_BIN="+cluster.Binary(t), "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	child.Stdout, child.Stderr = os.Stdout, os.Stderr
	if err := child.Run(); err != nil {
		t.Fatalf("the run in namespaces, with seed %d: %v", seed, err)
	}
}

func system(t *testing.T, input string, words ...string) {
	if !insideNamespaces() {
		t.Fatalf("refusing to run %q outside the run's own namespaces", words)
	}
	command := exec.Command(words[0], words[1:]...)
	command.Stdin = strings.NewReader(input)
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%q: %v\n%s", words, err, output)
	}
}

// buildNamespaces gives each host a network namespace on one bridge. Three get a small disk in
// memory, and the others keep the real one, whose syncs take time.
func (r *run) buildNamespaces() network {
	do := func(words ...string) { system(r.t, "", words...) }
	do("mount", "-t", "tmpfs", "run", "/run") // where ip keeps the names of namespaces
	do("ip", "link", "add", "switch", "up", "type", "bridge")
	for i, h := range r.hosts {
		address := fmt.Sprint("10.0.0.", i+1)
		do("ip", "netns", "add", h.Name)
		do("ip", "link", "add", h.Name, "up", "master", "switch", "type", "veth", "peer", "name", "eth0", "netns", h.Name)
		system(r.t, "address add "+address+"/24 dev eth0\nlink set eth0 up\nlink set lo up\n", "ip", "-netns", h.Name, "-batch", "-")
		h.Address, h.Prefix = address+":7380", []string{"ip", "netns", "exec", h.Name}
		if i < 3 {
			h.smallDisk = filepath.Join(h.Folder, "disk")
			h.DataDir = filepath.Join(h.smallDisk, "data")
			do("mount", "--mkdir", "-t", "tmpfs", "-o", "size=64m", "disk", h.smallDisk)
			r.t.Cleanup(func() { do("umount", "--lazy", h.smallDisk) })
		}
	}
	return firewalls{r, map[*host]string{}}
}
