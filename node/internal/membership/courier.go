package membership

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// A Courier takes a member's commands to the key server. It has a host of its own and leaves the member's folder
// unlocked, so that it works beside a node and beside other couriers.
type Courier struct {
	host   host.Host
	client *client.Client
	member peer.ID
	signer *cert.Signer
}

// NewCourier returns the courier of the member in a folder. bootstrap has further addresses of key servers.
func NewCourier(e env.Env, dir string, sealing store.Sealing, bootstrap []ma.Multiaddr) (*Courier, error) {
	saved, err := store.ReadSnapshot(dir, sealing)
	if err != nil {
		return nil, err
	}
	if saved.Home == nil {
		return nil, NotJoined(dir)
	}
	succession, err := cert.ReadSuccession(saved.Membership.GetAuthority(), saved.Membership.GetSuccession())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	bulletin, err := savedBulletin(succession, saved.Membership.GetBulletin())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	invited, err := addrsOf(saved.Home)
	if err != nil {
		return nil, fmt.Errorf("%s: the key server's address: %w", dir, err)
	}
	identity, err := crypto.UnmarshalEd25519PrivateKey(saved.Identity)
	if err != nil {
		return nil, err
	}
	c := &Courier{signer: cert.NewSigner(succession.Network(), saved.Identity)}
	if c.member, err = peer.IDFromPrivateKey(identity); err != nil {
		return nil, err
	}
	if c.host, err = newCourierHost(e); err != nil {
		return nil, err
	}
	c.client = client.New(e.Clock, c.host, succession.Network(), nil)
	c.client.Trust(succession.Authority())
	c.client.Follow(bulletin, slices.Concat(stillListed(invited, bulletin), bootstrap))
	return c, nil
}

// newCourierHost returns a host with a new peer id, which listens nowhere.
func newCourierHost(e env.Env) (host.Host, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	return p2p.NewHost(e, key, nil, nil)
}

// Administer has the primary run a command, and returns its result.
func (c *Courier) Administer(ctx context.Context, command *wire.AdminCommand) ([]byte, error) {
	return c.client.Administer(ctx, c.member, c.signer, command)
}

// Close frees the courier's host.
func (c *Courier) Close() error { return c.host.Close() }
