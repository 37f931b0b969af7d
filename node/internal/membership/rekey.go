package membership

import (
	"errors"
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

var (
	errMisled = errors.New("the network has been rekeyed, and this node has keys of the new generations from a key " +
		"server that was replaced; start it again, and it will drop those and follow")
	errRekeyedMeanwhile = fmt.Errorf("%w: the network was rekeyed while it answered", client.ErrUnreachable)
)

// savedBulletin verifies a bulletin by the succession that it holds itself. A later one may have been pinned since,
// but the bulletin still says where the key servers are.
func savedBulletin(pinned *cert.Succession, signed *wire.Signed) (*cert.Bulletin, error) {
	if b, err := pinned.Authority().Bulletin(signed); err == nil {
		return b, nil
	}
	first, err := cert.NewAuthority(pinned.First())
	if err != nil {
		return nil, err
	}
	return first.Bulletin(signed)
}

// believes reports whether a new bulletin's generation is one that its authority can have reached.
func (m *Membership) believes(b *cert.Bulletin) bool {
	authority := m.KeyServer.Authority()
	if errors.Is(authority.Follow(b.Succession), cert.ErrOtherRecoveryKey) {
		m.tasks.Log.Warn("the key server names another recovery key than the one that this node has pinned, " +
			"and a rekey by that one would not be followed; tell its operator")
	}
	if !authority.Succession().Allows(b.Rotations.Generation(), m.tasks.Clock.Now()) {
		m.cfg.Drops.Add(drops.Forged)
		return false
	}
	return true
}

// followAuthority voids the keys of an authority as soon as its successor is pinned. A key server's greeting does that
// before its bulletin has come.
func (m *Membership) followAuthority() {
	inForce := m.KeyServer.Authority().Succession().InForce()
	if last := m.Bulletin(); inForce.Generation > last.Rekeyed {
		m.OfferBulletin(last.After(inForce, m.tasks.Clock.Now()))
	}
}

// leaveAuthority drops what came from the authority of the last bulletin, whose successor begins with a generation.
//
// Keys that are in use need no dropping, since the new generation voids them as a rotation does. That fails only if
// the old authority had led the node into the new one's generations. Its keys could then pass for new ones in every
// part of the node, so the node stops.
func (m *Membership) leaveAuthority(last *cert.Bulletin, generation uint32) {
	if last.Signed == nil {
		return
	}
	if last.Rotations.Generation() >= generation && m.running.Load() {
		m.misled.Store(true)
		m.tasks.Deactivate(errMisled)
	}
	m.KeyServer.forgetSaved()
	m.tasks.Log.Info("the network has been rekeyed; its former key servers are refused from now on")
}
