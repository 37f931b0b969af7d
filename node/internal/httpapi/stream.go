package httpapi

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync/atomic"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

// A stream turns one subscription into lines for an HTTP client. A stream of
// server-sent events outlasts a connection, so that the client can resume it.
type stream struct {
	request subscribeRequest
	backlog *backlog
	stop    context.CancelCauseFunc
	// ended is closed once the subscription is, and err says why.
	ended chan struct{}
	err   error

	// ready is nil until the subscription is.
	ready atomic.Pointer[readyStream]
	// awaited is what keeps it from being ready, if that is known.
	awaited atomic.Pointer[string]
}

type readyStream struct {
	// envelope is the ready envelope, with which each connection starts.
	envelope     []byte
	subscription Subscription
}

// run fills the backlog until the subscription or ctx ends.
func (st *stream) run(ctx context.Context, n Node) {
	defer close(st.ended)
	err := st.follow(ctx, n)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	st.err = forClient(err)
}

func (st *stream) follow(ctx context.Context, n Node) error {
	options := st.request.options
	options.OnWait = st.sayAwaited
	sub, err := n.OpenSubscription(ctx, st.request.typ, st.request.filter, options)
	if err != nil {
		return err
	}
	defer sub.Close()
	id, err := st.begin(ctx, sub)
	for err == nil {
		id, err = st.pass(ctx, sub, id)
	}
	return err
}

func (st *stream) sayAwaited(what string) {
	st.awaited.Store(&what)
	st.backlog.offer(lineOf(0, api.Envelope{Kind: api.KindHeartbeat, Waiting: what}))
}

// begin announces that the subscription is ready, and returns the id that
// comes before those of its events.
func (st *stream) begin(ctx context.Context, sub Subscription) (id uint64, err error) {
	// A durable stream's ids are its tickets. Those of any other also count from a random
	// number, so that an id of one stream is never taken for a place in another, and stay
	// below 2^53, up to which JavaScript's numbers are exact.
	id, continues := sub.StartTicket()
	if id == 0 {
		id = 1 + rand.Uint64N(1<<52)
	}
	ready := lineOf(id, api.Envelope{Kind: api.KindReady, Type: st.request.typ, NarrowedTo: sub.NarrowedTo()})
	st.ready.Store(&readyStream{envelope: ready.text, subscription: sub})
	if !st.request.resuming || continues {
		return id, st.backlog.add(ctx, ready)
	}
	// The new id comes only with the gap. A client that is cut off before that
	// comes back with the old one, and is told again.
	if err := st.backlog.add(ctx, line{text: ready.text}); err != nil {
		return 0, err
	}
	return id, st.backlog.add(ctx, lineOf(id, api.Envelope{Kind: api.KindGap, Type: st.request.typ, Possible: true}))
}

// pass moves one event or gap to the backlog, and returns its id.
func (st *stream) pass(ctx context.Context, sub Subscription, previousID uint64) (id uint64, err error) {
	d, err := sub.Receive(ctx)
	if err != nil {
		return 0, err
	}
	envelope, err := envelopeOf(d)
	if err != nil {
		return 0, err
	}
	id = cmp.Or(d.Ticket, previousID+1)
	if st.request.acks {
		envelope.Ack = d.Ticket
	}
	text, err := envelope.AppendJSON(nil)
	if err != nil {
		return 0, err
	}
	return id, st.backlog.add(ctx, line{id, text})
}

// lineOf is for an envelope without data, which always encodes.
func lineOf(id uint64, envelope api.Envelope) line {
	text, _ := envelope.AppendJSON(nil)
	return line{id, text}
}

// durable returns the subscription if that is durable and ready, and otherwise nil.
func (st *stream) durable() Subscription {
	if ready := st.ready.Load(); ready != nil && st.request.options.Durable != nil {
		return ready.subscription
	}
	return nil
}

// written tells the stream that all lines up to an id are on the socket. Unless the
// client sends acknowledgements, that counts as one.
func (st *stream) written(id uint64) {
	if sub := st.durable(); sub != nil && !st.request.acks {
		_ = sub.Acknowledge(id) // This fails for the id of a line that is no event or gap.
	}
}

// heartbeat returns what to send after a silence.
func (st *stream) heartbeat() line {
	envelope := api.Envelope{Kind: api.KindHeartbeat}
	awaited, sub := st.awaited.Load(), st.durable()
	switch {
	case st.ready.Load() == nil && awaited != nil:
		envelope.Waiting = *awaited
	case sub != nil && sub.AwaitsAcknowledgement():
		envelope.Waiting = api.WaitingForAck
	}
	return lineOf(0, envelope)
}
