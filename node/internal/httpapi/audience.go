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
	if t, ok := s.accept(w, r); ok {
		answerEmpty(w, s.node.RemoveFromAudience(r.Context(), t.Name, r.PathValue("name")))
	}
}
