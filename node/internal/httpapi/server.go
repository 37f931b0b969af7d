// Package httpapi serves a node's HTTP API. It has no
// more access to the node than any Go program: see [Node].
package httpapi

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/page"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
)

const (
	// maxClients bounds the requests that publish, subscribe or hold a lease.
	maxClients = 4096
	// farewell is how long a closing node waits for clients to hear of it.
	farewell = time.Second
)

// Config says what to serve, and where.
type Config struct {
	Node Node
	// Dir is the node's folder, in which clients find the address and the token.
	Dir   string
	Reach endpoint.Reach
	Clock clock.Clock
	Log   *slog.Logger
}

// A Server is the HTTP API of one node.
type Server struct {
	node     Node
	clock    clock.Clock
	log      *slog.Logger
	schemas  schemaCache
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

// Serve listens, and answers requests until Close.
func Serve(cfg Config) (*Server, error) {
	n := cfg.Node
	s := &Server{node: n, clock: cfg.Clock, log: cfg.Log, drained: make(chan struct{})}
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
	mux.HandleFunc("GET /v1/schema", s.schema)
	mux.HandleFunc("GET /debug/topology", func(w http.ResponseWriter, r *http.Request) {
		n.Topology().ServeHTTP(w, r)
	})
	mux.HandleFunc("GET /v1/openapi.yaml", api.ServeOpenAPI)
	page.Register(mux)
	mux.HandleFunc("GET /healthz", s.health)

	status := n.Status()
	var err error
	s.endpoint, err = endpoint.Serve(endpoint.Config{
		Dir: cfg.Dir, Reach: cfg.Reach, KeepPorts: true, Log: cfg.Log,
		Info: endpoint.Info{Peer: status.Peer, Addrs: status.Addrs}, Handler: mux,
	})
	if err != nil {
		s.dismiss(err)
		return nil, err
	}
	return s, nil
}

// Routes returns the patterns that are served.
func (s *Server) Routes() []string { return s.routes.Patterns() }

// Drain waits until no client is left, and from then on turns new ones away.
func (s *Server) Drain(ctx context.Context) error {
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

// Close tells the clients that the node has stopped, and stops listening.
func (s *Server) Close() {
	s.dismiss(errkind.ErrClosed)
	ctx, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	_ = s.Drain(ctx) // A client that does not read is cut off below.
	if err := s.endpoint.Close(); err != nil {
		s.log.Warn("closing the HTTP API", "error", err)
	}
}

// asClient counts a request among those that Drain waits for.
func (s *Server) asClient(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := s.enter(); err != nil {
			endpoint.WriteError(w, http.StatusServiceUnavailable, err)
			return
		}
		defer s.leave()
		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		defer context.AfterFunc(s.closing, func() { cancel(errkind.ErrClosed) })()
		serve(w, r.WithContext(ctx))
	}
}

func (s *Server) enter() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.draining && s.clients == 0, s.closing.Err() != nil:
		return api.ErrStopped
	case s.clients == maxClients:
		return fmt.Errorf("the node has %d clients, which is the limit", maxClients)
	}
	s.clients++
	return nil
}

func (s *Server) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients--
	if s.draining && s.clients == 0 {
		close(s.drained)
	}
}

// holdLease keeps its request open and sends nothing. That makes Drain wait for a client that
// has no other request under way at the moment.
func holdLease(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain")
	if http.NewResponseController(w).Flush() == nil {
		<-r.Context().Done()
	}
}
