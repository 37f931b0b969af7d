package edit

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policyfile"
)

// reconcileGrants returns a member's grants, or the rules if m is nil, once they are as listed. It audits nothing unless
// they change. Rules that are not listed go only with Prune.
func (r *reconciler) reconcileGrants(m *policy.Member, held []policy.Grant, listed []policyfile.Grant) ([]policy.Grant, error) {
	asked, places, err := r.parseListed(m, held, listed)
	if err != nil {
		return nil, err
	}
	goes := func(g policy.Grant) bool {
		i := slices.IndexFunc(asked, g.Same)
		return i < 0 && (m != nil || r.Prune) || i >= 0 && asked[i].Expired(r.now)
	}
	changes := false
	for _, g := range held {
		if !g.Expired(r.now) && !goes(g) && !slices.ContainsFunc(asked, g.Same) {
			r.Unlisted = append(r.Unlisted, g.Label())
		}
		changes = changes || !g.Expired(r.now) && goes(g)
	}
	for _, g := range asked {
		i := slices.IndexFunc(held, g.Same)
		changes = changes || !g.Expired(r.now) && (i < 0 || !held[i].SameTerms(g))
	}
	if !changes {
		return held, nil
	}

	if held, err = r.dropExpired(m, held); err != nil {
		return nil, err
	}
	if err := r.inheritStarts(asked, held); err != nil {
		return nil, err
	}
	if held, err = r.drop("ungrant", m, held, goes); err != nil {
		return nil, err
	}
	for i, g := range asked {
		switch same := slices.IndexFunc(held, g.Same); {
		case g.Expired(r.now):
		case same >= 0:
			r.setTerms(m, &held[same], g, true)
		default:
			if held, err = r.addGrant(m, held, g); err != nil {
				return nil, r.at(places[i], err)
			}
			r.grantPlaces[held[len(held)-1].ID] = places[i]
		}
	}
	r.settings.ScheduleExpiry(held)
	return held, nil
}

// inheritStarts is backdate, except that the file alone says how much of the past is open.
func (r *reconciler) inheritStarts(asked, held []policy.Grant) error {
	for i, g := range asked {
		if len(held) == 0 || slices.ContainsFunc(held, g.Same) {
			continue
		}
		if err := r.backdate(asked[i:i+1], held); err != nil {
			return err
		}
		asked[i].ReadsFrom = g.ReadsFrom
	}
	return nil
}

// parseListed returns the distinct grants that are listed, with the place of each. They may have ended.
func (r *reconciler) parseListed(
	m *policy.Member, held []policy.Grant, listed []policyfile.Grant,
) (asked []policy.Grant, places []policyfile.Place, err error) {
	for _, entry := range listed {
		g, err := r.parseEntry(entry, held)
		if err != nil {
			return nil, nil, r.at(entry.Place, err)
		}
		if g.Partners, err = r.listPartners(entry.Partners); err != nil {
			return nil, nil, r.at(entry.Rule.In("partners"), err)
		}
		switch i := slices.IndexFunc(asked, g.Same); {
		case i >= 0 && asked[i].SameTerms(g):
			continue
		case i >= 0:
			return nil, nil, r.at(entry.Place, fault.Invalidf("%q is listed twice, with other dates or partners; keep one", g))
		case len(asked) >= MaxGrants+MaxRules:
			return nil, nil, r.at(entry.Place, fault.Invalidf("a member may have %d grants and a network %d rules; "+
				`remove some, or list the values of several in one with "in"`, MaxGrants, MaxRules))
		case g.Expired(r.now) && m != nil:
			r.note("the grant to %s %s of %q has ended; take it out of the file", g.Action.Verb(), g, m.Name)
		case g.Expired(r.now):
			r.note("the rule to %s %s if %s has ended; take it out of the file", g.Action.Verb(), g, g.If)
		}
		asked, places = append(asked, g), append(places, entry.Place)
	}
	return asked, places, nil
}

// parseEntry does not judge again the text of a grant that is held, which an earlier schema or release may have accepted.
func (r *reconciler) parseEntry(entry policyfile.Grant, held []policy.Grant) (g policy.Grant, err error) {
	if entry.Since.After(r.now) {
		return g, fault.Invalidf("since is %s, which has yet to come; give a time that has passed, or leave it out",
			entry.Since.Format(time.RFC3339))
	}
	i := slices.IndexFunc(held, func(g policy.Grant) bool {
		return g.Action == entry.Action && g.If == entry.If && g.String() == entry.Text && !g.Expired(r.now)
	})
	if i >= 0 {
		g = held[i]
	} else if g, err = r.parseGrant(entry.Action, entry.Text, entry.If); err != nil {
		return g, err
	}
	g.ReadsFrom, g.Until = r.epochStart(entry.Since), entry.Until
	// The start of an epoch may no longer be known, once its rotation has been forgotten.
	if i := slices.IndexFunc(held, g.Same); i >= 0 && held[i].ReadsFrom.Equal(entry.Since) {
		g.ReadsFrom = held[i].ReadsFrom
	}
	return g, nil
}
