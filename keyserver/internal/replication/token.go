package replication

import (
	"crypto/rand"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

const (
	// TokenLife is how long a replica's token can be used. It is short because the token is worth the master key.
	TokenLife = time.Hour
	// TokenPrefix keeps a replica's token from being taken for an invite.
	TokenPrefix = "replica"

	minStaleAfter = time.Second
)

// CheckReplica returns an error if a replica cannot have this name, or go stale after so long.
func CheckReplica(name string, staleAfter time.Duration) error {
	if err := policy.CheckName(name); err != nil {
		return err
	}
	if staleAfter < minStaleAfter {
		return fault.Invalidf("a replica cannot go stale after %s; give at least %s, such as 24h", staleAfter,
			minStaleAfter)
	}
	return nil
}

// NewReplica returns the record of a replica with a new identity, which can join with the secret of an invite, and the
// token that holds that invite.
func NewReplica(
	seed store.MasterSeed, name string, staleAfter time.Duration, invite client.Invite, now time.Time,
) (r *policy.Replica, token string, err error) {
	r = &policy.Replica{
		Name:         name,
		Addrs:        []string{},
		StaleAfter:   staleAfter,
		TokenExpires: now.Add(TokenLife).UTC(),
		Identity:     rand.Text(),
		TokenHash:    policy.HashSecret(invite.Secret),
	}
	r.Peer, err = seed.PeerID(r.Identity)
	return r, TokenPrefix + invite.Token(), err
}

func parseToken(token string) (client.Invite, error) {
	text, ok := strings.CutPrefix(strings.TrimSpace(token), TokenPrefix)
	if !ok {
		return client.Invite{}, fault.Invalidf(
			"that is not a replica's token; pass the line that `hedgerow keyserver replica add` printed")
	}
	invite, err := client.ParseInvite(text)
	if err != nil {
		return invite, fault.Invalidf("the replica's token is cut short or mistyped; copy the whole line again")
	}
	return invite, nil
}
