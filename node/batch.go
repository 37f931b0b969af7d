package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/idempotency"
	"github.com/hedgerow-p2p/hedgerow/node/internal/publish"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// Events with an idempotency key go to disk in writes that end when they reach either limit.
const (
	maxWriteEvents = 1024
	maxWriteBytes  = 1 << 20
)

// A BatchResult says what became of a batch's events. If the call stopped short, it accounts for the first so many.
type BatchResult struct {
	// Published counts those that this call has published, and Repeated those that an earlier one with the same
	// IdempotencyKey had.
	Published, Repeated int
	// Rejected has the error of each event that was refused, by its index in the batch.
	Rejected map[int]*EventError
	// Position is what to give to Part with the events that follow these. It is set only with an IdempotencyKey.
	Position string
}

// Count returns how many of the batch's events the result accounts for.
func (r *BatchResult) Count() int { return r.Published + r.Repeated + len(r.Rejected) }

func (r *BatchResult) reject(err *EventError) {
	if r.Rejected == nil {
		r.Rejected = map[int]*EventError{}
	}
	r.Rejected[r.Count()] = err
}

// err returns the error of the first event that was rejected, or nil.
func (r *BatchResult) err() error {
	for index := range r.Count() {
		if bad := r.Rejected[index]; bad != nil {
			return fmt.Errorf("%d of %d events were rejected, the first at index %d: %w", len(r.Rejected), r.Count(), index, bad)
		}
	}
	return nil
}

// PublishBatch publishes events in order, as Publish would. Good events are published whatever is wrong with the others,
// and the error is then an *EventError, that of the first. Any other error has stopped the batch.
func (n *Node) PublishBatch(ctx context.Context, typ string, events []Event, options ...PublishOption) (BatchResult, error) {
	return publication{n.asMember(), typ, choosePublishOptions(options), nil}.publishBatch(ctx, events)
}

func (p publication) publishBatch(ctx context.Context, events []Event) (result BatchResult, err error) {
	if p.options.key != nil {
		err = p.publishOnce(ctx, events, &result)
		return result, cmp.Or(err, result.err())
	}
	for _, event := range events {
		err := p.publish(ctx, event)
		if bad, rejected := errors.AsType[*EventError](err); rejected {
			result.reject(bad)
		} else if err != nil {
			return result, err
		} else {
			result.Published++
		}
	}
	return result, result.err()
}

// publishOnce publishes those events that no earlier call with the same idempotency key has.
func (p publication) publishOnce(ctx context.Context, events []Event, result *BatchResult) error {
	if err := input.CheckIdempotencyKey(*p.options.key); err != nil {
		return errkind.Invalidf("%w", err)
	}
	part, err := p.partOf(events)
	if err != nil {
		return err
	}
	if err := p.node.underSchema(ctx, p.typ, checkPublishable); err != nil {
		return err
	}
	source, err := p.node.publishers.Of(p.typ)
	if err != nil {
		return err
	}
	attempt, err := p.node.keys.Begin(ctx, idempotency.Key{Scope: p.token.Scope(), Type: p.typ, Text: *p.options.key}, part)
	if err != nil {
		return err
	}
	defer attempt.Close()
	for err == nil && result.Count() < len(events) {
		err = p.publishSome(ctx, source, attempt, events, result)
	}
	if err == nil || errors.Is(err, ErrSchemaChanged) {
		err = cmp.Or(attempt.Finish(result.Count()), err)
	}
	if result.Repeated > 0 {
		source.Owe(cmp.Or(p.caller, &source.Node), attempt.Spans())
	}
	result.Position = part.After(result.Count()).String()
	return err
}

// partOf identifies each event by its content, and by who may read it.
func (p publication) partOf(events []Event) (part idempotency.Part, err error) {
	if part.Start, err = idempotency.ParsePosition(p.options.after); err != nil {
		return part, err
	}
	part.More, part.Schema = p.options.more, p.node.Schema()
	readers := wire.AppendJoined([]byte(strconv.FormatBool(p.options.Audience != nil)), p.options.Readers...)
	for _, event := range events {
		attrs, _ := json.Marshal(event.Attrs) // An event with attributes that cannot be encoded is rejected below.
		part.Ends = append(part.Ends, part.End().Next(readers, attrs, event.Payload))
	}
	return part, nil
}

// publishSome deals with as many of the remaining events as go in one write, and adds them to the result. It adds none if
// the feed has changed on the way.
func (p publication) publishSome(
	ctx context.Context, source *publish.Publisher, attempt *idempotency.Attempt, events []Event, result *BatchResult,
) error {
	f, err := p.feed(ctx, source)
	if err != nil {
		return err
	}
	var contents []publish.Event
	var indexes []int
	rejected := map[int]*EventError{}
	end := result.Count()
	for size := 0; end < len(events) && len(contents) < maxWriteEvents && size < maxWriteBytes; end++ {
		if attempt.WasPublished(end) {
			continue
		}
		content, err := p.checkUnder(ctx, source, f, events[end])
		if bad, isBad := errors.AsType[*EventError](err); isBad {
			rejected[end] = bad
		} else if err != nil {
			return ignoreFeedChange(err)
		} else {
			contents, indexes = append(contents, content), append(indexes, end)
			size += len(content.Attributes) + len(content.Payload)
		}
	}
	if len(contents) > 0 {
		announce := func(span store.Span, outcome func(context.Context) (uint64, error)) error {
			return attempt.Announce(indexes, span, outcome)
		}
		if sealed, err := source.SealLogged(ctx, f, contents, p.options.Options, announce); !sealed || err != nil {
			return err
		}
		err = attempt.Published()
	}
	for index := result.Count(); index < end; index++ {
		switch {
		case rejected[index] != nil:
			result.reject(rejected[index])
		case len(indexes) > 0 && indexes[0] == index:
			result.Published, indexes = result.Published+1, indexes[1:]
		default:
			result.Repeated++
		}
	}
	return err
}

// checkUnder returns what to seal of an event in a feed. Before it rejects the event, it asks whether the schema has changed.
func (p publication) checkUnder(ctx context.Context, source *publish.Publisher, f *publish.Feed, event Event) (publish.Event, error) {
	r := reading{event: event}
	err := p.check(ctx, source, f, &r)
	if r.as != f.Space.Type && event.Schema == "" {
		_ = p.node.underSchema(ctx, p.typ, r.read) // The feed decides.
		if next, _ := source.Feed(ctx); next != nil && next != f {
			return r.content, errFeedChanged
		}
	}
	return r.content, err
}
