package policyfile

import (
	"maps"
	"slices"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// These are the file as it is written. A grant is its text or, if it has dates, a datedGrant.
type (
	document struct {
		Version int                    `toml:"version"`
		Members map[string]memberTable `toml:"members,omitempty"`
		Rules   []*ruleTable           `toml:"rules,omitempty"`
	}
	memberTable struct {
		Attributes map[string]any `toml:"attrs,omitempty,inline"`
		Relay      bool           `toml:"relay,omitempty"`
		Observer   bool           `toml:"observer,omitempty"`
		Admin      bool           `toml:"admin,omitempty"`
		Scope      string         `toml:"scope,omitempty"`
		grantLists
	}
	ruleTable struct {
		If       string   `toml:"if"`
		Partners []string `toml:"partners,omitempty"`
		grantLists
	}
	grantLists struct {
		Subscribe []any `toml:"subscribe,omitempty,inline"`
		Publish   []any `toml:"publish,omitempty,inline"`
	}
	datedGrant struct {
		Grant string `toml:"grant"`
		Since any    `toml:"since,omitempty"`
		Until any    `toml:"until,omitempty"`
	}
)

// Format returns the file for some members and rules. It leaves out the members that are revoked or a partner's, and
// the grants that have ended.
func Format(members []*policy.Member, rules []policy.Grant, now time.Time) (string, error) {
	d := document{Version: Version, Members: map[string]memberTable{}}
	for _, m := range members {
		if Lists(m) {
			d.Members[m.Name] = tableOf(m, now)
		}
	}
	for _, g := range rules {
		if g.Expired(now) {
			continue
		}
		partners := slices.Sorted(maps.Keys(g.Partners))
		i := slices.IndexFunc(d.Rules, func(r *ruleTable) bool { return r.If == g.If && slices.Equal(r.Partners, partners) })
		if i < 0 {
			i, d.Rules = len(d.Rules), append(d.Rules, &ruleTable{If: g.If, Partners: partners})
		}
		d.Rules[i].add(g)
	}
	text, err := toml.Marshal(d)
	return string(text), err
}

// Lists reports whether a member belongs in a policy file.
func Lists(m *policy.Member) bool { return m.Partner == "" && m.Revoked.IsZero() }

func tableOf(m *policy.Member, now time.Time) memberTable {
	table := memberTable{Attributes: map[string]any{}, Relay: m.Relay, Observer: m.Observer, Admin: m.Admin, Scope: m.Scope}
	for name, values := range m.Attributes {
		if table.Attributes[name] = values; len(values) == 1 {
			table.Attributes[name] = values[0]
		}
	}
	for _, g := range m.Grants {
		if !g.Expired(now) {
			table.add(g)
		}
	}
	return table
}

func (l *grantLists) add(g policy.Grant) {
	dated := datedGrant{Grant: g.String()}
	if g.ReadsFrom.Equal(policy.Beginning) {
		dated.Since = allRetained
	} else if !g.ReadsFrom.IsZero() {
		dated.Since = g.ReadsFrom
	}
	if !g.Until.IsZero() {
		dated.Until = g.Until
	}
	var entry any = dated
	if dated.Since == nil && dated.Until == nil {
		entry = dated.Grant
	}
	if g.Action == policy.Subscribe {
		l.Subscribe = append(l.Subscribe, entry)
	} else {
		l.Publish = append(l.Publish, entry)
	}
}
