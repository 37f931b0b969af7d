// Package audience keeps a node's audiences: for each event type, the members to whose
// own keys it seals events that not even the key server may read. It also holds the
// node's key for the audiences of others. The cryptography is in credentials/audience.
package audience

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	keys "github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// Lists are a node's audiences. They are safe for concurrent use.
type Lists struct {
	tasks      *task.Group
	store      *store.Store
	membership *membership.Membership
	network    credentials.Network
	key        *keys.Key

	// state is replaced whole, under changing, so that publishing takes no lock.
	state    atomic.Pointer[State]
	changing sync.Mutex
	// unregistered is signalled when there is a list that the key server has not been told.
	unregistered task.Signal
	// allowances is the key server's last answer to AllowedBy.
	allowances atomic.Pointer[wire.Allowances]
}

// A State is all the audiences at one moment. Each change makes a new one.
type State struct{ byType map[string]*List }

// A List is one type's audience at one moment. Each change makes a new one, and events
// under that get a fresh secret.
type List struct {
	typ string
	// pins are in order of name.
	pins []store.Pin
	// registered is closed once the key server has been told.
	registered chan struct{}
}

func newList(typ string, pins []store.Pin) *List {
	return &List{typ: typ, pins: pins, registered: make(chan struct{})}
}

// Load reads the audiences from the store. It must come before the node enrols, which
// registers the node's own key.
func Load(tasks *task.Group, s *store.Store, m *membership.Membership, network credentials.Network) (*Lists, error) {
	key, err := keys.NewKey(network, s.Identity())
	if err != nil {
		return nil, err
	}
	m.KeyServer.AudienceKey = key.Signed()
	saved, err := s.Audiences()
	if err != nil {
		return nil, err
	}
	state := &State{byType: map[string]*List{}}
	for typ, pins := range saved {
		state.byType[typ] = newList(typ, pins)
	}
	l := &Lists{tasks: tasks, store: s, membership: m, network: network, key: key, unregistered: task.NewSignal()}
	l.state.Store(state)
	return l, nil
}

// State returns the present state, to be compared with a later one.
func (l *Lists) State() *State { return l.state.Load() }

func (l *Lists) pins(typ string) []store.Pin {
	if list := l.State().byType[typ]; list != nil {
		return list.pins
	}
	return nil
}

// Members returns a type's audience, in order of name.
func (l *Lists) Members(typ string) []report.AudienceMember {
	members := []report.AudienceMember{}
	for _, pin := range l.pins(typ) {
		members = append(members, l.describe(pin))
	}
	return members
}

// Add pins the peer and key that the key server has under a name. The key must have
// the fingerprint, unless that is empty.
func (l *Lists) Add(ctx context.Context, typ, name, fingerprint string) (added report.AudienceMember, err error) {
	if fingerprint != "" {
		if fingerprint, err = keys.ParseFingerprint(fingerprint); err != nil {
			return added, errkind.Invalidf("%w", err)
		}
	}
	if err := l.tasks.Err(); err != nil {
		return added, err
	}
	answer, err := l.membership.KeyServer.LookUp(ctx, typ, name)
	if err != nil {
		return added, err
	}
	pin, err := l.verify(name, fingerprint, answer)
	if err != nil {
		return added, err
	}
	list, err := l.change(typ, func(pins []store.Pin) ([]store.Pin, error) {
		if err := l.checkAgainstPins(pin); err != nil {
			return nil, err
		}
		return withPin(pins, typ, &pin)
	})
	if err != nil {
		return added, err
	}
	l.awaitRegistered(ctx, list)
	added = l.describe(pin)
	if !answer.GetGranted() {
		added.Warning = fmt.Sprintf("%q has no grant to subscribe to %s, and reads nothing until it has", name, typ)
	}
	return added, nil
}

