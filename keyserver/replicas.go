package keyserver

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

// DefaultStaleAfter is how long a replica issues keys without word from the
// primary, unless told otherwise.
const DefaultStaleAfter = 24 * time.Hour

const (
	maxReplicas   = 8
	minStaleAfter = time.Second
	// replicaTokenLife is short because the token is worth the master key.
	replicaTokenLife = time.Hour
	// replicaTokenPrefix keeps the token from being taken for an invite.
	replicaTokenPrefix = "replica"
)

// A Replica is a further key server, which follows the primary.
type Replica struct {
	Name string  `json:"name"`
	Peer peer.ID `json:"peer"`
	// Addrs are those of its latest run.
	Addrs []string `json:"addrs"`
	// StaleAfter is how long it issues keys without word from the primary.
	StaleAfter   time.Duration `json:"stale_after_ns"`
	TokenExpires time.Time     `json:"token_expires"`
	// Joined is when it was given the master key, or zero.
	Joined time.Time `json:"joined,omitzero"`
}

// Status returns how far the replica has come.
func (r Replica) Status(now time.Time) Status {
	switch {
	case !r.Joined.IsZero():
		return Joined
	case now.Before(r.TokenExpires):
		return Invited
	}
	return Expired
}

type replicaRecord struct {
	Replica
	// Identity derives its peer key from the master seed, so that a backup made
	// after its promotion holds that too.
	Identity  string `json:"identity"`
	TokenHash string `json:"token_hash"`
}

// replica returns the first that matches, or nil.
func (s *settings) replica(matches func(*replicaRecord) bool) *replicaRecord {
	if i := slices.IndexFunc(s.Replicas, matches); i >= 0 {
		return s.Replicas[i]
	}
	return nil
}

func (s *settings) replicaWith(id peer.ID) *replicaRecord {
	return s.replica(func(r *replicaRecord) bool { return r.Peer == id })
}

func (s *settings) dropReplica(id peer.ID) {
	s.Replicas = slices.DeleteFunc(s.Replicas, func(r *replicaRecord) bool { return r.Peer == id })
}

// AddReplica returns the token for one replica's Config.Follow. Whoever uses it,
// within an hour, is given the master key. The replica stops issuing when it has
// not heard from the primary for staleAfter (zero means DefaultStaleAfter).
func (a *Admin) AddReplica(name string, staleAfter time.Duration) (token string, err error) {
	if err := checkName(name); err != nil {
		return "", err
	}
	if staleAfter = cmp.Or(staleAfter, DefaultStaleAfter); staleAfter < minStaleAfter {
		return "", invalidf("a replica cannot go stale after %s; give at least %s, such as 24h", staleAfter, minStaleAfter)
	}
	invite := client.Invite{Network: a.state.settings.Network, Secret: make([]byte, inviteSecretBytes)}
	rand.Read(invite.Secret)
	if invite.Addrs, err = a.inviteAddrs(); err != nil {
		return "", err
	}
	now := a.now()
	added := &replicaRecord{
		Replica:   Replica{Name: name, Addrs: []string{}, StaleAfter: staleAfter, TokenExpires: now.Add(replicaTokenLife).UTC()},
		Identity:  rand.Text(),
		TokenHash: hashSecret(invite.Secret),
	}
	if added.Peer, err = peerID(a.state.seed, added.Identity); err != nil {
		return "", err
	}
	err = a.state.change(now, func(t transaction, current *settings) error {
		if holder := current.replica(func(r *replicaRecord) bool { return r.Name == name }); holder != nil {
			if holder.Status(now) != Expired {
				return invalidf("there is already a replica %q; choose another name, or remove that one first", name)
			}
			current.dropReplica(holder.Peer)
		}
		if len(current.Replicas) >= maxReplicas {
			return invalidf("a network may have %d replicas; remove one first", maxReplicas)
		}
		current.Replicas = append(current.Replicas, added)
		return t.audit(now, AuditEntry{Action: "replica add", Peer: added.Peer, Detail: name})
	})
	if err != nil {
		return "", err
	}
	return replicaTokenPrefix + invite.Token(), nil
}

