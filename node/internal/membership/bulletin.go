package membership

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// remindInterval limits one attempt to bring the primary a bulletin, and is the pause
// before the next.
const remindInterval = 5 * time.Second

// A Bulletin is the latest that the node had heard of at some moment.
type Bulletin struct {
	*cert.Bulletin
	outdated chan struct{}
	// undone is the last bulletin with revocations that its successor had lost, or nil.
	undone *cert.Bulletin
}

// Outdated is closed once there is a later bulletin.
func (b *Bulletin) Outdated() <-chan struct{} { return b.outdated }

// bulletins holds the latest. Each event that is published reads it, so it takes no lock.
type bulletins struct {
	latest atomic.Pointer[Bulletin]
	// rekeying is held while the node leaves an authority, since the news often comes by several ways at once.
	rekeying sync.Mutex
}

func (bs *bulletins) init() {
	bs.latest.Store(&Bulletin{Bulletin: &cert.Bulletin{}, outdated: make(chan struct{})})
}

func (bs *bulletins) offer(b *cert.Bulletin) {
	next := &Bulletin{Bulletin: b, outdated: make(chan struct{})}
	for {
		last := bs.latest.Load()
		if last.Signed != nil && !b.Supersedes(last.Bulletin) {
			return
		}
		next.undone = last.undone
		if last.Signed != nil && b.Forgets(last.Bulletin) {
			next.undone = last.Bulletin
		}
		if bs.latest.CompareAndSwap(last, next) {
			close(last.outdated)
			return
		}
	}
}

// Bulletin returns the latest. It is empty before the first has been heard.
func (m *Membership) Bulletin() *Bulletin { return m.bulletins.latest.Load() }

// OfferBulletin makes a verified bulletin the latest, if it is. From then on nothing
// is sealed under the keys that it voids.
func (m *Membership) OfferBulletin(b *cert.Bulletin) {
	last := m.Bulletin()
	if last.Signed != nil && !b.Supersedes(last.Bulletin) || !m.believes(b) {
		return
	}
	if b.Rekeyed > last.Rekeyed {
		m.bulletins.rekeying.Lock()
		defer m.bulletins.rekeying.Unlock()
		if last = m.Bulletin(); b.Rekeyed > last.Rekeyed {
			m.leaveAuthority(last.Bulletin, b.Rekeyed)
		}
	}
	m.bulletins.offer(b)
}

// verifyBulletin is OfferBulletin for one that comes from another peer, once a key server has greeted in this run or
// an earlier one.
func (m *Membership) verifyBulletin(signed *wire.Signed) {
	if b, err := m.KeyServer.Authority().Bulletin(signed); !m.cfg.Drops.AddError(err) {
		m.OfferBulletin(b)
	}
}

// OpenGate returns the gate of the member's host, which refuses those known to be revoked
// and passes on the bulletins that peers bring. From then on each new bulletin is saved.
func (m *Membership) OpenGate() *p2p.Gate {
	m.running.Store(true)
	gate, first := p2p.NewGate(m.cfg.Env, m.cfg.Host, m.Current().Authority, m.Statement, m.cfg.Drops), m.Bulletin()
	gate.Revoke(first.Revoked)
	gate.HearBulletins(m.verifyBulletin, func() *cert.Bulletin { return m.Bulletin().Bulletin })
	gate.WarnOfOldPeers(m.tasks.Log, nil)
	m.tasks.Go(func() { m.keepBulletins(gate, first) })
	return gate
}

// FollowKeyServers has requests go where the latest bulletin says. It returns the
// bootstrap peers, which are the key servers and those that the user named.
func (m *Membership) FollowKeyServers() [][]ma.Multiaddr {
	b := m.Bulletin().Bulletin
	return m.KeyServer.Follow(b, slices.Concat(stillListed(m.cfg.Network.KeyServer, b), m.cfg.Bootstrap))
}

// stillListed returns an invite's addresses, which have worked, for as long as their peer is a key server.
func stillListed(invited []ma.Multiaddr, b *cert.Bulletin) []ma.Multiaddr {
	return slices.DeleteFunc(slices.Clone(invited), func(addr ma.Multiaddr) bool {
		_, id := peer.SplitAddr(addr)
		listed := slices.ContainsFunc(b.KeyServers, func(k *wire.KeyServer) bool { return peer.ID(k.GetPeer()) == id })
		return len(b.KeyServers) > 0 && !listed
	})
}

// keepBulletins saves each bulletin after the first, and each succession, so that a restart does not bring
// voided keys back.
func (m *Membership) keepBulletins(gate *p2p.Gate, last *Bulletin) {
	var reminded *cert.Bulletin
	authority := m.Current().Authority
	for superseded := authority.Superseded(); ; {
		m.followAuthority()
		if undone := last.undone; undone != reminded {
			reminded = undone
			m.tasks.Go(func() { m.remindPrimary(gate, undone) })
		}
		select {
		case <-last.outdated:
		case <-superseded:
		case <-m.tasks.Running().Done():
			return
		}
		last, superseded = m.Bulletin(), authority.Superseded()
		if err := m.save(nil); err != nil {
			m.tasks.Log.Warn("cannot save the key server's bulletin", "error", err)
		}
	}
}

// remindPrimary brings the primary key server a bulletin with revocations that a restore
// or a promotion has undone. It keeps trying until the primary has it, a rekey makes it worthless, or the node closes.
func (m *Membership) remindPrimary(gate *p2p.Gate, undone *cert.Bulletin) {
	for m.tasks.Open().Err() == nil && m.Bulletin().Rekeyed == undone.Rekeyed && m.tellPrimary(gate, undone) != nil {
		m.tasks.Clock.Sleep(m.tasks.Open(), remindInterval)
	}
}

func (m *Membership) tellPrimary(gate *p2p.Gate, b *cert.Bulletin) error {
	servers := m.Bulletin().KeyServers
	if len(servers) == 0 {
		return errors.New("the latest bulletin lists no key server")
	}
	ctx, cancel := context.WithTimeout(m.tasks.Open(), remindInterval)
	defer cancel()
	primary, err := p2p.Dial(ctx, m.cfg.Host, p2p.KeyServerAddrs(servers[0]))
	if err != nil {
		return err
	}
	return gate.TellBulletin(ctx, primary, b.Signed)
}
