package httpapi

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/BurntSushi/toml"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
)

// A schemaCache holds the node's schema as it was last parsed.
type schemaCache struct{ parsed atomic.Pointer[schema.Schema] }

func (c *schemaCache) parse(source string) (*schema.Schema, error) {
	if last := c.parsed.Load(); last != nil && last.Source == source {
		return last, nil
	}
	parsed, err := schema.Parse(source)
	if err == nil {
		c.parsed.Store(parsed)
	}
	return parsed, err
}

func (c *schemaCache) typeIn(source, name string) (*schema.Type, error) {
	parsed, err := c.parse(source)
	if err != nil {
		return nil, err
	}
	return parsed.Type(name)
}

// eventType asks for the latest schema before it refuses a name, which may be new.
func (s *Server) eventType(ctx context.Context, name string) (*schema.Type, error) {
	if t, err := s.schemas.typeIn(s.node.Schema(), name); err == nil {
		return t, nil
	}
	t, err := s.schemas.typeIn(s.node.LatestSchema(ctx), name)
	if err != nil && slices.Contains(s.node.RetiredTypes(), name) {
		return &schema.Type{Name: name, Retired: true}, nil // The node knows what can still be done with it.
	}
	return t, err
}

func (s *Server) schema(w http.ResponseWriter, r *http.Request) {
	parsed, err := s.schemas.parse(s.node.LatestSchema(r.Context()))
	if err != nil {
		endpoint.WriteError(w, http.StatusInternalServerError, err)
		return
	}
	c := s.callerOf(r)
	described := api.SchemaOf(parsed)
	maps.DeleteFunc(described.Types, func(name string, _ api.Type) bool { return !c.sees(name) })
	described.RetiredTypes = slices.DeleteFunc(s.node.RetiredTypes(), func(name string) bool { return !c.sees(name) })
	described.Source, err = c.visibleSource(parsed.Source)
	answerWith(w, described, err)
}

// visibleSource returns a schema as the caller may know it. For a token that is without comments, and without the types
// that it has no grant for.
func (c caller) visibleSource(source string) (string, error) {
	if c.token == nil {
		return source, nil
	}
	var file struct {
		// The settings of a type are passed on as they are, whatever they hold.
		Types map[string]any `toml:"types"`
	}
	if _, err := toml.Decode(source, &file); err != nil {
		return "", err
	}
	maps.DeleteFunc(file.Types, func(name string, _ any) bool { return !c.sees(name) })
	visible, err := toml.Marshal(file)
	return string(visible), err
}
