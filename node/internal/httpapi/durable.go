package httpapi

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
)

// acknowledge does not count toward the limit on clients. The client's stream does already,
// and would stall if a node that is at its limit turned the acknowledgements away.
func (s *Server) acknowledge(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	ticket, err := strconv.ParseUint(r.PathValue("ticket"), 10, 64)
	if err != nil {
		endpoint.WriteError(w, http.StatusBadRequest,
			fmt.Errorf(`%.40q is not the "ack" of an envelope`, r.PathValue("ticket")))
		return
	}
	if !s.streams.acknowledge(name, ticket) {
		endpoint.WriteError(w, http.StatusConflict,
			fmt.Errorf("no open stream with durable=%.80q and ack=true has sent %d; acknowledge before closing the stream", name, ticket))
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func (s *Server) forget(w http.ResponseWriter, r *http.Request) {
	switch err := s.node.Forget(r.Context(), r.PathValue("name")); {
	case err == nil:
		w.WriteHeader(http.StatusNoContent)
	case errors.Is(err, errkind.ErrUnknownName):
		endpoint.WriteError(w, http.StatusNotFound, err)
	default:
		endpoint.WriteError(w, httpStatusOf(err), forClient(err))
	}
}
