package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// An AudienceMember is one that a publisher allows, with the key that is pinned.
type AudienceMember = report.AudienceMember

// audiences are a node's allow-lists, and its own key for those of others.
type audiences struct {
	key *audience.Key
	// lists is replaced whole, under changing, so that events take no lock.
	lists    atomic.Pointer[allowLists]
	changing sync.Mutex
	// unlisted is signalled when the registry lacks a list.
	unlisted   chan struct{}
	allowances atomic.Pointer[wire.Allowances]
}

// allowLists are by type.
type allowLists map[string]*allowList

// An allowList is one state of a type's audience. Its pins are immutable, and
// in order of name.
type allowList struct {
	node *Node
	typ  string
	pins []store.Pin
	// listed is closed once the registry has answered to it.
	listed chan struct{}
}

func (n *Node) newAllowList(typ string, pins []store.Pin) *allowList {
	return &allowList{node: n, typ: typ, pins: pins, listed: make(chan struct{})}
}

func (a *audiences) all() allowLists { return *a.lists.Load() }

func (a *audiences) pins(typ string) []store.Pin {
	if list := a.all()[typ]; list != nil {
		return list.pins
	}
	return nil
}

// AddToAudience lets a member read what this node publishes of a type with the
// Audience option, from now on and within that member's grants.
//
// It pins the peer and key that the key server has under the name. Only the
// fingerprint, got from the member itself, shows that the key server told the
// truth: pass it, or else compare the one returned. A key that is not its
// peer's, not the one expected or not the one pinned before gives ErrDenied.
func (n *Node) AddToAudience(ctx context.Context, typ, name, fingerprint string) (_ AudienceMember, err error) {
	if fingerprint != "" {
		if fingerprint, err = audience.ParseFingerprint(fingerprint); err != nil {
			return AudienceMember{}, invalidf("%w", err)
		}
	}
	if err := n.Err(); err != nil {
		return AudienceMember{}, err
	}
	answer, err := n.keys.LookUp(ctx, typ, name)
	if err != nil {
		return AudienceMember{}, err
	}
	pin, err := n.checkKey(name, fingerprint, answer)
	if err != nil {
		return AudienceMember{}, err
	}
	list, err := n.changeAudience(typ, func(pins []store.Pin) ([]store.Pin, error) {
		if err := n.checkPins(pin); err != nil {
			return nil, err
		}
		switch i, found := findPin(pins, name); {
		case found:
			pin.Added = pins[i].Added
			pins[i] = pin
			return pins, nil
		case len(pins) < audience.MaxMembers:
			return slices.Insert(pins, i, pin), nil
		}
		return nil, invalidf("the audience of %s has %d members, which is the limit; remove one first", typ, len(pins))
	})
	if err != nil {
		return AudienceMember{}, err
	}
	list.awaitListed(ctx)
	member := n.describePin(pin)
	if !answer.GetGranted() {
		member.Warning = fmt.Sprintf("%q has no grant to subscribe to %s, and reads nothing until it has", name, typ)
	}
	return member, nil
}

// checkKey trusts nothing in the registry's answer.
func (n *Node) checkKey(name, expected string, answer *wire.AudienceAnswer) (store.Pin, error) {
	id := libp2p.ID(answer.GetPeer())
	key, err := audience.Verify(n.membership.Load().authority.Network(), id, answer.GetKey())
	if err == nil {
		err = key.Usable()
	}
	if err != nil {
		return store.Pin{}, deniedf("the key server gives %q a key that is not its peer's own, or not usable (%w); tell the administrator", name, err)
	}
	if found := audience.Fingerprint(id, key.Signed); expected != "" && found != expected {
		return store.Pin{}, deniedf("the key server gives %q the fingerprint %s, not %s; check the name and the fingerprint with the member", name, found, expected)
	}
	return store.Pin{Name: name, Peer: id, Key: key.Signed.GetBody(), Signature: key.Signed.GetSignature(), Added: n.env.Clock.Now().UTC()}, nil
}

// checkPins holds a name to one key and a peer to one name, over all types.
func (n *Node) checkPins(next store.Pin) error {
	for _, list := range sortedValues(n.audiences.all()) {
		for _, pin := range list.pins {
			switch {
			case pin.Name == next.Name && (pin.Peer != next.Peer || !bytes.Equal(pin.Key, next.Key)):
				return deniedf("%q is pinned to %s in the audience of %s, and the key server now gives %s; if the member confirms that, remove it there and add it again",
					pin.Name, fingerprintOf(pin), list.typ, fingerprintOf(next))
			case pin.Name != next.Name && pin.Peer == next.Peer:
				return deniedf("the key server gives %q the peer that is pinned as %q in the audience of %s; tell the administrator", next.Name, pin.Name, list.typ)
			}
		}
	}
	return nil
}

