package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/directory/service"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// grantsRefresh is how often a refused event may ask whether the grants changed.
const grantsRefresh = time.Second

// burstEnd is how long a feed must stand still for its number to be recorded early.
const burstEnd = time.Second

// A publisher is this node as the source of one type: one feed after another.
// This file opens, renews and records its feeds; batch.go fills them.
type publisher struct {
	node *Node
	typ  string

	// current is the open feed, or nil. It changes under both locks below.
	current atomic.Pointer[outFeed]
	// linked is set once the roots known at the start are fed or out of reach.
	linked atomic.Bool
	// latest is the last epoch for which there are keys.
	latest atomic.Pointer[credentials.Epoch]

	// turn is held while keys are fetched or feeds change. It guards these.
	turn    chan struct{}
	keys    []*wire.WriterKeys
	fetched time.Time
	opening *service.Put
	// suspended is the last feed, if it was closed for lack of keys.
	suspended feed.Predecessor
	foreseen  foreseen

	// The node's lock guards these. stalled has the roots that the last flush left
	// behind, and RequireStored has answered for all up to confirmed.
	stalled   []libp2p.ID
	confirmed dissemination.Flush

	// signing keeps batches in order. It is taken before queue.mu.
	signing sync.Mutex
	queue   queue
}

// An outFeed is one of this node's own feeds.
type outFeed struct {
	*feed.Writer
	stock *feed.Stock
	// space is that of the schema in the feed's epoch.
	space  *credentials.Space
	grants []*filter.Expr
	// signed is the last number that is in a batch.
	signed atomic.Uint64
	// noted is set once the log knows the feed, so that after a crash the next
	// can name it. No event goes out before that.
	noted atomic.Bool
	wraps wraps
}

func newPublisher(n *Node, typ string) *publisher {
	return &publisher{node: n, typ: typ, turn: make(chan struct{}, 1), queue: queue{filled: make(chan struct{}, 1)}}
}

// inTurn runs f alone, unless ctx ends or the node closes first.
func (p *publisher) inTurn(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := p.node.whileOpen(ctx)
	defer cancel()
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if p.node.open.Err() != nil {
		return ErrClosed
	}
	if err := p.node.Err(); err != nil {
		return err
	}
	return f(ctx)
}

// currentFeed returns the feed of this epoch, which it opens if need be.
func (p *publisher) currentFeed(ctx context.Context) (out *outFeed, err error) {
	if out := p.current.Load(); out != nil && out.noted.Load() && p.linked.Load() && p.inForce(out, p.node.env.Clock.Now()) {
		return out, nil
	}
	err = p.inTurn(ctx, func(ctx context.Context) error {
		w := p.node.startWait(nil)
		defer w.end()
		keys := p.keysNow()
		for keys == nil {
			if err := p.node.askKeyServer(ctx, w, p.fetchKeys, p.useSavedKeys); err != nil {
				return err
			}
			if keys = p.keysNow(); keys == nil {
				p.node.env.Clock.Sleep(ctx, firstRetry)
			}
		}
		if err := p.rotate(keys); err != nil {
			return err
		}
		out = p.current.Load()
		if err := p.note(out); err != nil {
			return err
		}
		return p.link(ctx, w)
	})
	return out, err
}

// inForce reports whether a feed's keys have neither run out nor been voided.
func (p *publisher) inForce(out *outFeed, now time.Time) bool {
	return now.Before(out.Feed().Ends) && out.Feed().Epoch.Generation >= p.node.generation()
}

func (p *publisher) note(out *outFeed) (err error) {
	if !out.noted.Load() {
		err = p.node.keeper.Begin(out.Feed())
		out.noted.Store(err == nil)
	}
	return err
}

