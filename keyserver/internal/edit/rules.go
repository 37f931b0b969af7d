package edit

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// One member may meet every rule, so rules are bounded for the same reason as its own grants.
const (
	MaxRules     = 256
	maxRuleBytes = 24 << 10
)

// AddRules adds rules with a condition or, with r.Replace, takes the place of those with that condition. It rotates as
// Grant does. The condition comes from r.CheckRule.
func (e *Edit) AddRules(condition *requirement.Expr, r Request) error {
	before, err := e.tx.Rules(e.settings)
	if err != nil {
		return err
	}
	rules, err := e.merge(nil, e.settings.Rules, r, condition.String())
	if err != nil {
		return err
	}
	if err := checkRulesFit(rules); err != nil {
		return err
	}
	e.settings.Rules, e.grantedToAll = rules, true
	members, err := e.tx.Members()
	if err != nil {
		return err
	}
	members = slices.DeleteFunc(members, func(m *policy.Member) bool { return !condition.Matches(m.Attributes) })
	if err := e.checkValuesFit(members...); err != nil {
		return err
	}
	return e.rotateIfWidened(before, members)
}

func checkRulesFit(rules []policy.Grant) error {
	if size := textSize(rules); len(rules) > MaxRules || size > maxRuleBytes {
		return fault.Invalidf("the network would have %d rules of %d bytes in all, and the limits are %d and %d; "+
			`remove some, or list the values of several in one with "in"`, len(rules), size, MaxRules, maxRuleBytes)
	}
	return nil
}

// rotateIfWidened rotates if a change to the rules may widen a running subscription of one of the members.
func (e *Edit) rotateIfWidened(before []policy.Rule, members []*policy.Member) error {
	after, err := e.tx.Rules(e.settings)
	if err != nil {
		return err
	}
	e.rotate = e.rotate || slices.ContainsFunc(members, func(m *policy.Member) bool {
		return m.Status(e.now) == policy.Joined &&
			m.WithRules(before, e.now).WidenedBy(m.WithRules(after, e.now).Grants)
	})
	return nil
}

// RemoveRule removes a rule, and rotates the keys.
func (e *Edit) RemoveRule(id uint64) (err error) {
	hasID := func(g policy.Grant) bool { return g.ID == id }
	if !slices.ContainsFunc(e.settings.Rules, hasID) {
		return fault.Invalidf("there is no rule %d; %s", id, listIDs(e.settings.Rules))
	}
	e.settings.Rules, err = e.drop("ungrant", nil, e.settings.Rules, hasID)
	return err
}

// listPartners returns the Partners of a rule that is made now.
func (e *Edit) listPartners(names []string) (map[string]time.Time, error) {
	listed := map[string]time.Time{}
	for _, name := range names {
		if _, err := e.settings.KnownPartner(name); err != nil {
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

// checkNewEnd refuses to grant a rule again if that would move its end for members that the caller may not have in
// mind. A rule has one end, for the network's own members and for those of every partner that it lists.
func checkNewEnd(g, asked policy.Grant) error {
	if added := asked.PartnersBeyond(g); len(added) > 0 && !asked.Until.Equal(g.Until) {
		keep := "leave --until out"
		if !g.Until.IsZero() {
			keep = "give --until " + g.Until.Format(time.RFC3339Nano)
		}
		return fault.Invalidf("adding %s with another end would change the end of %s for all who hold it; "+
			"%s to keep the end, or %s", added[0], g.Label(), keep, separately(g, added[0]))
	}
	if unnamed := g.PartnersBeyond(asked); len(unnamed) > 0 && asked.Outlasts(g) {
		return fault.Invalidf("that would make %s last longer for the members of %s too; name each partner with "+
			"--partner if you mean that, or take it off the rule with --replace and %s",
			g.Label(), strings.Join(unnamed, ", "), separately(g, unnamed[0]))
	}
	return nil
}

// checkNewPast refuses to grant a rule again if that would open the past to a partner that the caller may not have in
// mind. Like its end, a rule's past is the same for all who hold it.
func checkNewPast(g, asked policy.Grant, replace bool) error {
	if added := asked.PartnersBeyond(g); len(added) > 0 && !g.ReadsFrom.IsZero() && asked.ReadsFrom.IsZero() {
		return fault.Invalidf("adding %s would let its members read the past of %s too; "+
			"give --since %s if you mean that, or %s", added[0], g.Label(), g.SinceText(), separately(g, added[0]))
	}
	if unnamed := g.PartnersBeyond(asked); len(unnamed) > 0 && asked.OpensEarlier(g) && !replace {
		return fault.Invalidf("that would open the past of %s to the members of %s too; name each partner with "+
			"--partner if you mean that, or take it off the rule with --replace and %s",
			g.Label(), strings.Join(unnamed, ", "), separately(g, unnamed[0]))
	}
	return nil
}

// separately says how to give a partner what a rule gives, on other terms.
func separately(g policy.Grant, partner string) string {
	return fmt.Sprintf("give %s a separate rule, with --if '(%s) and %s = %[1]q'", partner, g.If, policy.PartnerAttribute)
}
