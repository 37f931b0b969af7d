package keyserver

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
)

// One member may meet every rule, so they are bounded like its own grants.
const (
	maxRules     = 256
	maxRuleBytes = 24 << 10
)

// GrantIf adds rules: grants for every member, present or future, whose
// attributes meet a condition such as `role = "nurse"`. With g.Replace they take
// the place of the rules with that condition. It rotates as [Admin.Grant] does.
//
// A rule reaches a partner's members only if they meet it by a comparison on the attribute "partner", or if
// g.Partners names that partner. A rule that exists already keeps the partners that it lists, unless g.Replace is set.
// Without g.Replace, it is an error to change a rule's end while adding a partner, or to lengthen it for a listed
// partner that g.Partners leaves out.
func (a *Admin) GrantIf(condition string, g Grants) error {
	if err := g.checkPlain(); err != nil {
		return err
	}
	parsed, err := requirement.Parse(condition)
	if err == nil {
		// It is stored in its standard spelling, which may be too long.
		_, err = requirement.Parse(parsed.String())
	}
	if err != nil {
		return invalidf("the rule's condition: %w", err)
	}
	return a.state.edit(a.now(), func(e *edit) error {
		before, err := e.rules(e.settings)
		if err != nil {
			return err
		}
		rules, err := e.merge(nil, e.settings.Rules, g, parsed.String())
		if err != nil {
			return err
		}
		if size := textSize(rules); len(rules) > maxRules || size > maxRuleBytes {
			return invalidf("the network would have %d rules of %d bytes in all, and the limits are %d and %d; "+
				`remove some, or list the values of several in one with "in"`, len(rules), size, maxRules, maxRuleBytes)
		}
		e.settings.Rules = rules
		return e.rotateIfWidened(before, parsed)
	})
}

// rotateIfWidened rotates if a change to the rules with a condition may widen a running subscription.
func (e *edit) rotateIfWidened(before []rule, condition *requirement.Expr) error {
	after, err := e.rules(e.settings)
	if err != nil {
		return err
	}
	members, err := e.members()
	e.rotate = e.rotate || slices.ContainsFunc(members, func(m Member) bool {
		return m.Status(e.now) == Joined && condition.Matches(m.Attributes) &&
			m.under(before, e.now).widenedBy(m.under(after, e.now).Grants)
	})
	return err
}

// UngrantIf removes a rule, and rotates the keys.
func (a *Admin) UngrantIf(id uint64) error {
	return a.state.edit(a.now(), func(e *edit) error {
		hasID := func(g Grant) bool { return g.ID == id }
		if !slices.ContainsFunc(e.settings.Rules, hasID) {
			return invalidf("there is no rule %d; %s", id, listIDs(e.settings.Rules))
		}
		e.settings.Rules = e.drop("ungrant", nil, e.settings.Rules, hasID)
		return nil
	})
}

// Rules returns the grants that [Admin.GrantIf] made, oldest first.
func (a *Admin) Rules() ([]Grant, error) {
	current, err := a.state.readSettings()
	if err != nil {
		return nil, err
	}
	return append([]Grant{}, current.Rules...), nil
}

func (t transaction) rules(s *settings) ([]rule, error) {
	rules := make([]rule, len(s.Rules))
	for i, g := range s.Rules {
		r, err := parseRule(g)
		if err != nil {
			return nil, damaged(t.tx.DB().Path(), fmt.Errorf("rule %d: %w", g.ID, err))
		}
		rules[i] = r
	}
	return rules, nil
}

// under returns a copy of the member with the grants in force: its own and those
// of the rules that it holds, less any that have expired.
func (m Member) under(rules []rule, now time.Time) *Member {
	m.Grants = slices.Clone(m.Grants)
	for _, r := range rules {
		if since, held := r.heldSince(&m); held {
			r.Since = since
			m.Grants = append(m.Grants, r.Grant)
		}
	}
	m.Grants = slices.DeleteFunc(m.Grants, func(g Grant) bool { return g.expired(now) })
	return &m
}

// meetsSince returns since when the member's present attributes have met a
// condition that they meet now. A further value never fails a condition.
func (m *Member) meetsSince(condition *requirement.Expr) (since time.Time) {
	for _, next := range slices.SortedFunc(maps.Values(m.AttributesSince), time.Time.Compare) {
		if condition.Matches(m.attributesBefore(next)) {
			break
		}
		since = next
	}
	return since
}

// attributesBefore returns the values that the member has now and had before a time.
func (m *Member) attributesBefore(end time.Time) credentials.Attributes {
	held := credentials.Attributes{}
	for name, values := range m.Attributes {
		for _, value := range values {
			if m.AttributesSince[name+"="+value].Before(end) {
				held[name] = append(held[name], value)
			}
		}
	}
	return held
}

// SetAttributes gives each named attribute of a member these values in place of
// those it had; none removes it. Keys follow from attributes, so it rotates them
// if that changes a member that has joined.
func (a *Admin) SetAttributes(name string, changed Attributes) error {
	return a.changeMember(name, func(e *edit, m *memberRecord) error {
		if err := m.checkLocal(); err != nil {
			return err
		}
		if !m.Revoked.IsZero() {
			return errRevoked(m)
		}
		next := credentials.Attributes{}
		maps.Copy(next, m.Attributes)
		for attribute, values := range changed {
			if len(values) == 0 && len(next[attribute]) == 0 {
				return invalidf("%q has no attribute %q to remove; it has %s", name, attribute, describeAttributes(m.Attributes))
			}
			next[attribute] = values
		}
		return e.setAttributes(m, next)
	})
}

func (e *edit) setAttributes(m *memberRecord, attributes credentials.Attributes) error {
	before := m.Attributes
	if err := m.setAttributes(attributes, e.now); err != nil {
		return err
	}
	if !maps.EqualFunc(before, m.Attributes, slices.Equal) {
		e.note("attr", m, describeAttributes(m.Attributes))
		e.takeAway(m)
	}
	return nil
}

// setAttributes replaces them all. A value that stays keeps its date.
func (m *Member) setAttributes(attributes credentials.Attributes, now time.Time) error {
	next, since := credentials.Attributes{}, map[string]time.Time{}
	for _, a := range attributes.Wire() {
		name, value, err := requirement.ParseAttribute(a.GetName() + "=" + a.GetValue())
		if err != nil {
			return invalidError{err}
		}
		if name != a.GetName() {
			return invalidf("%q cannot be the name of an attribute; use letters, digits and _", a.GetName())
		}
		key := name + "=" + value
		if _, repeated := since[key]; repeated {
			continue
		}
		next[name], since[key] = append(next[name], value), now.UTC()
		if slices.Contains(m.Attributes[name], value) {
			since[key] = m.AttributesSince[key]
		}
	}
	if err := requirement.CheckAttributes(next); err != nil {
		return invalidError{err}
	}
	m.Attributes, m.AttributesSince = next, since
	return nil
}

func describeAttributes(attributes credentials.Attributes) string {
	var pairs []string
	for _, a := range attributes.Wire() {
		pairs = append(pairs, a.GetName()+"="+a.GetValue())
	}
	if len(pairs) == 0 {
		return "none"
	}
	return strings.Join(pairs, ", ")
}
