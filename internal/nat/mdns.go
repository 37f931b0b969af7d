package nat

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/discovery/mdns"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
)

const (
	// Anyone on a LAN can claim to be many peers, so the rate at which found peers are taken
	// in is limited.
	findsPerSecond = 4
	findBurst      = 256
	// A peer that is found is dialled only while the host has fewer than enoughPeers.
	enoughPeers = 16
	// foundFor is how long its addresses are kept. mDNS reports it again by then.
	foundFor = 2 * time.Hour
)

// StartMDNS announces a host on its LANs, and finds the others of its network
// there. Being found proves nothing: members still greet each other.
func StartMDNS(h host.Host, network credentials.Network) (io.Closer, error) {
	// A service's name has at most 15 characters.
	name := fmt.Sprintf("_hedge-%x._udp", network[:4])
	service := mdns.NewMdnsService(h, name, finder{h, rate.NewLimiter(findsPerSecond, findBurst)})
	if err := service.Start(); err != nil {
		return nil, fmt.Errorf("start mDNS: %w; it needs a network interface with multicast", err)
	}
	return service, nil
}

type finder struct {
	host  host.Host
	finds *rate.Limiter
}

func (f finder) HandlePeerFound(found peer.AddrInfo) {
	addrs := slices.DeleteFunc(found.Addrs, func(addr ma.Multiaddr) bool {
		return !p2p.IsTCPOrQUIC(addr) || !ipOf(addr).IsGlobalUnicast()
	})
	if len(addrs) == 0 || !f.finds.Allow() {
		return
	}
	// The addresses are stored even if they are not dialled now. That is how a key server that
	// has moved is reached at the next request.
	f.host.Peerstore().AddAddrs(found.ID, addrs[:min(len(addrs), p2p.MaxContactAddrs)], foundFor)
	if len(f.host.Network().Peers()) < enoughPeers {
		ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
		defer cancel()
		_ = p2p.DialDirect(ctx, f.host, peer.AddrInfo{ID: found.ID}) // The directory's gossip then greets it.
	}
}
