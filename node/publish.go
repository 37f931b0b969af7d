package node

import (
	"context"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/node/internal/audience"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/publish"
)

// Publish seals an event and queues it for the subscribers that may read it.
// It blocks while the node's disk is behind, or while the log there might drop
// what a slow root still needs. Call Flush to know that the event has gone out.
// The caller may reuse the event's memory once it returns.
//
// An event that does not fit the schema gives an *EventError. So does one
// outside the member's grants, and that error is also ErrDenied. While the
// node's log cannot be written, as on a full disk, every event is refused.
func (n *Node) Publish(ctx context.Context, typ string, event Event, options ...PublishOption) error {
	var readAs *schema.Type
	content := publish.Event{Payload: event.Payload}
	read := func(t *schema.Type) (err error) {
		if err := checkPublishable(t); err != nil {
			return err
		}
		readAs = t
		content.Values, content.Attributes, err = event.read(t)
		return err
	}
	early := read
	if event.Schema != "" {
		// Only the feed can tell a bad event from one that was made for another schema.
		early = func(*schema.Type) error { return nil }
	}
	if err := n.underSchema(ctx, typ, early); err != nil {
		return err
	}
	p, err := n.publishers.Of(typ)
	if err != nil {
		return err
	}
	if n.driver.LogBlocked() {
		if err := n.driver.SyncLog(ctx); err != nil {
			return err
		}
	}
	// The event starts again if its feed gives way to another before it is sealed.
	for chosen := choosePublishOptions(options); ; {
		f, err := p.Feed(ctx)
		if err != nil {
			return err
		}
		if event.Schema != "" && event.Schema != f.Schema {
			return ErrSchemaChanged
		}
		// The schema may have changed while the event waited.
		if f.Space.Type != readAs {
			if err := read(f.Space.Type); err != nil {
				return err
			}
		}
		if !f.Allows(content.Values) {
			if p.RefreshGrants(ctx, f) {
				continue
			}
			grants := strings.Join(f.Grants(), " or ")
			return &EventError{Err: errkind.Deniedf("the event is outside this member's grant: %s", grants)}
		}
		if sealed, err := p.Seal(ctx, f, content, chosen); sealed || err != nil {
			return err
		}
	}
}

// A PublishOption limits who can read one event. With several, a reader must
// pass them all.
type PublishOption func(*publishOptions)

type publishOptions publish.Options

func choosePublishOptions(options []PublishOption) publish.Options {
	if len(options) == 0 {
		return publish.Options{} // This saves most events an allocation.
	}
	var chosen publishOptions
	for _, option := range options {
		option(&chosen)
	}
	return publish.Options(chosen)
}

// Readers lets only those subscribers read an event whose identity attributes
// meet a requirement, such as `role = "doctor" or clearance = "secret"`. Keys
// enforce it, and can express =, != and in; Publish gives ErrInvalid for the
// rest. Other subscribers skip the event, and those who forward it see the
// requirement.
//
// The first event under each requirement in an epoch takes about 50 ms longer.
func Readers(expr string) PublishOption {
	return func(o *publishOptions) { o.Readers = append(o.Readers, expr) }
}

// Audience seals an event to the members that AddToAudience has pinned for its
// type. Nobody else can read it, not even the key server, and they too need a
// grant. If there are none, or all have been revoked, Publish gives ErrInvalid.
func Audience() PublishOption {
	return func(o *publishOptions) { o.Audience = (*audience.Lists).ToPublish }
}

// Flush returns once all that was published before the call is in the node's
// log on disk, and every reachable root has acknowledged it. A root that makes
// no progress for 10 s is logged, shown in Status, and left to catch up.
func (n *Node) Flush(ctx context.Context, options ...FlushOption) error {
	if n.tasks.Open().Err() != nil {
		return ErrClosed
	}
	chosen := chooseFlushOptions(options)
	for _, p := range n.publishers.All() {
		if _, err := p.Flush(ctx, &p.Node, chosen.stored); err != nil {
			return err
		}
	}
	return nil
}

// A FlushOption adjusts what a flush waits for.
type FlushOption func(*flushOptions)

type flushOptions struct{ stored bool }

func chooseFlushOptions(options []FlushOption) (chosen flushOptions) {
	for _, option := range options {
		option(&chosen)
	}
	return chosen
}

// RequireStored has Flush also wait until a relay has the events on its disk,
// and the directory knows how far they go. Subscribers can then get them for
// the type's retention, even if this node never returns. It covers
// all that was published since the last such Flush that succeeded, except events that
// an earlier one reported as past confirming. Goroutines that each need their own
// answer should each use a [Publisher].
//
// Without a relay it waits until ctx ends, so give that a deadline.
func RequireStored() FlushOption {
	return func(o *flushOptions) { o.stored = true }
}
