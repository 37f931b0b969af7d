package httpapi

import (
	"context"
	"iter"
	"net/http"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// A Node is what the API needs of a node. Most of the methods are those of node.Node,
// which documents them. The others stand for calls whose options and results are
// types of package node, and that package implements them by its exported API alone.
type Node interface {
	Session
	Topology() report.Topology
	LocalTopology() report.Topology
	Metrics() http.Handler
	Health() (keysUntil time.Time, err error)
	Schema() string
	LatestSchema(ctx context.Context) string
	RetiredTypes() []string
	ListAudience(typ string) ([]report.AudienceMember, error)
	AddToAudience(ctx context.Context, typ, name, fingerprint string) (report.AudienceMember, error)
	RemoveFromAudience(ctx context.Context, typ, name string) error
	AllowedBy(ctx context.Context) ([]report.Allowance, error)
	AddToken(ctx context.Context, wanted report.Token) (secret string, err error)
	Tokens() []report.Token
	RemoveToken(name string) error

	Examine(ctx context.Context, about api.Complaint) (report.Diagnosis, error)
	OpenSession(secret string) (TokenSession, error)
}

// A Session is what both a node.Node and a node.Session can do.
type Session interface {
	Status() report.Status
	Forget(ctx context.Context, name string) error
	RetryDeadLetters(name string, ids ...uint64) (int, error)
	DiscardDeadLetters(name string, ids ...uint64) (int, error)

	ListDeadLetters(name string) iter.Seq2[Delivery, error]
	OpenPublisher(ctx context.Context, typ string, options PublishOptions) (Publisher, error)
	OpenSubscription(ctx context.Context, typ, filter string, options SubscribeOptions) (Subscription, error)
}

// A TokenSession is a node.Session.
type TokenSession interface {
	Session
	Token() report.Token
	Done() <-chan struct{}
	Err() error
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
	// PublishOnce is PublishBatch with an idempotency key. Refusals are in the Batch, and are no error.
	PublishOnce(ctx context.Context, attrs map[string]any, payloads [][]byte, schema string, key Key) (Batch, error)
	Schema(ctx context.Context) (string, error)
	Flush(ctx context.Context) (roots int, stalled []string, err error)
}

// A Key has the arguments of node.IdempotencyKey and node.Part.
type Key struct {
	Text, After string
	More        bool
}

// A Batch is a node.BatchResult.
type Batch struct {
	Count, Repeated int
	Refused         map[int]*Refusal
	Position        string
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
	// Durable and Group are names, and Latest is an attribute. Each is nil unless it is asked for.
	Durable, Group, Latest *string
	AckWait                time.Duration
	MaxDeliver, MaxUnacked int
	Acknowledged           uint64
	OnWait                 func(what string)
	OnCaughtUp             func()
}

// A Subscription is a node.Subscription.
type Subscription interface {
	// Receive is Next. In place of ErrFinished it gives an envelope of KindEnd.
	Receive(ctx context.Context) (Delivery, error)
	Acknowledge(ticket uint64) error
	Nak(ticket uint64) error
	Park(ticket uint64) error
	Waiting() string
	StartTicket() (ticket uint64, continues bool)
	SetIdle(idle bool) bool
	NarrowedTo() string
	ReadableFrom() time.Time
	CaughtUp() <-chan struct{}
	Status() report.SubscriptionStatus
	Close() error
	Leave() error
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
