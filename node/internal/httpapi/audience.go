package httpapi

import (
	"errors"
	"net/http"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
)

func (s *Server) listAudience(w http.ResponseWriter, r *http.Request) {
	if t, ok := s.accept(w, r); ok {
		members, err := s.node.ListAudience(t.Name)
		answerWith(w, members, err)
	}
}

func (s *Server) addToAudience(w http.ResponseWriter, r *http.Request) {
	t, ok := s.accept(w, r, "fingerprint")
	if !ok {
		return
	}
	// An empty fingerprint is likely a script's unset variable. Taking it for none would pin the
	// key unchecked.
	query := r.URL.Query()
	if query.Has("fingerprint") && query.Get("fingerprint") == "" {
		endpoint.WriteError(w, http.StatusBadRequest, errors.New("the fingerprint is empty"))
		return
	}
	member, err := s.node.AddToAudience(r.Context(), t.Name, r.PathValue("name"), query.Get("fingerprint"))
	answerWith(w, member, err)
}

func (s *Server) removeFromAudience(w http.ResponseWriter, r *http.Request) {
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
