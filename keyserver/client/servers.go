package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// headStart is how long a server has to greet before the next is tried too.
	headStart = 300 * time.Millisecond
	// A server that failed, or was overtaken, is tried last for passOver.
	passOver = 5 * time.Second
)

// A server is a peer that may be a key server.
type server struct {
	clock  clock.Clock
	addrs  []ma.Multiaddr
	id     atomic.Pointer[peer.ID] // learnt by dialling
	failed atomic.Pointer[time.Time]
	// ahead is by how much this clock led the server's at its last greeting.
	ahead atomic.Int64
}

// fail does not lengthen a pass, so that a busy client still tries the server again.
func (s *server) fail() {
	if !s.passedOver() {
		s.failed.Store(new(s.clock.Now()))
	}
}

func (s *server) passedOver() bool {
	failed := s.failed.Load()
	return failed != nil && s.clock.Since(*failed) < passOver
}

// A roll is the servers to ask, best first. It is immutable.
type roll struct {
	servers []*server
	// listed are the key servers as of a revision. It is empty before any bulletin.
	listed     []peer.ID
	revision   uint64
	generation uint32
}

// admits tells a replica that is newer than the roll from one that was removed,
// which can sign its own statement but was never sent a later revision. A primary
// that was given up for lost makes its own, but stays in a void generation.
func (r *roll) admits(server *cert.Member, revision uint64) bool {
	return len(r.listed) == 0 || slices.Contains(r.listed, server.Peer) ||
		revision > r.revision && server.Epoch.Generation >= r.generation
}

// greet returns the first of some servers to show itself a key server, and the
// others that have not failed. If there is none, a peer of another network is
// blamed only when no other could have been the key server.
func (c *Client) greet(ctx context.Context, servers []*server) (_ *call, rest []*server, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	calls := make(chan *call)
	rest = slices.Clone(servers)
	for started, ended := 0, 0; ended < len(servers); {
		var next <-chan time.Time
		if started < len(servers) {
			go c.call(ctx, servers[started], calls)
			started, next = started+1, time.After(headStart)
		}
		select {
		case <-next:
		case <-ctx.Done():
			return nil, nil, unreachable(ctx.Err())
		case call := <-calls:
			rest = slices.DeleteFunc(rest, func(s *server) bool { return s == call.server })
			if call.err == nil {
				for _, overtaken := range servers[:slices.Index(servers, call.server)] {
					overtaken.fail()
				}
				return call, rest, nil
			}
			call.server.fail()
			ended, err = ended+1, graver(err, call.err)
		}
	}
	return nil, nil, err
}

// graver picks the error that says most about why no server would do.
func graver(a, b error) error {
	for _, kind := range []error{ErrClock, ErrUnreachable} {
		for _, err := range []error{a, b} {
			if errors.Is(err, kind) {
				return err
			}
		}
	}
	return cmp.Or(a, b)
}

// askAny returns the first answer that is final. Failing that, it returns one of
// a server that is busy, or else of one that cannot decide.
func (c *Client) askAny(ctx context.Context, req *wire.KeyRequest) (*wire.KeyResponse, error) {
	if err := c.exchanges.Acquire(ctx, 1); err != nil {
		return nil, unreachable(err)
	}
	defer c.exchanges.Release(1)

	var working, failing []*server
	for _, s := range c.roll.Load().servers {
		if s.passedOver() {
			failing = append(failing, s)
		} else {
			working = append(working, s)
		}
	}
	var undecided *wire.KeyResponse
	failure := unreachable(errors.New("no address is known for it"))
	for left := append(working, failing...); len(left) > 0; {
		var call *call
		if call, left, failure = c.greet(ctx, left); failure != nil {
			break
		}
		var resp *wire.KeyResponse
		switch resp, failure = call.ask(ctx, req); {
		case failure != nil:
			call.server.fail()
		case resp.GetRefusal().GetCause() == wire.KeyRefusal_BUSY:
			// Waiting for it beats waiting for a server that is down.
			undecided, left = resp, slices.DeleteFunc(left, (*server).passedOver)
		case resp.GetRefusal() != nil && resp.GetRefusal().GetCause() == wire.KeyRefusal_FAILED:
			undecided = cmp.Or(undecided, resp)
		default:
			return resp, nil
		}
	}
	switch {
	case ctx.Err() != nil:
		return nil, unreachable(ctx.Err())
	case undecided != nil:
		return undecided, nil
	}
	return nil, failure
}

// Follow replaces the servers to ask with those of a verified bulletin, in its
// order, and then any at other addresses. It returns the addresses of each.
func (c *Client) Follow(b *cert.Bulletin, others []ma.Multiaddr) [][]ma.Multiaddr {
	next := &roll{revision: b.Revision, generation: b.Rotations.Generation()}
	var addrs []ma.Multiaddr
	for _, listed := range b.KeyServers {
		next.listed = append(next.listed, peer.ID(listed.GetPeer()))
		addrs = append(addrs, p2p.KeyServerAddrs(listed)...)
	}
	for _, addr := range others {
		if !ma.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	groups := p2p.Group(addrs)
	next.servers = c.serversAt(groups, c.roll.Load().servers)
	c.roll.Store(next)
	return groups
}

// serversAt keeps what is known of the servers whose addresses have not changed.
func (c *Client) serversAt(groups [][]ma.Multiaddr, known []*server) (servers []*server) {
	for _, addrs := range groups {
		if i := slices.IndexFunc(known, func(s *server) bool { return p2p.SameAddrs(s.addrs, addrs) }); i >= 0 {
			servers = append(servers, known[i])
		} else if len(addrs) > 0 {
			servers = append(servers, &server{clock: c.clock, addrs: addrs})
		}
	}
	return servers
}

// A call is a stream on which a server has greeted, or why there is none.
type call struct {
	server *server
	stream network.Stream
	err    error
}
