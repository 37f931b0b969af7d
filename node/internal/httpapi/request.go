package httpapi

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
)

// accept returns the event type that a request names. It refuses the request
// if there is none, or if a parameter would be ignored: a misspelt "filter"
// must not subscribe to everything.
func (s *Server) accept(w http.ResponseWriter, r *http.Request, parameters ...string) (*schema.Type, bool) {
	// To say that a type is unknown, or to suggest another, would tell a token's holder of types that are not its business.
	if c := s.callerOf(r); !c.sees(r.PathValue("type")) {
		endpoint.WriteError(w, http.StatusForbidden,
			fmt.Errorf("the token %q has no grant for %.80q; its status lists those that it has", c.name(), r.PathValue("type")))
		return nil, false
	}
	t, err := s.eventType(r.Context(), r.PathValue("type"))
	if err != nil {
		endpoint.WriteError(w, http.StatusNotFound, err)
		return nil, false
	}
	if err := checkQuery(r.URL.RawQuery, parameters); err != nil {
		endpoint.WriteError(w, http.StatusBadRequest, err)
		return nil, false
	}
	return t, true
}

func checkQuery(raw string, known []string) error {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return fmt.Errorf("the query is not URL-encoded: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch {
		case name == "token":
		case !slices.Contains(known, name):
			return fmt.Errorf("unknown parameter %.40q; %s", name, input.Suggest(name, known))
		case len(query[name]) > 1 && !slices.Contains([]string{"readers", "publishers", "id"}, name):
			return fmt.Errorf("parameter %q is given more than once", name)
		}
	}
	return nil
}

// switchParameter reads true or false. A parameter that is left out is false, and one without a
// value is true.
func switchParameter(query url.Values, name string) (bool, error) {
	on, err := strconv.ParseBool(cmp.Or(query.Get(name), strconv.FormatBool(query.Has(name))))
	if err != nil {
		return false, fmt.Errorf("%s is true or false, not %.40q", name, query.Get(name))
	}
	return on, nil
}
