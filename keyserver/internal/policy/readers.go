package policy

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// A Coverage finds the grants and rules that let members read one event. It judges each distinct filter once, so it
// suits any number of members. It is not safe for concurrent use.
type Coverage struct {
	schema *schema.Schema
	typ    *schema.Type
	values schema.Values
	now    time.Time
	// rules are those to subscribe to the type that cover the event or, with some values, could.
	rules []Rule
	// judged says, for each filter that has been met, whether it covers the event.
	judged map[string]bool
}

// NewCoverage returns the Coverage of an event of a type, in JSON, that is published now.
func NewCoverage(rules []Rule, types *schema.Schema, typ string, event []byte, now time.Time) (*Coverage, error) {
	eventType, values, err := readEvent(types, typ, event)
	if err != nil {
		return nil, err
	}
	c := &Coverage{schema: types, typ: eventType, values: values, now: now, judged: map[string]bool{}}
	for _, r := range rules {
		if c.applies(r.Grant) && c.couldCover(r, nil) {
			c.rules = append(c.rules, r)
		}
	}
	return c, nil
}

// Grants returns the member's grants and rules that cover the event, with its values in them, whatever its status.
func (c *Coverage) Grants(m *Member) (covering []Grant) {
	for _, g := range m.Grants {
		if c.applies(g) && c.covers(g) {
			covering = append(covering, g)
		}
	}
	for _, r := range c.rules {
		if r.template != nil {
			// Most members' values miss the event, which is quicker to see than whether they make a valid grant.
			filled, err := r.template.fill(m.Attributes, m)
			if err != nil || !filled.Matches(c.values) {
				continue
			}
			r.Filter = filled.String()
		}
		if _, held := r.HeldSince(m); held && c.covers(r.Grant) {
			covering = append(covering, r.Grant)
		}
	}
	return covering
}

// PartnerRules returns the rules by which a member of a partner could read the event, given the right attributes.
func (c *Coverage) PartnerRules(p Partner) (reaching []Grant) {
	for _, r := range c.rules {
		if r.Reaches(p) && c.couldCover(r, p.TrustedAttributes(nil)) {
			reaching = append(reaching, r.Grant)
		}
	}
	return reaching
}

func (c *Coverage) applies(g Grant) bool {
	return g.Action == Subscribe && g.Type == c.typ.Name && !g.Expired(c.now)
}

func (c *Coverage) covers(g Grant) bool {
	covers, known := c.judged[g.Filter]
	if !known {
		// Checking a grant costs far more than reading its filter, so only one that matches is checked.
		if f, err := filter.Parse(c.typ, g.Filter); err == nil && f.Matches(c.values) {
			_, err = credentials.ParseGrant(c.schema, g.String())
			covers = err == nil
		}
		c.judged[g.Filter] = covers
	}
	return covers
}

// couldCover reports whether a rule may cover the event for a member of which only some attributes are known.
func (c *Coverage) couldCover(r Rule, known credentials.Attributes) bool {
	if r.template == nil {
		return c.covers(r.Grant)
	}
	if r.template.broken != nil {
		return false
	}
	rest := r.template.filter.Assume(func(comparison *filter.Expr) bool {
		if slices.ContainsFunc(comparison.Names(), func(name string) bool { return known[name] == nil }) {
			return c.values[comparison.Attribute.Index].Present
		}
		filled, err := comparison.Fill(known, known)
		return err == nil && filled != nil && filled.Matches(c.values)
	})
	return rest != nil && rest.Matches(c.values)
}
