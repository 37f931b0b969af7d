package catalog

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
)

// Keepers knows the network's relays, running or not, and when the directory may have lost heads that only they can
// make up for. The zero value knows of none.
type Keepers struct {
	// relays are those of the bulletin, and after them any that has put its record since.
	relays []link.RecoveryPeer
	losses []cert.HeadLoss
	// standingIn is set while other members stand in for the key servers. They have only the heads that they have met.
	standingIn bool
}

// SetRelays takes the list that the key server has signed.
func (k *Keepers) SetRelays(ids []peer.ID) {
	known := k.relays
	k.relays = nil
	for _, id := range ids {
		relay := link.RecoveryPeer{Peer: id}
		if i := indexOf(known, id); i >= 0 {
			relay = known[i]
		}
		k.relays = append(k.relays, relay)
	}
}

// NoteRelay takes a relay's signed addresses from its record.
func (k *Keepers) NoteRelay(id peer.ID, contact []byte) {
	if i := indexOf(k.relays, id); i >= 0 {
		k.relays[i].Contact = contact
	} else {
		k.relays = append(k.relays, link.RecoveryPeer{Peer: id, Contact: contact})
	}
}

func indexOf(relays []link.RecoveryPeer, id peer.ID) int {
	return slices.IndexFunc(relays, func(r link.RecoveryPeer) bool { return r.Peer == id })
}

// Relays returns all relays, in a slice that the caller may change.
func (k *Keepers) Relays() []link.RecoveryPeer { return slices.Clone(k.relays) }

// IsRelay reports whether a peer is one of Relays.
func (k *Keepers) IsRelay(id peer.ID) bool { return indexOf(k.relays, id) >= 0 }

// SetHeadLosses takes those of the bulletin.
func (k *Keepers) SetHeadLosses(losses []cert.HeadLoss) { k.losses = losses }

// SetStandingIn tells whether the directory was last read from members that stand in for the key servers.
func (k *Keepers) SetStandingIn(standingIn bool) { k.standingIn = standingIn }

// HeadsInDoubt reports whether the directory may lack a head that was put between two times. acknowledged is set if
// that may even be one that a key server had taken.
func (k *Keepers) HeadsInDoubt(from, until time.Time) (inDoubt, acknowledged bool) {
	for _, loss := range k.losses {
		if from.Before(loss.Until) && loss.From.Before(until.Add(credentials.Skew)) {
			inDoubt, acknowledged = true, acknowledged || !loss.Outage
		}
	}
	return inDoubt || k.standingIn, acknowledged
}
