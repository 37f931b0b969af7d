package nat

import (
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
)

const punchTimeout = 3 * time.Second

// A puncher tries to replace each circuit by a direct connection, with libp2p's hole
// punching. Its methods are for one goroutine.
type puncher struct {
	host    host.Host
	log     *slog.Logger
	service *holepunch.Service
	// outside is where the host's QUIC ports are likely to be, seen from beyond the NAT.
	// The service reads it from its own goroutines.
	outside atomic.Pointer[[]ma.Multiaddr]
}

// setObserved takes the address from which a witness sees the host's connections come.
// For the ports that the witness has not seen, it counts on the NAT to keep their numbers.
func (p *puncher) setObserved(observed ma.Multiaddr) {
	if observed == nil {
		return
	}
	var addrs []ma.Multiaddr
	for _, addr := range append(p.host.Network().ListenAddresses(), observed) {
		if p2p.IsTCPOrQUIC(addr) && !p2p.IsTCP(addr) && ipOf(addr).Is4() == ipOf(observed).Is4() {
			addrs = append(addrs, atIP(addr, ipOf(observed)))
		}
	}
	p.outside.Store(new(ma.Unique(addrs)))
}

func (p *puncher) addrs() []ma.Multiaddr {
	if outside := p.outside.Load(); outside != nil {
		return slices.Clone(*outside)
	}
	return nil
}

// start begins punching, if it has not begun and there are addresses to punch for.
// An application's host is left to punch or not, as it was set up.
func (p *puncher) start() {
	ids, own := p2p.IDService(p.host)
	if p.service != nil || !own || len(p.addrs()) == 0 {
		return
	}
	service, err := holepunch.NewService(p.host, ids, p.addrs, holepunch.DirectDialTimeout(punchTimeout))
	if err != nil {
		p.log.Warn("cannot start hole punching", "error", err)
		return
	}
	p.service = service
}

func (p *puncher) close() {
	if p.service != nil {
		_ = p.service.Close()
	}
}

// closeReplacedCircuits closes each circuit that a direct connection has followed, so
// that the links on it are made again on the direct one.
func closeReplacedCircuits(h host.Host) {
	for _, c := range h.Network().Conns() {
		if !p2p.IsCircuit(c.RemoteMultiaddr()) {
			continue
		}
		direct := p2p.DirectConn(h, c.RemotePeer())
		// A direct connection that is much older may be dead, and the reason for the circuit.
		if direct != nil && direct.Stat().Opened.After(c.Stat().Opened.Add(-p2p.PunchWait)) {
			p2p.HangUp(h, c)
		}
	}
}
