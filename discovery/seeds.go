package discovery

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"

	"raftsidecar/discovery/plan"
)

// maxSeedAddresses bounds the probes for one name.
const maxSeedAddresses = 16

// tidySeeds makes lists equal that differ only in order, case, spaces or repeats.
func tidySeeds(seeds []string) []string {
	tidy := make([]string, len(seeds))
	for i, seed := range seeds {
		tidy[i] = strings.TrimSpace(seed)
		if _, err := netip.ParseAddrPort(tidy[i]); err != nil { // an IPv6 zone keeps its case
			tidy[i] = strings.ToLower(tidy[i])
		}
	}
	slices.Sort(tidy)
	return slices.Compact(tidy)
}

func hashSeeds(tidy []string) uint64 {
	sum := sha256.Sum256([]byte(strings.Join(tidy, "\n")))
	return binary.BigEndian.Uint64(sum[:])
}

// probe asks every address of a seed who it is, and joins the gossip of those that are news.
func (d *Discovery) probe(address string) plan.Seed {
	addresses, err := d.lookup.resolve(d.ctx, address)
	if err != nil {
		return plan.Seed{Address: address, Problem: describe(err)}
	}
	addresses = addresses[:min(len(addresses), maxSeedAddresses)]
	answers, failures := make([]plan.Peer, len(addresses)), make([]error, len(addresses))
	var probes sync.WaitGroup
	for i, resolved := range addresses {
		probes.Go(func() {
			if answers[i], failures[i] = d.network.Probe(d.ctx, resolved.String()); failures[i] == nil {
				d.meet(answers[i], resolved.String())
			}
		})
	}
	probes.Wait()
	return summarise(address, addresses, answers, failures)
}

// summarise makes one outcome of a seed's answers. One with state outranks a blank one.
func summarise(address string, addresses []netip.AddrPort, answers []plan.Peer, failures []error) plan.Seed {
	seed := plan.Seed{Address: address}
	for i := range answers {
		// One address of each family is an ordinary host, unless two nodes answer.
		if i > 0 && addresses[i].Addr().Is4() == addresses[i-1].Addr().Is4() {
			seed.Ambiguous = true
		}
		switch {
		case failures[i] != nil:
			if seed.Problem == "" || !errors.Is(failures[i], syscall.ECONNREFUSED) {
				seed.Problem = describe(failures[i])
			}
		case seed.Peer == nil:
			seed.Peer = &answers[i]
		default:
			seed.Ambiguous = seed.Ambiguous || seed.Peer.ID != answers[i].ID
			if seed.Peer.Cluster == 0 && (answers[i].Cluster != 0 || answers[i].HeardState) {
				seed.Peer = &answers[i]
			}
		}
	}
	if seed.Peer != nil {
		seed.Problem = ""
	}
	return seed
}

// describe leaves out the local port of a failed connection, so that the text stays the same from
// one probe to the next.
func describe(err error) string {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		if lookup.IsNotFound {
			return "its name does not resolve"
		}
		return "the lookup of its name failed"
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return "nothing listens there"
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "no answer"
	}
	if operation, ok := errors.AsType[*net.OpError](err); ok {
		return operation.Err.Error()
	}
	return err.Error()
}
