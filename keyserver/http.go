package keyserver

import (
	"errors"
	"net/http"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

func (c Config) reach() endpoint.Reach {
	return endpoint.Reach{Addr: c.HTTP, TLSCert: c.TLSCert, TLSKey: c.TLSKey, BehindProxy: c.BehindProxy}
}

func (c Config) checkHTTP() error {
	if c.HTTP == "" {
		return nil
	}
	if err := c.reach().Check(); err != nil {
		return fault.Invalid(err)
	}
	return nil
}

// serveHTTP serves the status API. Each route is one of the server's public calls.
func (s *instance) serveHTTP(reach endpoint.Reach) error {
	server, err := endpoint.Serve(endpoint.Config{
		Dir: s.folder.Dir, Reach: reach, KeepPorts: true, Log: s.log,
		Info: endpoint.Info{Peer: s.host.ID().String(), Addrs: p2p.Addrs(s.host)}, Handler: routes(s),
	})
	if err != nil {
		return err
	}
	s.tasks.onClose(server.Close)
	return nil
}

func routes(s *instance) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := s.health(); err != nil {
			endpoint.WriteError(w, http.StatusServiceUnavailable, err)
			return
		}
		endpoint.WriteJSON(w, http.StatusOK, map[string]string{"status": "ok"})
	})
	mux.HandleFunc("GET /v1/status", func(w http.ResponseWriter, _ *http.Request) {
		endpoint.WriteJSON(w, http.StatusOK, s.status())
	})
	mux.HandleFunc("GET /v1/schema", func(w http.ResponseWriter, _ *http.Request) {
		types, err := schema.Parse(s.cache.Policy().Schema)
		if err != nil {
			endpoint.WriteError(w, http.StatusInternalServerError, err)
			return
		}
		endpoint.WriteJSON(w, http.StatusOK, api.SchemaOf(types))
	})
	mux.HandleFunc("GET /metrics", s.metrics.ServeHTTP)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		endpoint.WriteError(w, http.StatusNotFound,
			errors.New("this is a key server, which carries no events and has no such route; use a node's folder"))
	})
	return mux
}
