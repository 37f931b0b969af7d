package policy

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
)

// A Past says how far back a member may read some events. keyserver.Past explains the fields.
type Past struct {
	From    time.Time
	Reasons []string
	Command string
}

// Past says how far back the member may read events like this one, which it must be allowed to read now.
func (c *Explainer) Past(locks Locks) Past {
	s := locks.Settings
	held := c.member.WithRules(c.rules, c.now).GrantsFor(Subscribe, c.typ.Name)
	held = slices.DeleteFunc(held, c.misses)
	lost := slices.DeleteFunc(c.member.PastOverlaps(c.schema, held), c.misses)
	reach := s.Reach(slices.Concat(held, lost), c.now.Add(-c.typ.Retain), c.now, func(then []Grant) Share {
		if len(then) == 0 {
			return Nothing
		}
		return Everything
	})
	first := slices.MinFunc(held, func(a, b Grant) int { return a.From().Compare(b.From()) })
	past := Past{From: reach.All, Reasons: []string{first.Label() + " " + c.whyFrom(first)}}
	if listed := c.listedFrom(locks, slices.Concat(held, lost)); listed.After(past.From) {
		past.From = listed
		past.Reasons = append(past.Reasons, "events have been locked to its condition only since "+
			listed.Format(time.RFC3339)+"; "+
			"only a grant that was in use then, or one of the whole type, can open earlier ones")
		return past
	}
	switch start := s.Timeline().EpochStart(first.From()); {
	case past.From.IsZero():
		past.Reasons = append(past.Reasons, fmt.Sprintf("%s is retained for %s", c.typ.Name, c.typ.Retain))
		return past
	case past.From.Before(start):
		past.Reasons = append(past.Reasons, "before that, a grant that the member has lost covered the event")
	case past.From.After(start):
		past.Reasons = append(past.Reasons, "publishers used earlier keys until the key server was started again")
	case start.Before(first.From()):
		past.Reasons = append(past.Reasons, "the keys of that time open the whole of its epoch")
	}
	past.Command = c.commandToOpen(first)
	return past
}

// listedFrom returns since when events like this one have been locked to any of some grants that cover it.
func (c *Explainer) listedFrom(locks Locks, grants []Grant) time.Time {
	var parsed []credentials.Grant
	for _, g := range grants {
		if grant, err := g.Parse(c.schema); err == nil {
			parsed = append(parsed, grant)
		}
	}
	// The filter matches the events that have this one's values in all that the grants name.
	var same []*filter.Expr
	for _, grant := range parsed {
		for comparison := range grant.Filter.Comparisons() {
			if a := comparison.Attribute; !a.Retired && c.values[a.Index].Present {
				same = append(same, &filter.Expr{Op: filter.Equal, Attribute: a, Operands: c.values[a.Index : a.Index+1]})
			}
		}
	}
	return locks.ListedFrom(filter.Combine(filter.And, same...), parsed, c.now.Add(-c.typ.Retain))
}

// misses reports whether the event is outside a grant's filter.
func (c *Explainer) misses(g Grant) bool {
	parsed, err := credentials.ParseGrant(c.schema, g.String())
	return err != nil || !parsed.Filter.Matches(c.values)
}

// commandToOpen returns the command that gives a grant or rule an earlier start, and changes nothing else.
func (c *Explainer) commandToOpen(g Grant) string {
	// A rule's past would be opened to all who hold it, so the advice is a grant for this member alone. A partner's
	// member cannot have one.
	command := "hedgerow keyserver grant " + shellQuote(c.member.Name)
	if c.member.Partner != "" {
		g = c.ruleOf(g).Grant
		command = "hedgerow keyserver grant --if " + shellQuote(g.If)
		for _, name := range slices.Sorted(maps.Keys(g.Partners)) {
			command += " --partner " + name
		}
	}
	command += " --subscribe " + shellQuote(g.String())
	if !g.Until.IsZero() {
		command += " --until " + g.Until.Format(time.RFC3339Nano)
	}
	return command + " --since DATE"
}

// whyFrom says what the time is from which a grant or rule counts for the member.
func (c *Explainer) whyFrom(g Grant) string {
	m, when := c.member, g.Since.Format(time.RFC3339)
	isDate := func(t time.Time) bool { return t.Equal(g.Since) }
	switch {
	case !g.From().Equal(g.Since):
		return "was given with --since"
	case g.If == "" || slices.ContainsFunc(c.rules, func(r Rule) bool { return r.ID == g.ID && isDate(r.Since) }):
		return "counts from when it was made, at " + when
	case isDate(g.Partners[m.Partner]):
		return "has listed " + m.Partner + " since " + when
	case isDate(cmp.Or(m.FirstJoined, m.Joined)):
		return "counts from when the member joined, at " + when
	case c.ruleOf(g).template != nil:
		return "counts from when the member's attributes came to give it this, at " + when
	}
	return "counts from when the member got the attributes that meet it, at " + when
}

// ruleOf returns the rule that gave the member a grant, which must have come from one.
func (c *Explainer) ruleOf(g Grant) Rule {
	return c.rules[slices.IndexFunc(c.rules, func(r Rule) bool { return r.ID == g.ID })]
}

// shellQuote writes text as one word of a POSIX shell.
func shellQuote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

var plainWord = regexp.MustCompile(`^[\w.-]+$`)
