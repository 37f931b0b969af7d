package p2p

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// quicDelay is how long TCP is tried alone before QUIC is tried too.
const quicDelay = 300 * time.Millisecond

// rankDials prefers TCP to QUIC, unlike libp2p. TCP takes half the CPU for a byte, and the
// kernel reports a dead process at once, where QUIC has to time out. On loopback no firewall
// can block TCP and pass QUIC, so there QUIC is not tried at all.
func rankDials(addrs []ma.Multiaddr) (ranked []network.AddrDelay) {
	addrs = slices.DeleteFunc(slices.Clone(addrs), func(addr ma.Multiaddr) bool {
		if IsCircuit(addr) { // The caller has already given the other addresses a head start.
			ranked = append(ranked, network.AddrDelay{Addr: addr})
		}
		return IsCircuit(addr)
	})
	anyTCP := slices.ContainsFunc(addrs, IsTCP)
	loopbackTCP := slices.ContainsFunc(addrs, func(addr ma.Multiaddr) bool { return IsTCP(addr) && manet.IsIPLoopback(addr) })
	for _, addr := range addrs {
		switch {
		case IsTCP(addr) || !anyTCP:
			ranked = append(ranked, network.AddrDelay{Addr: addr})
		case !loopbackTCP || !manet.IsIPLoopback(addr):
			ranked = append(ranked, network.AddrDelay{Addr: addr, Delay: quicDelay})
		}
	}
	return ranked
}

// IsTCP reports whether an address has a TCP port.
func IsTCP(addr ma.Multiaddr) bool {
	_, err := addr.ValueForProtocol(ma.P_TCP)
	return err == nil
}