// verify trusts nothing in the key server's answer, since an audience must hold even
// if the key server lies.
func (l *Lists) verify(name, expected string, answer *wire.AudienceAnswer) (store.Pin, error) {
	id := peer.ID(answer.GetPeer())
	key, err := keys.Verify(l.network, id, answer.GetKey())
	if err == nil {
		err = key.Usable()
	}
	if err != nil {
		return store.Pin{}, errkind.Deniedf("the key server gives %q a key that is not its peer's own, or not usable (%w); "+
			"tell the administrator", name, err)
	}
	if found := keys.Fingerprint(id, key.Signed); expected != "" && found != expected {
		return store.Pin{}, errkind.Deniedf("the key server gives %q the fingerprint %s, not %s; "+
			"check the name and the fingerprint with the member", name, found, expected)
	}
	return store.Pin{
		Name: name, Peer: id, Key: key.Signed.GetBody(), Signature: key.Signed.GetSignature(),
		Added: l.tasks.Clock.Now().UTC(),
	}, nil
}

// checkAgainstPins holds a name to one key and a peer to one name, over all types.
func (l *Lists) checkAgainstPins(next store.Pin) error {
	for _, typ := range slices.Sorted(maps.Keys(l.State().byType)) {
		for _, pin := range l.pins(typ) {
			switch {
			case pin.Name == next.Name && (pin.Peer != next.Peer || !bytes.Equal(pin.Key, next.Key)):
				return errkind.Deniedf("%q is pinned to %s in the audience of %s, and the key server now gives %s; "+
					"if the member confirms that, remove it there and add it again",
					pin.Name, fingerprintOf(pin), typ, fingerprintOf(next))
			case pin.Name != next.Name && pin.Peer == next.Peer:
				return errkind.Deniedf("the key server gives %q the peer that is pinned as %q in the audience of %s; "+
					"tell the administrator", next.Name, pin.Name, typ)
			}
		}
	}
	return nil
}

// Remove keeps a member from all that is sealed after it returns.
func (l *Lists) Remove(ctx context.Context, typ, name string) error {
	list, err := l.change(typ, func(pins []store.Pin) ([]store.Pin, error) { return withoutPin(pins, typ, name) })
	if err == nil {
		l.awaitRegistered(ctx, list)
	}
	return err
}

// change gives edit a copy of a type's pins, and saves what it returns.
func (l *Lists) change(typ string, edit func([]store.Pin) ([]store.Pin, error)) (*List, error) {
	l.changing.Lock()
	defer l.changing.Unlock()
	if l.tasks.Open().Err() != nil {
		return nil, errkind.ErrClosed
	}
	pins, err := edit(slices.Clone(l.pins(typ)))
	if err != nil {
		return nil, err
	}
	if err := l.store.SaveAudience(typ, pins); err != nil {
		return nil, fmt.Errorf("the audience is unchanged, since it cannot be saved: %w", err)
	}
	next := &State{byType: maps.Clone(l.State().byType)}
	next.byType[typ] = newList(typ, pins)
	l.state.Store(next)
	l.unregistered.Send()
	return next.byType[typ], nil
}

func (l *Lists) describe(pin store.Pin) report.AudienceMember {
	return report.AudienceMember{
		Name: pin.Name, Peer: pin.Peer.String(), Key: slices.Clone(pin.Key), Fingerprint: fingerprintOf(pin),
		Added: pin.Added, Revoked: l.isRevoked(pin),
	}
}

func (l *Lists) isRevoked(pin store.Pin) bool {
	_, revoked := l.membership.Bulletin().Revoked[pin.Peer]
	return revoked || pin.Revoked
}

// markRevoked saves revocations in the pins, because the bulletin names a revoked peer
// only for a time.
func (l *Lists) markRevoked() {
	for typ, list := range l.State().byType {
		if !slices.ContainsFunc(list.pins, func(pin store.Pin) bool { return !pin.Revoked && l.isRevoked(pin) }) {
			continue
		}
		_, err := l.change(typ, func(pins []store.Pin) ([]store.Pin, error) {
			for i, pin := range pins {
				pins[i].Revoked = l.isRevoked(pin)
			}
			return pins, nil
		})
		if err != nil && !errors.Is(err, errkind.ErrClosed) {
			l.tasks.Log.Warn("cannot note a revoked member", "type", typ, "error", err)
		}
	}
}
