package node

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
)

func (s *httpServer) listAudience(w http.ResponseWriter, r *http.Request) {
	if t, ok := s.accept(w, r); ok {
		members, err := s.node.ListAudience(t.Name)
		answerWith(w, members, err)
	}
}

func (s *httpServer) addToAudience(w http.ResponseWriter, r *http.Request) {
	t, ok := s.accept(w, r, "fingerprint")
	if !ok {
		return
	}
	// A script whose variable is unset must not pin a key unchecked.
	query := r.URL.Query()
	if query.Has("fingerprint") && query.Get("fingerprint") == "" {
		endpoint.WriteError(w, http.StatusBadRequest, errors.New("the fingerprint is empty"))
		return
	}
	member, err := s.node.AddToAudience(r.Context(), t.Name, r.PathValue("name"), query.Get("fingerprint"))
	answerWith(w, member, err)
}

func (s *httpServer) removeFromAudience(w http.ResponseWriter, r *http.Request) {
	t, ok := s.accept(w, r)
	if !ok {
		return
	}
	if err := s.node.RemoveFromAudience(r.Context(), t.Name, r.PathValue("name")); err != nil {
		endpoint.WriteError(w, httpStatusOf(err), forClient(err))
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func answerWith[T any](w http.ResponseWriter, value T, err error) {
	if err != nil {
		endpoint.WriteError(w, httpStatusOf(err), forClient(err))
		return
	}
	endpoint.WriteJSON(w, http.StatusOK, value)
}

// status asks the registry only if told to, since pages poll it.
func (s *httpServer) status(w http.ResponseWriter, r *http.Request) {
	refresh, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("refresh"), "false"))
	if err != nil {
		endpoint.WriteError(w, http.StatusBadRequest, errors.New("refresh is true or false"))
		return
	}
	if refresh {
		ctx, cancel := context.WithTimeout(r.Context(), registryWait)
		defer cancel()
		_, _ = s.node.AllowedBy(ctx) // The status says how old the last answer is.
	}
	endpoint.WriteJSON(w, http.StatusOK, s.node.Status())
}
