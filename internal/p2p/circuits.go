package p2p

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	circuitv2 "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

// MaxCircuitRelays is through how many relays a member that cannot be dialled is reached.
const MaxCircuitRelays = 2

// AcceptCircuits lets relay members, and nobody else, bring connections to this peer.
// A circuit from anyone else would start a hole punch toward addresses of a stranger's
// choosing. An application's host accepts circuits or not, as it was set up.
func (g *Gate) AcceptCircuits() {
	h, ok := g.host.(*ownHost)
	if !ok {
		return
	}
	g.handled.Store(protocol.ID(circuitv2.ProtoIDv2Stop), true)
	h.SetStreamHandler(circuitv2.ProtoIDv2Stop, func(s network.Stream) {
		defer g.containPanic(s)
		if from := g.Member(s.Conn().RemotePeer()); from == nil || !from.Relay {
			g.drops.Add(drops.NotPermitted)
			_ = s.ResetWithError(network.StreamGated)
			return
		}
		h.takeCircuit(s)
	})
}

// IsCircuit reports whether an address leads through a relay.
func IsCircuit(addr ma.Multiaddr) bool {
	return slices.ContainsFunc(addr, func(c ma.Component) bool { return c.Code() == ma.P_CIRCUIT })
}

// CarriesCircuit reports whether a stream is one leg of a circuit.
func CarriesCircuit(s network.Stream) bool {
	return s.Protocol() == circuitv2.ProtoIDv2Hop || s.Protocol() == circuitv2.ProtoIDv2Stop
}

// endsCircuit reports whether s carries a circuit of this host's, not one that it relays.
func endsCircuit(s network.Stream) bool {
	outbound := s.Stat().Direction == network.DirOutbound
	return CarriesCircuit(s) && (s.Protocol() == circuitv2.ProtoIDv2Hop) == outbound
}

// DirectConn returns the newest connection with p that is not a circuit, or nil.
func DirectConn(h host.Host, p peer.ID) (newest network.Conn) {
	for _, c := range h.Network().ConnsToPeer(p) {
		if !IsCircuit(c.RemoteMultiaddr()) && (newest == nil || c.Stat().Opened.After(newest.Stat().Opened)) {
			newest = c
		}
	}
	return newest
}

// relayOf takes ADDRESS/p2p/RELAY/p2p-circuit apart. For anything else the id is empty.
func relayOf(circuit ma.Multiaddr) (ma.Multiaddr, peer.ID) {
	if len(circuit) < 3 || circuit[len(circuit)-1].Code() != ma.P_CIRCUIT || !IsTCPOrQUIC(circuit[:len(circuit)-1]) {
		return nil, ""
	}
	return peer.SplitAddr(circuit[:len(circuit)-1])
}

// byRelay groups the circuit addresses of at most MaxCircuitRelays relays.
func byRelay(circuits []ma.Multiaddr) (groups [][]ma.Multiaddr) {
	var relays []peer.ID
	for _, circuit := range circuits {
		_, id := relayOf(circuit)
		if i := slices.Index(relays, id); i >= 0 {
			groups[i] = append(groups[i], circuit)
		} else if id != "" && len(relays) < MaxCircuitRelays {
			relays, groups = append(relays, id), append(groups, []ma.Multiaddr{circuit})
		}
	}
	return groups
}
