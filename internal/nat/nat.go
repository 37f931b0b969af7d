// Package nat lets members take part from behind a NAT or a firewall.
//
// Every member runs a [Server]. Key servers and relays use theirs to act as
// witnesses: they tell a member which address its connections come from, and dial
// it back to see whether others can reach it. A relay's also carries circuits,
// which are connections between two members by way of the relay.
//
// A node also runs a [Reach], which asks the witnesses whether the node can be
// dialled. If it cannot, the Reach reserves circuits at relays, lists them in the
// node's contact, and tries to replace each circuit by a direct connection.
//
// The other half, connecting to a member that cannot be dialled, is in package p2p.
package nat

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
)

const (
	// reviewEvery is how often addresses, reservations and circuits are looked at.
	reviewEvery = time.Second
	// maxRelays bounds the relays that a witness names, and those that a member tries.
	maxRelays = 8
)

// A Role says what a member's Server does for others.
type Role int

const (
	// Member only calls back those whom a witness names.
	Member Role = iota
	// KeyServer is also a witness.
	KeyServer
	// Relay is also a witness, and carries circuits.
	Relay
)

// A Server helps other members with their NATs.
type Server struct {
	responder *responder
	relay     *circuitRelay // nil unless it carries circuits
}

// Serve starts a Server behind a gate. Close it before the gate. A host that
// already has a relay service of its own is not given a second one.
func Serve(e env.Env, g *p2p.Gate, d *drops.Counter, role Role) (*Server, error) {
	s := &Server{}
	if role == Relay && !hasRelayService(g.BareHost()) {
		relay, err := startCircuitRelay(e.Clock, g, d)
		if err != nil {
			return nil, err
		}
		s.relay = relay
	}
	s.responder = startResponder(e, g, d, role != Member)
	return s, nil
}

// Close abandons the requests in progress, and stops carrying circuits.
func (s *Server) Close() {
	s.responder.close()
	if s.relay != nil {
		s.relay.close()
	}
}

func isRelay(m *cert.Member) bool     { return m.Relay }
func isKeyServer(m *cert.Member) bool { return m.KeyServer }
