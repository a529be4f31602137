package config

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	defaultPort = "7380"

	maxNameBytes = 128 // the name travels in gossip's 512 bytes of node data
	maxVoters    = 9
	minSizeBytes = 64 << 10

	minElectionTimeout = 20 * time.Millisecond
	maxElectionTimeout = time.Minute
	// With fewer heartbeats to a timeout, one that is late starts an election.
	heartbeatsPerTimeout = 3
)

func (l *loader) validate() {
	c := &l.config
	l.validateName()
	l.validateGroup()
	if c.Cluster != nil {
		l.validateCluster(c.Cluster)
	}
	l.validateTimeouts(c.Raft)
	l.validateSize("log.snapshot_after", c.Log.SnapshotAfter, 1<<40)
	l.validateSize("log.segment_size", c.Log.SegmentSize, 1<<30)
	if c.HTTP.Listen != "" {
		l.validateAddress("http.listen", c.HTTP.Listen, "7381")
	}
	l.validateChoice("logging.level", &c.Logging.Level, "trace", "debug", "info", "warn", "error")
	l.validateChoice("logging.format", &c.Logging.Format, "auto", "console", "json")
}

func plainText(text string) bool {
	return utf8.ValidString(text) && text == strings.TrimSpace(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

func (l *loader) validateName() {
	name := &l.config.Node.Name
	if l.sources["node.name"] == "" {
		*name, _ = os.Hostname() // a failure leaves it empty, which is refused below
	}
	if *name == "" || len(*name) > maxNameBytes || !plainText(*name) {
		l.refuse("node.name", "%q cannot be a name; use 1 to %d bytes, with no control character and no space at either end",
			*name, maxNameBytes)
	}
}

func (l *loader) validateGroup() {
	group := l.config.IPC.Group
	if _, err := strconv.ParseUint(group, 10, 31); err == nil || group == "" {
		return
	}
	if _, err := user.LookupGroup(group); err != nil {
		l.refuse("ipc.group", "there is no group %q on this host; create it with groupadd, or give its number in quotes", group)
	}
}

func (l *loader) validateCluster(cluster *Cluster) {
	l.validateAddress("cluster.listen", cluster.Listen, defaultPort)
	if cluster.Advertise != "" {
		l.validateAddress("cluster.advertise", cluster.Advertise, defaultPort)
	}
	for i, seed := range cluster.Seeds {
		l.validateAddress("cluster.seeds", seed, defaultPort)
		if slices.ContainsFunc(cluster.Seeds[:i], func(other string) bool { return strings.EqualFold(other, seed) }) {
			l.refuse("cluster.seeds", "%q is listed twice; list each seed once", seed)
		}
	}
	if cluster.MaxVoters < 1 || cluster.MaxVoters > maxVoters {
		l.refuse("cluster.max_voters", "%d is out of range; choose from 1 to %d (3 voters survive one failure, 5 two)",
			cluster.MaxVoters, maxVoters)
	}
	if election := 2 * l.config.Raft.ElectionTimeout; cluster.ReplaceAfter < election {
		l.refuse("cluster.replace_after", "%s would replace a voter for missing one election; write at least %q, twice raft.election_timeout",
			formatDuration(cluster.ReplaceAfter), formatDuration(election))
	}
}

func (l *loader) validateTimeouts(raft Raft) {
	if raft.ElectionTimeout < minElectionTimeout || raft.ElectionTimeout > maxElectionTimeout {
		l.refuse("raft.election_timeout", "%s is out of range; choose from %q to %q", formatDuration(raft.ElectionTimeout),
			formatDuration(minElectionTimeout), formatDuration(maxElectionTimeout))
		return
	}
	if longest := raft.ElectionTimeout / heartbeatsPerTimeout; raft.Heartbeat > longest {
		key := "raft.heartbeat"
		if l.sources[key] == "" {
			key = "raft.election_timeout"
		}
		l.refuse(key, "a heartbeat of %s is too slow for an election timeout of %s, so healthy leaders would be deposed; "+
			"set heartbeat to %q or less, or raise election_timeout", formatDuration(raft.Heartbeat),
			formatDuration(raft.ElectionTimeout), formatDuration(longest.Truncate(time.Millisecond)))
	}
}

func (l *loader) validateSize(key string, size, most int64) {
	if size < minSizeBytes || size > most {
		l.refuse(key, "%s is out of range; choose from %q to %q", formatSize(size), formatSize(minSizeBytes), formatSize(most))
	}
}

func (l *loader) validateChoice(key string, value *string, choices ...string) {
	if *value = strings.ToLower(*value); !slices.Contains(choices, *value) {
		l.refuse(key, "%q is not one of %s", *value, strings.Join(choices, ", "))
	}
}

var hostName = regexp.MustCompile(`^([\w-]{1,63}\.)*[\w-]*[A-Za-z_-][\w-]*\.?$`)

// validateAddress checks only the form. Names are resolved when they are used, and again later.
func (l *loader) validateAddress(key, address, usualPort string) {
	host, port, err := net.SplitHostPort(address)
	if err != nil || strings.Contains(address, "/") {
		example := "10.0.0.1"
		if _, notIP := netip.ParseAddr(address); notIP == nil || hostName.MatchString(address) {
			example = address
		}
		l.refuse(key, "%q is not a host and port; write it like %q", address, net.JoinHostPort(example, usualPort))
		return
	}
	// Peers must know the cluster's port, so only HTTP may leave the choice to the system.
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 && key != "http.listen" {
		l.refuse(key, "%q has no usable port; choose from 1 to 65535", address)
	}
	if problem := hostProblem(host, strings.HasSuffix(key, ".listen")); problem != "" {
		l.refuse(key, "%q %s", address, problem)
	}
}

func hostProblem(host string, listening bool) string {
	ip, err := netip.ParseAddr(host)
	switch {
	case host == "" || ip.IsUnspecified():
		if !listening {
			return "is no address that another node can dial; give the host's own name or IP address"
		}
	case err != nil && (len(host) > 253 || !hostName.MatchString(host)):
		return fmt.Sprintf("has %q, which is neither an IP address nor a host name", host)
	}
	return ""
}

func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback()
}
