package node

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

const (
	// homeCheckInterval is the longest that a node abroad goes without asking
	// after its standing at home.
	homeCheckInterval = time.Minute
	// homeTimeout bounds that while there is an earlier passport to fall back on.
	homeTimeout = 5 * time.Second
	// passportLife is how long a partner accepts a passport, unless its epoch is shorter.
	passportLife = 10 * time.Minute
)

// A courier fetches the passports of a node that has joined a partner network.
// It has a host of its own: were two to share the member's peer id, the home key
// server could not tell this one from the member's node there.
type courier struct {
	clock     clock.Clock
	node      *Node
	host      host.Host
	keys      *client.Client
	authority *cert.Authority
	// addrs are those of the invite that the member joined its home by.
	addrs  []ma.Multiaddr
	abroad credentials.Network

	// turn guards the rest.
	turn     chan struct{}
	origin   *wire.Origin
	revision uint64
	passport *wire.Passport
	fetched  time.Time
	// asked is when home was last asked, and trouble why that gave nothing.
	asked   time.Time
	trouble error
}

// checkPartner returns the partner's token as an invite without a secret.
func (c Config) checkPartner() (*client.Invite, error) {
	switch {
	case c.Partner == "":
		return nil, invalidf("a home folder is for joining a partner network; give that network's partner token too")
	case c.Invite != "":
		return nil, invalidf("give an invite or a partner token, not both")
	case c.Home == "" && !store.Exists(c.Dir):
		return nil, errNoHome(c.Dir)
	}
	partner, err := client.ParsePartnerToken(c.Partner)
	return &partner, err
}

func errNoHome(dir string) error {
	return invalidf("%s has no identity from another network; give a new folder, and the member's folder at home with --home", dir)
}

func (c Config) borrowIdentity() error {
	if c.Home == "" {
		return nil
	}
	err := store.Borrow(c.Dir, c.Home)
	if errors.Is(err, store.ErrNoHome) {
		return invalidf("%w", err)
	}
	return err
}

// startCourier has each request to the key server show a passport, if the node's
// identity is from another network.
func (n *Node) startCourier(joining *wire.Invite, s *settings) error {
	origin, err := n.store.Origin()
	switch {
	case err != nil:
		return err
	case origin == nil && s.Partner != "":
		return errNoHome(s.Dir)
	case origin == nil:
		return nil
	case s.Invite != "":
		return invalidf("%s has an identity from another network, and takes no invite; use another folder", s.Dir)
	}
	c := &courier{clock: n.env.Clock, node: n, origin: origin, turn: make(chan struct{}, 1)}
	copy(c.abroad[:], joining.GetNetwork())
	if c.authority, err = cert.NewAuthority(origin.GetAuthority()); err != nil {
		return fmt.Errorf("%s: the home network: %w", s.Dir, err)
	}
	if c.authority.Network() == c.abroad {
		return invalidf("the partner token is that of the member's own network; ask for the other network's")
	}
	if c.addrs, err = keyServerAddrs(origin.GetHome()); err != nil {
		return fmt.Errorf("%s: the home key server's address: %w", s.Dir, err)
	}
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	if c.host, err = p2p.NewHost(n.env, key, nil, nil); err != nil {
		return err
	}
	c.keys = client.New(n.env.Clock, c.host, c.authority.Network(), p2p.Group(c.addrs))
	c.keys.OnBulletin = c.hear
	c.hear(origin.GetBulletin())
	n.courier, n.keys.Passport = c, c.show
	return nil
}

// hear follows the home key servers as they move.
func (c *courier) hear(signed *wire.Signed) {
	b, err := c.authority.Bulletin(signed)
	if c.node.drops.AddError(err) || b.Revision <= c.revision {
		return
	}
	c.revision, c.origin.Bulletin = b.Revision, signed
	c.keys.Follow(b, c.addrs)
	if err := c.node.store.SaveOrigin(c.origin); err != nil {
		c.node.log.Warn("cannot save the home key server's bulletin", "error", err)
	}
}

// interval is well within the time for which a passport counts.
func (c *courier) interval() time.Duration {
	if m := c.node.membership.Load(); m != nil {
		return min(homeCheckInterval, m.calendar.Length/2)
	}
	return homeCheckInterval
}

// lapsed reports whether the passport is too old to count, as after the machine's sleep.
func (c *courier) lapsed() bool {
	life := passportLife
	if m := c.node.membership.Load(); m != nil {
		life = min(life, m.calendar.Length)
	}
	return c.clock.Since(c.fetched) > life
}

// show returns a recent passport. While home is out of reach it returns the last,
// for the partner to judge.
func (c *courier) show(ctx context.Context) (*wire.Passport, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %w", client.ErrUnreachable, ctx.Err())
	}
	if c.passport != nil {
		if c.clock.Since(c.asked) < c.interval()/2 && !c.lapsed() {
			return c.passport, nil
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, homeTimeout)
		defer cancel()
	}
	n := c.node
	passport, err := c.keys.FetchPassport(ctx, n.host.ID(), cert.NewSigner(c.authority.Network(), n.store.Identity()), c.abroad)
	if err != nil && (c.passport == nil || !errors.Is(err, client.ErrUnreachable)) {
		c.passport = nil
		return nil, fmt.Errorf("in the member's home network: %w", err)
	}
	if err == nil {
		c.passport, c.fetched = passport, c.clock.Now()
	} else if c.trouble == nil {
		n.log.Warn("cannot renew the member's passport at home", "error", err)
	}
	c.asked, c.trouble = c.clock.Now(), err
	return c.passport, nil
}

// keepPassport brings a revocation or new attributes from home into effect here,
// without waiting for the next keys.
func (n *Node) keepPassport() {
	for n.courier != nil && n.env.Clock.Sleep(n.active, n.courier.interval()) {
		_ = n.refreshMembership(n.active) // Renewal reports a key server that is down.
	}
}