// link has the first feed put on record, and only then feeds the roots: of a new
// publisher and a new root, one is sure to see the other.
func (p *publisher) link(ctx context.Context, w *wait) error {
	if p.linked.Load() {
		return nil
	}
	n, typ := p.node, p.typ
	what := "a bootstrap peer to put this publisher on record"
	w.set(what)
	if _, err := p.opening.Wait(ctx); err != nil {
		p.opening = p.record(p.current.Load())
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	what = "the roots of " + typ + " to answer"
	w.set(what)
	n.step(func() { n.core.Overlay.Publish(typ) })
	if err := n.await(ctx, func() bool { return !n.core.Overlay.Linking(typ) }); err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	p.linked.Store(true)
	return nil
}

// refreshGrants reports whether a feed has given way to one with newer grants.
func (p *publisher) refreshGrants(ctx context.Context, out *outFeed) bool {
	ctx, cancel := context.WithTimeout(ctx, grantsRefresh)
	defer cancel()
	// If this fails, the grants that refused the event are the latest known.
	_ = p.inTurn(ctx, func(ctx context.Context) error {
		if p.node.env.Clock.Since(p.fetched) < grantsRefresh {
			return nil
		}
		err := p.fetchKeysAfter(ctx, credentials.Epoch{})
		p.fetched = p.node.env.Clock.Now()
		return errors.Join(err, p.rotate(p.keysNow()))
	})
	return p.current.Load() != out
}

// rotate opens a new feed unless the current one has the keys' epoch and grants.
func (p *publisher) rotate(keys *wire.WriterKeys) error {
	n, m := p.node, p.node.membership.Load()
	if keys == nil {
		return nil
	}
	advertisement, err := m.authority.Advertisement(keys.GetAdvertisement(), p.node.env.Clock.Now())
	if err != nil {
		return err
	}
	previous, first := p.suspended, false
	if out := p.current.Load(); out != nil {
		if out.Feed().Epoch == advertisement.Epoch && slices.Equal(out.Feed().Grants, advertisement.Grants) {
			return nil
		}
		previous = feed.Predecessor{ID: out.Feed().ID, Ended: p.node.env.Clock.Now()}
	} else if first = previous.ID == (feed.ID{}); first {
		previous = n.keeper.Previous(p.typ, p.node.env.Clock.Now())
		p.recordAbandoned(previous)
	}
	n.step(func() { n.core.Router.Keep(p.typ, n.retention(p.typ)) })
	generation := advertisement.Epoch.Generation
	next := &outFeed{space: m.spaces[p.typ].At(generation)}
	for _, text := range advertisement.Grants {
		grant, err := filter.Parse(next.space.Type, text)
		if err != nil {
			return err
		}
		next.grants = append(next.grants, grant)
	}
	if next.stock, err = p.takeStock(next.space, keys); err != nil {
		return err
	}
	if next.Writer, err = next.stock.Start(m.schema.VersionAt(generation), m.authority, n.signer, previous, p.node.env.Clock.Now()); err != nil {
		return err
	}
	last := p.switchTo(next)
	// The new record goes first, so that the publisher is never seen without a feed.
	p.opening = p.record(next)
	if last != nil {
		p.record(last)
		_ = p.note(next) // If this fails, the feed's first event tries again.
	}
	if !first {
		return nil
	}
	n.step(func() {
		n.tasks.Go(p.signBatches)
		n.tasks.Go(p.keepCurrent)
		n.tasks.Go(func() {
			n.keepRenewing(n.active, p.latestEpoch, func(ctx context.Context) error { return p.inTurn(ctx, p.renew) })
		})
	})
	return nil
}

// record starts to tell the directory how far a feed has come.
func (p *publisher) record(out *outFeed) *service.Put {
	state := &wire.FeedRecord{Header: out.Feed().Header, Last: out.signed.Load(), Closed: out != p.current.Load()}
	return p.node.directory.BeginFeed(state, p.node.retention(p.typ))
}

// recordAbandoned brings the record of a feed that a crash cut off up to what the
// log has of it, so that subscribers read that before the next feed.
func (p *publisher) recordAbandoned(previous feed.Predecessor) {
	n := p.node
	if !previous.Abandoned {
		return
	}
	for _, f := range n.keeper.Feeds() {
		known := func(r *directory.Record) bool {
			return r.Feed != nil && r.Feed.ID == f.ID && r.Feed.Last >= f.State.Last
		}
		if f.ID == previous.ID && !slices.ContainsFunc(n.directory.Records(), known) {
			n.directory.BeginFeed(&wire.FeedRecord{Header: f.Header, Last: f.State.Last, Closed: f.State.Closed}, n.retention(p.typ))
		}
	}
}

// keepCurrent renews the feed's record, and changes feed at each epoch even if
// nothing is published. It also records the end of a burst, so that if the
// publisher then dies, subscribers know what they lack.
func (p *publisher) keepCurrent() {
	var seen, recorded uint64
	due := p.node.env.Clock.Now().Add(directory.FeedRefresh)
	for pause := burstEnd; p.node.env.Clock.Sleep(p.node.active, pause); {
		out := p.current.Load()
		if pause = burstEnd; out == nil {
			continue
		}
		pause = min(max(p.node.env.Clock.Until(out.Feed().Ends), firstRetry), pause)
		p.foresee(out)
		signed := out.signed.Load()
		paused := signed == seen && signed != recorded
		if seen = signed; !paused && p.node.env.Clock.Until(due) > 0 && p.inForce(out, p.node.env.Clock.Now()) {
			continue
		}
		recorded, due = signed, p.node.env.Clock.Now().Add(directory.FeedRefresh)
		err := p.inTurn(p.node.active, func(context.Context) error {
			switch out := p.current.Load(); {
			case out == nil:
			case p.inForce(out, p.node.env.Clock.Now()):
				p.record(out)
			default:
				return p.changeFeed()
			}
			return nil
		})
		if err != nil && p.node.active.Err() == nil && p.node.open.Err() == nil {
			p.node.log.Warn("cannot open the next feed", "type", p.typ, "error", err)
		}
	}
}
