// Package httpapi serves a node's HTTP API. It has no
// more access to the node than any Go program: see [Node].
package httpapi

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/page"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
)

// farewell is how long a closing node waits for clients to hear of it.
const farewell = time.Second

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
	// routes are for the owner, and tokenRoutes for the holders of tokens.
	routes, tokenRoutes endpoint.Mux
	// closing ends with the node, and every client's request with it.
	closing context.Context
	dismiss context.CancelCauseFunc
	streams streams
	clients *clients
}

// Serve listens, and answers requests until Close.
func Serve(cfg Config) (*Server, error) {
	n := cfg.Node
	s := &Server{node: n, clock: cfg.Clock, log: cfg.Log, clients: newClients()}
	s.closing, s.dismiss = context.WithCancelCause(context.Background())

	s.addRoutes()

	status := n.Status()
	var err error
	s.endpoint, err = endpoint.Serve(endpoint.Config{
		Dir: cfg.Dir, Reach: cfg.Reach, KeepPorts: true, Log: cfg.Log,
		Info: endpoint.Info{Peer: status.Peer, Addrs: status.Addrs}, Handler: &s.routes, Login: s.login, Refuse: page.Refuse,
	})
	if err != nil {
		s.dismiss(err)
		return nil, err
	}
	return s, nil
}

func (s *Server) addRoutes() {
	// A token opens these routes alone.
	for pattern, serve := range map[string]http.HandlerFunc{
		"POST /v1/publish/{type}":                s.asClient(s.publish),
		"GET /v1/subscribe/{type}":               s.asClient(s.subscribe),
		"POST /v1/durable/{name}/ack/{ticket}":   s.acknowledge,
		"POST /v1/durable/{name}/nak/{ticket}":   s.nak,
		"POST /v1/durable/{name}/park/{ticket}":  s.park,
		"POST /v1/durable/{name}/leave/{worker}": s.leaveGroup,
		"GET /v1/durable/{name}/dead":            s.asClient(s.listDead),
		"DELETE /v1/durable/{name}/dead":         s.asClient(s.discardDead),
		"POST /v1/durable/{name}/retry":          s.asClient(s.retryDead),
		"DELETE /v1/durable/{name}":              s.asClient(s.forget),
		"GET /v1/status":                         s.status,
		"GET /v1/schema":                         s.schema,
		"GET /v1/openapi.yaml":                   api.ServeOpenAPI,
		"GET /metrics":                           s.metrics(s.node.Metrics()),
		"GET /healthz":                           s.health,
	} {
		s.routes.HandleFunc(pattern, serve)
		s.tokenRoutes.HandleFunc(pattern, serve)
	}

	mux := &s.routes
	mux.HandleFunc("GET /v1/lease", s.asClient(holdLease))
	mux.HandleFunc("GET /v1/audience/{type}", s.asClient(s.listAudience))
	mux.HandleFunc("PUT /v1/audience/{type}/{name}", s.asClient(s.addToAudience))
	mux.HandleFunc("DELETE /v1/audience/{type}/{name}", s.asClient(s.removeFromAudience))
	mux.HandleFunc("GET /v1/tokens", s.listTokens)
	mux.HandleFunc("POST /v1/tokens", s.asClient(s.addToken))
	mux.HandleFunc("DELETE /v1/tokens/{name}", s.removeToken)
	mux.HandleFunc("GET /v1/doctor", s.asClient(s.doctor))
	mux.HandleFunc("GET /debug/topology", s.topology)
	page.Register(mux)

	for _, pattern := range mux.Patterns() {
		if !slices.Contains(s.tokenRoutes.Patterns(), pattern) {
			s.tokenRoutes.HandleFunc(pattern, refuseToken)
		}
	}
}

// Routes returns the patterns that are served.
func (s *Server) Routes() []string { return s.routes.Patterns() }

// Drain waits until no client is left, and from then on turns new ones away.
func (s *Server) Drain(ctx context.Context) error {
	select {
	case <-s.clients.drain():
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
		token := s.callerOf(r).name()
		err := context.Cause(s.closing)
		if err == nil {
			err = s.clients.enter(token)
		}
		if err != nil {
			answerEmpty(w, err)
			return
		}
		defer s.clients.leave(token)
		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		defer context.AfterFunc(s.closing, func() { cancel(errkind.ErrClosed) })()
		serve(w, r.WithContext(ctx))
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
