package edit

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// maxNamedGrants is how many of the grants that stand in the way of a schema are named.
const maxNamedGrants = 5

// parseStored reads a stored grant or rule under a schema.
func parseStored(types *schema.Schema, g policy.Grant) (*schema.Type, *filter.Expr, error) {
	t, err := types.Type(g.Type)
	if err != nil {
		return nil, nil, err
	}
	f, err := filter.Parse(t, g.Filter)
	return t, f, err
}

// checkNotRetired refuses a new grant that rests on something retired.
func (e *Edit) checkNotRetired(g policy.Grant) error {
	types, err := e.tx.Schema(e.settings)
	if err != nil {
		return err
	}
	t, f, err := parseStored(types, g)
	if err != nil {
		return fault.Invalidf("grant to %s: %w", g.Action, err)
	}
	const next = "bring it back with `hedgerow keyserver schema` first"
	if t.Retired && g.Action == policy.Publish {
		return fault.Invalidf("grant to publish: the type %s is retired; %s", t.Name, next)
	}
	for comparison := range f.Comparisons() {
		if a := comparison.Attribute; a.Retired {
			return fault.Invalidf("grant to %s: %s.%s is retired; leave it out of the grant, or %s", g.Action, t.Name, a.Name, next)
		}
	}
	return nil
}

// A succession is a schema and the one that takes its place.
type succession struct{ old, next *schema.Schema }

// check refuses the succession if it alters a grant or rule that is in force, or an open invite. Otherwise it counts
// the grants that it alters among those of revoked members and expired invites.
func (s succession) check(rules []policy.Grant, members []*policy.Member, now time.Time) (dormant int, err error) {
	var blocking []string
	consider := func(grants []policy.Grant, holder string, inForce bool) {
		for _, g := range grants {
			switch how := s.alters(g); {
			case how == "", g.Expired(now):
			case inForce:
				blocking = append(blocking, g.Label()+holder+": "+how)
			default:
				dormant++
			}
		}
	}
	consider(rules, "", true)
	for _, m := range members {
		status := m.Status(now)
		consider(m.Grants, fmt.Sprintf(" of %q", m.Name), status == policy.Joined || status == policy.Invited)
	}
	if len(blocking) == 0 {
		return dormant, nil
	}
	if more := len(blocking) - maxNamedGrants; more > 0 {
		blocking = append(blocking[:maxNamedGrants], fmt.Sprintf("and %d more", more))
	}
	return 0, fault.Invalidf("this would alter what is granted:\n  %s\nremove each with `hedgerow keyserver ungrant NAME ID`, "+
		"or a rule with `ungrant --if ID`; then change the schema, and grant anew", strings.Join(blocking, "\n  "))
}

// alters says how the succession would alter the meaning of a grant, or returns "" if it would not. How attributes
// are routed and cut into cells is no part of that meaning.
func (s succession) alters(g policy.Grant) string {
	old, f, err := parseStored(s.old, g)
	if err != nil {
		return "" // It gives nothing as it is.
	}
	t, err := s.next.Type(g.Type)
	if err != nil || t.Retired && !old.Retired && g.Action == policy.Publish {
		return "its type would be retired"
	}
	for comparison := range f.Comparisons() {
		was := comparison.Attribute
		a, err := t.Attribute(was.Name)
		affix := comparison.Op == filter.StartsWith || comparison.Op == filter.EndsWith
		switch {
		// An attribute that is retired with its whole type is missing from no event, since there are none.
		case err != nil, a.Retired && !t.Retired && (!was.Retired || old.Retired):
			return was.Name + " would be retired"
		case !a.Kind.Compatible(was.Kind):
			return fmt.Sprintf("the type of %s would change from %s to %s", a.Name, was.Kind, a.Kind)
		case a.Field != was.Field:
			return fmt.Sprintf("the field of %s would change from %q to %q", a.Name, was.Field, a.Field)
		case a.Layout != was.Layout && was.Layout != "":
			return fmt.Sprintf("the layout of %s would change from %q to %q", a.Name, was.Layout, a.Layout)
		case a.Separator != was.Separator && affix:
			return fmt.Sprintf("the separator of %s would change from %q to %q", a.Name, was.Separator, a.Separator)
		}
	}
	if _, _, err := parseStored(s.next, g); err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		return "it would no longer parse: " + cause
	}
	return ""
}

// dropAltered removes every grant and rule whose meaning the succession alters.
func (e *Edit) dropAltered(s succession) error {
	altered := func(g policy.Grant) bool { return s.alters(g) != "" }
	members, err := e.tx.Members()
	if err != nil {
		return err
	}
	for _, m := range members {
		if !slices.ContainsFunc(m.Grants, altered) {
			continue
		}
		if m.Grants, err = e.drop("ungrant", m, m.Grants, altered); err != nil {
			return err
		}
		if err := e.tx.PutMember(m); err != nil {
			return err
		}
	}
	e.settings.Rules, err = e.drop("ungrant", nil, e.settings.Rules, altered)
	return err
}
