package policy

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A Replica is the record of a further key server. keyserver.Replica explains the fields that programs see.
type Replica struct {
	Name         string        `json:"name"`
	Peer         peer.ID       `json:"peer"`
	Addrs        []string      `json:"addrs"`
	StaleAfter   time.Duration `json:"stale_after_ns"`
	TokenExpires time.Time     `json:"token_expires"`
	Joined       time.Time     `json:"joined,omitzero"`
	// Identity derives its peer key from the master seed, so that a backup made after its promotion holds that key too.
	Identity string `json:"identity"`
	// OwnKey stands for the key that only the replica's folder holds. It is empty until the replica has shown it.
	OwnKey peer.ID `json:"own_key,omitempty"`
	// TokenHash is the HashSecret of the token with which it joins.
	TokenHash string `json:"token_hash"`
}

// Status returns how far the replica has come.
func (r *Replica) Status(now time.Time) Status {
	switch {
	case !r.Joined.IsZero():
		return Joined
	case now.Before(r.TokenExpires):
		return Invited
	}
	return Expired
}

// FindReplica returns the first replica that matches, or nil.
func (s *Settings) FindReplica(matches func(*Replica) bool) *Replica {
	if i := slices.IndexFunc(s.Replicas, matches); i >= 0 {
		return s.Replicas[i]
	}
	return nil
}

// ReplicaWith returns the replica that has a peer id, or nil.
func (s *Settings) ReplicaWith(id peer.ID) *Replica {
	return s.FindReplica(func(r *Replica) bool { return r.Peer == id })
}

// DropReplica deletes the record of a replica.
func (s *Settings) DropReplica(id peer.ID) {
	s.Replicas = slices.DeleteFunc(s.Replicas, func(r *Replica) bool { return r.Peer == id })
}
