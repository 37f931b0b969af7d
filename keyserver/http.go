package keyserver

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
)

func (s *Server) serveHTTP(dir, addr string) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", s.handleHealth)
	mux.HandleFunc("GET /v1/status", s.handleStatus)
	mux.HandleFunc("GET /metrics", s.metrics().ServeHTTP)
	mux.HandleFunc("GET /v1/schema", func(w http.ResponseWriter, _ *http.Request) {
		endpoint.WriteJSON(w, http.StatusOK, api.SchemaOf(s.policy.Load().schema))
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		endpoint.WriteError(w, http.StatusNotFound,
			errors.New("this is a key server, which carries no events and has no such route; use a node's folder"))
	})

	server, err := endpoint.Serve(dir, addr, endpoint.Info{Peer: s.host.ID().String(), Addrs: s.Addrs()}, mux)
	if errors.Is(err, endpoint.ErrAddress) {
		return invalidError{err}
	} else if err != nil {
		return err
	}
	s.closers = append(s.closers, server.Close)
	return nil
}

func (s *Server) handleHealth(w http.ResponseWriter, _ *http.Request) {
	_, err := s.state.readSettings()
	if err = cmp.Or(s.Err(), err); err != nil {
		// This route needs no token, so it does not say where the state is.
		s.logFailure(err)
		endpoint.WriteError(w, http.StatusServiceUnavailable, errors.New("the key server cannot read its state; see its log"))
		return
	}
	if err := s.unfit(); err != nil {
		endpoint.WriteError(w, http.StatusServiceUnavailable, err)
		return
	}
	endpoint.WriteJSON(w, http.StatusOK, map[string]string{"status": "ok"})
}

func (s *Server) handleStatus(w http.ResponseWriter, _ *http.Request) {
	replica, replicas := s.replication()
	endpoint.WriteJSON(w, http.StatusOK, api.Status{
		Replica:    replica,
		Replicas:   replicas,
		Role:       "keyserver",
		Name:       serverName,
		Peer:       s.host.ID().String(),
		Network:    s.state.settings.Network.String(),
		Addrs:      s.Addrs(),
		Epoch:      s.calendar.Slot(s.now()),
		Generation: s.policy.Load().Rotations.Generation(),
		Drops:      s.drops.Snapshot(),
		Members:    s.joined(),
	})
}
