package p2p

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	ma "github.com/multiformats/go-multiaddr"
)

const punchTimeout = 3 * time.Second

// punchAddrs counts on a NAT to keep the number of a UDP port, unless a witness
// has seen that port itself.
func (r *Reach) punchAddrs() (addrs []ma.Multiaddr) {
	if r.observed == nil {
		return nil
	}
	for _, addr := range append(r.gate.host.Network().ListenAddresses(), r.observed) {
		if hostPort(addr) != "" && !isTCP(addr) && ipOf(addr).Is4() == ipOf(r.observed).Is4() {
			addrs = append(addrs, atIP(addr, ipOf(r.observed)))
		}
	}
	return ma.Unique(addrs)
}

// startPunching has each circuit tried for a direct connection. An application's
// host does so or not as it was set up.
func (r *Reach) startPunching() {
	h, ok := r.gate.host.(*ownHost)
	if r.puncher != nil || !ok || len(r.state.Load().punch) == 0 {
		return
	}
	ids := h.Host.(interface{ IDService() identify.IDService }).IDService()
	addrs := func() []ma.Multiaddr { return slices.Clone(r.state.Load().punch) }
	var err error
	r.puncher, err = holepunch.NewService(h, ids, addrs, holepunch.DirectDialTimeout(punchTimeout))
	if err != nil {
		r.config.Log.Warn("cannot start hole punching", "error", err)
	}
}

// leaveCircuits closes those that a direct connection has followed, so that their
// links are made again on that.
func (g *Gate) leaveCircuits() {
	for _, c := range g.host.Network().Conns() {
		if !isCircuit(c.RemoteMultiaddr()) {
			continue
		}
		direct := g.directConn(c.RemotePeer())
		// A much older one may be dead, and the reason for the circuit.
		if direct != nil && direct.Stat().Opened.After(c.Stat().Opened.Add(-punchWait)) {
			g.hangUp(c)
		}
	}
}
