package policy

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// SetAttributes replaces all of the member's attributes. A value that it had before keeps its date.
func (m *Member) SetAttributes(attributes credentials.Attributes, now time.Time) error {
	next, since := credentials.Attributes{}, map[string]time.Time{}
	for _, a := range attributes.Wire() {
		name, value, err := requirement.ParseAttribute(a.GetName() + "=" + a.GetValue())
		if err != nil {
			return fault.Invalid(err)
		}
		if name != a.GetName() {
			return fault.Invalidf("%q cannot be the name of an attribute; use letters, digits and _", a.GetName())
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
		return fault.Invalid(err)
	}
	m.Attributes, m.AttributesSince, m.AttributesCut = next, since, m.cutsAfter(next, now)
	return nil
}

// cutsAfter returns what AttributesCut becomes when the member is given other attributes.
func (m *Member) cutsAfter(next credentials.Attributes, now time.Time) map[string]time.Time {
	cuts := map[string]time.Time{}
	for name, values := range next {
		if slices.ContainsFunc(m.Attributes[name], func(old string) bool { return !slices.Contains(values, old) }) {
			cuts[name] = now.UTC()
		} else if earlier, cut := m.AttributesCut[name]; cut {
			cuts[name] = earlier
		}
	}
	return cuts
}

// meetsSince returns since when the member's present attributes have met a condition that they meet now. Adding a
// value never makes a condition fail, so it looks for the first date by which enough of them had been given.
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

// DescribeAttributes lists attributes for a person to read.
func DescribeAttributes(attributes credentials.Attributes) string {
	var pairs []string
	for _, a := range attributes.Wire() {
		pairs = append(pairs, a.GetName()+"="+a.GetValue())
	}
	if len(pairs) == 0 {
		return "none"
	}
	return strings.Join(pairs, ", ")
}
