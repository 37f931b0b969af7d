package keyserver

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
)

// A rule is a grant with its condition parsed. It reaches the network's own members, and those of the partners that
// it lists or that its condition names.
type rule struct {
	Grant
	condition *requirement.Expr
	// byPartner is the part of the condition that names a partner. In `role = "x" or partner = "a"`, the first
	// alternative must not let in the members of every other partner.
	byPartner *requirement.Expr
}

func parseRule(g Grant) (rule, error) {
	condition, err := requirement.Parse(g.If)
	if err != nil {
		return rule{}, err
	}
	return rule{g, condition, condition.Through(partnerAttribute)}, nil
}

// heldSince reports whether a member holds the rule and, for past keys, since when.
func (r rule) heldSince(m *Member) (since time.Time, held bool) {
	var starts []time.Time
	consider := func(condition *requirement.Expr, from time.Time) {
		if condition.Matches(m.Attributes) {
			starts = append(starts, slices.MaxFunc([]time.Time{from, m.Joined, m.meetsSince(condition)}, time.Time.Compare))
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

// reaches reports whether a partner could have a member that holds the rule.
func (r rule) reaches(p Partner) bool {
	condition := r.byPartner
	if _, listed := r.Partners[p.Name]; listed {
		condition = r.condition
	}
	return condition.CanMatch(p.admitted(nil), p.Attributes)
}

// PartnerRules returns the rules that members of a partner can hold, given the attributes that it is trusted for.
func (a *Admin) PartnerRules(name string) (reaching []Grant, err error) {
	err = a.state.store.view(func(t transaction) error {
		current, err := t.settings()
		if err != nil {
			return err
		}
		partner, err := current.knownPartner(name)
		if err != nil {
			return err
		}
		rules, err := t.rules(current)
		for _, r := range rules {
			if r.reaches(partner) && !r.expired(a.now()) {
				reaching = append(reaching, r.Grant)
			}
		}
		return err
	})
	return reaching, err
}

// HeldRules returns, by each member's name, the rules that it holds. They include those whose end has passed, until
// the key server removes them.
func (a *Admin) HeldRules() (held map[string][]Grant, err error) {
	held = map[string][]Grant{}
	err = a.state.store.view(func(t transaction) error {
		current, err := t.settings()
		if err != nil {
			return err
		}
		rules, err := t.rules(current)
		if err != nil {
			return err
		}
		members, err := t.members()
		for _, m := range members {
			for _, r := range rules {
				if _, holds := r.heldSince(&m); holds {
					held[m.Name] = append(held[m.Name], r.Grant)
				}
			}
		}
		return err
	})
	return held, err
}

// listPartners returns the Partners of a rule that is made now.
func (e *edit) listPartners(names []string) (map[string]time.Time, error) {
	listed := map[string]time.Time{}
	for _, name := range names {
		if _, err := e.settings.knownPartner(name); err != nil {
			return nil, err
		}
		listed[name] = e.now
	}
	return listed, nil
}

// mergePartners returns the partners that a rule lists once it has been granted again: those asked for and, unless
// they are to replace them, those that it listed. A partner that stays keeps its date.
func mergePartners(listed, asked map[string]time.Time, replace bool) map[string]time.Time {
	merged := maps.Clone(asked)
	for name, since := range listed {
		if _, stays := asked[name]; stays || !replace {
			merged[name] = since
		}
	}
	return merged
}

// partnersBeyond returns the partners that g lists and another rule does not, sorted.
func (g Grant) partnersBeyond(other Grant) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(g.Partners)), func(name string) bool {
		_, listed := other.Partners[name]
		return listed
	})
}

// checkNewEnd refuses to grant a rule again if that would move its end for members that the caller may not have in
// mind. A rule has one end, for the network's own members and for those of every partner that it lists.
func (g Grant) checkNewEnd(asked Grant) error {
	separately := func(partner string) string {
		return fmt.Sprintf("give %s a separate rule, with --if '(%s) and %s = %[1]q'", partner, g.If, partnerAttribute)
	}
	if added := asked.partnersBeyond(g); len(added) > 0 && !asked.Until.Equal(g.Until) {
		keep := "leave --until out"
		if !g.Until.IsZero() {
			keep = "give --until " + g.Until.Format(time.RFC3339Nano)
		}
		return invalidf("adding %s with another end would change the end of %s for all who hold it; %s to keep the end, or %s",
			added[0], g.label(), keep, separately(added[0]))
	}
	if unnamed := g.partnersBeyond(asked); len(unnamed) > 0 && asked.outlasts(g) {
		return invalidf("that would make %s last longer for the members of %s too; name each partner with --partner if "+
			"you mean that, or take it off the rule with --replace and %s",
			g.label(), strings.Join(unnamed, ", "), separately(unnamed[0]))
	}
	return nil
}

// PartnerList returns the names in Partners, sorted and joined by commas.
func (g Grant) PartnerList() string { return strings.Join(slices.Sorted(maps.Keys(g.Partners)), ", ") }
