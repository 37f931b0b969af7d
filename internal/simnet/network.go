// Package simnet runs real nodes and key servers on a simulated network, for tests
// under testing/synctest. Each gets the Env of a [Machine], and the test then
// controls that machine's link and clock:
//
//	synctest.Test(t, func(t *testing.T) {
//		network := simnet.New()
//		office, laptop := network.NewMachine(), network.NewMachine()
//		err := keyserver.Init(dir, keyserver.InitOptions{Schema: schema, Env: office.Env()})
//		server, err := keyserver.Start(ctx, keyserver.Config{Dir: dir, Env: office.Env()})
//		defer server.Close()
//		n, err := node.Open(ctx, node.Config{Dir: home, Invite: invite, Env: laptop.Env()})
//		defer n.Close()
//
//		laptop.Cut()
//		time.Sleep(time.Minute) // takes no real time
//		laptop.Restore()
//	})
//
// All machines share one space of addresses, as processes on one computer do. So
// default addresses and 127.0.0.1:0 work, and a port is free again once it is
// closed. Port 0 never yields the same port twice.
//
// Peers speak only QUIC here, so a dial to a closed port times out where TCP would
// be refused at once. Leave HTTP, MDNS and PortMap unset: they use real sockets, and
// a goroutine that waits on one stops virtual time. So does one that waits for a
// sync.Mutex. Virtual time starts in the year 2000, and costs CPU for as long as any
// node runs, so let long absences pass with the nodes closed.
package simnet

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	sim "github.com/marcopolo/simnet"
)

const (
	// Latency is how long each packet takes.
	Latency = time.Millisecond

	// maxInFlight is how many packets can be on their way to one socket. More are lost.
	maxInFlight = 2048
	firstPort   = 32768
)

// A Network carries packets between its machines. It needs no closing, as its only
// goroutines end with their sockets.
type Network struct {
	mu       sync.Mutex
	sockets  map[uint16][]*socket // by port
	nextPort uint16               // 0 once all have been handed out
}

// New returns a network without machines.
func New() *Network {
	return &Network{sockets: map[uint16][]*socket{}, nextPort: firstPort}
}

func (n *Network) listen(m *Machine, addr *net.UDPAddr) (net.PacketConn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	ip, port := addr.AddrPort().Addr().Unmap(), uint16(addr.Port)
	for port == 0 && n.nextPort != 0 {
		if len(n.sockets[n.nextPort]) == 0 {
			port = n.nextPort
		}
		n.nextPort++
	}
	if port == 0 || n.find(netip.AddrPortFrom(ip, port)) != nil {
		return nil, &net.OpError{Op: "listen", Net: "udp", Addr: addr, Err: os.NewSyscallError("bind", syscall.EADDRINUSE)}
	}
	s := newSocket(m, netip.AddrPortFrom(ip, port))
	n.sockets[port] = append(n.sockets[port], s)
	return s, nil
}

// find returns the socket whose address overlaps addr, or nil. The caller holds n.mu.
func (n *Network) find(addr netip.AddrPort) *socket {
	for _, s := range n.sockets[addr.Port()] {
		bound, ip := s.addr.Addr(), addr.Addr().Unmap()
		if bound == ip || bound.Is4() == ip.Is4() && (bound.IsUnspecified() || ip.IsUnspecified()) {
			return s
		}
	}
	return nil
}

func (n *Network) route(p *sim.Packet, to netip.AddrPort) {
	n.mu.Lock()
	s := n.find(to)
	n.mu.Unlock()
	if s == nil {
		return
	}
	select {
	case s.inFlight <- flight{packet: p, arrives: time.Now().Add(Latency)}:
	default:
	}
}

func (n *Network) release(s *socket) {
	n.mu.Lock()
	defer n.mu.Unlock()
	port := s.addr.Port()
	n.sockets[port] = slices.DeleteFunc(n.sockets[port], func(other *socket) bool { return other == s })
}
