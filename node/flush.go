package node

import (
	"context"
	"fmt"
	"slices"

	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/internal/directory/service"
)

// A FlushOption adjusts one call of Flush.
type FlushOption func(*flushOptions)

type flushOptions struct{ stored bool }

// RequireStored has Flush also wait until a relay has the events on its disk,
// and the directory knows how far they go. Subscribers can then get them for
// the type's retention, even if this node never returns. It covers all that was
// published since the last such Flush that succeeded.
//
// Without a relay it waits until ctx ends, so give that a deadline.
func RequireStored() FlushOption {
	return func(o *flushOptions) { o.stored = true }
}

// Flush returns once all that was published before the call is in the node's
// log on disk, and every reachable root has acknowledged it. A root that makes
// no progress for 10 s is logged, shown in Status, and left to catch up.
func (n *Node) Flush(ctx context.Context, options ...FlushOption) error {
	var chosen flushOptions
	for _, option := range options {
		option(&chosen)
	}
	if n.open.Err() != nil {
		return ErrClosed
	}
	for _, p := range n.allPublishers() {
		to, _, err := p.flush(ctx)
		if err == nil && chosen.stored {
			err = p.confirm(ctx, to)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// mark returns how far the publisher has come.
func (p *publisher) mark() (flush dissemination.Flush, err error) {
	p.sign()
	if !p.node.step(func() { flush = p.node.core.Router.StartFlush(p.typ) }) {
		return flush, ErrClosed
	}
	return flush, nil
}

func (p *publisher) flush(ctx context.Context) (flush dissemination.Flush, state dissemination.FlushState, err error) {
	n, typ := p.node, p.typ
	if flush, err = p.mark(); err == nil {
		err = p.takeLoss()
	}
	if err != nil {
		return flush, state, err
	}
	what := "the roots of " + typ + " to acknowledge"
	w := n.startWait(nil)
	defer w.end()
	w.set(what)
	var known []libp2p.ID
	err = n.await(ctx, func() bool {
		if state = n.core.Router.Flushed(flush); !state.Done || n.core.Overlay.Linking(typ) {
			return false
		}
		known, p.stalled = p.stalled, state.Stalled
		return true
	})
	if err != nil {
		return flush, state, fmt.Errorf("waiting for %s: %w", what, err)
	}
	for _, root := range state.Stalled {
		if !slices.Contains(known, root) {
			n.log.Warn("a root has stalled, and is left to catch up", "type", typ, "root", n.nameOf(root))
		}
	}
	if n.keeper.blocked.Load() {
		err = n.syncLog(ctx)
	}
	return flush, state, err
}

func (n *Node) nameOf(id libp2p.ID) string {
	if member := n.gate.Member(id); member != nil {
		return member.Name
	}
	return id.String()
}

func (n *Node) namesOf(ids []libp2p.ID) (names []string) {
	for _, id := range ids {
		names = append(names, n.nameOf(id))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// confirm is awaitStored for all that no earlier call has answered for.
func (p *publisher) confirm(ctx context.Context, to dissemination.Flush) error {
	n := p.node
	n.mu.Lock()
	from := p.confirmed
	n.mu.Unlock()
	answered, err := p.awaitStored(ctx, from, to)
	if answered {
		n.mu.Lock()
		defer n.mu.Unlock()
		p.confirmed = to
	}
	return err
}

// awaitStored waits until a relay has what was published between two marks, and
// the directory the last number. answered is set unless it may be worth waiting longer.
func (p *publisher) awaitStored(ctx context.Context, from, to dissemination.Flush) (answered bool, err error) {
	n, typ := p.node, p.typ
	w := n.startWait(nil)
	defer w.end()
	n.mu.Lock()
	what := "a relay to store the events of " + typ + n.relayHint(typ)
	n.mu.Unlock()
	w.set(what)
	tooLate := false
	err = n.await(ctx, func() bool {
		tooLate = n.core.Router.PastConfirming(from, to)
		return tooLate || n.core.Router.StoredByRelay(from, to)
	})
	if err != nil {
		return false, fmt.Errorf("waiting for %s: %w", what, err)
	}
	if tooLate {
		return true, fmt.Errorf("no relay confirmed some events of %s before their epoch was over; keep a relay running, and publish them again", typ)
	}

	what = "a bootstrap peer to put the last event of " + typ + " on record"
	w.set(what)
	var put *service.Put
	// In turn, so that this cannot overtake the record of the feed's end.
	err = p.inTurn(ctx, func(context.Context) error {
		if out := p.current.Load(); out != nil {
			put = p.record(out)
		}
		return nil
	})
	if put != nil {
		_, err = put.Wait(ctx)
	}
	if err != nil {
		return false, fmt.Errorf("waiting for %s: %w", what, err)
	}
	return true, nil
}

// relayHint says what to do if no relay answers. It runs under the lock.
func (n *Node) relayHint(typ string) string {
	for root := range n.view.RootsOfType(typ) {
		if root.Relay {
			return " (see that the relay runs, and that its disk and --retain-bytes have room)"
		}
	}
	return " (none runs: invite one with `hedgerow keyserver invite NAME --relay`, and start it with `hedgerow node`)"
}
