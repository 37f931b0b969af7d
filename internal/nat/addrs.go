package nat

import (
	"net/netip"
	"slices"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// ipOf returns the IP address that addr starts with. The result is not valid if
// addr starts with a name.
func ipOf(addr ma.Multiaddr) netip.Addr {
	raw, _ := manet.ToIP(addr)
	ip, _ := netip.AddrFromSlice(raw)
	return ip.Unmap()
}

// atIP returns a TCP or QUIC address with another host, or nil if ip is not valid.
func atIP(addr ma.Multiaddr, ip netip.Addr) ma.Multiaddr {
	machine, err := manet.FromIP(ip.Unmap().AsSlice())
	if err != nil {
		return nil
	}
	return slices.Concat(machine, addr[1:])
}
