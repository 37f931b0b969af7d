package node

import (
	"context"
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
	envelope []byte
	// cursor is nil unless the subscription is durable.
	cursor *cursor
}

// run fills the backlog until the subscription or ctx ends.
func (st *stream) run(ctx context.Context, n *Node) {
	defer close(st.ended)
	err := st.follow(ctx, n)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	st.err = forClient(err)
}

func (st *stream) follow(ctx context.Context, n *Node) error {
	sub, err := n.Subscribe(ctx, st.request.typ, st.request.filter, append(st.request.options, OnWait(st.sayAwaited))...)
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
func (st *stream) begin(ctx context.Context, sub *Subscription) (id uint64, err error) {
	id = newTicketBase()
	if sub.cursor != nil {
		id = sub.cursor.base
	}
	ready := lineOf(id, api.Envelope{Kind: api.KindReady, Type: st.request.typ, NarrowedTo: sub.NarrowedTo()})
	st.ready.Store(&readyStream{envelope: ready.text, cursor: sub.cursor})
	if !st.request.resuming || sub.cursor != nil && sub.cursor.continued {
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
func (st *stream) pass(ctx context.Context, sub *Subscription, previousID uint64) (id uint64, err error) {
	d, err := sub.next(ctx)
	if err != nil {
		return 0, err
	}
	envelope, err := envelopeOf(d)
	if err != nil {
		return 0, err
	}
	id = previousID + 1
	if sub.cursor != nil {
		id = d.ticket
	}
	if st.request.acks {
		envelope.Ack = d.ticket
		sub.cursor.ask(d.ticket)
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

// cursor returns nil unless the subscription is ready and durable.
func (st *stream) cursor() *cursor {
	if ready := st.ready.Load(); ready != nil {
		return ready.cursor
	}
	return nil
}

// written tells the stream that all lines up to an id are on the socket.
func (st *stream) written(id uint64) {
	if c := st.cursor(); c != nil && !st.request.acks {
		c.finish(0, id)
	}
}

// heartbeat returns what to send after a silence.
func (st *stream) heartbeat() line {
	envelope := api.Envelope{Kind: api.KindHeartbeat}
	awaited, c := st.awaited.Load(), st.cursor()
	switch {
	case st.ready.Load() == nil && awaited != nil:
		envelope.Waiting = *awaited
	case c != nil && c.full():
		envelope.Waiting = api.WaitingForAck
	}
	return lineOf(0, envelope)
}
