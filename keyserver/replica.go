package keyserver

import (
	"cmp"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/replication"
)

// DefaultStaleAfter is how long a replica issues keys without hearing from the primary, unless told otherwise.
const DefaultStaleAfter = 24 * time.Hour

// A Replica is a further key server, which follows the primary.
type Replica struct {
	Name string  `json:"name"`
	Peer peer.ID `json:"peer"`
	// Addrs are those of its latest run.
	Addrs []string `json:"addrs"`
	// StaleAfter is how long it issues keys without hearing from the primary.
	StaleAfter   time.Duration `json:"stale_after_ns"`
	TokenExpires time.Time     `json:"token_expires"`
	// Joined is when it was given the master key, or zero.
	Joined time.Time `json:"joined,omitzero"`
}

func replicaFrom(r *policy.Replica) Replica {
	return Replica{
		Name: r.Name, Peer: r.Peer, Addrs: r.Addrs, StaleAfter: r.StaleAfter,
		TokenExpires: r.TokenExpires, Joined: r.Joined,
	}
}

// Status returns how far the replica has come.
func (r Replica) Status(now time.Time) Status {
	record := policy.Replica{Joined: r.Joined, TokenExpires: r.TokenExpires}
	return Status(record.Status(now))
}

// AddReplica returns the token for one replica's Config.Follow. Whoever uses it, within an hour, is given the master
// key. The replica stops issuing when it has not heard from the primary for staleAfter (zero means DefaultStaleAfter).
func (a *Admin) AddReplica(name string, staleAfter time.Duration) (token string, err error) {
	staleAfter = cmp.Or(staleAfter, DefaultStaleAfter)
	if err := cmp.Or(a.needsFolder("adding a replica"), replication.CheckReplica(name, staleAfter)); err != nil {
		return "", err
	}
	err = a.apply(func(e *edit.Edit) error {
		invite, err := a.wayIn(e.Tx())
		if err != nil {
			return err
		}
		keys, err := e.MasterKeys()
		if err != nil {
			return err
		}
		invite.Secret = policy.NewSecret()
		var added *policy.Replica
		if added, token, err = replication.NewReplica(keys.Seed, name, staleAfter, invite, a.now()); err != nil {
			return err
		}
		return e.AddReplica(added)
	})
	if err != nil {
		return "", err
	}
	return token, nil
}

// Replicas returns the replicas in the order in which nodes try them.
func (a *Admin) Replicas() ([]Replica, error) {
	if err := a.needsFolder("listing replicas"); err != nil {
		return nil, err
	}
	settings, err := a.folder.DB.Settings()
	if err != nil {
		return nil, err
	}
	return appendConverted([]Replica{}, settings.Replicas, replicaFrom), nil
}

// RemoveReplica stops a replica from following, and nodes from using it. If it has joined it still holds the master
// key, until [Admin.Rekey] makes another.
func (a *Admin) RemoveReplica(name string) (removed Replica, err error) {
	if err := a.needsFolder("removing a replica"); err != nil {
		return removed, err
	}
	err = a.apply(func(e *edit.Edit) error {
		record, err := e.RemoveReplica(name)
		if err == nil {
			removed = replicaFrom(record)
		}
		return err
	})
	return removed, err
}

// Promote makes the stopped replica in dir the primary, in place of one that is lost for good. Like Restore, it voids
// open invites and rotates. It returns when the replica last heard from the primary: later changes are lost.
func Promote(dir string) (heard time.Time, err error) { return replication.Promote(dir, time.Now()) }
