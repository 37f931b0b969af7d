package edit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// A member's grants are bounded so that its certificates fit in a message.
const (
	MaxGrants     = 64
	maxGrantBytes = 16 << 10
)

// Grant adds to a member's grants or, with r.Replace, takes their place. It rotates the keys if that takes anything
// away, or may widen a subscription that is running. The request must have passed CheckGrant.
func (e *Edit) Grant(name string, r Request) error {
	return e.changeMember(name, func(m *policy.Member) error {
		if err := checkEditable(m); err != nil {
			return err
		}
		rules, err := e.tx.Rules(e.settings)
		if err != nil {
			return err
		}
		before := m.WithRules(rules, e.now)
		if err := e.grantTo(m, r); err != nil {
			return err
		}
		if before.Status(e.now) == policy.Joined && before.WidenedBy(m.Grants) {
			e.rotate = true
		}
		return nil
	})
}

// Ungrant takes one of its own grants from a member, and rotates the keys.
func (e *Edit) Ungrant(name string, id uint64) error {
	return e.changeMember(name, func(m *policy.Member) error {
		hasID := func(g policy.Grant) bool { return g.ID == id }
		switch {
		case slices.ContainsFunc(e.settings.Rules, hasID):
			return fault.Invalidf("%d is a rule, not a grant of %q alone; remove it for everybody with "+
				"`hedgerow keyserver ungrant --if %[1]d`, or change the member's attributes", id, name)
		case !slices.ContainsFunc(m.Grants, hasID):
			return fault.Invalidf("%q has no grant %d; %s", name, id, listIDs(m.Grants))
		}
		var err error
		e.rotate = true
		m.Grants, err = e.drop("ungrant", m, m.Grants, hasID)
		return err
	})
}

