// Package replication keeps replicas' databases the same as the primary's. A replica first spends a token to get the
// master seed ([Join]). From then on its [Follower] asks the [Primary] for changes several times a second, on one
// stream. The changes are to raw records, so replication need not know what the records mean.
package replication

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/address"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/current"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

const (
	dialTimeout    = 5 * time.Second
	redialInterval = 500 * time.Millisecond
	// requestTimeout bounds a request for changes and the first part of its answer. Every other message has
	// messageTimeout.
	requestTimeout = 10 * time.Second
	messageTimeout = 30 * time.Second

	// PartBytes of entries fill one message of changes.
	PartBytes = 1 << 20
)

var errNoReplica = fault.Denied(drops.NotMember, "this peer is not one of the network's replicas")

var errOtherKey = fault.Denied(drops.Forged, "the primary knows this replica by another key of its own; "+
	"remove the replica and add it anew, and rekey if somebody else may have shown that key")

// PrimaryConfig has what a Primary needs.
type PrimaryConfig struct {
	DB *store.DB
	// Signer has the primary's peer key.
	Signer  *cert.Signer
	Cache   *current.Cache
	Limits  *admission.Limits
	Monitor *fault.Monitor
	Drops   *drops.Counter
	Clock   clock.Clock
	Log     *slog.Logger
}

// A Primary is the primary's end of replication. It is safe for concurrent use.
type Primary struct {
	config PrimaryConfig

	mu sync.Mutex
	// heard has when each replica last asked for changes, in this run.
	heard map[peer.ID]time.Time
}

// NewPrimary returns a Primary that has heard from no replica.
func NewPrimary(config PrimaryConfig) *Primary {
	return &Primary{config: config, heard: map[peer.ID]time.Time{}}
}

// Status describes each of the network's replicas.
func (p *Primary) Status() (replicas []report.ReplicaStatus) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.config.Cache.Policy().Replicas {
		replicas = append(replicas, report.ReplicaStatus{Name: r.Name, Heard: p.heard[r.Peer]})
	}
	return replicas
}

// noteHeard records that a replica has asked, and forgets those that the settings no longer have.
func (p *Primary) noteHeard(id peer.ID, settings *policy.Settings) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.heard[id] = p.config.Clock.Now()
	maps.DeleteFunc(p.heard, func(id peer.ID, _ time.Time) bool { return settings.ReplicaWith(id) == nil })
}

// A session is what one stream has carried to a replica.
type session struct {
	conn    network.Conn
	replica peer.ID
	version store.Version
	// sent is nil until the first answer, which is therefore the whole state.
	sent store.Image
}

// Serve handles one stream of a replica, which carries either a request to join or any number of requests for changes.
func (p *Primary) Serve(ctx context.Context, stream network.Stream) error {
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	s := &session{conn: stream.Conn(), replica: stream.Conn().RemotePeer()}
	if joined(p.config.Cache.Policy().Settings, s.replica) == nil {
		if err := p.config.Limits.AdmitStranger(stream.Conn()); err != nil {
			p.config.Drops.Add(drops.RateLimited)
			return err
		}
	}
	for {
		var req wire.ReplicaRequest
		_ = stream.SetDeadline(time.Now().Add(messageTimeout))
		if err := wire.Read(stream, &req, wire.MaxKeyRequest); err != nil {
			return err
		}
		replies, err := p.answer(s, &req)
		if err != nil {
			refusal := p.config.Monitor.Refuse(err)
			replies = []*wire.ReplicaReply{{Refusal: refusal.GetMessage(), Removed: errors.Is(err, errNoReplica)}}
		}
		for _, reply := range replies {
			_ = stream.SetDeadline(time.Now().Add(messageTimeout))
			if err := wire.Write(stream, reply); err != nil {
				return err
			}
		}
		if replies[0].GetChanges() == nil {
			return nil
		}
	}
}

// answer returns at least one reply, or an error.
func (p *Primary) answer(s *session, req *wire.ReplicaRequest) ([]*wire.ReplicaReply, error) {
	if err := p.config.Monitor.Damage(); err != nil {
		return nil, err // A damaged state must not spread to the replicas.
	}
	if s.sent == nil {
		if welcome, err := p.admit(s, req); welcome != nil || err != nil {
			return []*wire.ReplicaReply{{Welcome: welcome}}, err
		}
	}
	changes, err := p.changesFor(s)
	if err != nil {
		return nil, err
	}
	return p.signParts(req.GetNonce(), s.version, changes), nil
}

// admit judges the first request on a stream. It returns a welcome for a replica that lacks the master key, and nil for
// one that may follow.
func (p *Primary) admit(s *session, req *wire.ReplicaRequest) (*wire.ReplicaWelcome, error) {
	latest, err := p.config.Cache.Refresh()
	if err != nil {
		return nil, err
	}
	ownKey, unproven := provenKey(req, latest.Network, s.conn)
	known := joined(latest.Settings, s.replica)
	switch {
	case len(req.GetSecret()) > 0 && unproven == nil:
		return p.welcome(ownKey, func(settings *policy.Settings, now time.Time) (*policy.Replica, error) {
			hash := policy.HashSecret(req.GetSecret())
			r := settings.FindReplica(func(r *policy.Replica) bool { return r.TokenHash == hash })
			return r, checkToken(r, now)
		})
	case unproven != nil && (known != nil || len(req.GetSecret()) > 0):
		return nil, unproven
	case known != nil:
		return nil, p.record(known, ownKey, req.GetAddrs())
	}
	hasKey := func(r *policy.Replica) bool { return unproven == nil && r.OwnKey == ownKey }
	if latest.FindReplica(hasKey) == nil {
		return nil, errNoReplica
	}
	return p.welcome(ownKey, func(settings *policy.Settings, _ time.Time) (*policy.Replica, error) {
		if r := settings.FindReplica(hasKey); r != nil {
			return r, nil
		}
		return nil, errNoReplica
	})
}

