// Package env is what a node or a key server takes from the machine that it runs
// on. The project's simulations give each of them an environment of its own, so
// that whole networks run in one process, on the same code as in production.
package env

import (
	"net"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
)

// An Env is the environment of one node or key server. The zero Env is the real
// machine.
type Env struct {
	Clock clock.Clock
	// ListenUDP, if set, opens every socket over which peers talk. They then speak
	// only QUIC, pass over TCP addresses and resolve no names. The HTTP API, mDNS
	// and port mapping always use the real machine's sockets.
	ListenUDP func(network string, addr *net.UDPAddr) (net.PacketConn, error)
	// WrapSender, if set, is given the function that sends a node's link frames, and
	// returns the one to use in its place.
	WrapSender func(Sender) Sender
}
