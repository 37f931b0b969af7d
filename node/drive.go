package node

import (
	"context"
	"time"

	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

const rememberInterval = 30 * time.Second

// step changes the core and carries out what it then asks for. It reports false,
// and does nothing, if the node has stopped.
func (n *Node) step(change func()) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.running.Err() != nil {
		return false
	}
	n.core.SetTime(n.env.Clock.Now())
	change()
	out := n.core.Drain()
	for _, id := range out.Silent {
		n.links.Drop(id)
	}
	for _, id := range out.Shun {
		n.links.Shun(id)
	}
	// The goroutine that is woken last runs first, so the disk comes before the links.
	n.keep(out.Stores, out.Fetches)
	for _, send := range out.Sends {
		n.meters.countSent(send.Message)
		n.links.Send(send.To, send.Contact, send.Message)
	}
	for _, announce := range out.Announces {
		n.announce(announce)
	}
	for _, derive := range out.Derives {
		n.tasks.Go(func() { n.derive(derive) })
	}
	for _, need := range out.Keys {
		n.subscriptions[need.Subscription].needKeys(need.Epoch)
	}
	for _, notice := range out.Notices {
		n.subscriptions[notice.Subscription].push(notice)
	}
	if n.changed != nil {
		close(n.changed)
		n.changed = nil
	}
	return true
}

// await returns once done, which runs under the lock, holds after a step.
func (n *Node) await(ctx context.Context, done func() bool) error {
	for {
		n.mu.Lock()
		finished := done()
		if !finished && n.changed == nil {
			n.changed = make(chan struct{})
		}
		changed := n.changed
		n.mu.Unlock()
		if finished {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-n.running.Done():
			return ErrClosed
		}
	}
}

func (n *Node) awaitAtMost(timeout time.Duration, done func() bool) {
	ctx, cancel := context.WithTimeout(n.running, timeout)
	defer cancel()
	_ = n.await(ctx, done) // the caller goes on either way
}

func (n *Node) tick() {
	ticks := time.NewTicker(overlay.TickInterval)
	defer ticks.Stop()
	for {
		select {
		case <-ticks.C:
			n.step(func() {
				now := n.env.Clock.Now()
				n.view.Expire(now)
				if n.keeper.TrimDue(now) {
					n.askToWrite()
				}
				n.core.Router.Synced(n.directory.Synced())
				n.core.Tick(n.epoch(now))
			})
		case <-n.running.Done():
			return
		}
	}
}

// keepRemembering runs apart from tick, so that a slow disk delays no heartbeat.
func (n *Node) keepRemembering() {
	for n.env.Clock.Sleep(n.running, rememberInterval) {
		n.rememberContacts()
		n.secrets.Sweep(n.env.Clock.Now())
	}
}

// announce starts a put under the lock, which keeps a slot's records in order.
func (n *Node) announce(a overlay.Announce) {
	put := n.directory.BeginRoot(a.Record, a.Tentative)
	n.announcing++
	n.tasks.Go(func() {
		contested, err := put.Wait(n.running)
		if err != nil && n.running.Err() == nil {
			n.log.Warn("cannot announce a root", "error", err)
			n.env.Clock.Sleep(n.running, time.Second)
		}
		n.step(func() {
			n.announcing--
			n.core.Overlay.Announced(a.Record, contested || err != nil)
		})
	})
}

func (n *Node) derive(d dissemination.Derive) {
	var secrets []*tag.Secret
	for _, token := range d.Tokens {
		secret, err := n.secrets.Get(d.Feed, []byte(token))
		if err != nil || n.running.Err() != nil {
			secrets = nil
			break
		}
		secrets = append(secrets, secret)
	}
	n.step(func() { n.core.Router.Derived(d.ID, secrets) })
}

func (n *Node) onRecord(record *directory.Record) {
	if record.Bulletin != nil {
		n.heed(record.Bulletin)
		return
	}
	n.step(func() {
		n.view.Put(record)
		n.core.Record(record)
	})
}

func (n *Node) contactOf(id libp2p.ID) []byte {
	if id == n.host.ID() {
		return n.gate.Contact()
	}
	return n.gate.ContactOf(id)
}

// linkHandler keeps the methods that package p2p calls out of the Node's API.
type linkHandler struct{ n *Node }

func (h linkHandler) Receive(from *cert.Member, _ []byte, m feed.Message) {
	h.n.step(func() {
		h.n.meters.countReceived(m)
		h.n.core.Receive(from, m)
	})
}

func (h linkHandler) PeerDown(id libp2p.ID) {
	h.n.step(func() { h.n.core.PeerDown(id) })
}
