package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/internal/page"
)

const (
	// maxHTTPClients bounds the requests that publish, subscribe or hold a lease.
	maxHTTPClients = 4096
	// httpFarewell is how long a closing node waits for clients to hear of it.
	httpFarewell = time.Second
)

// httpServer is a node's API for programs on the same machine.
type httpServer struct {
	node     *Node
	endpoint *endpoint.Server
	routes   endpoint.Mux
	// closing ends with the node, and every client's request with it.
	closing context.Context
	dismiss context.CancelCauseFunc
	streams streams

	mu       sync.Mutex
	clients  int
	draining bool
	// drained is closed once draining has left no client. None is let in after.
	drained chan struct{}
}

func (n *Node) serveHTTP(addr string) (*httpServer, error) {
	s := &httpServer{node: n, drained: make(chan struct{})}
	s.closing, s.dismiss = context.WithCancelCause(context.Background())

	mux := &s.routes
	mux.HandleFunc("POST /v1/publish/{type}", s.asClient(s.publish))
	mux.HandleFunc("GET /v1/subscribe/{type}", s.asClient(s.subscribe))
	mux.HandleFunc("POST /v1/durable/{name}/ack/{ticket}", s.acknowledge)
	mux.HandleFunc("DELETE /v1/durable/{name}", s.asClient(s.forget))
	mux.HandleFunc("GET /v1/lease", s.asClient(holdLease))
	mux.HandleFunc("GET /v1/audience/{type}", s.asClient(s.listAudience))
	mux.HandleFunc("PUT /v1/audience/{type}/{name}", s.asClient(s.addToAudience))
	mux.HandleFunc("DELETE /v1/audience/{type}/{name}", s.asClient(s.removeFromAudience))
	mux.HandleFunc("GET /v1/status", s.status)
	mux.HandleFunc("GET /v1/doctor", s.asClient(s.doctor))
	mux.HandleFunc("GET /metrics", n.Metrics().ServeHTTP)
	mux.HandleFunc("GET /v1/schema", func(w http.ResponseWriter, r *http.Request) {
		n.checkSchema(r.Context())
		endpoint.WriteJSON(w, http.StatusOK, api.SchemaOf(n.parsedSchema()))
	})
	mux.HandleFunc("GET /debug/topology", func(w http.ResponseWriter, r *http.Request) {
		n.Topology().ServeHTTP(w, r)
	})
	mux.HandleFunc("GET /v1/openapi.yaml", api.ServeOpenAPI)
	page.Register(mux)
	mux.HandleFunc("GET /healthz", s.health)

	status := n.Status()
	var err error
	s.endpoint, err = endpoint.Serve(n.dir, addr, endpoint.Info{Peer: status.Peer, Addrs: status.Addrs}, mux)
	if err != nil {
		s.dismiss(err)
		return nil, err
	}
	return s, nil
}

// Drain waits until no client of the HTTP API is left, and from then on turns
// new ones away. A program that runs a node for its own sake calls it before
// Close, so as not to cut off others who came to share the node.
func (n *Node) Drain(ctx context.Context) error {
	if n.http == nil {
		return nil
	}
	return n.http.drain(ctx)
}

func (s *httpServer) drain(ctx context.Context) error {
	s.mu.Lock()
	if !s.draining && s.clients == 0 {
		close(s.drained)
	}
	s.draining = true
	s.mu.Unlock()

	select {
	case <-s.drained:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *httpServer) close() {
	s.dismiss(ErrClosed)
	ctx, cancel := context.WithTimeout(context.Background(), httpFarewell)
	defer cancel()
	_ = s.drain(ctx) // A client that does not read is cut off below.
	if err := s.endpoint.Close(); err != nil {
		s.node.log.Warn("closing the HTTP API", "error", err)
	}
}

// asClient counts a request among those that Drain waits for.
func (s *httpServer) asClient(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := s.enter(); err != nil {
			endpoint.WriteError(w, http.StatusServiceUnavailable, err)
			return
		}
		defer s.leave()
		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		defer context.AfterFunc(s.closing, func() { cancel(ErrClosed) })()
		serve(w, r.WithContext(ctx))
	}
}

func (s *httpServer) enter() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.draining && s.clients == 0, s.closing.Err() != nil:
		return api.ErrStopped
	case s.clients == maxHTTPClients:
		return fmt.Errorf("the node has %d clients, which is the limit", maxHTTPClients)
	}
	s.clients++
	return nil
}

func (s *httpServer) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients--
	if s.draining && s.clients == 0 {
		close(s.drained)
	}
}

// holdLease does nothing but count as a client.
func holdLease(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain")
	if http.NewResponseController(w).Flush() == nil {
		<-r.Context().Done()
	}
}

func (s *httpServer) health(w http.ResponseWriter, _ *http.Request) {
	if err := s.node.healthy(); err != nil {
		endpoint.WriteError(w, http.StatusServiceUnavailable, err)
		return
	}
	endpoint.WriteJSON(w, http.StatusOK, map[string]string{"status": "ok", "keys_until": s.node.keysUntil().UTC().Format(time.RFC3339)})
}

// accept returns the event type that a request names. It refuses the request
// if there is none, or if a parameter would go unheeded: a misspelt "filter"
// must not subscribe to everything.
func (s *httpServer) accept(w http.ResponseWriter, r *http.Request, parameters ...string) (*schema.Type, bool) {
	typ := r.PathValue("type")
	if err := s.node.checkType(r.Context(), typ); err != nil {
		endpoint.WriteError(w, http.StatusNotFound, err)
		return nil, false
	}
	if err := checkQuery(r.URL.RawQuery, parameters); err != nil {
		endpoint.WriteError(w, http.StatusBadRequest, err)
		return nil, false
	}
	return s.node.space(typ).Type, true
}

func checkQuery(raw string, known []string) error {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return fmt.Errorf("the query is not URL-encoded: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch {
		case name == "token":
		case !slices.Contains(known, name):
			return fmt.Errorf("unknown parameter %.40q; %s", name, input.Suggest(name, known))
		case len(query[name]) > 1 && name != "readers" && name != "publishers":
			return fmt.Errorf("parameter %q is given more than once", name)
		}
	}
	return nil
}

// switchParameter reads true or false. Left out it is false, and bare it is true.
func switchParameter(query url.Values, name string) (bool, error) {
	on, err := strconv.ParseBool(cmp.Or(query.Get(name), strconv.FormatBool(query.Has(name))))
	if err != nil {
		return false, fmt.Errorf("%s is true or false, not %.40q", name, query.Get(name))
	}
	return on, nil
}

// forClient says what has closed, which a client cannot know from a call it made.
func forClient(err error) error {
	if errors.Is(err, ErrClosed) {
		return api.ErrStopped
	}
	return err
}

// envelopeCode says whose fault an error is.
func envelopeCode(err error) string {
	switch {
	case errors.Is(err, ErrDenied):
		return api.CodeDenied
	case errors.Is(err, ErrInvalid):
		return api.CodeInvalid
	case errors.Is(err, ErrInUse):
		return api.CodeInUse
	}
	return api.CodeClosed
}

func httpStatusOf(err error) int { return api.StatusOf(envelopeCode(err)) }