// joined returns the replica that has a peer id, or nil if it has not spent its token. Until it has, only a thief of
// the master key can have its peer key.
func joined(settings *policy.Settings, id peer.ID) *policy.Replica {
	return settings.FindReplica(func(r *policy.Replica) bool { return r.Peer == id && !r.Joined.IsZero() })
}

// welcome gives the master key to the replica that find returns, and records that.
func (p *Primary) welcome(
	ownKey peer.ID, find func(*policy.Settings, time.Time) (*policy.Replica, error),
) (welcome *wire.ReplicaWelcome, err error) {
	now := p.config.Clock.Now()
	var name string
	err = p.config.DB.Change(now, func(t store.Tx, settings *policy.Settings) error {
		// This fails if there has just been a rekey, whose seed must not leave under the old peer id.
		if _, err := p.config.Cache.PolicyIn(t); err != nil {
			return err
		}
		r, err := find(settings, now)
		if err != nil {
			return err
		}
		name, r.OwnKey, r.Joined = r.Name, ownKey, cmp.Or(r.Joined, now.UTC())
		if welcome, err = newWelcome(t, settings, r); err != nil {
			return err
		}
		return t.Audit(now, store.AuditEntry{Actor: store.ServerActor, Action: "replica join", Peer: r.Peer, Detail: name})
	})
	if err != nil {
		return nil, err
	}
	p.config.Log.Info("a replica joined, and was given the master key", "name", name)
	return welcome, nil
}

// checkToken returns a refusal unless the token of a replica, which is nil if there is none, can be used now.
func checkToken(r *policy.Replica, now time.Time) error {
	const again = "make a new one with `hedgerow keyserver replica add`"
	switch {
	case r == nil:
		return fault.Denied(drops.NotMember, "the primary does not know this token; %s", again)
	case r.Status(now) == policy.Joined:
		return fault.Denied(drops.Replayed, "this token was already used, at %s; %s", r.Joined.Format(time.RFC3339),
			again)
	case r.Status(now) == policy.Expired:
		return fault.Denied(drops.Expired, "this token expired at %s; %s", r.TokenExpires.Format(time.RFC3339), again)
	}
	return nil
}

// changesFor returns what a replica lacks, which may be nothing, and counts it as sent.
func (p *Primary) changesFor(s *session) ([]*wire.StoreEntry, error) {
	return store.Read(p.config.DB, func(t store.Tx) (changes []*wire.StoreEntry, err error) {
		seen, err := p.config.Cache.PolicyIn(t)
		if err != nil {
			return nil, err
		}
		if joined(seen.Settings, s.replica) == nil {
			return nil, errNoReplica
		}
		p.noteHeard(s.replica, seen.Settings)
		if version := t.Version(seen.Revision); version != s.version {
			s.version = version
			s.sent, changes, err = t.ImageAfter(s.sent)
		}
		return changes, err
	})
}

// signParts cuts changes into signed messages of about PartBytes. There is at least one, even if nothing has changed.
func (p *Primary) signParts(
	nonce []byte, version store.Version, changes []*wire.StoreEntry,
) (replies []*wire.ReplicaReply) {
	for len(replies) == 0 || len(changes) > 0 {
		count, size := 0, 0
		for count < len(changes) && size < PartBytes {
			size += proto.Size(changes[count])
			count++
		}
		part := &wire.Changes{
			Nonce: nonce, Part: uint32(len(replies)), More: count < len(changes),
			Revision: version.Revision, Transaction: version.Transaction, Entries: changes[:count],
		}
		replies = append(replies, &wire.ReplicaReply{Changes: p.config.Signer.Sign(cert.ChangesDomain,
			wire.Marshal(part))})
		changes = changes[count:]
	}
	return replies
}

// record stores where a replica says that it is, so that bulletins send members there. It also stores the own key of
// one that joined under an earlier release, and refuses any other key from then on. It does so only until the network has
// a recovery key: from then on a theft must be survived, and a thief could show a key of its own as well as the replica.
func (p *Primary) record(known *policy.Replica, ownKey peer.ID, encoded [][]byte) error {
	if known.OwnKey != "" && known.OwnKey != ownKey {
		return errOtherKey
	}
	var addrs []ma.Multiaddr
	for _, raw := range encoded {
		if addr, err := ma.NewMultiaddrBytes(raw); err == nil {
			addrs = append(addrs, addr)
		}
	}
	texts := address.ForInvites(addrs)
	if slices.Equal(texts, known.Addrs) && (known.OwnKey != "" || p.config.Cache.Policy().RecoveryKey() != nil) {
		return nil
	}
	return p.config.DB.Change(p.config.Clock.Now(), func(_ store.Tx, settings *policy.Settings) error {
		r := settings.ReplicaWith(known.Peer)
		switch {
		case r == nil:
			return errNoReplica
		case r.OwnKey != "" && r.OwnKey != ownKey:
			return errOtherKey
		}
		if r.Addrs = texts; settings.RecoveryKey() == nil {
			r.OwnKey = ownKey
		}
		return nil
	})
}
