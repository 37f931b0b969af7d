package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// A Verdict names the grants and rules that allow an action or, if none does, says why each falls short.
type Verdict struct {
	Allowed bool
	Reasons []string
}

// An Explainer says what one member may do with one event.
type Explainer struct {
	member *Member
	rules  []Rule
	schema *schema.Schema
	typ    *schema.Type
	values schema.Values
	now    time.Time
}

// NewExplainer returns an Explainer for an event of a type, in JSON, that is published now.
func NewExplainer(
	m *Member, rules []Rule, types *schema.Schema, typ string, event []byte, now time.Time,
) (*Explainer, error) {
	eventType, values, err := readEvent(types, typ, event)
	if err != nil {
		return nil, err
	}
	return &Explainer{member: m, rules: rules, schema: types, typ: eventType, values: values, now: now}, nil
}

func readEvent(types *schema.Schema, typ string, event []byte) (*schema.Type, schema.Values, error) {
	eventType, err := types.Type(typ)
	if err != nil {
		return nil, nil, fault.Invalid(err)
	}
	values, err := eventType.ReadEvent(event)
	if err != nil {
		return nil, nil, fault.Invalidf("the event is not a valid one of %s: %w", typ, err)
	}
	return eventType, values, nil
}

// Verdict says whether the member may do an action with the event, and why.
func (c *Explainer) Verdict(action Action) Verdict {
	m := c.member
	if m.Status(c.now) == Revoked {
		return Verdict{Reasons: []string{"it was revoked at " + m.Revoked.Format(time.RFC3339)}}
	}
	var candidates []Rule
	for _, g := range m.Grants {
		candidates = append(candidates, Rule{Grant: g})
	}
	var covering, failing []string
	for _, r := range append(candidates, c.rules...) {
		if r.Action != action || r.Type != c.typ.Name {
			continue
		}
		if why := c.objection(r); why != "" {
			failing = append(failing, r.Label()+" "+why)
		} else {
			covering = append(covering, r.Label()+" covers it"+c.filledIn(r))
		}
	}
	v := Verdict{Allowed: len(covering) > 0, Reasons: covering}
	if !v.Allowed {
		v.Reasons = failing
	}
	if len(v.Reasons) == 0 {
		v.Reasons = []string{fmt.Sprintf("no grant or rule lets it %s %s", action.Verb(), c.typ.Name)}
	}
	if m.Relay && action == Subscribe && !v.Allowed {
		v.Reasons = append(v.Reasons, "as a relay it may forward the event, without reading it")
	}
	if m.Peer == "" {
		v = Verdict{Reasons: slices.Insert(v.Reasons, 0, "it has not joined; its invite "+inviteState(m, c.now))}
	}
	return v
}

func inviteState(m *Member, now time.Time) string {
	if m.Status(now) == Expired {
		return "expired at " + m.InviteExpires.Format(time.RFC3339)
	}
	return "is good until " + m.InviteExpires.Format(time.RFC3339)
}

// objection says why a grant or rule does not cover the event. It is empty if it does.
func (c *Explainer) objection(r Rule) string {
	if r.Expired(c.now) {
		return "has expired"
	}
	if r.condition != nil && !r.condition.Matches(c.member.Attributes) {
		var has []string
		for _, name := range r.condition.Names() {
			if values := c.member.Attributes[name]; len(values) > 0 {
				has = append(has, DescribeAttributes(credentials.Attributes{name: values}))
			} else {
				has = append(has, "no "+name)
			}
		}
		return "is not for this member, which has " + strings.Join(has, " and ")
	}
	if r.condition != nil {
		if _, held := r.HeldSince(c.member); !held {
			return fmt.Sprintf(
				"does not reach the members of %s, as neither its condition nor its --partner names that partner",
				c.member.Partner)
		}
	}
	g, err := r.GrantTo(c.member)
	if err != nil {
		return "gives this member nothing, as " + err.Error()
	}
	parsed, err := credentials.ParseGrant(c.schema, g.String())
	if err != nil {
		return "cannot be used: " + err.Error()
	}
	if failed := c.failures(parsed.Filter); len(failed) > 0 {
		return "does not cover it: " + strings.Join(failed, "; ")
	}
	return ""
}

// filledIn says what a rule with variables comes to for the member. It is empty for any other rule or grant.
func (c *Explainer) filledIn(r Rule) string {
	if g, err := r.GrantTo(c.member); err == nil && r.template != nil {
		return ", as " + g.Filter
	}
	return ""
}

// failures returns the comparisons that keep the event from passing a filter.
func (c *Explainer) failures(e *filter.Expr) (failed []string) {
	if e.Matches(c.values) {
		return nil
	}
	if e.Attribute == nil {
		for _, term := range e.Terms {
			failed = append(failed, c.failures(term)...)
		}
		return failed
	}
	value := c.values[e.Attribute.Index]
	found := value.Text
	switch {
	case !value.Present:
		found = "missing"
	case e.Attribute.Kind == schema.String:
		found = strconv.Quote(found)
	}
	return []string{fmt.Sprintf("%s fails, as %s is %s", e, e.Attribute.Name, found)}
}
