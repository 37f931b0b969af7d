package node

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
)

const (
	httpHeartbeat = 15 * time.Second
	// envelopeBacklog lets a burst share writes. A client that falls further
	// behind holds up its own subscription.
	envelopeBacklog = 16
)

func (s *httpServer) subscribe(w http.ResponseWriter, r *http.Request) {
	t, ok := s.accept(w, r, "filter")
	if !ok {
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	envelopes := make(chan api.Envelope, envelopeBacklog)
	ended := make(chan error, 1)
	var follower sync.WaitGroup
	defer follower.Wait()
	defer cancel()
	follower.Go(func() {
		err := s.follow(ctx, t.Name, r.URL.Query().Get("filter"), envelopes)
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		ended <- forClient(err)
	})
	stream := envelopeStream{w: w, sse: strings.Contains(r.Header.Get("Accept"), "text/event-stream")}
	stream.copy(envelopes, ended)
}

// follow turns a subscription into envelopes, and returns why it ended.
func (s *httpServer) follow(ctx context.Context, typ, filter string, envelopes chan<- api.Envelope) error {
	send := func(e api.Envelope) {
		select {
		case envelopes <- e:
		case <-ctx.Done():
		}
	}
	sub, err := s.node.Subscribe(ctx, typ, filter, OnWait(func(what string) {
		send(api.Envelope{Kind: api.KindHeartbeat, Waiting: what})
	}))
	if err != nil {
		return err
	}
	defer sub.Close()
	send(api.Envelope{Kind: api.KindReady, Type: typ, NarrowedTo: sub.NarrowedTo()})
	for event, err := range sub.Events(ctx) {
		if gap, ok := errors.AsType[*GapError](err); ok {
			send(api.Envelope{Kind: api.KindGap, Type: gap.Type, Publisher: gap.Publisher, Feed: gap.Feed, First: gap.First, Last: gap.Last})
			continue
		}
		if err != nil {
			return err
		}
		envelope, err := envelopeOf(event)
		if err != nil {
			return err
		}
		send(envelope)
	}
	return ErrClosed
}

func envelopeOf(event Event) (envelope api.Envelope, err error) {
	envelope = api.Envelope{
		Kind: api.KindEvent, Type: event.Type, Publisher: event.Publisher,
		Feed: event.Feed, Seq: event.Seq, Time: event.Time.UTC(),
	}
	if !event.opaque {
		envelope.Data = event.Payload
		return envelope, nil
	}
	envelope.DataBase64 = append([]byte{}, event.Payload...) // Not nil, which would be left out.
	envelope.Attrs, err = api.Marshal(event.Attrs)
	return envelope, err
}

// An envelopeStream writes JSON Lines or server-sent events. It sends its
// header with the first envelope, so that a refusal can still be a status.
type envelopeStream struct {
	w       http.ResponseWriter
	sse     bool
	started bool
	line    []byte
}

// copy writes envelopes until they end or the client has gone.
func (s *envelopeStream) copy(envelopes <-chan api.Envelope, ended <-chan error) {
	idle := time.NewTimer(httpHeartbeat)
	defer idle.Stop()
	var waiting string
	for {
		var next api.Envelope
		select {
		case next = <-envelopes:
			waiting = next.Waiting
		case <-idle.C:
			next = api.Envelope{Kind: api.KindHeartbeat, Waiting: waiting}
		case err := <-ended:
			s.finish(envelopes, err)
			return
		}
		if s.write(next, len(envelopes) == 0) != nil {
			return
		}
		idle.Reset(httpHeartbeat)
	}
}

func (s *envelopeStream) finish(backlog <-chan api.Envelope, err error) {
	for len(backlog) > 0 {
		if s.write(<-backlog, false) != nil {
			return
		}
	}
	if !s.started {
		endpoint.WriteError(s.w, httpStatusOf(err), err)
		return
	}
	_ = s.write(api.Envelope{Kind: api.KindError, Error: err.Error(), Code: envelopeCode(err)}, true)
}

func (s *envelopeStream) write(e api.Envelope, flush bool) (err error) {
	contentType, prefix, suffix := "application/x-ndjson", "", "\n"
	if s.sse {
		contentType, prefix, suffix = "text/event-stream", "data: ", "\n\n"
	}
	if !s.started {
		s.started = true
		s.w.Header().Set("Content-Type", contentType)
		s.w.Header().Set("Cache-Control", "no-store")
	}
	if s.line, err = e.AppendJSON(append(s.line[:0], prefix...)); err != nil {
		return err
	}
	s.line = append(s.line, suffix...)
	if _, err := s.w.Write(s.line); err != nil || !flush {
		return err
	}
	return http.NewResponseController(s.w).Flush()
}
