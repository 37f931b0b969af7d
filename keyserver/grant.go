package keyserver

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// An Action is what a grant allows.
type Action string

// The actions.
const (
	Publish   Action = "publish"
	Subscribe Action = "subscribe"
)

// A Grant allows a member one action on some events of one type.
type Grant struct {
	// ID is never used twice in a network.
	ID     uint64 `json:"id"`
	Action Action `json:"action"`
	Type   string `json:"type"`
	// Filter is empty for every event of the type.
	Filter string `json:"filter,omitempty"`
	// If makes the grant a rule, held by every member whose attributes meet it.
	If string `json:"if,omitempty"`
	// Partners has the partner networks whose members a rule is for too, each with since when. It is also for those
	// of any partner that its condition names.
	Partners map[string]time.Time `json:"partners,omitempty"`
	Since    time.Time            `json:"since"`
	// Until is zero for a grant that does not expire.
	Until time.Time `json:"until,omitzero"`
}

// String returns the grant as it is typed: "TYPE" or "TYPE: FILTER".
func (g Grant) String() string {
	if g.Filter == "" {
		return g.Type
	}
	return g.Type + ": " + g.Filter
}

// label names the grant in the audit log and in explanations.
func (g Grant) label() string {
	text := fmt.Sprintf("grant %d (%s %s", g.ID, g.Action, g)
	if g.If != "" {
		text = fmt.Sprintf("rule %d (if %s then %s %s", g.ID, g.If, g.Action, g)
	}
	if len(g.Partners) > 0 {
		text += ", also for " + g.PartnerList()
	}
	if !g.Until.IsZero() {
		text += ", until " + g.Until.Format(time.RFC3339)
	}
	return text + ")"
}

func (g Grant) same(other Grant) bool {
	return g.Action == other.Action && g.Type == other.Type && g.Filter == other.Filter && g.If == other.If
}

func (g Grant) expired(at time.Time) bool { return !g.Until.IsZero() && !at.Before(g.Until) }

func (g Grant) outlasts(other Grant) bool {
	return !other.Until.IsZero() && !g.expired(other.Until)
}

// Grant adds to a member's grants or, with g.Replace, takes their place. One
// that is held already only takes on g.Until. It rotates the keys if that takes
// anything away, or may widen a subscription that is running.
func (a *Admin) Grant(name string, g Grants) error {
	if len(g.Partners) > 0 {
		return errPartnersNeedRule
	}
	if err := g.checkPlain(); err != nil {
		return err
	}
	return a.changeMember(name, func(e *edit, m *memberRecord) error {
		if err := m.checkLocal(); err != nil {
			return err
		}
		if !m.Revoked.IsZero() {
			return errRevoked(m)
		}
		rules, err := e.rules(e.settings)
		if err != nil {
			return err
		}
		before := m.under(rules, e.now)
		if err := e.grantTo(m, g); err != nil {
			return err
		}
		e.rotate = e.rotate || before.Status(e.now) == Joined && before.widenedBy(m.Grants)
		return nil
	})
}

var errPartnersNeedRule = invalidf("only a rule can be for a partner's members; give its condition with --if, or leave --partner out")

func errRevoked(m *memberRecord) error {
	return invalidf("%q was revoked at %s; give the name to a new device with `hedgerow keyserver invite --replace`",
		m.Name, m.Revoked.Format(time.RFC3339))
}

// checkPlain makes sure that g holds grants, and nothing that needs an invite.
func (g Grants) checkPlain() error {
	switch {
	case g.Relay || g.Observer:
		return invalidf("only an invite can make a relay or an observer; invite a new member as one")
	case len(g.Attributes) > 0:
		return invalidf("a grant does not change attributes; set them on their own")
	case len(g.Publish)+len(g.Subscribe) == 0:
		return invalidf("nothing to grant; give a grant to publish or to subscribe")
	}
	return nil
}

