package discovery

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	lookupTimeout = 2 * time.Second
	// A packet waits this long for a name, and a name is looked up again after this long.
	packetLookupTimeout = 300 * time.Millisecond
	lookupLifetime      = 5 * time.Second
	maxCachedNames      = 1024
)

// lookupFunc is net.Resolver.LookupNetIP.
type lookupFunc func(ctx context.Context, network, host string) ([]netip.Addr, error)

// resolve gives every address that HOST:PORT stands for now, IPv4 first.
func (lookup lookupFunc) resolve(ctx context.Context, address string) ([]netip.AddrPort, error) {
	if literal, err := netip.ParseAddrPort(address); err == nil {
		return []netip.AddrPort{literal}, nil
	}
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return nil, err
	}
	ips, err := lookup(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	resolved := make([]netip.AddrPort, len(ips))
	for i, ip := range ips {
		resolved[i] = netip.AddrPortFrom(ip.Unmap(), uint16(port))
	}
	slices.SortFunc(resolved, netip.AddrPort.Compare)
	return slices.Compact(resolved), nil
}

// nameCache spares each gossip packet a lookup.
type nameCache struct {
	lookup lookupFunc

	mu    sync.Mutex
	names map[string]cachedName
}

type cachedName struct {
	addresses []netip.AddrPort
	expires   time.Time
}

// resolve keeps the last answer while lookups fail, so gossip outlives a DNS outage.
func (c *nameCache) resolve(ctx context.Context, address string) []netip.AddrPort {
	c.mu.Lock()
	cached := c.names[address]
	c.mu.Unlock()
	if time.Now().Before(cached.expires) {
		return cached.addresses
	}
	ctx, cancel := context.WithTimeout(ctx, packetLookupTimeout)
	defer cancel()
	if fresh, err := c.lookup.resolve(ctx, address); err == nil {
		cached.addresses = fresh
	}
	cached.expires = time.Now().Add(lookupLifetime)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.names == nil || len(c.names) >= maxCachedNames {
		c.names = map[string]cachedName{}
	}
	c.names[address] = cached
	return cached.addresses
}
