package p2p

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/test"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
)

// A hesitantTransport holds up libp2p's dialler at the point where Close must not overtake it: between one address
// of a direct dial and the next. It takes Unix sockets, which no transport of a host does, and connects to nothing.
type hesitantTransport struct{ transport.Transport }

const hesitation = 10 * time.Millisecond

func (hesitantTransport) Proxy() bool {
	time.Sleep(hesitation)
	return false
}

func (hesitantTransport) Protocols() []int { return []int{ma.P_UNIX} }

func (hesitantTransport) CanDial(addr ma.Multiaddr) bool { return addr[0].Code() == ma.P_UNIX }

func (hesitantTransport) Dial(context.Context, ma.Multiaddr, peer.ID) (transport.CapableConn, error) {
	return nil, errors.New("nobody is there")
}

func nobody(t *testing.T) peer.AddrInfo {
	t.Helper()
	return peer.AddrInfo{ID: test.RandPeerIDFatal(t), Addrs: []ma.Multiaddr{ma.StringCast("/unix/a"), ma.StringCast("/unix/b")}}
}

// Each case fails by a panic in libp2p.
func TestCloseDoesNotOvertakeADial(t *testing.T) {
	for name, c := range map[string]struct{ dialAt, giveUpAt, closeAt time.Duration }{
		"under way":           {giveUpAt: time.Hour, closeAt: hesitation / 2},
		"given up":            {giveUpAt: hesitation / 4, closeAt: hesitation / 2},
		"begun while closing": {dialAt: choosingTime - hesitation/2, giveUpAt: time.Hour, closeAt: hesitation / 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := startHost(t, newKey())
				check(t, h.Network().(*swarm.Swarm).AddTransport(hesitantTransport{}))
				ctx, cancel := context.WithTimeout(t.Context(), c.giveUpAt)
				defer cancel()
				dials := make(chan error, 2)
				for _, at := range []time.Duration{0, c.dialAt} {
					target := nobody(t)
					time.AfterFunc(at, func() { dials <- DialDirect(ctx, h, target) })
				}
				time.Sleep(c.closeAt)
				check(t, h.Close())
				for range cap(dials) {
					if <-dials == nil {
						t.Error("a dial to nobody succeeded")
					}
				}
				time.Sleep(time.Second)
			})
		})
	}
}

func TestCloseDoesNotWaitForADialThatWasAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := startHost(t, newKey())
		check(t, h.Network().(*swarm.Swarm).AddTransport(hesitantTransport{}))
		if DialDirect(t.Context(), h, nobody(t)) == nil {
			t.Error("a dial to nobody succeeded")
		}
		start := time.Now()
		check(t, h.Close())
		if took := time.Since(start); took > 0 {
			t.Errorf("Close took %s", took)
		}
		time.Sleep(time.Second)
	})
}
