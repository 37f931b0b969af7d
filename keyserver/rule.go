package keyserver

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// GrantIf adds rules: grants for every member, present or future, whose attributes meet a condition such as
// `role = "nurse"`. With g.Replace they take the place of the rules with that condition. It rotates as [Admin.Grant]
// does.
//
// In a grant's filter, $name stands for each member's own values of an identity attribute, as in
// `strikes: operator = $airline`. A member without it, or with a value of the wrong kind, gets nothing from the rule.
//
// A rule reaches a partner's members only if they meet it by a comparison on the attribute "partner", or if
// g.Partners names that partner. A rule that exists already keeps the partners that it lists, unless g.Replace is set.
// Without g.Replace, it is an error to change a rule's end while adding a partner, or to lengthen it for a listed
// partner that g.Partners leaves out.
func (a *Admin) GrantIf(condition string, g Grants) error {
	return grantIfCommand.do(a, grantRequest{condition, g})
}

func (s *session) grantIf(r grantRequest) error {
	request := edit.Request(r.Grants)
	parsed, err := request.CheckRule(r.To)
	if err != nil {
		return err
	}
	return s.apply(func(e *edit.Edit) error { return e.AddRules(parsed, request) })
}

// UngrantIf removes a rule, and rotates the keys.
func (a *Admin) UngrantIf(id uint64) error { return ungrantIfCommand.do(a, id) }

func (s *session) ungrantIf(id uint64) error {
	return s.apply(func(e *edit.Edit) error { return e.RemoveRule(id) })
}

// Rules returns the grants that [Admin.GrantIf] made, oldest first. An administrator with a scope gets only those that
// some of its members hold.
func (a *Admin) Rules() ([]Grant, error) { return rulesCommand.call(a, none{}) }

func (s *session) rules(none) (rules []Grant, err error) {
	rules = []Grant{}
	err = s.read(func(v view) (err error) {
		var members []*policy.Member
		if v.scope != nil {
			members, err = v.Members()
		}
		for _, r := range v.rules {
			holds := func(m *policy.Member) bool {
				_, held := r.HeldSince(m)
				return held
			}
			if v.scope == nil || slices.ContainsFunc(members, holds) {
				rules = append(rules, grantFrom(r.Grant))
			}
		}
		return err
	})
	return rules, err
}

// PartnerRules returns the rules that members of a partner can hold, given the attributes that it is trusted for.
func (a *Admin) PartnerRules(name string) ([]Grant, error) { return partnerRulesCommand.call(a, name) }

func (s *session) partnerRules(name string) (reaching []Grant, err error) {
	err = s.read(func(v view) error {
		partner, err := v.settings.KnownPartner(name)
		if err != nil {
			return err
		}
		for _, r := range v.rules {
			if r.Reaches(partner) && !r.Expired(s.now()) {
				reaching = append(reaching, grantFrom(r.Grant))
			}
		}
		return nil
	})
	return reaching, err
}

// HeldRules returns, by each member's name, the rules that it holds, with its own values in their filters. They include
// those whose end has passed, until the key server removes them.
func (a *Admin) HeldRules() (map[string][]Grant, error) { return heldRulesCommand.call(a, none{}) }

func (s *session) heldRules(none) (held map[string][]Grant, err error) {
	held = map[string][]Grant{}
	err = s.read(func(v view) error {
		members, err := v.Members()
		for _, m := range members {
			for _, r := range v.rules {
				if _, holds := r.HeldSince(m); holds {
					held[m.Name] = append(held[m.Name], heldRule(r, m))
				}
			}
		}
		return err
	})
	return held, err
}

func heldRule(r policy.Rule, m *policy.Member) Grant {
	filled, err := r.GrantTo(m)
	if err != nil {
		g := grantFrom(r.Grant)
		g.GivesNothing = err.Error()
		return g
	}
	return grantFrom(filled)
}