func (e *edit) grantTo(m *memberRecord, g Grants) (err error) {
	if m.Grants, err = e.merge(m, m.Grants, g, ""); err != nil {
		return err
	}
	if size := textSize(m.Grants); len(m.Grants) > maxGrants || size > maxGrantBytes {
		return invalidf("%q would hold %d grants of %d bytes in all, and the limits are %d and %d; "+
			`remove some, or list the values of several in one with "in"`, m.Name, len(m.Grants), size, maxGrants, maxGrantBytes)
	}
	return nil
}

// merge applies g to those of the held grants that have a condition: none for
// a member's own, or a rule's if m is nil.
func (e *edit) merge(m *memberRecord, held []Grant, g Grants, condition string) (merged []Grant, err error) {
	asked, err := e.parseGrants(g, condition)
	if err != nil {
		return nil, err
	}
	merged = e.dropExpired(m, held)
	if g.Replace {
		if err := e.backdate(asked, merged); err != nil {
			return nil, err
		}
		merged = e.drop("ungrant", m, merged, func(old Grant) bool {
			return old.If == condition && !slices.ContainsFunc(asked, old.same)
		})
	}
	for _, grant := range asked {
		i := slices.IndexFunc(merged, grant.same)
		if i >= 0 {
			if err := e.grantAgain(m, &merged[i], grant, g.Replace); err != nil {
				return nil, err
			}
			continue
		}
		if grant.ID, err = e.nextGrantID(); err != nil {
			return nil, err
		}
		merged = append(merged, grant)
		e.note("grant", m, grant.label())
	}
	e.settings.awaitExpiry(merged)
	return merged, nil
}

// grantAgain gives a grant that is held the end and the partners that are asked for.
func (e *edit) grantAgain(m *memberRecord, held *Grant, asked Grant, replace bool) error {
	if !replace {
		if err := held.checkNewEnd(asked); err != nil {
			return err
		}
	}
	before := *held
	held.Until, held.Partners = asked.Until, mergePartners(before.Partners, asked.Partners, replace)
	if before.outlasts(*held) || len(before.partnersBeyond(*held)) > 0 {
		e.takeAway(m) // Keys may have been prefetched beyond the new end, or by a partner's members.
	}
	if !held.Until.Equal(before.Until) || held.PartnerList() != before.PartnerList() {
		e.note("grant", m, held.label())
	}
	return nil
}

// backdate has each grant to subscribe count from when one that covers it was
// made. Narrowing would else cost a member that is behind all it has yet to read.
func (e *edit) backdate(asked, held []Grant) error {
	types, err := e.state.schemaOf(e.settings)
	if err != nil {
		return err
	}
	for i := range asked {
		grant := &asked[i]
		narrow, err := credentials.ParseGrant(types, grant.String())
		if err != nil {
			return err
		}
		space := credentials.NewSpace(e.settings.Network, narrow.Type)
		for _, old := range held {
			if grant.Action != Subscribe || old.Action != Subscribe || old.If != grant.If {
				continue
			}
			wide, err := credentials.ParseGrant(types, old.String())
			if err != nil {
				continue // It covers nothing, and is being replaced.
			}
			if plan, err := space.Plan(narrow.Filter, []credentials.Grant{wide}); err == nil && plan.NarrowedTo == "" {
				grant.keepPastOf(old)
			}
		}
	}
	return nil
}

// keepPastOf has g count from when an earlier grant did, for the members that both are for.
func (g *Grant) keepPastOf(old Grant) {
	if old.Since.Before(g.Since) {
		g.Since = old.Since
	}
	for name, since := range old.Partners {
		if since.Before(g.Partners[name]) {
			g.Partners[name] = since
		}
	}
}

// drop takes grants away from a member, or rules if m is nil.
func (e *edit) drop(action string, m *memberRecord, held []Grant, unwanted func(Grant) bool) []Grant {
	return slices.DeleteFunc(held, func(g Grant) bool {
		if !unwanted(g) {
			return false
		}
		e.note(action, m, g.label())
		e.takeAway(m)
		if m != nil && g.Action == Subscribe {
			g.Until = e.now
			m.Lost = append(m.Lost[max(0, len(m.Lost)+1-maxLostGrants):], g)
		}
		return true
	})
}