// ExpireGrants removes the grants and rules whose time is up, and voids the keys that were issued under them.
func (e *Edit) ExpireGrants() error {
	members, err := e.tx.Members()
	if err != nil {
		return err
	}
	e.settings.NextExpiry = time.Time{}
	if e.settings.Rules, err = e.dropExpired(nil, e.settings.Rules); err != nil {
		return err
	}
	e.settings.ScheduleExpiry(e.settings.Rules)
	for _, m := range members {
		held := len(m.Grants)
		if m.Grants, err = e.dropExpired(m, m.Grants); err != nil {
			return err
		}
		e.settings.ScheduleExpiry(m.Grants)
		if len(m.Grants) < held {
			if err := e.putMember(m); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *Edit) grantTo(m *policy.Member, r Request) error {
	merged, err := e.merge(m, m.Grants, r, "")
	if err != nil {
		return err
	}
	m.Grants, e.grantedTo = merged, append(e.grantedTo, m)
	return checkGrantsFit(m)
}

func checkGrantsFit(m *policy.Member) error {
	if size := textSize(m.Grants); len(m.Grants) > MaxGrants || size > maxGrantBytes {
		return fault.Invalidf("%q would hold %d grants of %d bytes in all, and the limits are %d and %d; "+
			`remove some, or list the values of several in one with "in"`,
			m.Name, len(m.Grants), size, MaxGrants, maxGrantBytes)
	}
	return nil
}

// merge returns the held grants with those of a request added. It serves both for a member's own grants, whose
// condition is "", and for rules, for which m is nil. Replacing affects only the grants with the same condition.
func (e *Edit) merge(m *policy.Member, held []policy.Grant, r Request, condition string) ([]policy.Grant, error) {
	asked, err := e.parseGrants(r, condition)
	if err != nil {
		return nil, err
	}
	merged, err := e.dropExpired(m, held)
	if err != nil {
		return nil, err
	}
	if r.Replace {
		if err := e.backdate(asked, merged); err != nil {
			return nil, err
		}
		merged, err = e.drop("ungrant", m, merged, func(old policy.Grant) bool {
			return old.If == condition && !slices.ContainsFunc(asked, old.Same)
		})
		if err != nil {
			return nil, err
		}
	}
	for _, grant := range asked {
		i := slices.IndexFunc(merged, grant.Same)
		if i >= 0 {
			if err := e.grantAgain(m, &merged[i], grant, r.Replace); err != nil {
				return nil, err
			}
			continue
		}
		if merged, err = e.addGrant(m, merged, grant); err != nil {
			return nil, err
		}
	}
	e.settings.ScheduleExpiry(merged)
	return merged, nil
}

// addGrant returns the held grants with a new one, which it gives an id.
func (e *Edit) addGrant(m *policy.Member, held []policy.Grant, grant policy.Grant) (_ []policy.Grant, err error) {
	if err := e.checkNotRetired(grant); err != nil {
		return nil, err
	}
	if grant.ID, err = e.tx.NextGrantID(); err != nil {
		return nil, err
	}
	e.audit("grant", m, grant.Label())
	return append(held, grant), nil
}

// grantAgain gives a grant that is held already the end, the past and the partners that are asked for.
func (e *Edit) grantAgain(m *policy.Member, held *policy.Grant, asked policy.Grant, replace bool) error {
	if !replace {
		if err := checkNewEnd(*held, asked); err != nil {
			return err
		}
	}
	if err := checkNewPast(*held, asked, replace); err != nil {
		return err
	}
	asked.ReadsFrom = cmp.Or(asked.ReadsFrom, held.ReadsFrom)
	e.setTerms(m, held, asked, replace)
	return nil
}

// setTerms gives a grant that is held exactly the end and the past of another, and adds or replaces its partners.
func (e *Edit) setTerms(m *policy.Member, held *policy.Grant, asked policy.Grant, replacePartners bool) {
	before := *held
	held.ReadsFrom, held.Until = asked.ReadsFrom, asked.Until
	held.Partners = mergePartners(before.Partners, asked.Partners, replacePartners)
	if before.Outlasts(*held) || len(before.PartnersBeyond(*held)) > 0 {
		e.rotateForLoss(m) // Keys may have been prefetched beyond the new end, or by a partner's members.
	}
	if !before.SameTerms(*held) {
		e.audit("grant", m, held.Label())
	}
}

// backdate makes each new grant to subscribe count from when a held grant that covers it was made. Otherwise, narrowing
// a grant would cost a member that is behind all the events that it has yet to read.
func (e *Edit) backdate(asked, held []policy.Grant) error {
	types, err := e.currentSchema()
	if err != nil {
		return err
	}
	for i := range asked {
		grant, sinceGiven := &asked[i], !asked[i].ReadsFrom.IsZero()
		narrow, err := grant.Parse(types)
		if err != nil {
			return err
		}
		space := credentials.NewSpace(e.settings.Network, narrow.Type)
		covers := func(wide, narrow credentials.Grant) bool {
			return space.Covers(narrow.Filter, []credentials.Grant{wide}, []credentials.Grant{narrow})
		}
		for _, old := range held {
			if grant.Action != policy.Subscribe || old.Action != policy.Subscribe || old.If != grant.If {
				continue
			}
			wide, err := old.Parse(types)
			if err != nil {
				continue // A grant that no longer parses covers nothing.
			}
			if !coversAlways(wide, narrow, covers) {
				continue
			}
			grant.InheritStart(old)
			// A rule's past is open to every partner that it lists, so it must not pass to a rule that lists more of them.
			if !sinceGiven && old.OpensEarlier(*grant) && len(grant.PartnersBeyond(old)) == 0 {
				grant.ReadsFrom = old.ReadsFrom
			}
		}
	}
	return nil
}

// drop returns the held grants without the unwanted ones, and audits each of those under action. For rules, m is nil.
func (e *Edit) drop(
	action string, m *policy.Member, held []policy.Grant, unwanted func(policy.Grant) bool,
) ([]policy.Grant, error) {
	if !slices.ContainsFunc(held, unwanted) {
		return held, nil
	}
	types, err := e.currentSchema()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(held, func(g policy.Grant) bool {
		if !unwanted(g) {
			return false
		}
		e.audit(action, m, g.Label())
		e.rotateForLoss(m)
		if m != nil && g.Action == policy.Subscribe {
			until := e.now
			if !e.rotate {
				// The keys in force will also seal what comes after the loss, and the member has not been given them.
				until = e.epochStart(e.now)
			}
			m.RememberLost(g, types, until, e.now)
		}
		return true
	}), nil
}

func (e *Edit) dropExpired(m *policy.Member, held []policy.Grant) ([]policy.Grant, error) {
	return e.drop("expire", m, held, func(g policy.Grant) bool { return g.Expired(e.now) })
}

// parseGrants returns the grants of a request, which have no ids yet.
func (e *Edit) parseGrants(r Request, condition string) ([]policy.Grant, error) {
	if !r.Until.IsZero() && !r.Until.After(e.now) {
		return nil, fault.Invalidf("the grants would end at %s, which has passed; give a later date",
			r.Until.UTC().Format(time.RFC3339))
	}
	if r.Since.After(e.now) {
		return nil, fault.Invalidf("--since is %s, which has yet to come; give a time that has passed, "+
			"or leave it out to grant from now on", r.Since.UTC().Format(time.RFC3339))
	}
	partners, err := e.listPartners(r.Partners)
	if err != nil {
		return nil, err
	}
	var grants []policy.Grant
	for _, action := range []policy.Action{policy.Publish, policy.Subscribe} {
		texts, readsFrom := r.Publish, time.Time{}
		if action == policy.Subscribe {
			texts, readsFrom = r.Subscribe, e.epochStart(r.Since)
		}
		for _, text := range texts {
			g, err := e.parseGrant(action, text, condition)
			if err != nil {
				return nil, err
			}
			g.Partners, g.Until, g.ReadsFrom = maps.Clone(partners), r.Until.UTC(), readsFrom
			grants = append(grants, g)
		}
	}
	return grants, nil
}

// parseGrant returns a grant or, with a condition, a rule that counts from now.
func (e *Edit) parseGrant(action policy.Action, text, condition string) (policy.Grant, error) {
	types, err := e.currentSchema()
	if err != nil {
		return policy.Grant{}, err
	}
	parse := credentials.ParseGrant
	if condition != "" {
		parse = credentials.ParseTemplate
	}
	parsed, err := parse(types, text)
	if err == nil && parsed.String() != text {
		// It is stored in its standard spelling, which may be over the limit even if what was typed is not.
		_, err = parse(types, parsed.String())
	}
	if err != nil {
		return policy.Grant{}, fault.Invalidf("grant to %s: %w", action, err)
	}
	return policy.Grant{Action: action, Type: parsed.Type.Name, Filter: parsed.Filter.String(), If: condition, Since: e.now}, nil
}

// epochStart returns the earliest time that the keys for t also open, or zero if t is zero.
func (e *Edit) epochStart(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	return e.settings.Timeline().EpochStart(t)
}

func listIDs(grants []policy.Grant) string {
	if len(grants) == 0 {
		return "there are none"
	}
	ids := make([]string, len(grants))
	for i, g := range grants {
		ids[i] = fmt.Sprint(g.ID)
	}
	return "`hedgerow keyserver members` lists " + strings.Join(ids, ", ")
}

func textSize(grants []policy.Grant) (size int) {
	for _, g := range grants {
		size += len(g.String()) + len(g.If)
	}
	return size
}
