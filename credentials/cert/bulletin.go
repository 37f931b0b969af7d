package cert

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Bulletin is the authority's word on what has changed in the network. It is
// immutable.
type Bulletin struct {
	// Revision rises with each change.
	Revision      uint64
	Rotations     Rotations
	SchemaVersion uint32
	// Revoked has when each peer was, for as long as its statements could hold.
	Revoked    map[peer.ID]time.Time
	KeyServers []*wire.KeyServer
	// Relays has all that have enrolled, whether or not they are running.
	Relays     []peer.ID
	HeadLosses []HeadLoss
	// Lists has the version of each type's latest list of patterns, unless that is still its first.
	Lists map[string]uint64
	// Succession is as the bulletin gives it. Rekeyed is the generation with which the authority that signed it began.
	Succession *wire.Succession
	Rekeyed    uint32
	Signed     *wire.Signed
}

// A HeadLoss is a span of time from which the directory may lack publishers' heads.
type HeadLoss struct {
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
	// Outage is set if the key server lost nothing that it had acknowledged. It was not running, or was of a release
	// that kept no heads.
	Outage bool `json:"outage,omitempty"`
}

// Supersedes reports whether b is the later. Authorities come first, and then generations, so that a key server that
// was stolen or given up for lost cannot bring voided keys back.
func (b *Bulletin) Supersedes(other *Bulletin) bool {
	return cmp.Or(
		cmp.Compare(b.Rekeyed, other.Rekeyed),
		cmp.Compare(b.Rotations.Generation(), other.Rotations.Generation()),
		cmp.Compare(b.Revision, other.Revision),
	) > 0
}

// After returns what follows from b and a later authority alone, for a member that has yet to hear that one's bulletin:
// all the keys of b are void. Any bulletin of the new authority supersedes it.
func (b *Bulletin) After(rekey Rekey, now time.Time) *Bulletin {
	next := *b
	next.Revision, next.Rekeyed = 0, rekey.Generation
	next.Rotations = slices.DeleteFunc(slices.Clone(b.Rotations), func(r Rotation) bool { return r.Generation >= rekey.Generation })
	next.Rotations = append(next.Rotations, Rotation{Generation: rekey.Generation, At: now})
	return &next
}

// Forgets reports whether b may come from a state that has lost a revocation in an earlier bulletin.
func (b *Bulletin) Forgets(earlier *Bulletin) bool {
	if b.Rekeyed != earlier.Rekeyed {
		return false // A thief may have made the earlier one's revocations.
	}
	// The removal of a replica does not rotate, but a state that has lost it lists the replica again.
	for _, server := range b.KeyServers {
		if _, removed := earlier.Revoked[peer.ID(server.GetPeer())]; removed {
			return true
		}
	}
	// Any bulletin may drop old revocations. The revocation of a device rotates, so a state that has lost one also
	// lacks the earlier bulletin's last rotation.
	if len(earlier.Rotations) == 0 {
		return false
	}
	last := earlier.Rotations[len(earlier.Rotations)-1]
	if slices.ContainsFunc(b.Rotations, func(r Rotation) bool { return r.Generation == last.Generation && r.At.Equal(last.At) }) {
		return false
	}
	for id := range earlier.Revoked {
		if _, listed := b.Revoked[id]; !listed {
			return true
		}
	}
	return false
}

// A Rotation voids the keys of all generations before one.
type Rotation struct {
	Generation uint32    `json:"generation"`
	At         time.Time `json:"at"`
}

// Rotations are the latest of a network, oldest first.
type Rotations []Rotation

// Generation returns the one in force.
func (rotations Rotations) Generation() uint32 {
	if len(rotations) == 0 {
		return 0
	}
	return rotations[len(rotations)-1].Generation
}

// Voided returns a time by which a generation had been replaced, if it has been.
func (rotations Rotations) Voided(generation uint32) (at time.Time, voided bool) {
	for _, r := range rotations {
		if r.Generation > generation {
			return r.At, true
		}
	}
	return time.Time{}, false
}

// Outdated reports whether an epoch's slot begins only after its generation was voided, and the grace for that is over.
func (rotations Rotations) Outdated(epoch credentials.Epoch, calendar credentials.Calendar) bool {
	at, voided := rotations.Voided(epoch.Generation)
	return voided && calendar.Start(epoch.Slot).After(at.Add(credentials.Grace))
}

// Bulletin follows the succession in a bulletin, and verifies that the authority in force has signed it. Errors wrap a
// drops.Reason or wire.ErrMalformed.
func (a *Authority) Bulletin(signed *wire.Signed) (*Bulletin, error) {
	var body wire.Bulletin
	signer, err := a.openBulletin(signed, &body)
	if err != nil {
		return nil, fmt.Errorf("bulletin: %w", err)
	}
	b := &Bulletin{
		Revision:      body.GetRevision(),
		SchemaVersion: body.GetSchemaVersion(),
		Revoked:       map[peer.ID]time.Time{},
		KeyServers:    body.GetKeyServers(),
		Lists:         map[string]uint64{},
		Succession:    body.GetSuccession(),
		Rekeyed:       signer.Generation,
		Signed:        signed,
	}
	for _, r := range body.GetRotations() {
		b.Rotations = append(b.Rotations, Rotation{Generation: r.GetGeneration(), At: time.UnixMilli(r.GetAt())})
	}
	for _, r := range body.GetRevoked() {
		b.Revoked[peer.ID(r.GetPeer())] = time.UnixMilli(r.GetAt())
	}
	for _, relay := range body.GetRelays() {
		b.Relays = append(b.Relays, peer.ID(relay))
	}
	for _, l := range body.GetLists() {
		b.Lists[l.GetType()] = l.GetVersion()
	}
	for _, l := range body.GetHeadLosses() {
		loss := HeadLoss{From: time.UnixMilli(l.GetFrom()), Until: time.UnixMilli(l.GetUntil()), Outage: l.GetOutage()}
		b.HeadLosses = append(b.HeadLosses, loss)
	}
	return b, nil
}

func (a *Authority) openBulletin(signed *wire.Signed, body *wire.Bulletin) (signer Rekey, err error) {
	malformed := wire.Unmarshal(signed.GetBody(), body)
	_ = a.Follow(body.GetSuccession()) // If that will not do, the pinned one decides.
	var generation uint32
	for _, r := range body.GetRotations() {
		generation = r.GetGeneration()
	}
	succession := a.Succession()
	signer = succession.At(generation)
	if err := cmp.Or(a.verifyOnce(signer.Authority, BulletinDomain, signed), malformed); err != nil {
		return signer, err
	}
	if signer.Generation != succession.InForce().Generation {
		return signer, ErrReplaced
	}
	return signer, nil
}
