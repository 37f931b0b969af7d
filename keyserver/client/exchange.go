package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/sec"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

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

// call opens a stream and checks the server's greeting. It sends the outcome,
// unless ctx has ended because another server was quicker.
func (c *Client) call(ctx context.Context, s *server, id protocol.ID, calls chan<- *call) {
	asked := c.clock.Now()
	var greeting *wire.KeyGreeting
	stream, err := c.open(ctx, s, id)
	if err != nil {
		err = unreachable(err)
	} else if greeting, err = c.readGreeting(s, stream, asked); err != nil {
		_ = stream.Reset()
	}
	select {
	case calls <- &call{s, stream, greeting, err}:
	case <-ctx.Done():
		if err == nil {
			_ = stream.Reset()
		}
	}
}

func (c *Client) readGreeting(s *server, stream network.Stream, asked time.Time) (*wire.KeyGreeting, error) {
	greeting := new(wire.KeyGreeting)
	_ = stream.SetDeadline(time.Now().Add(greetingTimeout))
	if err := wire.Read(stream, greeting, wire.MaxHello); err != nil {
		return nil, s.abandon(stream, err)
	}
	member, err := c.checkAuthority(greeting, stream.Conn())
	if _, named := peer.SplitAddr(s.addrs[0]); errors.Is(err, ErrInvalid) && named != "" && named != stream.Conn().RemotePeer() {
		// A stranger has the key server's address for now, which is no mistake of the user's.
		return nil, s.abandon(stream, sec.ErrPeerIDMismatch{Expected: named, Actual: stream.Conn().RemotePeer()})
	}
	if err != nil {
		return nil, err
	}
	if !c.servers.Load().admits(member, greeting.GetRevision()) {
		return nil, unreachable(fmt.Errorf("the peer at %s is no longer one of the network's key servers",
			stream.Conn().RemoteMultiaddr()))
	}
	s.clockAhead.Store(int64(c.clock.Since(time.UnixMilli(greeting.GetNow()))))
	return greeting, checkClock(time.UnixMilli(greeting.GetNow()), asked, c.clock.Now())
}

// ask sends one request, and ends the call.
func (c *call) ask(ctx context.Context, req *wire.KeyRequest) (*wire.KeyResponse, error) {
	defer c.stream.Close()
	var resp wire.KeyResponse
	if err := c.exchange(ctx, req, &resp, wire.MaxKeyResponse, answerTimeout); err != nil {
		return nil, err
	}
	return &resp, nil
}

// exchange sends a message, and reads an answer of at most limit bytes.
func (c *call) exchange(ctx context.Context, message, answer proto.Message, limit int, timeout time.Duration) error {
	defer context.AfterFunc(ctx, func() { _ = c.stream.Reset() })()
	_ = c.stream.SetDeadline(time.Now().Add(timeout))
	if err := wire.Write(c.stream, message); err != nil {
		return c.server.abandon(c.stream, err)
	}
	if err := wire.Read(c.stream, answer, limit); err != nil {
		return c.server.abandon(c.stream, err)
	}
	return nil
}

// abandon resets a stream that has failed, and makes the next call dial the server again.
func (s *server) abandon(stream network.Stream, err error) error {
	s.id.Store(nil)
	_ = stream.Reset()
	return unreachable(fmt.Errorf("%s: %w", stream.Conn().RemoteMultiaddr(), err))
}

func (c *Client) open(ctx context.Context, s *server, protocolID protocol.ID) (network.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	id := s.id.Load()
	if id == nil || c.host.Network().Connectedness(*id) != network.Connected {
		dialled, err := p2p.DialSuccessor(ctx, c.host, s.addrs)
		if err != nil {
			return nil, err
		}
		id = &dialled
		s.id.Store(id)
	}
	return p2p.OpenStream(ctx, c.host, "the key server", *id, protocolID)
}

// checkAuthority verifies that the greeting is from a key server of the client's network. It ignores the statement's
// expiry, because checkClock has a better message for a wrong clock, and a key server's identity does not expire.
func (c *Client) checkAuthority(greeting *wire.KeyGreeting, conn network.Conn) (*cert.Member, error) {
	addr := conn.RemoteMultiaddr()
	authority, err := c.follow(greeting, addr)
	if err != nil {
		return nil, err
	}
	member, err := authority.Member(greeting.GetStatement(), time.Time{})
	switch {
	case err != nil && authority.Succession().RecoveryKey() != nil:
		// Only a copy of an earlier key server can get this far, so the true one may yet answer elsewhere.
		return nil, unreachable(fmt.Errorf("the key server at %s does not have the master key that the recovery key last "+
			"vouched for; if it is not a thief's, its operator must restore a later backup, or rekey it", addr))
	case err != nil || !member.KeyServer || member.Peer != conn.RemotePeer():
		return nil, errorf(ErrInvalid, "the peer at %s is not this network's key server; check the address", addr)
	}
	return member, nil
}

// follow pins the succession in the greeting of the server at addr, if it is later than any before.
func (c *Client) follow(greeting *wire.KeyGreeting, addr ma.Multiaddr) (*cert.Authority, error) {
	first, err := cert.NewAuthority(greeting.GetAuthority())
	if err != nil || first.Network() != c.network {
		return nil, errorf(ErrInvalid, "the key server at %s belongs to another network; check the address and the invite", addr)
	}
	// The pin is tested first, so that a thief cannot have its own recovery key pinned by being the first to answer.
	if c.Pin != nil && (first.Follow(greeting.GetSuccession()) != nil || !first.Succession().Meets(c.Pin)) {
		return nil, unreachable(fmt.Errorf("the key server at %s is not of the authority that made the invite or token; "+
			"check the address, and where that came from", addr))
	}
	c.authority.CompareAndSwap(nil, first)
	authority := c.authority.Load()
	_ = authority.Follow(greeting.GetSuccession()) // If that will not do, the pinned one decides.
	return authority, nil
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
