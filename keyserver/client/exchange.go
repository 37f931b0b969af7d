package client

import (
	"context"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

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
func (c *Client) call(ctx context.Context, s *server, calls chan<- *call) {
	asked := c.clock.Now()
	stream, err := c.open(ctx, s)
	if err != nil {
		err = unreachable(err)
	} else if err = c.readGreeting(s, stream, asked); err != nil {
		_ = stream.Reset()
	}
	select {
	case calls <- &call{s, stream, err}:
	case <-ctx.Done():
		if err == nil {
			_ = stream.Reset()
		}
	}
}

func (c *Client) readGreeting(s *server, stream network.Stream, asked time.Time) error {
	var greeting wire.KeyGreeting
	_ = stream.SetDeadline(time.Now().Add(greetingTimeout))
	if err := wire.Read(stream, &greeting, wire.MaxHello); err != nil {
		return s.abandon(stream, err)
	}
	member, err := c.checkAuthority(&greeting, stream.Conn())
	if err != nil {
		return err
	}
	if !c.servers.Load().admits(member, greeting.GetRevision()) {
		return unreachable(fmt.Errorf("the peer at %s is no longer one of the network's key servers",
			stream.Conn().RemoteMultiaddr()))
	}
	s.clockAhead.Store(int64(c.clock.Since(time.UnixMilli(greeting.GetNow()))))
	return checkClock(time.UnixMilli(greeting.GetNow()), asked, c.clock.Now())
}

// ask sends one request, and ends the call.
func (c *call) ask(ctx context.Context, req *wire.KeyRequest) (*wire.KeyResponse, error) {
	defer c.stream.Close()
	defer context.AfterFunc(ctx, func() { _ = c.stream.Reset() })()
	var resp wire.KeyResponse
	_ = c.stream.SetDeadline(time.Now().Add(answerTimeout))
	if err := wire.Write(c.stream, req); err != nil {
		return nil, c.server.abandon(c.stream, err)
	}
	if err := wire.Read(c.stream, &resp, wire.MaxKeyResponse); err != nil {
		return nil, c.server.abandon(c.stream, err)
	}
	return &resp, nil
}

// abandon resets a stream that has failed, and makes the next call dial the server again.
func (s *server) abandon(stream network.Stream, err error) error {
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
	return p2p.OpenStream(ctx, c.host, "the key server", *id, wire.KeysProtocol)
}

// checkAuthority verifies that the greeting is from a key server of the client's network. It ignores the statement's
// expiry, because checkClock has a better message for a wrong clock, and a key server's identity does not expire.
func (c *Client) checkAuthority(greeting *wire.KeyGreeting, conn network.Conn) (*cert.Member, error) {
	authority, err := cert.NewAuthority(greeting.GetAuthority())
	if err != nil || authority.Network() != c.network {
		return nil, errorf(ErrInvalid,
			"the key server at %s belongs to another network; check the address and the invite",
			conn.RemoteMultiaddr())
	}
	member, err := authority.Member(greeting.GetStatement(), time.Time{})
	if err != nil || !member.KeyServer || member.Peer != conn.RemotePeer() {
		return nil, errorf(ErrInvalid, "the peer at %s is not this network's key server; check the address",
			conn.RemoteMultiaddr())
	}
	return member, nil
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
