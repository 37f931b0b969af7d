package bulletins

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/current"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// ReceiverConfig has what a Receiver needs.
type ReceiverConfig struct {
	// Replica is set if the server is one.
	Replica   bool
	Authority *cert.Authority
	DB        *store.DB
	Cache     *current.Cache
	Roster    *admission.Roster
	Monitor   *fault.Monitor
	Drops     *drops.Counter
	Clock     clock.Clock
	Log       *slog.Logger
}

// A Receiver handles the bulletins that other peers bring. A replica adopts one that is newer than its own. The primary
// repeats the revocations in it that a restore or a promotion has lost. A Receiver is safe for concurrent use.
type Receiver struct {
	config ReceiverConfig

	// turn guards checked. It is a channel and not a mutex because its holder waits for the database.
	turn chan struct{}
	// checked has the latest revocation of each peer that has been compared with the database, so that each costs one
	// transaction however many members bring it. It has an entry at most for each peer on the roster and each replica.
	checked map[peer.ID]time.Time
}

// NewReceiver returns a Receiver that has been brought nothing yet.
func NewReceiver(config ReceiverConfig) *Receiver {
	return &Receiver{config: config, turn: make(chan struct{}, 1), checked: map[peer.ID]time.Time{}}
}

// Receive takes a bulletin that has not been verified yet.
func (r *Receiver) Receive(signed *wire.Signed) {
	b, err := r.config.Authority.Bulletin(signed)
	switch {
	case err != nil:
		r.config.Drops.AddError(err)
	case r.config.Replica:
		r.config.Cache.Offer(b)
	default:
		if err := r.revokeAgain(b); err != nil {
			r.config.Monitor.Report(err)
		}
	}
}

// revokeAgain shuts out the devices and replicas that a verified bulletin lists as revoked, and that the state still
// admits.
func (r *Receiver) revokeAgain(b *cert.Bulletin) error {
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	var unchecked []peer.ID
	for id, at := range b.Revoked {
		_, member := r.config.Roster.Name(id)
		if (member || r.config.Cache.Policy().ReplicaWith(id) != nil) && at.After(r.checked[id]) {
			unchecked = append(unchecked, id)
		}
	}
	if len(unchecked) == 0 {
		return nil
	}
	var members []*policy.Member
	var replicas []*policy.Replica
	err := edit.Apply(r.config.DB, r.config.Clock.Now(), func(e *edit.Edit) error {
		for _, id := range unchecked {
			if replica := e.RemoveReplicaAgain(id); replica != nil {
				replicas = append(replicas, replica)
				continue
			}
			name, _ := r.config.Roster.Name(id)
			m, err := e.RevokeAgain(name, id, b.Revoked[id])
			if err != nil {
				return err
			}
			if m != nil {
				members = append(members, m)
			}
		}
		if len(members)+len(replicas) == 0 {
			return edit.ErrUnchanged
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, id := range unchecked {
		r.checked[id] = b.Revoked[id]
	}
	r.logRevokedAgain(members, replicas)
	return nil
}

func (r *Receiver) logRevokedAgain(members []*policy.Member, replicas []*policy.Replica) {
	for _, m := range members {
		text := "revoked a device again, as a member knew of a revocation that this state had lost"
		if m.DeviceOnly {
			text += fmt.Sprintf("; its name is open to a new device and its partner is trusted, so repeat "+
				"`hedgerow keyserver revoke %s` or `hedgerow keyserver partner rm %s` if that was the cause; %s",
				m.Name, m.Partner, policy.ReadmissionHint(m.Partner))
		}
		r.config.Log.Warn(text, "name", m.Name)
	}
	for _, replica := range replicas {
		r.config.Log.Warn("removed a replica again, as a member knew of a removal that this state had lost",
			"name", replica.Name)
	}
}
