package credentials

import (
	"fmt"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// A Grant is the events of a type that a member may read or write.
type Grant struct {
	Type *schema.Type
	// Filter is never nil. The empty filter grants the whole type.
	Filter *filter.Expr
}

// String returns the grant as ParseGrant reads it.
func (g Grant) String() string {
	if condition := g.Filter.String(); condition != "" {
		return g.Type.Name + ": " + condition
	}
	return g.Type.Name
}

// ParseGrant reads "TYPE" or "TYPE: FILTER". It refuses a filter that no event
// could match, or that is over the limits of a subscription.
func ParseGrant(s *schema.Schema, source string) (Grant, error) {
	name, _, conditional := strings.Cut(source, ":")
	t, err := s.Type(strings.TrimSpace(name))
	if err != nil {
		return Grant{}, fmt.Errorf("%w (a grant is TYPE or TYPE: FILTER)", err)
	}
	if !conditional {
		return Grant{t, everything()}, nil
	}
	f, err := filter.ParseFrom(t, source, len(name)+1)
	if err != nil {
		return Grant{}, err
	}
	if isEverything(f) {
		// An unset shell variable after the colon must not grant the whole type.
		return Grant{}, &filter.Error{Source: source, Offset: len(source),
			Message: "expected a filter after the colon; to grant every event, leave the colon out"}
	}
	if err := checkUsable(t, f); err != nil {
		return Grant{}, err
	}
	return Grant{t, f}, nil
}

// checkUsable makes sure that a member could subscribe to the whole grant.
func checkUsable(t *schema.Type, f *filter.Expr) error {
	if _, err := satisfiable(f); err != nil {
		return err
	}
	space, list := NewSpace(Network{}, t), NewList(nil, 0)
	boxes, err := grantedBoxes(space.grantsWithin([]Grant{{t, f}}))
	if err != nil {
		return err
	}
	for _, b := range boxes {
		if err := space.checkReadable(b); err != nil {
			return err
		}
	}
	if _, err := list.Add(space, Grant{t, f}, 1); err != nil {
		return err
	}
	plan := Plan{Labels: map[Credential]string{}}
	for _, b := range boxes {
		space.clauseUnder(list, b).addTo(&plan, b)
	}
	return plan.finish(space)
}

func everything() *filter.Expr         { return filter.Combine(filter.And) }
func isEverything(e *filter.Expr) bool { return e.Op == filter.And && len(e.Terms) == 0 }
