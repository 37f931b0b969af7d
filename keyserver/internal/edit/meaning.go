package edit

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// maxNamedGrants is how many of the grants that stand in the way of a schema are named.
const maxNamedGrants = 5

// checkNotRetired refuses a new grant that rests on something retired.
func (e *Edit) checkNotRetired(g policy.Grant) error {
	types, err := e.currentSchema()
	if err != nil {
		return err
	}
	parsed, err := g.Parse(types)
	if err != nil {
		return fault.Invalidf("grant to %s: %w", g.Action, err)
	}
	t, f := parsed.Type, parsed.Filter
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
		consider(m.Grants, fmt.Sprintf(" of %q", m.Name), !m.Dormant(now))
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

// alters says how the succession would alter the meaning of a grant, or returns "" if it would not.
func (s succession) alters(g policy.Grant) string {
	parsed, err := g.Parse(s.old)
	if err != nil {
		return "" // It gives nothing as it is.
	}
	old, f := parsed.Type, parsed.Filter
	t, err := s.next.Type(g.Type)
	if err != nil || t.Retired && !old.Retired && g.Action == policy.Publish {
		return "its type would be retired"
	}
	for comparison := range f.Comparisons() {
		was := comparison.Attribute
		a, err := t.Attribute(was.Name)
		// An attribute that is retired with its whole type is missing from no event, since there are none.
		if err != nil || (a.Retired && !t.Retired && (!was.Retired || old.Retired)) {
			return was.Name + " would be retired"
		}
		if how := comparison.Redefinition(was, a); how != "" {
			return how
		}
	}
	if _, err := g.Parse(s.next); err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		return "it would no longer be a valid grant: " + cause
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
		if err := e.putMember(m); err != nil {
			return err
		}
	}
	e.settings.Rules, err = e.drop("ungrant", nil, e.settings.Rules, altered)
	return err
}
