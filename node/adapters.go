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

type httpNode struct {
	*Node
	httpCalls
}

func newHTTPNode(n *Node) httpNode { return httpNode{n, httpCalls{n}} }

func (n httpNode) Examine(ctx context.Context, about api.Complaint) (report.Diagnosis, error) {
	return n.Doctor(ctx, Complaint(about))
}

func (n httpNode) OpenSession(secret string) (httpapi.TokenSession, error) {
	session, err := n.Login(secret)
	return httpSession{session, httpCalls{session}}, err
}

type httpSession struct {
	*Session
	httpCalls
}

// httpCalls translates the calls that both a Node and a Session have.
type httpCalls struct {
	To interface {
		Publisher(ctx context.Context, typ string, options ...FlushOption) (*Publisher, error)
		Subscribe(ctx context.Context, typ, filter string, options ...SubscribeOption) (*Subscription, error)
		DeadLetters(name string) iter.Seq2[DeadLetter, error]
	}
}

func (c httpCalls) ListDeadLetters(name string) iter.Seq2[httpapi.Delivery, error] {
	return func(yield func(httpapi.Delivery, error) bool) {
		for letter, err := range c.To.DeadLetters(name) {
			d := httpDelivery(letter.Event, letter.Gap)
			d.Envelope.ID, d.Envelope.Try, d.Envelope.Died, d.Envelope.Reason = letter.ID, letter.Tries, letter.Died, letter.Reason
			if !yield(d, err) {
				return
			}
		}
	}
}

func (c httpCalls) OpenPublisher(ctx context.Context, typ string, o httpapi.PublishOptions) (httpapi.Publisher, error) {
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
	p, err := c.To.Publisher(ctx, typ, flushOptions...)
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

func (p httpPublisher) PublishOnce(
	ctx context.Context, attrs map[string]any, payloads [][]byte, schema string, key httpapi.Key,
) (httpapi.Batch, error) {
	events := make([]Event, len(payloads))
	for i, payload := range payloads {
		events[i] = Event{Attrs: attrs, Payload: payload, Schema: schema}
	}
	options := append([]PublishOption{IdempotencyKey(key.Text), Part(key.After, key.More)}, p.Options...)
	result, err := p.Publisher.PublishBatch(ctx, events, options...)
	batch := httpapi.Batch{Count: result.Count(), Repeated: result.Repeated, Position: result.Position, Refused: map[int]*httpapi.Refusal{}}
	for index, bad := range result.Rejected {
		batch.Refused[index] = &httpapi.Refusal{Field: bad.Field, Err: bad.Err}
	}
	if _, onlyRefusals := errors.AsType[*EventError](err); onlyRefusals {
		err = nil
	}
	return batch, err
}

func (p httpPublisher) Schema(ctx context.Context) (string, error) { return p.Publisher.Schema(ctx) }

func (p httpPublisher) Flush(ctx context.Context) (roots int, stalled []string, err error) {
	result, err := p.Publisher.Flush(ctx)
	return result.Roots, result.Stalled, err
}

func (c httpCalls) OpenSubscription(
	ctx context.Context, typ, filter string, o httpapi.SubscribeOptions,
) (httpapi.Subscription, error) {
	options := []SubscribeOption{
		Since(o.Since), Until(o.Until), OnWait(o.OnWait), OnCaughtUp(o.OnCaughtUp), Acknowledged(o.Acknowledged),
		AckWait(o.AckWait), MaxDeliver(o.MaxDeliver), MaxUnacked(o.MaxUnacked),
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
	if o.Group != nil {
		options = append(options, Group(*o.Group))
	}
	if o.Latest != nil {
		options = append(options, Latest(*o.Latest))
	}
	for _, expr := range o.Publishers {
		options = append(options, Publishers(expr))
	}
	s, err := c.To.Subscribe(ctx, typ, filter, options...)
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
		return httpDelivery(Event{}, gap), nil
	}
	return httpDelivery(event, nil), err
}

// httpDelivery translates a gap or, if that is nil, an event.
func httpDelivery(event Event, gap *GapError) httpapi.Delivery {
	if gap != nil {
		return httpapi.Delivery{Envelope: gapEnvelope(gap), Ticket: gap.Ticket}
	}
	return httpapi.Delivery{
		Envelope: api.Envelope{
			Kind: api.KindEvent, Type: event.Type, Publisher: event.Publisher,
			Feed: event.Feed, Seq: event.Seq, Time: event.Time.UTC(), Late: event.Late, Try: event.Try,
		},
		Attrs: event.Attrs, Payload: event.Payload, Opaque: event.Opaque(), Ticket: event.Ticket,
	}
}

func gapEnvelope(gap *GapError) api.Envelope {
	return api.Envelope{
		Kind: api.KindGap, Type: gap.Type, Publisher: gap.Publisher, Feed: gap.Feed,
		First: gap.First, Last: gap.Last, From: gap.From.UTC(), Until: gap.Until.UTC(), Feeds: gap.Feeds,
		Possible: gap.Possible, Unlisted: gap.Unlisted, Open: gap.Open, Late: gap.Late, Try: gap.Try,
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
