package p2p

import (
	"context"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	ma "github.com/multiformats/go-multiaddr"
)

// choosingTime is how long a dial is given to finish choosing addresses. That takes
// microseconds, and the rest is for a goroutine that a busy machine leaves waiting.
const choosingTime = 100 * time.Millisecond

// A dialGuard keeps dials from choosing addresses while a host closes.
//
// libp2p panics if a dial that forces a direct connection finds the transports gone just
// after the gater has passed its addresses. The choice is made by a goroutine that outlives
// a cancelled dial and that nothing can wait for, so the guard can only give it time.
type dialGuard struct {
	mu         sync.Mutex
	stopped    bool
	lastPassed time.Time
	// underWay counts the forced dials that have not returned, and lastCancelled is when one last did without an answer.
	underWay      int
	lastCancelled time.Time
}

// watch notes a call that may force a dial, until done is called.
func (g *dialGuard) watch(ctx context.Context) (done func()) {
	if forced, _ := network.GetForceDirectDial(ctx); !forced {
		return func() {}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.underWay++
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.underWay--
		if ctx.Err() != nil {
			g.lastCancelled = time.Now()
		}
	}
}

// stop refuses all further addresses, and lets the dials that have some finish their choice. A dial that
// has been answered is past that, so a short run that met no trouble does not wait.
func (g *dialGuard) stop() {
	g.mu.Lock()
	g.stopped = true
	unanswered, chosen := g.underWay > 0 || time.Since(g.lastCancelled) < choosingTime, g.lastPassed.Add(choosingTime)
	g.mu.Unlock()
	if unanswered {
		time.Sleep(time.Until(chosen))
	}
}

func (h *ownHost) Connect(ctx context.Context, target peer.AddrInfo) error {
	defer h.dials.watch(ctx)()
	return h.Host.Connect(ctx, target)
}

func (h *ownHost) NewStream(ctx context.Context, p peer.ID, protocols ...protocol.ID) (network.Stream, error) {
	defer h.dials.watch(ctx)()
	return h.Host.NewStream(ctx, p, protocols...)
}

func (g *dialGuard) InterceptAddrDial(peer.ID, ma.Multiaddr) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.stopped {
		g.lastPassed = time.Now()
	}
	return !g.stopped
}

// The rest of libp2p's gater refuses nothing.

func (*dialGuard) InterceptPeerDial(peer.ID) bool { return true }

func (*dialGuard) InterceptAccept(network.ConnMultiaddrs) bool { return true }

func (*dialGuard) InterceptSecured(network.Direction, peer.ID, network.ConnMultiaddrs) bool {
	return true
}

func (*dialGuard) InterceptUpgraded(network.Conn) (bool, control.DisconnectReason) { return true, 0 }
