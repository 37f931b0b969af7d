package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// A Rule is a grant with its condition parsed. It reaches the network's own members, and the members of those partners
// that it lists or that its condition names.
type Rule struct {
	Grant
	condition *requirement.Expr
	// byPartner is the part of the condition that names a partner. In `role = "x" or partner = "a"`, the first
	// alternative must not let in the members of every other partner.
	byPartner *requirement.Expr
	// template is nil unless the filter has variables.
	template *template
}

// ParseCondition reads the condition of a rule as an operator has typed it.
func ParseCondition(text string) (*requirement.Expr, error) {
	return parseToStore(text, "the rule's condition")
}

func parseToStore(text, what string) (*requirement.Expr, error) {
	parsed, err := requirement.Parse(text)
	if err == nil {
		// It is stored in its standard spelling, which may be over the limit even if what was typed is not.
		_, err = requirement.Parse(parsed.String())
	}
	if err != nil {
		return nil, fault.Invalidf("%s: %w", what, err)
	}
	return parsed, nil
}

// ParseRule parses the condition of a grant that has one. The schema is needed only if the grant MayBeTemplate.
func ParseRule(g Grant, types *schema.Schema) (Rule, error) {
	condition, err := requirement.Parse(g.If)
	if err != nil {
		return Rule{}, err
	}
	return Rule{g, condition, condition.Through(PartnerAttribute), parseTemplate(g, types)}, nil
}

// HeldSince reports whether a member holds the rule and, if so, since when. That time bounds its past keys,
// unless the rule has ReadsFrom. A rule with variables may still give its holder nothing.
func (r Rule) HeldSince(m *Member) (since time.Time, held bool) {
	var starts []time.Time
	consider := func(condition *requirement.Expr, from time.Time) {
		if condition.Matches(m.Attributes) {
			bounds := []time.Time{from, cmp.Or(m.FirstJoined, m.Joined), m.meetsSince(condition)}
			starts = append(starts, slices.MaxFunc(bounds, time.Time.Compare))
		}
	}
	if m.Partner == "" {
		consider(r.condition, r.Since)
	} else {
		consider(r.byPartner, r.Since)
	}
	if listed, ok := r.Partners[m.Partner]; ok {
		consider(r.condition, listed)
	}
	if len(starts) == 0 {
		return time.Time{}, false
	}
	return slices.MinFunc(starts, time.Time.Compare), true
}

// Reaches reports whether a partner could have a member that holds the rule.
func (r Rule) Reaches(p Partner) bool {
	condition := r.byPartner
	if _, listed := r.Partners[p.Name]; listed {
		condition = r.condition
	}
	return condition.CanMatch(p.TrustedAttributes(nil), p.Attributes) && (r.template == nil || r.template.fillableBy(p))
}

// WithRules returns a copy of the member whose Grants are all those in force: its own and those of the rules that it
// holds, less any that have expired. None has variables, and one rule may give several.
func (m Member) WithRules(rules []Rule, now time.Time) *Member {
	m.Grants = slices.Clone(m.Grants)
	for _, r := range rules {
		grants, _ := r.GrantsOf(&m) // Explain tells why a rule gives nothing.
		m.Grants = append(m.Grants, grants...)
	}
	m.Grants = slices.DeleteFunc(m.Grants, func(g Grant) bool { return g.Expired(now) })
	return &m
}
