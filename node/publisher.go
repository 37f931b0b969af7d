package node

import (
	"context"
	"sync/atomic"

	"github.com/hedgerow-p2p/hedgerow/node/internal/publish"
)

// A Publisher publishes one type for one of several callers that share a node, such as
// the clients of a server. Its Flush waits for no other type, and reports no trouble with
// events from before the Publisher was made. It needs no closing.
type Publisher struct {
	session *Session
	typ     string
	source  *publish.Publisher
	options flushOptions
	caller  *publish.Caller
	used    atomic.Bool
}

// Publisher returns once the node is a publisher of a type: it has its keys, and has
// reached the type's subscribers. Node.Publish would do that for its first event. The
// options apply to each Flush of the Publisher.
//
// A member that may publish none of the type gets ErrDenied.
func (n *Node) Publisher(ctx context.Context, typ string, options ...FlushOption) (*Publisher, error) {
	return n.asMember().Publisher(ctx, typ, options...)
}

// Publisher is Node.Publisher. An event outside the token's grants gives an *EventError that is also ErrDenied.
func (s *Session) Publisher(ctx context.Context, typ string, options ...FlushOption) (_ *Publisher, err error) {
	if err := s.token.MayPublish(typ); err != nil {
		return nil, err
	}
	n := s.node
	if err := n.underSchema(ctx, typ, checkPublishable); err != nil {
		return nil, err
	}
	p := &Publisher{session: s, typ: typ, options: chooseFlushOptions(options)}
	if p.source, err = n.publishers.Of(typ); err != nil {
		return nil, err
	}
	if _, err := p.source.Feed(ctx); err != nil {
		return nil, err
	}
	if p.caller, err = p.source.NewCaller(p.options.stored); err != nil {
		return nil, err
	}
	return p, nil
}

// Publish is Node.Publish for the Publisher's type.
func (p *Publisher) Publish(ctx context.Context, event Event, options ...PublishOption) error {
	err := p.publication(options).publish(ctx, event)
	if err == nil {
		p.used.Store(true)
	}
	return err
}

// PublishBatch is Node.PublishBatch for the Publisher's type.
func (p *Publisher) PublishBatch(ctx context.Context, events []Event, options ...PublishOption) (BatchResult, error) {
	result, err := p.publication(options).publishBatch(ctx, events)
	if result.Published+result.Repeated > 0 {
		p.used.Store(true)
	}
	return result, err
}

func (p *Publisher) publication(options []PublishOption) publication {
	return publication{p.session, p.typ, choosePublishOptions(options), p.caller}
}

// Schema returns the TOML of the schema under which an event would be published now.
// After a change it waits for the new keys, as Publish would.
func (p *Publisher) Schema(ctx context.Context) (string, error) {
	f, err := p.source.Feed(ctx)
	if err != nil {
		return "", err
	}
	return f.Schema, nil
}

// A FlushResult says whom a flush has reached.
type FlushResult struct {
	// Roots counts the roots that have acknowledged the events. Each passes them on to
	// the subscribers in its tree.
	Roots int
	// Stalled names the roots that were not waited for, and are left to catch up.
	Stalled []string
}

// Flush is Node.Flush for the Publisher's type. RequireStored asks for nothing while
// the Publisher has published no event. With an error, the
// result says how far the flush had come.
func (p *Publisher) Flush(ctx context.Context) (FlushResult, error) {
	flushed, err := p.source.Flush(ctx, p.caller, p.options.stored && p.used.Load())
	return FlushResult{Roots: flushed.Roots, Stalled: p.session.node.driver.NamesOf(flushed.Stalled)}, err
}
