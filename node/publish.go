package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
)

// Publish seals an event and queues it for the subscribers that may read it.
// It blocks while they are behind; call Flush to know that it has gone out. The
// caller may reuse the event's memory once it returns.
//
// An event that does not fit the schema gives an *EventError. So does one
// outside the member's grants, and that error is also ErrDenied.
func (n *Node) Publish(ctx context.Context, typ string, event Event) error {
	p, err := n.publisher(typ)
	if err != nil {
		return err
	}
	values, attributes, err := event.read(p.space.Type)
	if err != nil {
		return err
	}
	for {
		out, err := p.currentFeed(ctx)
		if err != nil {
			return err
		}
		if !out.allows(values) {
			if p.refreshGrants(ctx, out) {
				continue
			}
			return &EventError{Err: deniedf("the event is outside this member's grant: %s", strings.Join(out.Feed().Grants, " or "))}
		}
		// Curve work happens here, outside every lock, so callers share it out.
		if sealed, err := p.seal(ctx, out, out.Prepare(values), attributes, event.Payload); sealed || err != nil {
			return err
		}
	}
}

func (out *outFeed) allows(values schema.Values) bool {
	return slices.ContainsFunc(out.grants, func(grant *filter.Expr) bool { return grant.Matches(values) })
}

// advertise makes the node a publisher of a type, without an event.
func (n *Node) advertise(ctx context.Context, typ string) error {
	p, err := n.publisher(typ)
	if err == nil {
		_, err = p.currentFeed(ctx)
	}
	return err
}

func (n *Node) publisher(typ string) (*publisher, error) {
	space, err := n.membership.Load().space(typ)
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.open.Err() != nil {
		return nil, ErrClosed
	}
	if n.publishers[typ] == nil {
		n.publishers[typ] = newPublisher(n, space)
	}
	return n.publishers[typ], nil
}

func (n *Node) allPublishers() []*publisher {
	n.mu.Lock()
	defer n.mu.Unlock()
	return sortedValues(n.publishers)
}

// Flush returns once every reachable root has acknowledged all that was
// published before the call. With no subscribers it returns at once.
func (n *Node) Flush(ctx context.Context) error {
	if n.open.Err() != nil {
		return ErrClosed
	}
	for _, p := range n.allPublishers() {
		if _, err := p.flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

// flush is Flush for one type. It returns how many roots acknowledged.
func (n *Node) flush(ctx context.Context, typ string) (roots int, err error) {
	p, err := n.publisher(typ)
	if err != nil {
		return 0, err
	}
	return p.flush(ctx)
}

func (p *publisher) flush(ctx context.Context) (roots int, err error) {
	n, typ := p.node, p.space.Type.Name
	p.sign()
	if err := p.takeLoss(); err != nil {
		return 0, err
	}
	var flush dissemination.Flush
	if !n.step(func() { flush = n.core.Router.StartFlush(typ) }) {
		return 0, ErrClosed
	}
	what := "the roots of " + typ + " to acknowledge"
	w := n.startWait(nil)
	defer w.end()
	w.set(what)
	err = n.await(ctx, func() bool {
		state := n.core.Router.Flushed(flush)
		roots = state.Roots
		return state.Done && !n.core.Overlay.Linking(typ)
	})
	if err != nil {
		return roots, fmt.Errorf("waiting for %s: %w", what, err)
	}
	return roots, nil
}

func (n *Node) closeFeeds() error {
	flushing, cancel := context.WithTimeout(n.running, closeFlushTimeout)
	defer cancel()
	var errs []error
	for _, p := range n.allPublishers() {
		errs = append(errs, p.close(flushing))
	}
	return errors.Join(errs...)
}

// close ends the feed for good. Its record tells those who missed any of it.
func (p *publisher) close(flushing context.Context) error {
	// Waiting for the turn lets a change of feed that is under way finish.
	p.turn <- struct{}{}
	defer func() { <-p.turn }()
	last := p.switchTo(nil)
	if last == nil {
		return nil
	}
	put := p.record(last)
	_, err := p.flush(flushing)
	recording, cancel := context.WithDeadline(p.node.running, time.Now().Add(closeRecordTimeout))
	defer cancel()
	if _, err := put.Wait(recording); err != nil {
		p.node.log.Warn("cannot put the feed's end on record", "type", p.space.Type.Name, "error", err)
	}
	return err
}
