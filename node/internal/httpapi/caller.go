package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/internal/page"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

var errOwnerOnly = errors.New("a token opens only publishing, subscribing, its own durable names and its status; " +
	"for this, use the node's folder")

// A caller is who has sent a request.
type caller struct {
	Session
	// token is nil for the node's owner.
	token *report.Token
	// live ends when the token does, or the node closes.
	live func() (context.Context, context.CancelCauseFunc)
}

type callerKey struct{}

func (s *Server) callerOf(r *http.Request) caller {
	if c, byToken := r.Context().Value(callerKey{}).(caller); byToken {
		return c
	}
	return caller{Session: s.node, live: func() (context.Context, context.CancelCauseFunc) { return context.WithCancelCause(s.closing) }}
}

// login returns the handler for the holder of a token.
func (s *Server) login(secret string) (http.Handler, bool) {
	session, err := s.node.OpenSession(secret)
	if err != nil {
		return nil, false
	}
	c := caller{Session: session, token: new(session.Token())}
	c.live = func() (context.Context, context.CancelCauseFunc) { return untilEnd(s.closing, session) }
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serveUntilEnd(session, &s.tokenRoutes, w, r.WithContext(context.WithValue(r.Context(), callerKey{}, c)))
	}), true
}

// untilEnd returns a context that also ends with a session, and for the same cause.
func untilEnd(parent context.Context, session TokenSession) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		select {
		case <-ctx.Done():
		case <-session.Done():
			cancel(session.Err())
		}
	}()
	return ctx, cancel
}

// name is the token's, or empty for the owner.
func (c caller) name() string {
	if c.token == nil {
		return ""
	}
	return c.token.Name
}

// identity differs even between two tokens that have had the same name.
func (c caller) identity() string {
	if c.token == nil {
		return ""
	}
	return fmt.Sprint(c.token.Name, " ", c.token.Created.UnixNano())
}

// qualify returns a durable name of the caller's as the owner would give it.
func (c caller) qualify(name string) string {
	if c.token == nil {
		return name
	}
	return input.QualifyDurableName(c.token.Name, name)
}

// sees reports whether the caller may know of an event type.
func (c caller) sees(typ string) bool {
	return c.token == nil ||
		slices.ContainsFunc(slices.Concat(c.token.Subscribe, c.token.Publish), func(grant string) bool { return input.GrantType(grant) == typ })
}

// visibleMembers keeps from a token's holder who else is in the network. It learns only how many are meant.
func (c caller) visibleMembers(names []string) []string {
	if c.token == nil {
		return names
	}
	return slices.Repeat([]string{"a member"}, len(names))
}

func refuseToken(w http.ResponseWriter, r *http.Request) {
	if !page.Refuse(w, r, http.StatusForbidden) {
		endpoint.WriteError(w, http.StatusForbidden, errOwnerOnly)
	}
}
