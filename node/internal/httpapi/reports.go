package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
)

// refreshTimeout bounds the wait for the key server in a status that asks to be refreshed.
const refreshTimeout = 2 * time.Second

// status asks the key server who allows the member only if told to, since pages poll it.
func (s *Server) status(w http.ResponseWriter, r *http.Request) {
	refresh, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("refresh"), "false"))
	if err != nil {
		endpoint.WriteError(w, http.StatusBadRequest, errors.New("refresh is true or false"))
		return
	}
	c := s.callerOf(r)
	if refresh && c.token == nil {
		ctx, cancel := context.WithTimeout(r.Context(), refreshTimeout)
		defer cancel()
		_, _ = s.node.AllowedBy(ctx) // The status says how old the last answer is.
	}
	endpoint.WriteJSON(w, http.StatusOK, c.Status())
}

func (s *Server) topology(w http.ResponseWriter, r *http.Request) {
	switch local, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("local"), "false")); {
	case err != nil:
		endpoint.WriteError(w, http.StatusBadRequest, errors.New("local is true or false"))
	case local:
		s.node.LocalTopology().ServeHTTP(w, r)
	default:
		s.node.Topology().ServeHTTP(w, r)
	}
}

func (s *Server) metrics(scrape http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if token := s.callerOf(r).token; token != nil && !token.Metrics {
			endpoint.WriteError(w, http.StatusForbidden, fmt.Errorf("the token %q may not read metrics; ask for one with --metrics", token.Name))
			return
		}
		scrape.ServeHTTP(w, r)
	}
}

func (s *Server) health(w http.ResponseWriter, r *http.Request) {
	keysUntil, err := s.node.Health()
	answer := map[string]string{"status": "ok"}
	switch {
	case s.callerOf(r).token == nil:
		answer["keys_until"] = keysUntil.UTC().Format(time.RFC3339)
	case err != nil:
		err = errors.New("the node cannot do its work; ask its owner")
	}
	if err != nil {
		endpoint.WriteError(w, http.StatusServiceUnavailable, forClient(err))
		return
	}
	endpoint.WriteJSON(w, http.StatusOK, answer)
}

func (s *Server) doctor(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	about := api.Complaint{Type: query.Get("type"), Filter: query.Get("filter")}
	err := checkQuery(r.URL.RawQuery, []string{"type", "filter", "since", "wait"})
	for name, into := range map[string]*time.Duration{"since": &about.Since, "wait": &about.Wait} {
		if text := query.Get(name); err == nil && text != "" {
			if *into, err = input.ParseDuration(text); err != nil {
				err = fmt.Errorf("%s is a duration such as 30s, not %.40q", name, text)
			}
		}
	}
	if err != nil {
		endpoint.WriteError(w, http.StatusBadRequest, err)
		return
	}
	diagnosis, err := s.node.Examine(r.Context(), about)
	if err != nil {
		endpoint.WriteError(w, httpStatusOf(err), forClient(cmp.Or(context.Cause(r.Context()), err)))
		return
	}
	endpoint.WriteJSON(w, http.StatusOK, diagnosis)
}