func parseReplicaToken(token string) (client.Invite, error) {
	text, ok := strings.CutPrefix(strings.TrimSpace(token), replicaTokenPrefix)
	if !ok {
		return client.Invite{}, invalidf("that is not a replica's token; pass the line that `hedgerow keyserver replica add` printed")
	}
	invite, err := client.ParseInvite(text)
	if err != nil {
		return invite, invalidf("the replica's token is cut short or mistyped; copy the whole line again")
	}
	return invite, nil
}

// Replicas returns the replicas in the order in which nodes try them.
func (a *Admin) Replicas() ([]Replica, error) {
	current, err := a.state.readSettings()
	if err != nil {
		return nil, err
	}
	replicas := []Replica{}
	for _, r := range current.Replicas {
		replicas = append(replicas, r.Replica)
	}
	return replicas, nil
}

// RemoveReplica stops a replica from following, and nodes from using it. If it
// has joined it still holds the master key, which nothing can take back.
func (a *Admin) RemoveReplica(name string) (removed Replica, err error) {
	err = a.state.edit(a.now(), func(e *edit) error {
		r := e.settings.replica(func(r *replicaRecord) bool { return r.Name == name })
		if r == nil {
			return unknownReplica(e.settings, name)
		}
		removed = r.Replica
		e.removeReplica(r)
		return nil
	})
	return removed, err
}

func (e *edit) removeReplica(r *replicaRecord) {
	e.settings.dropReplica(r.Peer)
	e.settings.revoke(r.Peer, e.now)
	e.settings.rememberRemoval(removal{r.Peer.String(), e.now})
	e.notes = append(e.notes, AuditEntry{Action: "replica rm", Peer: r.Peer, Detail: r.Name})
}

func unknownReplica(current *settings, name string) error {
	if len(current.Replicas) == 0 {
		return invalidf("no replica is named %q; the network has none", name)
	}
	var names []string
	for _, r := range current.Replicas {
		names = append(names, r.Name)
	}
	return invalidf("no replica is named %q; %s", name, input.Suggest(name, names))
}

// Promote makes the stopped replica in dir the primary, in place of one that is
// lost for good. Like Restore, it voids open invites and rotates. It returns when
// the replica last heard from the primary: later changes are lost.
func Promote(dir string) (heard time.Time, err error) {
	state, err := loadState(dir)
	if err != nil {
		return heard, err
	}
	self := state.replica
	if self == nil {
		return heard, invalidf("%s holds the primary already; promote a replica's folder", dir)
	}
	lock, err := lockFolder(dir)
	if err != nil {
		return heard, err
	}
	defer lock.Close()
	now := clock.System().Now()
	state.store.readOnly = nil
	err = state.edit(now, func(e *edit) error {
		current := e.settings
		last, err := e.progress()
		if heard = last.Heard; err != nil || current.Peer == self.Peer {
			return err // A promotion that was cut short has only the file left to remove.
		}
		if last.Removed || current.replicaWith(self.Peer) == nil {
			return invalidf("the replica in %s was removed, or never had the state; promote another, or restore a backup", dir)
		}
		current.revoke(current.Peer, now)
		current.dropReplica(self.Peer)
		current.Peer, current.Identity, current.Addresses = self.Peer, self.Identity, self.Addresses
		if current.Reachable, err = self.Addresses.reachable(); err != nil {
			return err
		}
		e.note("replica promote", nil, "last heard from the primary at "+heard.UTC().Format(time.RFC3339))
		return e.resume(&Restored{Generation: generationAt(now)})
	})
	if err != nil {
		return heard, err
	}
	if err := os.Remove(filepath.Join(dir, replicaName)); err != nil {
		return heard, fmt.Errorf("%w; promote it again", err)
	}
	return heard, nil
}
