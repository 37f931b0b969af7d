package p2p

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// quicDelay is TCP's head start.
const quicDelay = 300 * time.Millisecond

// rankDials prefers TCP, unlike libp2p. It takes half the CPU for a byte, and the
// kernel reports a dead process at once, where QUIC has to time out. On loopback
// nothing can block one and pass the other, so there QUIC is not even a fallback.
func rankDials(addrs []ma.Multiaddr) (ranked []network.AddrDelay) {
	addrs = slices.DeleteFunc(slices.Clone(addrs), func(addr ma.Multiaddr) bool {
		if isCircuit(addr) { // Whoever adds one has waited for the others.
			ranked = append(ranked, network.AddrDelay{Addr: addr})
		}
		return isCircuit(addr)
	})
	anyTCP := slices.ContainsFunc(addrs, isTCP)
	loopbackTCP := slices.ContainsFunc(addrs, func(addr ma.Multiaddr) bool { return isTCP(addr) && manet.IsIPLoopback(addr) })
	for _, addr := range addrs {
		switch {
		case isTCP(addr) || !anyTCP:
			ranked = append(ranked, network.AddrDelay{Addr: addr})
		case !loopbackTCP || !manet.IsIPLoopback(addr):
			ranked = append(ranked, network.AddrDelay{Addr: addr, Delay: quicDelay})
		}
	}
	return ranked
}

func isTCP(addr ma.Multiaddr) bool {
	_, err := addr.ValueForProtocol(ma.P_TCP)
	return err == nil
}
