package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
)

const httpHeartbeat = 15 * time.Second

// A subscribeRequest is what a client asked for.
type subscribeRequest struct {
	typ, filter string
	options     []SubscribeOption
	// acks is set if the client says itself what it is done with.
	acks bool
}

func readSubscribeRequest(typ string, query url.Values) (subscribeRequest, error) {
	request := subscribeRequest{typ: typ, filter: query.Get("filter")}
	var ordered bool
	for name, value := range map[string]*bool{"ordered": &ordered, "ack": &request.acks} {
		var err error
		// A bare "?ordered" means true.
		if *value, err = strconv.ParseBool(cmp.Or(query.Get(name), strconv.FormatBool(query.Has(name)))); err != nil {
			return request, fmt.Errorf("%s is true or false, not %.40q", name, query.Get(name))
		}
	}
	if ordered {
		request.options = append(request.options, Ordered())
	}
	for _, expr := range query["publishers"] {
		request.options = append(request.options, Publishers(expr))
	}
	if query.Has("since") {
		// The + of a time zone becomes a space unless it is encoded.
		since, err := api.ParseSince(strings.ReplaceAll(query.Get("since"), " ", "+"), clock.Now())
		if err != nil {
			return request, fmt.Errorf("since: %w", err)
		}
		request.options = append(request.options, Since(since))
	}
	if query.Has("durable") {
		request.options = append(request.options, Durable(query.Get("durable")))
	} else if request.acks {
		return request, errors.New("ack moves a durable cursor, so it needs durable=NAME")
	}
	return request, nil
}

func (s *httpServer) subscribe(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodHead {
		// Its body is thrown away, so it would move a durable cursor past unseen events.
		w.Header().Set("Allow", http.MethodGet)
		w.WriteHeader(http.StatusMethodNotAllowed)
		return
	}
	t, ok := s.accept(w, r, "filter", "since", "durable", "ordered", "ack", "publishers")
	if !ok {
		return
	}
	request, err := readSubscribeRequest(t.Name, r.URL.Query())
	if err != nil {
		endpoint.WriteError(w, http.StatusBadRequest, err)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	queue := newBacklog()
	ended := make(chan error, 1)
	var follower sync.WaitGroup
	defer follower.Wait()
	defer cancel()
	follower.Go(func() {
		err := s.follow(ctx, request, queue)
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		ended <- forClient(err)
	})
	stream := envelopeStream{w: w, sse: strings.Contains(r.Header.Get("Accept"), "text/event-stream")}
	stream.copy(queue, ended)
}

// follow turns a subscription into envelopes, and returns why it ended.
func (s *httpServer) follow(ctx context.Context, request subscribeRequest, queue backlog) error {
	send := func(p parcel) { queue.add(ctx, p) }
	sub, err := s.node.Subscribe(ctx, request.typ, request.filter, append(request.options, OnWait(func(what string) {
		send(parcel{Envelope: api.Envelope{Kind: api.KindHeartbeat, Waiting: what}})
	}))...)
	if err != nil {
		return err
	}
	defer sub.Close()
	send(parcel{Envelope: api.Envelope{Kind: api.KindReady, Type: request.typ, NarrowedTo: sub.NarrowedTo()}})
	for {
		d, err := sub.next(ctx)
		if err != nil {
			return err
		}
		var p parcel
		if d.gap != nil {
			p.Envelope = d.gap.envelope()
		} else if p.Envelope, err = envelopeOf(d.event); err != nil {
			return err
		}
		switch {
		case request.acks:
			p.Ack = d.ticket
			sub.cursor.ask(d.ticket)
		case sub.cursor != nil:
			p.flushed = func() {
				// A write can succeed although the client is known to have gone.
				if ctx.Err() == nil {
					sub.cursor.finish(0, d.ticket)
				}
			}
		}
		send(p)
	}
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
func (s *envelopeStream) copy(queue backlog, ended <-chan error) {
	idle := time.NewTimer(httpHeartbeat)
	defer idle.Stop()
	var waiting string
	var flushed func()
	for ready := false; ; {
		var next parcel
		select {
		case next = <-queue.parcels:
			if ready = ready || next.Kind == api.KindReady; ready {
				waiting = ""
			} else {
				waiting = next.Waiting
			}
		case <-idle.C:
			next.Envelope = api.Envelope{Kind: api.KindHeartbeat, Waiting: waiting}
		case err := <-ended:
			s.finish(queue.parcels, err)
			return
		}
		flush := len(queue.parcels) == 0
		if s.write(next.Envelope, flush) != nil {
			return
		}
		queue.written(next)
		if next.flushed != nil {
			flushed = next.flushed
		}
		if flush && flushed != nil {
			flushed()
			flushed = nil
		}
		idle.Reset(httpHeartbeat)
	}
}

func (s *envelopeStream) finish(parcels <-chan parcel, err error) {
	for len(parcels) > 0 {
		if s.write((<-parcels).Envelope, false) != nil {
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
	if _, err = s.w.Write(s.line); cap(s.line) > backlogBytes {
		s.line = nil
	}
	if err != nil || !flush {
		return err
	}
	return http.NewResponseController(s.w).Flush()
}