// RemoveFromAudience keeps a member from all that is sealed after it returns.
// It does not need the key server.
func (n *Node) RemoveFromAudience(ctx context.Context, typ, name string) error {
	list, err := n.changeAudience(typ, func(pins []store.Pin) ([]store.Pin, error) { return withoutPin(pins, typ, name) })
	if err == nil {
		list.awaitListed(ctx)
	}
	return err
}

// RemoveFromAudience is the method of that name, for a folder in which no node
// runs. It needs no network. The registry hears of it at the node's next start.
func RemoveFromAudience(config Config, typ, name string) error {
	return withStore(config, func(s *store.Store) error {
		saved, err := s.Audiences()
		if err != nil {
			return err
		}
		pins, err := withoutPin(saved[typ], typ, name)
		if err != nil {
			return err
		}
		return s.SaveAudience(typ, pins)
	})
}

func findPin(pins []store.Pin, name string) (int, bool) {
	return slices.BinarySearchFunc(pins, name, func(pin store.Pin, name string) int { return strings.Compare(pin.Name, name) })
}

func withoutPin(pins []store.Pin, typ, name string) ([]store.Pin, error) {
	if i, found := findPin(pins, name); found {
		return slices.Delete(pins, i, i+1), nil
	}
	hint := "it is empty"
	var names []string
	for _, pin := range pins {
		names = append(names, pin.Name)
	}
	if len(names) > 0 {
		hint = input.Suggest(name, names)
	}
	return nil, invalidf("%.80q is not in the audience of %.80s; %s", name, typ, hint)
}

// changeAudience gives change a copy of the pins, and saves what it returns.
func (n *Node) changeAudience(typ string, change func([]store.Pin) ([]store.Pin, error)) (*allowList, error) {
	a := &n.audiences
	a.changing.Lock()
	defer a.changing.Unlock()
	if n.open.Err() != nil {
		return nil, ErrClosed
	}
	pins, err := change(slices.Clone(a.pins(typ)))
	if err != nil {
		return nil, err
	}
	if err := n.store.SaveAudience(typ, pins); err != nil {
		return nil, fmt.Errorf("the audience is unchanged, since it cannot be saved: %w", err)
	}
	lists := maps.Clone(a.all())
	lists[typ] = n.newAllowList(typ, pins)
	a.lists.Store(&lists)
	signal(a.unlisted)
	return lists[typ], nil
}

// ListAudience returns the members that this node allows for a type, by name.
func (n *Node) ListAudience(typ string) ([]AudienceMember, error) {
	if _, err := n.membership.Load().space(typ); err != nil {
		return nil, err
	}
	members := []AudienceMember{}
	for _, pin := range n.audiences.pins(typ) {
		members = append(members, n.describePin(pin))
	}
	return members, nil
}

func (n *Node) describePin(pin store.Pin) AudienceMember {
	return AudienceMember{
		Name: pin.Name, Peer: pin.Peer.String(), Key: slices.Clone(pin.Key), Fingerprint: fingerprintOf(pin),
		Added: pin.Added, Revoked: n.isRevoked(pin),
	}
}

func (n *Node) isRevoked(pin store.Pin) bool {
	_, revoked := n.news.Load().Revoked[pin.Peer]
	return revoked || pin.Revoked
}

func signedKeyOf(pin store.Pin) *wire.Signed {
	return &wire.Signed{Body: pin.Key, Signature: pin.Signature}
}

func fingerprintOf(pin store.Pin) string { return audience.Fingerprint(pin.Peer, signedKeyOf(pin)) }

// noteRevoked marks pins, because a bulletin names a revoked peer only for a time.
func (n *Node) noteRevoked() {
	for typ, list := range n.audiences.all() {
		if !slices.ContainsFunc(list.pins, func(pin store.Pin) bool { return !pin.Revoked && n.isRevoked(pin) }) {
			continue
		}
		_, err := n.changeAudience(typ, func(pins []store.Pin) ([]store.Pin, error) {
			for i, pin := range pins {
				pins[i].Revoked = n.isRevoked(pin)
			}
			return pins, nil
		})
		if err != nil && !errors.Is(err, ErrClosed) {
			n.log.Warn("cannot note a revoked member", "type", typ, "error", err)
		}
	}
}
