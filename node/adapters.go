package node

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node/internal/doctor"
	"github.com/hedgerow-p2p/hedgerow/node/internal/httpapi"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// The HTTP API and the doctor cannot import this package, since it starts them. These
// adapters translate its options, events and errors for them. They use only what is
// exported, as a test checks, so any program can do what those two do.

type httpNode struct{ *Node }

func (n httpNode) Examine(ctx context.Context, about api.Complaint) (report.Diagnosis, error) {
	return n.Doctor(ctx, Complaint(about))
}

func (n httpNode) OpenPublisher(ctx context.Context, typ string, o httpapi.PublishOptions) (httpapi.Publisher, error) {
	var flushOptions []FlushOption
	if o.RequireStored {
		flushOptions = append(flushOptions, RequireStored())
	}
	var options []PublishOption
	for _, expr := range o.Readers {
		options = append(options, Readers(expr))
	}
	if o.Audience {
		options = append(options, Audience())
	}
	p, err := n.Publisher(ctx, typ, flushOptions...)
	if err != nil {
		return nil, err
	}
	return httpPublisher{Publisher: p, Options: options}, nil
}

type httpPublisher struct {
	Publisher *Publisher
	Options   []PublishOption
}

func (p httpPublisher) Publish(ctx context.Context, attrs map[string]any, payload []byte, schema string) error {
	err := p.Publisher.Publish(ctx, Event{Attrs: attrs, Payload: payload, Schema: schema}, p.Options...)
	if bad, refused := errors.AsType[*EventError](err); refused {
		return &httpapi.Refusal{Field: bad.Field, Err: bad.Err}
	}
	return err
}

func (p httpPublisher) Schema(ctx context.Context) (string, error) { return p.Publisher.Schema(ctx) }

func (p httpPublisher) Flush(ctx context.Context) (roots int, stalled []string, err error) {
	result, err := p.Publisher.Flush(ctx)
	return result.Roots, result.Stalled, err
}

func (n httpNode) OpenSubscription(
	ctx context.Context, typ, filter string, o httpapi.SubscribeOptions,
) (httpapi.Subscription, error) {
	options := []SubscribeOption{
		Since(o.Since), Until(o.Until), OnWait(o.OnWait), OnCaughtUp(o.OnCaughtUp), Acknowledged(o.Acknowledged),
	}
	if o.All {
		options = append(options, SinceAll())
	}
	if o.Ordered {
		options = append(options, Ordered())
	}
	if o.Durable != nil {
		options = append(options, Durable(*o.Durable))
	}
	for _, expr := range o.Publishers {
		options = append(options, Publishers(expr))
	}
	s, err := n.Subscribe(ctx, typ, filter, options...)
	if err != nil {
		return nil, err
	}
	return httpSubscription{s}, nil
}

type httpSubscription struct{ *Subscription }

func (s httpSubscription) Receive(ctx context.Context) (httpapi.Delivery, error) {
	event, err := s.Next(ctx)
	if errors.Is(err, ErrFinished) {
		return httpapi.Delivery{Envelope: api.Envelope{Kind: api.KindEnd}}, nil
	}
	if gap, isGap := errors.AsType[*GapError](err); isGap {
		return httpapi.Delivery{Envelope: gapEnvelope(gap), Ticket: gap.Ticket}, nil
	}
	return httpapi.Delivery{
		Envelope: api.Envelope{
			Kind: api.KindEvent, Type: event.Type, Publisher: event.Publisher,
			Feed: event.Feed, Seq: event.Seq, Time: event.Time.UTC(), Late: event.Late,
		},
		Attrs: event.Attrs, Payload: event.Payload, Opaque: event.Opaque(), Ticket: event.Ticket,
	}, err
}

func gapEnvelope(gap *GapError) api.Envelope {
	return api.Envelope{
		Kind: api.KindGap, Type: gap.Type, Publisher: gap.Publisher, Feed: gap.Feed,
		First: gap.First, Last: gap.Last, From: gap.From.UTC(), Until: gap.Until.UTC(), Feeds: gap.Feeds,
		Possible: gap.Possible, Unlisted: gap.Unlisted, Open: gap.Open, Late: gap.Late,
	}
}

type doctorNode struct{ *Node }

func (n doctorNode) Try(ctx context.Context, typ, filter string, since time.Time) (doctor.Trial, error) {
	s, err := n.Subscribe(ctx, typ, filter, Since(since), Unlisted(), OnWait(func(string) {}))
	if err != nil {
		return nil, err
	}
	return doctorTrial{s}, nil
}

type doctorTrial struct{ *Subscription }

func (t doctorTrial) Attributes(ctx context.Context) iter.Seq[map[string]any] {
	return func(yield func(map[string]any) bool) {
		for event, err := range t.Events(ctx) {
			if err == nil && !yield(event.Attrs) {
				return
			}
		}
	}
}
