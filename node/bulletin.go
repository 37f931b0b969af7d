package node

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// shutOutInterval is how often a node that is refused may ask the key server why.
	shutOutInterval = 2 * time.Second
	// remindInterval limits one attempt to bring the primary a bulletin, and is the pause before the next.
	remindInterval = 5 * time.Second
)

// news is the latest bulletin that the node has heard of.
type news struct {
	*cert.Bulletin
	// outdated is closed when there is a later one.
	outdated chan struct{}
	// undone is the last bulletin with revocations that its successor had lost, or nil.
	undone *cert.Bulletin
}

// epoch returns the one in force, as far as the node knows.
func (n *Node) epoch(now time.Time) credentials.Epoch {
	return credentials.Epoch{Slot: n.membership.Load().calendar.Slot(now), Generation: n.generation()}
}

func (n *Node) generation() uint32 { return n.news.Load().Rotations.Generation() }

// hear takes a bulletin that is not yet verified. Before the first membership
// there is no authority to check it by; that membership brings it again.
func (n *Node) hear(signed *wire.Signed) {
	if m := n.membership.Load(); m != nil {
		if b, err := m.authority.Bulletin(signed); !n.drops.AddError(err) {
			n.heed(b)
		}
	}
}

// heed makes a bulletin the latest, if it is. From then on nothing is sealed
// under the keys that it voids.
func (n *Node) heed(b *cert.Bulletin) {
	next := &news{Bulletin: b, outdated: make(chan struct{})}
	for last := n.news.Load(); last.Signed == nil || b.Supersedes(last.Bulletin); last = n.news.Load() {
		next.undone = last.undone
		if last.Signed != nil && b.Forgets(last.Bulletin) {
			next.undone = last.Bulletin
		}
		if n.news.CompareAndSwap(last, next) {
			close(last.outdated)
			return
		}
	}
}

// enforce runs under the lock.
func (n *Node) enforce(b *cert.Bulletin) {
	n.gate.Revoke(b.Revoked)
	n.view.Revoke(b.Revoked)
	n.core.Heed(b)
}

// keepHeeding acts on each bulletin after the first, and saves it so that a
// restart does not bring voided keys back.
func (n *Node) keepHeeding(last *news) {
	var reminded *cert.Bulletin
	for {
		if undone := last.undone; undone != reminded {
			reminded = undone
			n.background(func() { n.remindPrimary(undone) })
		}
		select {
		case <-last.outdated:
			last = n.news.Load()
			n.step(func() {
				n.enforce(last.Bulletin)
				n.directory.SetBootstrap(n.followKeyServers())
			})
			if err := n.saveMembership(nil); err != nil {
				n.log.Warn("cannot save the key server's bulletin", "error", err)
			}
		case <-n.running.Done():
			return
		}
	}
}

// remindPrimary brings the primary key server a bulletin with revocations that a restore or a promotion has undone.
// It keeps trying until the primary has it, or the node closes.
func (n *Node) remindPrimary(undone *cert.Bulletin) {
	for n.tellPrimary(undone) != nil {
		if !n.env.Clock.Sleep(n.open, remindInterval) {
			return
		}
	}
}

func (n *Node) tellPrimary(b *cert.Bulletin) error {
	servers := n.news.Load().KeyServers
	if len(servers) == 0 {
		return errors.New("the latest bulletin lists no key server")
	}
	ctx, cancel := context.WithTimeout(n.open, remindInterval)
	defer cancel()
	primary, err := p2p.Dial(ctx, n.host, p2p.KeyServerAddrs(servers[0]))
	if err != nil {
		return err
	}
	return n.gate.TellBulletin(ctx, primary, b.Signed)
}

// saveMembership stores the latest membership and bulletin, with home unless
// that is nil.
func (n *Node) saveMembership(home *wire.Invite) error {
	n.saving.Lock()
	defer n.saving.Unlock()
	raw := proto.CloneOf(n.membership.Load().raw)
	raw.Bulletin = n.news.Load().Signed
	return n.store.SaveMembership(home, raw)
}

// watchForRevocation asks the key server whenever a member refuses this one: a
// revoked member may be shut out before the bulletin gets to it.
func (n *Node) watchForRevocation() {
	for {
		select {
		case <-n.gate.Refused():
			_ = n.refreshMembership(n.active) // Renewal reports a key server that is down.
			n.env.Clock.Sleep(n.active, shutOutInterval)
		case <-n.active.Done():
			return
		}
	}
}

// refreshMembership fetches a statement. If the member is refused one, all that
// the node does ends with the reason.
func (n *Node) refreshMembership(ctx context.Context) error {
	err := n.fetchMembership(ctx, nil, nil)
	if errors.Is(err, ErrDenied) {
		n.deactivate(err)
		n.endSubscriptions(err)
	}
	return err
}

// Done is closed once the node can do nothing more: it has been closed, or its
// member revoked.
func (n *Node) Done() <-chan struct{} { return n.active.Done() }

// Err is nil until Done is closed. It is then ErrClosed, or wraps ErrDenied.
func (n *Node) Err() error { return context.Cause(n.active) }
