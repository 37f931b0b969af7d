package httpapi

import (
	"context"
	"net/http"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// A Node is what the API needs of a node. Most of the methods are those of node.Node,
// which documents them. The last three stand for calls whose options and results are
// types of package node, and that package implements them by its exported API alone.
type Node interface {
	Status() report.Status
	Topology() report.Topology
	Metrics() http.Handler
	Health() (keysUntil time.Time, err error)
	Schema() string
	LatestSchema(ctx context.Context) string
	RetiredTypes() []string
	Forget(ctx context.Context, name string) error
	ListAudience(typ string) ([]report.AudienceMember, error)
	AddToAudience(ctx context.Context, typ, name, fingerprint string) (report.AudienceMember, error)
	RemoveFromAudience(ctx context.Context, typ, name string) error
	AllowedBy(ctx context.Context) ([]report.Allowance, error)

	Examine(ctx context.Context, about api.Complaint) (report.Diagnosis, error)
	OpenPublisher(ctx context.Context, typ string, options PublishOptions) (Publisher, error)
	OpenSubscription(ctx context.Context, typ, filter string, options SubscribeOptions) (Subscription, error)
}

// PublishOptions apply to all the events of one request.
type PublishOptions struct {
	Readers       []string
	Audience      bool
	RequireStored bool
}

// A Publisher is a node.Publisher.
type Publisher interface {
	// Publish returns a *Refusal if the fault lies with the event.
	Publish(ctx context.Context, attrs map[string]any, payload []byte, schema string) error
	Schema(ctx context.Context) (string, error)
	Flush(ctx context.Context) (roots int, stalled []string, err error)
}

// A Refusal is a node.EventError.
type Refusal struct {
	Field string
	Err   error
}

func (r *Refusal) Error() string { return r.Err.Error() }
func (r *Refusal) Unwrap() error { return r.Err }

// SubscribeOptions are those of node.Subscribe.
type SubscribeOptions struct {
	Ordered    bool
	Since      time.Time
	All        bool
	Until      time.Time
	Publishers []string
	// Durable is the durable name, or nil.
	Durable      *string
	Acknowledged uint64
	OnWait       func(what string)
	OnCaughtUp   func()
}

// A Subscription is a node.Subscription.
type Subscription interface {
	// Receive is Next. In place of ErrFinished it gives an envelope of KindEnd.
	Receive(ctx context.Context) (Delivery, error)
	Acknowledge(ticket uint64) error
	AwaitsAcknowledgement() bool
	StartTicket() (ticket uint64, continues bool)
	SetIdle(idle bool) bool
	NarrowedTo() string
	ReadableFrom() time.Time
	CaughtUp() <-chan struct{}
	Status() report.SubscriptionStatus
	Close() error
}

// A Delivery is an event, a gap or the end.
type Delivery struct {
	// Envelope lacks only the event's content.
	Envelope api.Envelope
	Attrs    map[string]any
	Payload  []byte
	// Opaque is set if the attributes travelled apart from the payload.
	Opaque bool
	Ticket uint64
}
