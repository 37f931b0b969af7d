package keyserver

import (
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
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
	request := edit.Request(g)
	parsed, err := request.CheckRule(condition)
	if err != nil {
		return err
	}
	return a.apply(func(e *edit.Edit) error { return e.AddRules(parsed, request) })
}

// UngrantIf removes a rule, and rotates the keys.
func (a *Admin) UngrantIf(id uint64) error {
	return a.apply(func(e *edit.Edit) error { return e.RemoveRule(id) })
}

// Rules returns the grants that [Admin.GrantIf] made, oldest first.
func (a *Admin) Rules() ([]Grant, error) {
	settings, err := a.folder.DB.Settings()
	if err != nil {
		return nil, err
	}
	return appendConverted([]Grant{}, settings.Rules, grantFrom), nil
}

// PartnerRules returns the rules that members of a partner can hold, given the attributes that it is trusted for.
func (a *Admin) PartnerRules(name string) (reaching []Grant, err error) {
	err = a.viewRules(func(_ store.Tx, settings *policy.Settings, rules []policy.Rule) error {
		partner, err := settings.KnownPartner(name)
		if err != nil {
			return err
		}
		for _, r := range rules {
			if r.Reaches(partner) && !r.Expired(a.now()) {
				reaching = append(reaching, grantFrom(r.Grant))
			}
		}
		return nil
	})
	return reaching, err
}

// HeldRules returns, by each member's name, the rules that it holds, with its own values in their filters. They include
// those whose end has passed, until the key server removes them.
func (a *Admin) HeldRules() (held map[string][]Grant, err error) {
	held = map[string][]Grant{}
	err = a.viewRules(func(t store.Tx, _ *policy.Settings, rules []policy.Rule) error {
		members, err := t.Members()
		for _, m := range members {
			for _, r := range rules {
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

// viewRules runs a transaction that only reads, and gives it the settings and their parsed rules.
func (a *Admin) viewRules(fn func(store.Tx, *policy.Settings, []policy.Rule) error) error {
	return a.folder.DB.View(func(t store.Tx) error {
		settings, err := t.Settings()
		if err != nil {
			return err
		}
		rules, err := t.Rules(settings)
		if err != nil {
			return err
		}
		return fn(t, settings, rules)
	})
}
