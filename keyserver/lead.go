package keyserver

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// partBytes of entries fill one message of changes.
const partBytes = 1 << 20

var errNoReplica = denied(drops.NotMember, "this peer is not one of the network's replicas")

// lastAsked has when each replica last asked the primary for changes.
type lastAsked struct {
	mu    sync.Mutex
	times map[peer.ID]time.Time
}

func (l *lastAsked) note(id peer.ID, now time.Time, current *settings) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.times == nil {
		l.times = map[peer.ID]time.Time{}
	}
	l.times[id] = now
	maps.DeleteFunc(l.times, func(id peer.ID, _ time.Time) bool { return current.replicaWith(id) == nil })
}

func (l *lastAsked) of(id peer.ID) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.times[id]
}

// lead serves one stream of a replica: a request to join, or any number for changes.
func (s *Server) lead(stream network.Stream) error {
	defer context.AfterFunc(s.running, func() { _ = stream.Reset() })()
	conn := stream.Conn()
	if s.policy.Load().replicaWith(conn.RemotePeer()) == nil {
		if err := s.strangerLimit.admit(originOf(conn.RemoteMultiaddr()), s.now()); err != nil {
			s.drops.Add(drops.RateLimited)
			return err
		}
	}
	f := &following{peer: conn.RemotePeer()}
	for {
		var req wire.ReplicaRequest
		_ = stream.SetDeadline(time.Now().Add(answerTimeout))
		if err := wire.Read(stream, &req, wire.MaxKeyRequest); err != nil {
			return err
		}
		var replies []*wire.ReplicaReply
		err := s.Err() // Damage must not spread.
		if err == nil && len(req.GetSecret()) > 0 {
			replies, err = s.welcome(req.GetSecret())
		} else if err == nil {
			replies, err = s.changesFor(f, &req)
		}
		if err != nil {
			replies = []*wire.ReplicaReply{{Refusal: s.refuse(err).GetMessage(), Removed: errors.Is(err, errNoReplica)}}
		}
		for _, reply := range replies {
			_ = stream.SetDeadline(time.Now().Add(answerTimeout))
			if err := wire.Write(stream, reply); err != nil {
				return err
			}
		}
		if replies[0].GetChanges() == nil {
			return nil
		}
	}
}

// welcome spends a token.
func (s *Server) welcome(secret []byte) ([]*wire.ReplicaReply, error) {
	now, hash := s.now(), hashSecret(secret)
	welcome := &wire.ReplicaWelcome{Seed: s.state.seed[:]}
	var name string
	err := s.state.change(now, func(t transaction, current *settings) (err error) {
		r := current.replica(func(r *replicaRecord) bool { return r.TokenHash == hash })
		const again = "make a new one with `hedgerow keyserver replica add`"
		switch {
		case r == nil:
			return denied(drops.NotMember, "the primary does not know this token; %s", again)
		case r.Status(now) == Joined:
			return denied(drops.Replayed, "this token was already used, at %s; %s", r.Joined.Format(time.RFC3339), again)
		case r.Status(now) == Expired:
			return denied(drops.Expired, "this token expired at %s; %s", r.TokenExpires.Format(time.RFC3339), again)
		}
		r.Joined, name, welcome.Identity = now.UTC(), r.Name, r.Identity
		if welcome.Settings, err = json.Marshal(current); err != nil {
			return err
		}
		return t.audit(now, AuditEntry{Action: "replica join", Peer: r.Peer, Detail: name})
	})
	if err != nil {
		return nil, err
	}
	s.log.Info("a replica joined, and was given the master key", "name", name)
	return []*wire.ReplicaReply{{Welcome: welcome}}, nil
}

// A following is what one stream has carried to a replica.
type following struct {
	peer    peer.ID
	version version
	sent    image
}

// changesFor signs what the replica lacks, which may be nothing.
func (s *Server) changesFor(f *following, req *wire.ReplicaRequest) ([]*wire.ReplicaReply, error) {
	if f.sent == nil {
		if err := s.placeReplica(f.peer, req.GetAddrs()); err != nil {
			return nil, err
		}
	}
	var entries []*wire.StoreEntry
	err := s.state.store.view(func(t transaction) error {
		p, err := s.policyIn(t)
		if err != nil {
			return err
		}
		if p.replicaWith(f.peer) == nil {
			return errNoReplica
		}
		s.asked.note(f.peer, s.now(), p.settings)
		if present := (version{p.Revision, uint64(t.tx.ID())}); present != f.version {
			f.version = present
			f.sent, entries, err = t.imageAfter(f.sent)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var replies []*wire.ReplicaReply
	for more := true; more; {
		count := 0
		for size := 0; count < len(entries) && size < partBytes; count++ {
			size += proto.Size(entries[count])
		}
		more = count < len(entries)
		replies = append(replies, &wire.ReplicaReply{Changes: s.signer.Sign(cert.ChangesDomain, wire.Marshal(&wire.Changes{
			Nonce: req.GetNonce(), Part: uint32(len(replies)), More: more,
			Revision: f.version.Revision, Transaction: f.version.Transaction, Entries: entries[:count],
		}))})
		entries = entries[count:]
	}
	return replies, nil
}

// placeReplica lets bulletins point at where a replica really is.
func (s *Server) placeReplica(id peer.ID, encoded [][]byte) error {
	p, err := s.readPolicy()
	if err != nil {
		return err
	}
	known := p.replicaWith(id)
	if known == nil {
		return errNoReplica
	}
	var addrs []ma.Multiaddr
	for _, raw := range encoded {
		if addr, err := ma.NewMultiaddrBytes(raw); err == nil {
			addrs = append(addrs, addr)
		}
	}
	texts := forInvites(addrs)
	if slices.Equal(texts, known.Addrs) {
		return nil
	}
	return s.state.change(s.now(), func(_ transaction, current *settings) error {
		r := current.replicaWith(id)
		if r == nil {
			return errNoReplica
		}
		r.Addrs = texts
		return nil
	})
}
