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
	"github.com/libp2p/go-libp2p/core/protocol"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// headStart is how long a server has to greet before the next is tried too.
	headStart = 300 * time.Millisecond
	// failurePenalty is for how long a server is tried last, after it has failed or a later one has greeted first.
	failurePenalty = 5 * time.Second
)

var errNoAddress = unreachable(errors.New("no address is known for it"))

// A server is a peer that may be a key server.
type server struct {
	clock  clock.Clock
	addrs  []ma.Multiaddr
	id     atomic.Pointer[peer.ID] // It is nil until the server has been dialled.
	failed atomic.Pointer[time.Time]
	// clockAhead is by how much this machine's clock led the server's at its last greeting, in nanoseconds.
	clockAhead atomic.Int64
}

// markFailed starts the server's failurePenalty. It does not lengthen one that is running, so that a client which asks
// often still gives the server another chance.
func (s *server) markFailed() {
	if !s.failedRecently() {
		s.failed.Store(new(s.clock.Now()))
	}
}

func (s *server) failedRecently() bool {
	failed := s.failed.Load()
	return failed != nil && s.clock.Since(*failed) < failurePenalty
}

// A serverList has the servers to ask, best first. It is immutable.
type serverList struct {
	servers []*server
	// listed has the key servers of the last bulletin, whose revision and generation follow. It is empty before any.
	listed     []peer.ID
	revision   uint64
	generation uint32
	// rekeyed is that of the bulletin.
	rekeyed uint32
}

// admits reports whether a peer that greets with a revision is still one of the network's key servers. Its statement
// does not show that, because every key server can sign its own. One that is not listed may be a replica that was added
// after the bulletin, and then has a later revision, which a removed replica is never sent. A primary that was replaced
// by a promotion can make later revisions itself, but stays in an earlier generation. A later authority's servers are
// on no list yet.
func (l *serverList) admits(server *cert.Member, revision uint64) bool {
	return len(l.listed) == 0 || slices.Contains(l.listed, server.Peer) || server.Rekeyed > l.rekeyed ||
		revision > l.revision && server.Epoch.Generation >= l.generation
}

// greet returns the first of some servers to show itself a key server, and the
// others that have not failed. If there is none, a peer of another network is
// blamed only when no other could have been the key server.
func (c *Client) greet(ctx context.Context, servers []*server, id protocol.ID) (_ *call, rest []*server, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	calls := make(chan *call)
	rest = slices.Clone(servers)
	started, ended := 0, 0
	for ended < len(servers) {
		var next <-chan time.Time
		if started < len(servers) {
			go c.call(ctx, servers[started], id, calls)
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
					overtaken.markFailed()
				}
				return call, rest, nil
			}
			call.server.markFailed()
			ended, err = ended+1, moreTelling(err, call.err)
		}
	}
	return nil, nil, err
}

// moreTelling picks the error that says most about why no server would do.
func moreTelling(a, b error) error {
	for _, kind := range []error{ErrClock, p2p.ErrOldRelease, ErrUnreachable} {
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
	for _, s := range c.servers.Load().servers {
		if s.failedRecently() {
			failing = append(failing, s)
		} else {
			working = append(working, s)
		}
	}
	var undecided *wire.KeyResponse
	failure := errNoAddress
	left := append(working, failing...)
	for len(left) > 0 {
		var call *call
		call, left, failure = c.greet(ctx, left, wire.KeysProtocol)
		if failure != nil {
			break
		}
		var resp *wire.KeyResponse
		resp, failure = call.ask(ctx, req)
		switch {
		case failure != nil:
			call.server.markFailed()
		case resp.GetRefusal().GetCause() == wire.KeyRefusal_BUSY:
			// It is better to wait for this server than to try those that have just failed.
			undecided, left = resp, slices.DeleteFunc(left, (*server).failedRecently)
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
	next := &serverList{revision: b.Revision, generation: b.Rotations.Generation(), rekeyed: b.Rekeyed}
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
	next.servers = c.serversAt(groups, c.servers.Load().servers)
	c.servers.Store(next)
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
	server   *server
	stream   network.Stream
	greeting *wire.KeyGreeting
	err      error
}