// maxLostGrants bounds what is remembered of a member's past.
const maxLostGrants = 8

// overlaps returns what grants of today share with ones that the member has
// lost, for the time of those. It was granted that both then and now.
func (m *Member) overlaps(types *schema.Schema, held []Grant) (shared []Grant) {
	for _, lost := range m.Lost {
		for _, g := range held {
			if g.Type != lost.Type || !g.Since.After(lost.Since) {
				continue
			}
			both := lost
			if both.Filter = lost.Filter + g.Filter; lost.Filter != "" && g.Filter != "" {
				both.Filter = "(" + lost.Filter + ") and (" + g.Filter + ")"
			}
			// Two grants that share nothing do not make one.
			if _, err := credentials.ParseGrant(types, both.String()); err == nil {
				shared = append(shared, both)
			}
		}
	}
	return shared
}

// takeAway rotates, unless m is a member that holds no keys in force.
func (e *edit) takeAway(m *memberRecord) {
	e.rotate = e.rotate || m == nil || m.Status(e.now) == Joined
}

// widenedBy reports whether a subscription of the member's may hold keys for
// less than it could have once the member holds other grants.
func (m *Member) widenedBy(next []Grant) bool {
	return slices.ContainsFunc(next, func(g Grant) bool {
		held := m.grantsFor(Subscribe, g.Type)
		covered := slices.ContainsFunc(held, func(h Grant) bool { return (h.Filter == "" || h.ID == g.ID) && !g.outlasts(h) })
		return g.Action == Subscribe && len(held) > 0 && !covered
	})
}

// Ungrant takes one of its own grants from a member, and rotates the keys.
func (a *Admin) Ungrant(name string, id uint64) error {
	return a.changeMember(name, func(e *edit, m *memberRecord) error {
		hasID := func(g Grant) bool { return g.ID == id }
		switch {
		case slices.ContainsFunc(e.settings.Rules, hasID):
			return invalidf("%d is a rule, not a grant of %q alone; remove it for everybody with "+
				"`hedgerow keyserver ungrant --if %[1]d`, or change the member's attributes", id, name)
		case !slices.ContainsFunc(m.Grants, hasID):
			return invalidf("%q has no grant %d; %s", name, id, listIDs(m.Grants))
		}
		m.Grants, e.rotate = e.drop("ungrant", m, m.Grants, hasID), true
		return nil
	})
}

func listIDs(grants []Grant) string {
	if len(grants) == 0 {
		return "there are none"
	}
	ids := make([]string, len(grants))
	for i, g := range grants {
		ids[i] = fmt.Sprint(g.ID)
	}
	return "`hedgerow keyserver members` lists " + strings.Join(ids, ", ")
}

func textSize(grants []Grant) (size int) {
	for _, g := range grants {
		size += len(g.String()) + len(g.If)
	}
	return size
}

func (e *edit) parseGrants(g Grants, condition string) ([]Grant, error) {
	if !g.Until.IsZero() && !g.Until.After(e.now) {
		return nil, invalidf("the grants would end at %s, which has passed; give a later date", g.Until.UTC().Format(time.RFC3339))
	}
	types, err := e.state.schemaOf(e.settings)
	if err != nil {
		return nil, err
	}
	partners, err := e.listPartners(g.Partners)
	if err != nil {
		return nil, err
	}
	var grants []Grant
	for _, action := range []Action{Publish, Subscribe} {
		texts := g.Publish
		if action == Subscribe {
			texts = g.Subscribe
		}
		for _, text := range texts {
			parsed, err := credentials.ParseGrant(types, text)
			if err == nil {
				// It is stored in its standard spelling, which may be too long.
				_, err = credentials.ParseGrant(types, parsed.String())
			}
			if err != nil {
				return nil, invalidf("grant to %s: %w", action, err)
			}
			grants = append(grants, Grant{Action: action, Type: parsed.Type.Name, Filter: parsed.Filter.String(),
				If: condition, Partners: maps.Clone(partners), Since: e.now, Until: g.Until.UTC()})
		}
	}
	return grants, nil
}
