package edit

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// MasterKeys returns those of the folder that is being edited.
func (e *Edit) MasterKeys() (store.MasterKeys, error) { return e.tx.MasterKeys(e.settings) }

// PinRecoveryKey stores a succession whose recovery key may be new. Members pin it when they next hear of the settings.
func (e *Edit) PinRecoveryKey(succession *cert.Succession) {
	if !proto.Equal(succession.RecoveryKey(), e.settings.RecoveryKey()) {
		e.settings.Succession = succession
		e.audit("recovery", nil, "the recovery key is now "+succession.RecoveryKey().GetRecipient())
	}
}

// Rekeyed says what Rekey has done. keyserver.Rekeyed explains the fields.
type Rekeyed struct {
	Generation                        uint32
	Voided, Replicas, RemovedReplicas []string
}

// Rekey puts a new master seed in force. holder has the recovery key, which the settings must have pinned. It voids
// open invites and tokens, since a thief of the old seed could take them in.
func (e *Edit) Rekey(holder *cert.Signer) (Rekeyed, error) {
	seed := store.NewMasterSeed()
	next, err := e.settings.Succession.WithAuthority(issuer.PublicKey(seed), e.settings.Rotations.Generation(), e.now, holder)
	if err != nil {
		return Rekeyed{}, fault.Invalid(err)
	}
	done := Rekeyed{Generation: next.InForce().Generation}
	e.audit("rekey", nil, fmt.Sprintf("to the authority %x", []byte(next.InForce().Authority)))
	if done.Voided, err = e.voidInvites("rekey"); err != nil {
		return Rekeyed{}, err
	}
	for _, r := range slices.Clone(e.settings.Replicas) {
		if r.OwnKey != "" {
			done.Replicas = append(done.Replicas, r.Name)
			continue
		}
		// Nothing could tell it from a thief, who has its peer key too.
		e.removeReplica(r)
		done.RemovedReplicas = append(done.RemovedReplicas, r.Name)
	}
	if err := e.succeed(next, seed); err != nil {
		return Rekeyed{}, err
	}
	e.rotateTo(done.Generation)
	return done, e.tx.AddSeeds(seed)
}

// succeed stores a succession, and gives the key servers the peer ids that go with the seed of its authority.
func (e *Edit) succeed(succession *cert.Succession, seed store.MasterSeed) (err error) {
	e.settings.Succession = succession
	for _, r := range e.settings.Replicas {
		if r.Peer, err = seed.PeerID(r.Identity); err != nil {
			return err
		}
	}
	e.settings.Peer, err = seed.PeerID(e.settings.Identity)
	return err
}

// KeepAuthority takes over, from the state that a restore replaces, any recovery key and rekey that came after the
// backup, a partner's too. A restore must not bring back a master key that was given up as stolen. It returns the keys
// that are then held, given the backup's.
func (e *Edit) KeepAuthority(backup store.MasterKeys, replaced ReplacedState) (store.MasterKeys, error) {
	if replaced.settings == nil {
		return backup, nil
	}
	for _, later := range replaced.partners {
		if i := slices.IndexFunc(e.settings.Partners, func(p policy.Partner) bool { return p.Network == later.Network }); i >= 0 {
			e.pinPartner(&e.settings.Partners[i], later.Pin)
		}
		if later.Succession != nil {
			e.FollowPartner(later.Succession)
		}
	}
	if later, _ := replaced.keys.Succession.Supersedes(backup.Succession); later {
		e.audit("restore", nil, "the recovery key and the master key are kept from the state that was replaced")
		if err := e.succeed(replaced.keys.Succession, replaced.keys.Seed); err != nil {
			return backup, err
		}
	}
	keys, _ := store.MatchSeeds(e.settings, slices.Concat(backup.Seeds(), replaced.keys.Seeds()))
	return keys, nil
}

// FollowPartner pins a later succession of a partner. After a rekey there it rotates, because the members that the
// partner vouched for until then may have been a thief's.
func (e *Edit) FollowPartner(succession *cert.Succession) {
	for i, p := range e.settings.Partners {
		if p.Network != succession.Network().String() || !p.Behind(succession) {
			continue
		}
		detail := p.Name + " has a new recovery key"
		if succession.InForce().Generation > p.Rekeyed() {
			detail, e.rotate = p.Name+" has been rekeyed, and its former authority is refused", true
		}
		e.settings.Partners[i].Succession = succession
		e.audit("trust", nil, detail)
	}
}
