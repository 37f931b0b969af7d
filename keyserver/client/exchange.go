package client

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	dialTimeout     = 5 * time.Second
	greetingTimeout = 5 * time.Second
	// answerTimeout allows for a queue of members that all want keys at once.
	answerTimeout = time.Minute
)

// A server is a peer that may be the key server.
type server struct {
	addrs []ma.Multiaddr
	id    atomic.Pointer[peer.ID] // learnt by dialling
}

// exchange checks the server's greeting, and then sends one request.
func (c *Client) exchange(ctx context.Context, s *server, req *wire.KeyRequest) (*wire.KeyResponse, error) {
	asked := time.Now()
	stream, err := c.open(ctx, s)
	if err != nil {
		return nil, unreachable(err)
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()

	var greeting wire.KeyGreeting
	_ = stream.SetDeadline(time.Now().Add(greetingTimeout))
	if err := wire.Read(stream, &greeting, wire.MaxHello); err != nil {
		return nil, s.lost(stream, err)
	}
	if err := c.checkAuthority(&greeting, stream.Conn()); err != nil {
		return nil, err
	}
	if err := checkClock(time.UnixMilli(greeting.GetNow()), asked, time.Now()); err != nil {
		return nil, err
	}

	var resp wire.KeyResponse
	_ = stream.SetDeadline(time.Now().Add(answerTimeout))
	if err := wire.Write(stream, req); err != nil {
		return nil, s.lost(stream, err)
	}
	if err := wire.Read(stream, &resp, wire.MaxKeyResponse); err != nil {
		return nil, s.lost(stream, err)
	}
	return &resp, nil
}

func (s *server) lost(stream network.Stream, err error) error {
	s.id.Store(nil)
	_ = stream.Reset()
	return unreachable(fmt.Errorf("%s: %w", stream.Conn().RemoteMultiaddr(), err))
}

func (c *Client) open(ctx context.Context, s *server) (network.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	id := s.id.Load()
	if id == nil || c.host.Network().Connectedness(*id) != network.Connected {
		dialled, err := p2p.Dial(ctx, c.host, s.addrs)
		if err != nil {
			return nil, err
		}
		id = &dialled
		s.id.Store(id)
	}
	return c.host.NewStream(ctx, *id, wire.KeysProtocol)
}

// checkAuthority leaves out the statement's expiry: a wrong clock has a better
// message, and the key server's identity lasts as long as its network.
func (c *Client) checkAuthority(greeting *wire.KeyGreeting, conn network.Conn) error {
	authority, err := cert.NewAuthority(greeting.GetAuthority())
	if err != nil || authority.Network() != c.network {
		return errorf(ErrInvalid, "the key server at %s belongs to another network; check the address and the invite",
			conn.RemoteMultiaddr())
	}
	member, err := authority.Member(greeting.GetStatement(), time.Time{})
	if err != nil || !member.KeyServer || member.Peer != conn.RemotePeer() {
		return errorf(ErrInvalid, "the peer at %s is not this network's key server; check the address",
			conn.RemoteMultiaddr())
	}
	return nil
}

// checkClock judges a time that the server read between asked and answered, so
// that a slow link is not taken for a wrong clock.
func checkClock(theirs, asked, answered time.Time) error {
	if theirs.Before(asked.Add(-credentials.Skew)) || theirs.After(answered.Add(credentials.Skew)) {
		return errorf(ErrClock, "this machine's clock says %s and the key server's says %s; "+
			"they may differ by %s at most, so set the one that is wrong",
			answered.UTC().Format(time.RFC3339), theirs.UTC().Format(time.RFC3339), credentials.Skew)
	}
	return nil
}
