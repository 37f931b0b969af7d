package policy

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// Reasons for which a rule gives its holder nothing.
var (
	errNoEvent = errors.New("with its values no event can match")
	errBroken  = errors.New("the rule cannot be used")
)

// A template is the filter of a rule in which $name stands for a member's own values of an identity attribute.
type template struct {
	types  *schema.Schema
	filter *filter.Expr
	// names are the attributes that stand in it, and narrowing are those of which a further value allows less.
	names, narrowing []string
	// broken is set, in place of the rest, if the rule does not parse.
	broken error
}

// parseTemplate returns nil for a rule that gives all its holders the same.
func parseTemplate(g Grant, types *schema.Schema) *template {
	if !g.MayBeTemplate() {
		return nil
	}
	parsed, err := g.Parse(types)
	if err != nil {
		return &template{broken: err}
	}
	names := parsed.Filter.Names()
	if len(names) == 0 {
		return nil
	}
	return &template{types: types, filter: parsed.Filter, names: names, narrowing: parsed.Filter.NarrowingNames()}
}

// Samples returns grants that show the shape of what the rule gives. A rule without $ has one, its own grant. Any other
// has two, with different made-up values, so that what they have in common holds whatever a member's values are.
func (r Rule) Samples() (samples []Grant) {
	if r.template == nil {
		return []Grant{r.Grant}
	}
	if r.template.broken != nil {
		return nil
	}
	for _, sample := range r.template.filter.Samples() {
		r.Filter = sample.String()
		samples = append(samples, r.Grant)
	}
	return samples
}

// GrantTo returns the rule's grant with a holder's values in it, or says why the holder gets nothing. OverLimit tells
// those errors that the operator must not let arise.
func (r Rule) GrantTo(m *Member) (Grant, error) { return r.grantWith(m.Attributes, m) }

// OverLimit reports whether an error of GrantTo is for values that make sense, but too large a grant.
func OverLimit(err error) bool {
	return err != nil && !errors.Is(err, filter.ErrUnfilled) && !errors.Is(err, errNoEvent) && !errors.Is(err, errBroken)
}

// grantWith is GrantTo, but only the values in counted widen the grant. All of the member's values narrow it.
func (r Rule) grantWith(counted credentials.Attributes, m *Member) (Grant, error) {
	if r.template == nil {
		return r.Grant, nil
	}
	filled, err := r.template.fill(counted, m)
	if err != nil {
		return Grant{}, err
	}
	r.Filter = filled.String()
	_, err = credentials.ParseGrant(r.template.types, r.String())
	switch {
	case credentials.MatchesNothing(err):
		return Grant{}, errNoEvent
	case err != nil:
		return Grant{}, err
	}
	return r.Grant, nil
}

func (t *template) fill(counted credentials.Attributes, m *Member) (*filter.Expr, error) {
	if t.broken != nil {
		return nil, fmt.Errorf("%w: %w", errBroken, t.broken)
	}
	filled, err := t.filter.Fill(counted, m.Attributes)
	if err == nil && filled == nil {
		err = errNoEvent
	}
	return filled, err
}

// GrantsOf returns what the rule gives a member, which is nothing unless it holds the rule, or an error as GrantTo does.
// The first grant has all of the member's values, and counts from when it got the last of them. Each further one lies
// within that, has fewer values and counts from earlier, so that each value opens only the time since it was given.
func (r Rule) GrantsOf(m *Member) (grants []Grant, err error) {
	since, held := r.HeldSince(m)
	if !held {
		return nil, nil
	}
	if r.template == nil {
		r.Since = since
		return []Grant{r.Grant}, nil
	}
	for _, date := range slices.Backward(r.template.dates(m, since)) {
		g, err := r.grantWith(m.attributesBefore(date.Add(time.Nanosecond)), m)
		if err != nil && len(grants) == 0 {
			return nil, err
		}
		if err != nil {
			break // The earlier values alone matched no event.
		}
		g.Since = date
		switch last := len(grants) - 1; {
		case last >= 0 && g.Filter == grants[last].Filter:
			grants[last].Since = date
		case last < 0 || date.Before(grants[last].From()):
			grants = append(grants, g)
		}
	}
	return grants, nil
}

// dates returns, in order, the time from which the template counts for a member that has held its rule since some time,
// and each later time at which the member got a value that stands in it.
func (t *template) dates(m *Member, since time.Time) []time.Time {
	starts := []time.Time{since}
	var given []time.Time
	for _, name := range t.names {
		var dates []time.Time
		for _, value := range m.Attributes[name] {
			dates = append(dates, m.AttributesSince[name+"="+value])
		}
		if len(dates) > 0 {
			starts = append(starts, slices.MinFunc(dates, time.Time.Compare))
		}
		given = append(given, dates...)
	}
	for _, name := range t.narrowing {
		// The value that was taken away may have kept from the member what its other values allow.
		starts = append(starts, m.AttributesCut[name])
	}
	start := slices.MaxFunc(starts, time.Time.Compare)
	given = append(slices.DeleteFunc(given, func(date time.Time) bool { return !date.After(start) }), start)
	slices.SortFunc(given, time.Time.Compare)
	return slices.CompactFunc(given, time.Time.Equal)
}

// fillableBy reports whether a partner's members can have all the attributes that stand in the template.
func (t *template) fillableBy(p Partner) bool {
	return !slices.ContainsFunc(t.names, func(name string) bool {
		return name != PartnerAttribute && !slices.Contains(p.Attributes, name)
	})
}
