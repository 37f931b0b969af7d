package node

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	libp2p "github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

var errNotJoined = errors.New("has not joined a network")

// A membership is the key server's latest word on this node. It is immutable.
type membership struct {
	raw       *wire.Membership
	authority *cert.Authority
	member    *cert.Member
	calendar  credentials.Calendar
	schema    *schema.Schema
	spaces    map[string]*credentials.Space
}

// newMembership checks raw. It shares what has not changed with previous, which
// may be nil.
func newMembership(raw *wire.Membership, previous *membership) (*membership, error) {
	m := &membership{raw: raw, calendar: credentials.Calendar{Length: time.Duration(raw.GetEpochMs()) * time.Millisecond}}
	if m.calendar.Length <= 0 {
		return nil, errors.New("the membership has no epoch length")
	}
	var err error
	if previous != nil {
		m.authority = previous.authority
	} else if m.authority, err = cert.NewAuthority(raw.GetAuthority()); err != nil {
		return nil, err
	}
	if m.member, err = m.authority.Member(raw.GetStatement(), time.Time{}); err != nil {
		return nil, fmt.Errorf("the identity statement: %w", err)
	}
	if previous != nil && previous.raw.GetSchemaVersion() == raw.GetSchemaVersion() && previous.schema.Source == raw.GetSchema() {
		m.schema, m.spaces = previous.schema, previous.spaces
		return m, nil
	}
	if m.schema, err = schema.Load(raw.GetSchema(), raw.GetSchemaHistory()); err != nil {
		return nil, fmt.Errorf("the network's schema: %w", err)
	}
	m.spaces = map[string]*credentials.Space{}
	if previous != nil {
		// A restored key server may have lost a type that is still in use here.
		maps.Copy(m.spaces, previous.spaces)
	}
	for _, t := range m.schema.Types {
		m.spaces[t.Name] = credentials.NewSpace(m.authority.Network(), t)
	}
	return m, nil
}

// ahead returns for how many epochs after the current one keys are fetched.
func (m *membership) ahead() uint64 { return uint64(max(1, m.raw.GetPrefetch())) }

func (m *membership) space(typ string) (*credentials.Space, error) {
	if _, err := m.schema.Type(typ); err != nil {
		return nil, invalidf("%w", err)
	}
	return m.spaces[typ], nil
}

// enrol opens the folder, starts the host and gets a membership: by invite the
// first time, and from the folder if the key server is down. It adds the key
// server to the bootstrap peers.
func (n *Node) enrol(ctx context.Context, s *settings) (ed25519.PrivateKey, error) {
	errNoInvite := invalidf("%s %w; ask its administrator for an invite (hedgerow keyserver invite NAME)", s.Dir, errNotJoined)
	if s.invite == nil && !store.Exists(s.Dir) {
		return nil, errNoInvite
	}
	if err := s.borrowIdentity(); err != nil {
		return nil, err
	}
	if err := n.openStore(s.Config); err != nil {
		return nil, err
	}
	home, saved, err := n.store.Membership()
	var secret []byte
	switch {
	case err != nil:
		return nil, err
	case home == nil && s.invite == nil:
		return nil, errNoInvite
	case home == nil:
		home, secret = homeOf(s.invite), s.invite.Secret
	case s.invite != nil && !bytes.Equal(s.invite.Network[:], home.GetNetwork()):
		return nil, invalidf("%s has joined another network than this invite is for; use another folder", s.Dir)
	}
	if err := n.startHost(home, s); err != nil {
		return nil, err
	}
	if err := n.startCourier(home, s); err != nil {
		return nil, err
	}
	var previous *membership
	if saved != nil {
		if previous, err = newMembership(saved, nil); err != nil {
			return nil, fmt.Errorf("%s: %w", s.Dir, err)
		}
		n.membership.Store(previous)
		n.hear(saved.GetBulletin())
		n.followKeyServers()
	}
	w, end := n.waitToStart()
	defer end()
	return n.store.Identity(), n.askKeyServer(ctx, w,
		func(ctx context.Context) error { return n.fetchMembership(ctx, home, secret) },
		func() bool { return previous != nil && n.env.Clock.Now().Before(previous.member.Ends) })
}

// homeOf returns what a node keeps of its invite.
func homeOf(invite *client.Invite) *wire.Invite {
	home := &wire.Invite{Network: invite.Network[:]}
	for _, addr := range invite.Addrs {
		transport, id := libp2p.SplitAddr(addr)
		home.Addrs, home.Peer = append(home.Addrs, transport.Bytes()), []byte(id)
	}
	return home
}

// keyServerAddrs undoes homeOf.
func keyServerAddrs(home *wire.Invite) ([]ma.Multiaddr, error) {
	server := libp2p.AddrInfo{ID: libp2p.ID(home.GetPeer())}
	for _, raw := range home.GetAddrs() {
		addr, err := ma.NewMultiaddrBytes(raw)
		if err != nil {
			return nil, err
		}
		server.Addrs = append(server.Addrs, addr)
	}
	return libp2p.AddrInfoToP2pAddrs(&server)
}

func (n *Node) startHost(home *wire.Invite, s *settings) error {
	addrs, err := keyServerAddrs(home)
	if err != nil {
		return fmt.Errorf("%s: the key server's address: %w", s.Dir, err)
	}
	n.given = givenPeers{invite: addrs, bootstrap: s.bootstrap}
	s.bootstrap = append(addrs, s.bootstrap...)
	var network credentials.Network
	copy(network[:], home.GetNetwork())
	if err := n.openHost(s, network); err != nil {
		return err
	}
	n.keys = client.New(n.env.Clock, n.host, network, p2p.Group(s.bootstrap))
	n.keys.OnBulletin = n.hear
	return n.loadAudiences(network)
}

// fetchMembership asks for a statement and stores it, with home unless that is nil.
func (n *Node) fetchMembership(ctx context.Context, home *wire.Invite, inviteSecret []byte) error {
	raw, err := n.keys.Membership(ctx, inviteSecret)
	if err != nil {
		return err
	}
	m, err := newMembership(raw, n.membership.Load())
	if err != nil {
		return err
	}
	n.adopt(m)
	n.hear(raw.GetBulletin())
	return n.saveMembership(home)
}

func (n *Node) renewMembership() {
	n.keepRenewing(n.active, func() credentials.Epoch { return n.membership.Load().member.Epoch }, n.refreshMembership)
}

// keysUntil returns when the first of the node's keys run out, unless renewed.
func (n *Node) keysUntil() time.Time {
	ends := []time.Time{n.lasts(n.membership.Load().member.Epoch)}
	if ahead := n.attributes.ahead.Load(); ahead != nil {
		ends = append(ends, n.lasts(*ahead))
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range n.subscriptions {
		ends = append(ends, n.lasts(s.latestEpoch()))
	}
	for _, p := range n.publishers {
		if p.current.Load() != nil {
			ends = append(ends, n.lasts(p.latestEpoch()))
		}
	}
	return slices.MinFunc(ends, time.Time.Compare)
}

// healthy returns an error once the node lacks the keys for its work.
func (n *Node) healthy() error {
	if err := n.Err(); errors.Is(err, ErrDenied) {
		return err
	}
	if ends := n.keysUntil(); n.env.Clock.Now().After(ends) {
		return fmt.Errorf("the keys ran out at %s; check that the key server is running", ends.Format(time.RFC3339))
	}
	return nil
}

func (n *Node) rememberContacts() {
	if err := n.store.SaveContacts(n.gate.Contacts()); err != nil {
		n.log.Warn("cannot remember the members met", "error", err)
	}
}
