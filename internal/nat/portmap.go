package nat

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	natpmp "github.com/jackpal/go-nat-pmp"
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	basichost "github.com/libp2p/go-libp2p/p2p/host/basic"
	"github.com/libp2p/go-netroute"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
)

const (
	// A mapping is asked for again well within its life, in case the router has restarted.
	mappingLife = 10 * time.Minute
	remapEvery  = time.Minute
	pmpTimeout  = time.Second
)

// PortMap is an option of [p2p.NewHost] that has the router forward the host's ports.
// UPnP is libp2p's. NAT-PMP is done here, as libp2p finds no gateway for it on Linux.
func PortMap() libp2p.Option {
	return libp2p.NATManager(func(n network.Network) basichost.NATManager {
		m := &portMapper{NATManager: basichost.NewNATManager(n), network: n, outside: map[string]ma.Multiaddr{}}
		var ctx context.Context
		ctx, m.stop = context.WithCancel(context.Background())
		m.running.Go(func() {
			// The first pause lets the host begin to listen.
			for delay := pmpTimeout; clock.System().Sleep(ctx, delay); delay = min(2*delay, remapEvery) {
				m.remap(mappingLife)
			}
			if m.mapped() {
				m.remap(0)
			}
		})
		return m
	})
}

type portMapper struct {
	basichost.NATManager
	network network.Network
	stop    context.CancelFunc
	running sync.WaitGroup
	listen  []ma.Multiaddr // as last mapped; only remap touches it

	mu      sync.Mutex
	outside map[string]ma.Multiaddr // by listening address
}

func (m *portMapper) GetMapping(listen ma.Multiaddr) ma.Multiaddr {
	m.mu.Lock()
	defer m.mu.Unlock()
	if outside := m.outside[listen.String()]; outside != nil {
		return outside
	}
	return m.NATManager.GetMapping(listen)
}

func (m *portMapper) mapped() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.outside) > 0
}

func (m *portMapper) Close() error {
	m.stop()
	m.running.Wait()
	return m.NATManager.Close()
}

// remap asks for mappings that last for life, or ends them if that is zero.
func (m *portMapper) remap(life time.Duration) {
	if life > 0 {
		m.listen = m.network.ListenAddresses()
	}
	outside := map[string]ma.Multiaddr{}
	if router, ip := findRouter(); router != nil {
		for _, addr := range m.listen {
			if !p2p.IsTCPOrQUIC(addr) || !ipOf(addr).Is4() || p2p.IsLoopback(addr) {
				continue
			}
			transport := addr[1].Protocol().Name
			port, _ := strconv.Atoi(addr[1].Value()) // a multiaddress holds no other
			wish := port
			if life == 0 {
				wish = 0
			}
			if got, err := router.AddPortMapping(transport, port, wish, int(life.Seconds())); err == nil {
				mapped := atIP(addr, ip)
				mapped[1] = ma.StringCast("/" + transport + "/" + strconv.Itoa(int(got.MappedExternalPort)))[0]
				outside[addr.String()] = mapped
			}
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.outside = outside
}

// findRouter returns the default gateway and its outer address, if it speaks NAT-PMP.
func findRouter() (*natpmp.Client, netip.Addr) {
	routes, err := netroute.New()
	if err != nil {
		return nil, netip.Addr{}
	}
	// This sends nothing. It asks the routing table about an address that is reserved for
	// documentation, to learn the default gateway.
	_, gateway, _, err := routes.Route(net.IPv4(192, 0, 2, 1))
	if err != nil || gateway == nil {
		return nil, netip.Addr{}
	}
	router := natpmp.NewClientWithTimeout(gateway, pmpTimeout)
	answer, err := router.GetExternalAddress()
	if err != nil {
		return nil, netip.Addr{}
	}
	return router, netip.AddrFrom4(answer.ExternalIPAddress)
}
