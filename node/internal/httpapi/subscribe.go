package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
)

// defaultMaxUnacked keeps one worker from taking a whole backlog, since the node cannot see how far it has read.
const defaultMaxUnacked = 64

var (
	workerParameters    = []string{"group", "ack_wait", "max_deliver", "max_unacked"}
	subscribeParameters = append(
		[]string{"filter", "since", "until", "durable", "latest", "ordered", "ack", "keep_open", "publishers"}, workerParameters...)
)

var errWhoAcknowledges = errors.New("durable needs ack=true or ack=false. With ack=true the cursor passes only what you " +
	"acknowledge by POST /v1/durable/NAME/ack/ACK, so nothing is lost. With ack=false it passes " +
	"whatever is written to the connection, so a client that stops early loses what it had not read")

// A subscribeRequest is what a client asked for.
type subscribeRequest struct {
	caller      caller
	typ, filter string
	options     SubscribeOptions
	// acks is set if the client says itself what it is done with.
	acks bool
	// worker is set if it is one of a group, or a durable name's only one.
	worker bool
	// keepOpen is set if the response is to outlast the end envelope.
	keepOpen bool
	// sse is set for server-sent events, whose client may reconnect and resume.
	sse bool
	// resuming says that it has reconnected. lastID is the last id that it got,
	// or 0 if that is none of ours.
	resuming bool
	lastID   position
	// key is the same for two requests if one may resume the other's stream.
	key string
}

func readSubscribeRequest(c caller, typ string, r *http.Request, now time.Time) (subscribeRequest, error) {
	query := r.URL.Query()
	request := subscribeRequest{
		caller: c, typ: typ, filter: query.Get("filter"), sse: strings.Contains(r.Header.Get("Accept"), "text/event-stream"),
		worker: slices.ContainsFunc(workerParameters, query.Has),
	}
	if id := r.Header.Get("Last-Event-ID"); request.sse && id != "" {
		request.resuming = !request.worker // What a worker had when it was cut off has gone to others.
		request.lastID = parsePosition(id)
	}
	selection := maps.Clone(query)
	selection.Del("token")
	selection.Del("since")
	request.key = c.identity() + " " + typ + "?" + selection.Encode()
	return request, request.readOptions(query, now)
}

func (request *subscribeRequest) readOptions(query url.Values, now time.Time) (err error) {
	options := &request.options
	if options.Ordered, err = switchParameter(query, "ordered"); err != nil {
		return err
	}
	if request.acks, err = switchParameter(query, "ack"); err != nil {
		return err
	}
	options.Publishers = query["publishers"]
	for name, into := range map[string]**string{"durable": &options.Durable, "group": &options.Group, "latest": &options.Latest} {
		if query.Has(name) {
			*into = new(query.Get(name))
		}
	}
	switch {
	case request.worker:
		if err := request.readWorker(query); err != nil {
			return err
		}
	case query.Has("durable") && !query.Has("ack"):
		return cmp.Or(input.CheckDurableName(query.Get("durable")), errWhoAcknowledges)
	case request.acks && !query.Has("durable"):
		return errors.New("ack moves a durable cursor, so it needs durable=NAME")
	}
	if request.acks && request.resuming {
		options.Acknowledged = request.lastID.number()
	}
	return request.readTimes(query, now)
}

func (request *subscribeRequest) readWorker(query url.Values) (err error) {
	options := &request.options
	switch {
	case options.Group == nil && options.Durable == nil:
		return errors.New("ack_wait, max_deliver and max_unacked are for a worker, so they need group=NAME")
	case query.Has("ack") && !request.acks:
		return errors.New("a worker acknowledges each event, so leave out ack=false")
	}
	request.acks, options.MaxUnacked = true, defaultMaxUnacked
	if query.Has("ack_wait") {
		if options.AckWait, err = input.ParseDuration(query.Get("ack_wait")); err != nil || options.AckWait <= 0 {
			return fmt.Errorf("ack_wait is a positive duration such as 30s, not %.40q", query.Get("ack_wait"))
		}
	}
	for name, into := range map[string]*int{"max_deliver": &options.MaxDeliver, "max_unacked": &options.MaxUnacked} {
		if query.Has(name) {
			if *into, err = strconv.Atoi(query.Get(name)); err != nil || *into < 1 {
				return fmt.Errorf("%s is a number from 1 up, not %.40q", name, query.Get(name))
			}
		}
	}
	return nil
}

// name returns the request's durable name or group as the node's owner would give it.
func (request *subscribeRequest) name() string {
	return request.caller.qualify(*cmp.Or(request.options.Group, request.options.Durable))
}

// resumable reports whether the stream is kept for a while after a cut.
func (request *subscribeRequest) resumable() bool { return request.sse && !request.worker }

func (request *subscribeRequest) readTimes(query url.Values, now time.Time) (err error) {
	options := &request.options
	// The + of a time zone becomes a space unless it is encoded.
	text := func(name string) string { return strings.ReplaceAll(query.Get(name), " ", "+") }
	// A browser reconnects with the same URL, but has had those events already. Latest values are sent again, though, and
	// must be those that it asked for.
	pastIsSent := request.resuming && options.Latest == nil
	if query.Has("since") && !pastIsSent {
		if options.Since, options.All, err = api.ParseSince(text("since"), now); err != nil {
			return fmt.Errorf("since: %w", err)
		}
	}
	if request.keepOpen, err = switchParameter(query, "keep_open"); err != nil {
		return err
	}
	if !query.Has("until") {
		if request.keepOpen {
			return errors.New("keep_open holds a stream open after its end, so it needs until")
		}
		return nil
	}
	if options.Until, err = api.ParseUntil(text("until"), now); err != nil {
		return fmt.Errorf("until: %w", err)
	}
	// A stream that cannot be resumed goes on from the present, where an end in the past would be refused.
	if pastIsSent && options.Durable == nil && options.Until.Before(now) {
		options.Until = now
	}
	return nil
}

func (s *Server) subscribe(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodHead {
		// The body of an answer to HEAD is thrown away, so a durable cursor would pass events unseen.
		w.Header().Set("Allow", http.MethodGet)
		w.WriteHeader(http.StatusMethodNotAllowed)
		return
	}
	t, ok := s.accept(w, r, subscribeParameters...)
	if !ok {
		return
	}
	request, err := readSubscribeRequest(s.callerOf(r), t.Name, r, s.clock.Now())
	if err != nil {
		endpoint.WriteError(w, http.StatusBadRequest, err)
		return
	}
	if request.lastID.mark() == endMark && !request.options.Until.IsZero() {
		// An EventSource reconnects whenever a response ends, until it is given this status.
		s.streams.conclude(request)
		w.WriteHeader(http.StatusNoContent)
		return
	}
	client := newStreamClient(w, request)
	st := s.streams.resume(client)
	if st == nil {
		st = s.streams.start(client)
	}
	defer s.streams.release(st, client)
	client.copy(r.Context(), st)
}
