package endpoint

import (
	"errors"
	"net/http"
)

var errUnhealthy = errors.New("not healthy; ask with a token to learn why")

// serveBareHealth answers a stranger on another machine with the status that
// next gives /healthz, but with none of its details.
func serveBareHealth(w http.ResponseWriter, r *http.Request, next http.Handler) {
	answer := &statusOnly{header: http.Header{}, status: http.StatusOK}
	next.ServeHTTP(answer, r)
	if answer.status != http.StatusOK {
		WriteError(w, answer.status, errUnhealthy)
		return
	}
	WriteJSON(w, http.StatusOK, map[string]string{"status": "ok"})
}

// statusOnly is a ResponseWriter that keeps the status, and sends nothing.
type statusOnly struct {
	header http.Header
	status int
}

func (s *statusOnly) Header() http.Header         { return s.header }
func (s *statusOnly) WriteHeader(status int)      { s.status = status }
func (s *statusOnly) Write(p []byte) (int, error) { return len(p), nil }
