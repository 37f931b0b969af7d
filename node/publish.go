package node

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// Publish seals an event and queues it for the subscribers that may read it.
// It blocks while they are behind; call Flush to know that it has gone out. The
// caller may reuse the event's memory once it returns.
//
// An event that does not fit the schema gives an *EventError. So does one
// outside the member's grants, and that error is also ErrDenied. While the
// node's log cannot be written, as on a full disk, every event is refused.
func (n *Node) Publish(ctx context.Context, typ string, event Event, options ...PublishOption) error {
	var readAs *schema.Type
	var values schema.Values
	var attributes []byte
	read := func(space *credentials.Space) (err error) {
		readAs = space.Type
		values, attributes, err = event.read(readAs)
		return err
	}
	if err := n.underSchema(ctx, typ, read); err != nil {
		return err
	}
	p, err := n.publisher(typ)
	if err != nil {
		return err
	}
	if n.keeper.blocked.Load() {
		if err := n.syncLog(ctx); err != nil {
			return err
		}
	}
	for {
		out, err := p.currentFeed(ctx)
		if err != nil {
			return err
		}
		// The schema may have grown while the event waited.
		if out.space.Type != readAs {
			if err := read(out.space); err != nil {
				return err
			}
		}
		if !out.allows(values) {
			if p.refreshGrants(ctx, out) {
				continue
			}
			return &EventError{Err: deniedf("the event is outside this member's grant: %s", strings.Join(out.Feed().Grants, " or "))}
		}
		// Curve work happens here, outside every lock, so callers share it out.
		prepared, lists := out.Prepare(values), n.audiences.lists.Load()
		if err := p.wrap(ctx, out, prepared, options); err != nil {
			return err
		}
		if sealed, err := p.seal(ctx, out, lists, prepared, attributes, event.Payload); sealed || err != nil {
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
	if _, err := n.membership.Load().space(typ); err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.open.Err() != nil {
		return nil, ErrClosed
	}
	if err := n.Err(); err != nil {
		return nil, err
	}
	if n.publishers[typ] == nil {
		n.publishers[typ] = newPublisher(n, typ)
	}
	return n.publishers[typ], nil
}

func (n *Node) allPublishers() []*publisher {
	n.mu.Lock()
	defer n.mu.Unlock()
	return sortedValues(n.publishers)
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
	_, _, err := p.flush(flushing)
	// The next feed may call this one closed only if the log can prove it.
	if last.noted.Load() && p.node.syncLog(flushing) == nil {
		err = errors.Join(err, p.node.keeper.End(last.Feed(), p.node.env.Clock.Now()))
	}
	recording, cancel := context.WithDeadline(p.node.running, time.Now().Add(closeRecordTimeout))
	defer cancel()
	if _, err := put.Wait(recording); err != nil {
		p.node.log.Warn("cannot put the feed's end on record", "type", p.typ, "error", err)
	}
	return err
}
