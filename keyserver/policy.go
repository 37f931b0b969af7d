package keyserver

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// watchInterval is how soon a running server notices an admin command.
	watchInterval = 200 * time.Millisecond
	// maxRotations are remembered, and the latest few are in a bulletin.
	maxRotations      = 4096
	bulletinRotations = 64
	// maxRevoked is what fits in a bulletin. Earlier ones get no keys either, but
	// are shut out only when their statements lapse.
	maxRevoked = 768
)

// A revocation shuts a peer out before its statements have lapsed.
type revocation struct {
	Peer peer.ID   `json:"peer"`
	At   time.Time `json:"at"`
}

// rotate voids all keys issued so far, prefetched ones too.
func (s *settings) rotate(now time.Time) {
	rotation := cert.Rotation{Generation: s.Rotations.Generation() + 1, At: now.UTC()}
	s.Rotations = append(s.Rotations[max(0, len(s.Rotations)+1-maxRotations):], rotation)
}

// revoke shuts a peer out, and forgets those whose statements have lapsed.
func (s *settings) revoke(id peer.ID, now time.Time) {
	statementLife := time.Duration(s.ahead()+1)*s.Epoch + 2*credentials.Grace
	var unheard time.Duration // A replica that is out of touch signs new ones for so long.
	for _, r := range s.Replicas {
		unheard = max(unheard, r.StaleAfter)
	}
	s.Revoked = slices.DeleteFunc(s.Revoked, func(r revocation) bool { return now.Sub(r.At)-statementLife > unheard })
	s.Revoked = append(s.Revoked[max(0, len(s.Revoked)+1-maxRevoked):], revocation{Peer: id, At: now.UTC()})
}

// ahead returns for how many epochs after the current one keys are issued.
func (s *settings) ahead() uint64 { return uint64(max(1, (s.Prefetch+s.Epoch-1)/s.Epoch)) }

// change runs one transaction that members should hear of, as a new revision.
func (s *state) change(now time.Time, fn func(transaction, *settings) error) error {
	return s.store.update(func(t transaction) error {
		current, err := t.settings()
		if err != nil {
			return err
		}
		if err := fn(t, current); err != nil {
			return err
		}
		// By the clock, so that a restored state is ahead of the one that was lost.
		current.Revision = max(current.Revision+1, uint64(max(now.UnixMilli(), 0)))
		return t.putSettings(current)
	})
}

// A policy is what holds for the whole network, as of one revision. It is immutable.
type policy struct {
	*settings
	schema   *schema.Schema
	spaces   map[string]*credentials.Space
	rules    []rule
	bulletin *cert.Bulletin
}

// policyIn returns the policy that a transaction sees. A member must be judged
// by that of the transaction that read it: one revoked meanwhile would else get
// the next generation's keys.
func (s *Server) policyIn(t transaction) (*policy, error) {
	current, err := t.settings()
	if err != nil {
		return nil, err
	}
	last := s.policy.Load()
	if last != nil && last.Revision == current.Revision {
		return last, nil
	}
	p := &policy{settings: current, spaces: map[string]*credentials.Space{}}
	if p.schema, err = s.state.schemaOf(current); err != nil {
		return nil, err
	}
	if p.rules, err = t.rules(current); err != nil {
		return nil, err
	}
	for _, typ := range p.schema.Types {
		p.spaces[typ.Name] = credentials.NewSpace(current.Network, typ)
	}
	signed := s.issuer.Signer().Sign(cert.BulletinDomain, wire.Marshal(current.announcement()))
	if p.bulletin, err = s.issuer.Authority().Bulletin(signed); err != nil {
		return nil, err
	}
	s.policy.Store(p)
	s.heed(p.bulletin)
	return p, nil
}

func (s *Server) readPolicy() (p *policy, err error) {
	err = s.state.store.view(func(t transaction) error {
		p, err = s.policyIn(t)
		return err
	})
	return p, err
}

func (s *settings) announcement() *wire.Bulletin {
	b := &wire.Bulletin{Revision: s.Revision, SchemaVersion: s.SchemaVersion}
	for _, r := range s.Rotations[max(0, len(s.Rotations)-bulletinRotations):] {
		b.Rotations = append(b.Rotations, &wire.Rotation{Generation: r.Generation, At: r.At.UnixMilli()})
	}
	for _, r := range s.Revoked {
		b.Revoked = append(b.Revoked, &wire.Revocation{Peer: []byte(r.Peer), At: r.At.UnixMilli()})
	}
	b.KeyServers = append(b.KeyServers, listing(s.Peer, s.Reachable))
	for _, r := range s.Replicas {
		if len(r.Addrs) > 0 {
			b.KeyServers = append(b.KeyServers, listing(r.Peer, r.Addrs))
		}
	}
	return b
}

func listing(id peer.ID, addrs []string) *wire.KeyServer {
	listed := &wire.KeyServer{Peer: []byte(id)}
	for _, text := range addrs {
		if addr, err := ma.NewMultiaddr(text); err == nil {
			listed.Addrs = append(listed.Addrs, addr.Bytes())
		}
	}
	return listed
}

// watch tells members of each revision, keeps the bulletin on record, and logs
// when a replica stops issuing.
func (s *Server) watch() {
	var told *cert.Bulletin
	var statement *wire.Signed
	stopped := false
	for running := true; running; running = s.env.Clock.Sleep(s.running, watchInterval) {
		if _, err := s.readPolicy(); err != nil {
			s.logFailure(err)
			continue
		}
		if b := s.news.Load(); b != told || statement != s.ownStatement() {
			told, statement = b, s.ownStatement()
			if _, err := s.records.BeginBulletin(b.Signed).Wait(s.running); err != nil && s.running.Err() == nil {
				told = nil
				s.logFailure(err)
			}
			s.enforce(b)
		}
		stopped = s.logFitness(stopped)
	}
}

func (p *policy) space(typ string) (*credentials.Space, error) {
	if _, err := p.schema.Type(typ); err != nil {
		return nil, badRequest(err)
	}
	return p.spaces[typ], nil
}
