package admission

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// enrol spends an invite, and gives its name to the device id.
func (a *Authenticator) enrol(id peer.ID, secret []byte) (*Requester, error) {
	a.enrolling <- struct{}{}
	defer func() { <-a.enrolling }()
	if name, ok := a.roster.Name(id); ok {
		return a.readMember(id, name)
	}

	var name string
	err := a.db.Update(func(t store.Tx) error {
		m, err := t.Invitee(policy.HashSecret(secret))
		if err != nil {
			return err
		}
		now := a.clock.Now()
		if err := checkInvite(m, now); err != nil {
			return err
		}
		name = m.Name
		m.Peer, m.Joined = id, now.UTC()
		if err := t.Audit(now, store.AuditEntry{Actor: name, Action: "join", Member: name, Peer: id}); err != nil {
			return err
		}
		if m.Relay {
			// This is in the same transaction, so the bulletin that comes with the relay's first statement lists it.
			err := t.Revise(now, func(settings *policy.Settings) error {
				settings.Relays = append(settings.Relays, id)
				return nil
			})
			if err != nil {
				return err
			}
		}
		return t.PutMember(m)
	})
	if err != nil {
		return nil, err
	}
	a.roster.add(id, name)
	a.log.Debug("a member joined", "name", name, "peer", id)
	return a.readMember(id, name)
}

// checkInvite returns a refusal unless the invite of a member, which is nil if there is none, can be used now.
func checkInvite(invitee *policy.Member, now time.Time) error {
	if invitee == nil {
		return fault.Denied(drops.NotMember, "the key server does not know this invite; ask for a new one")
	}
	switch invitee.Status(now) {
	case policy.Joined:
		return fault.Denied(drops.Replayed,
			"this invite was already used, at %s; each device needs its own, so ask for a new one",
			invitee.Joined.Format(time.RFC3339))
	case policy.Revoked:
		return fault.Denied(drops.NotMember, "this invite was revoked at %s; ask for a new one",
			invitee.Revoked.Format(time.RFC3339))
	case policy.Expired:
		return fault.Denied(drops.Expired, "this invite expired at %s; ask for a new one",
			invitee.InviteExpires.Format(time.RFC3339))
	default:
		return nil
	}
}
