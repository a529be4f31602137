package discovery

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
)

// sharedSpace is RFC 6598's range, which overlay networks use as a private one.
var sharedSpace = netip.MustParsePrefix("100.64.0.0/10")

// AdvertiseAddress gives the address at which other nodes reach this one: advertise if it is set,
// else listen, with this host's private address in place of a wildcard.
func AdvertiseAddress(listen, advertise string) (string, error) {
	address, key := advertise, "advertise"
	if advertise == "" {
		address, key = listen, "listen"
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return "", fmt.Errorf("cluster.%s must be HOST:PORT, with an IPv6 address in brackets: %w", key, err)
	}
	if host != "" && !net.ParseIP(host).IsUnspecified() {
		return address, nil
	}
	if advertise != "" {
		return "", fmt.Errorf("cluster.advertise %q names no host: give an address that other nodes can reach", advertise)
	}
	own, err := ownAddresses()
	if err != nil {
		return "", fmt.Errorf("cannot list this host's addresses, so set cluster.advertise: %w", err)
	}
	private := firstPrivate(own)
	if !private.IsValid() {
		return "", fmt.Errorf("cluster.listen is %q and this host has no private address: set cluster.advertise", listen)
	}
	return net.JoinHostPort(private.String(), port), nil
}

func ownAddresses() ([]netip.Addr, error) {
	devices, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var own []netip.Addr
	for _, device := range devices {
		if device.Flags&net.FlagUp == 0 {
			continue
		}
		addresses, err := device.Addrs()
		if err != nil {
			return nil, err
		}
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil {
				own = append(own, prefix.Addr())
			}
		}
	}
	return own, nil
}

// firstPrivate prefers IPv4. A wildcard listener takes both families.
func firstPrivate(addresses []netip.Addr) netip.Addr {
	var v6 netip.Addr
	for _, address := range addresses {
		switch {
		case !address.IsPrivate() && !sharedSpace.Contains(address):
		case address.Is4():
			return address
		default:
			v6 = cmp.Or(v6, address)
		}
	}
	return v6
}
