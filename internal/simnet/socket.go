package simnet

import (
	"net"
	"net/netip"
	"sync"
	"time"

	sim "github.com/marcopolo/simnet"
)

// A socket is a UDP socket of one machine.
type socket struct {
	*sim.SimConn
	machine  *Machine
	addr     netip.AddrPort
	inFlight chan flight
	closed   chan struct{}
	closing  sync.Once
}

// A flight is a packet on its way to a socket.
type flight struct {
	packet  *sim.Packet
	arrives time.Time
}

func newSocket(m *Machine, addr netip.AddrPort) *socket {
	s := &socket{
		SimConn:  sim.NewBlockingSimConn(net.UDPAddrFromAddrPort(addr)),
		machine:  m,
		addr:     addr,
		inFlight: make(chan flight, maxInFlight),
		closed:   make(chan struct{}),
	}
	s.SetUpPacketReceiver(uplink{s})
	go s.receive()
	return s
}

// receive hands packets to the reader as they arrive, until the socket is closed.
func (s *socket) receive() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		var next flight
		select {
		case next = <-s.inFlight:
		case <-s.closed:
			return
		}
		if wait := time.Until(next.arrives); wait > 0 {
			timer.Reset(wait)
			select {
			case <-timer.C:
			case <-s.closed:
				return
			}
		}
		if s.machine.connected() {
			s.RecvPacket(next.packet)
		}
	}
}

func (s *socket) Close() error {
	s.closing.Do(func() {
		s.machine.network.release(s)
		close(s.closed)
	})
	return s.SimConn.Close()
}

// An uplink takes the packets that are written to a socket.
type uplink struct{ from *socket }

func (u uplink) RecvPacket(p *sim.Packet) {
	to, ok := p.To.(*net.UDPAddr)
	if !ok || !u.from.machine.connected() {
		return
	}
	if u.from.addr.Addr().IsUnspecified() {
		// A socket on all interfaces sends from the one that it is sending to.
		p.From = &net.UDPAddr{IP: to.IP, Port: int(u.from.addr.Port())}
	}
	u.from.machine.network.route(p, to.AddrPort())
}
