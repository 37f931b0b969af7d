package endpoint

import (
	"fmt"
	"net/http"
	"strings"
)

// A Mux is an http.ServeMux that can list its routes, and that refuses other
// requests in JSON, as the handlers do.
type Mux struct {
	routes   http.ServeMux
	patterns []string
}

// Handle adds a route.
func (m *Mux) Handle(pattern string, h http.Handler) {
	m.routes.Handle(pattern, h)
	m.patterns = append(m.patterns, pattern)
}

// HandleFunc adds a route.
func (m *Mux) HandleFunc(pattern string, h func(http.ResponseWriter, *http.Request)) {
	m.Handle(pattern, http.HandlerFunc(h))
}

// Patterns returns the routes.
func (m *Mux) Patterns() []string { return m.patterns }

func (m *Mux) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, pattern := m.routes.Handler(r); pattern != "" {
		m.routes.ServeHTTP(w, r)
		return
	}
	var allowed []string
	other := r.Clone(r.Context())
	for _, other.Method = range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		if _, pattern := m.routes.Handler(other); pattern != "" {
			allowed = append(allowed, other.Method)
		}
	}
	if allowed == nil {
		WriteError(w, http.StatusNotFound, fmt.Errorf("there is no route %.80q; /v1/openapi.yaml lists them", r.URL.Path))
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	WriteError(w, http.StatusMethodNotAllowed, fmt.Errorf("%.80q takes %s", r.URL.Path, strings.Join(allowed, " or ")))
}
