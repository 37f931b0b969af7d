package policy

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

// Verb returns the action as it reads before the name of a type.
func (a Action) Verb() string {
	if a == Subscribe {
		return "subscribe to"
	}
	return string(a)
}

// A Grant allows a member one action on some events of one type. If it has a condition, it is a rule.
type Grant struct {
	ID     uint64 `json:"id"`
	Action Action `json:"action"`
	Type   string `json:"type"`
	// Filter and If, the rule's condition, are in their standard spelling, so equal ones compare equal as text.
	Filter string `json:"filter,omitempty"`
	If     string `json:"if,omitempty"`
	// Partners maps each partner that a rule lists to the time from which the rule counts for its members.
	Partners map[string]time.Time `json:"partners,omitempty"`
	// Since and Until bound the epochs whose keys the grant gives. Until is zero if it has no end.
	Since time.Time `json:"since"`
	Until time.Time `json:"until,omitzero"`
	// ReadsFrom, if set, is the start of an epoch from which a grant to subscribe gives keys to all who hold it,
	// whenever they came to. It is Beginning for all that is retained.
	ReadsFrom time.Time `json:"reads_from,omitzero"`
}

// From returns the time from which the grant counts.
func (g Grant) From() time.Time {
	if !g.ReadsFrom.IsZero() && g.ReadsFrom.Before(g.Since) {
		return g.ReadsFrom
	}
	return g.Since
}

// SinceText returns ReadsFrom as it is typed after --since.
func (g Grant) SinceText() string {
	if g.ReadsFrom.Equal(Beginning) {
		return "all"
	}
	return g.ReadsFrom.Format(time.RFC3339Nano)
}

// String returns the grant as it is typed: "TYPE" or "TYPE: FILTER".
func (g Grant) String() string {
	if g.Filter == "" {
		return g.Type
	}
	return g.Type + ": " + g.Filter
}

// Parse reads the grant under a schema. Only a rule's filter may have variables, written $name. Each comparison has its
// Attribute in either case, so the filter's Comparisons tell which attributes of an event the grant names.
func (g Grant) Parse(types *schema.Schema) (credentials.Grant, error) {
	if g.If == "" {
		return credentials.ParseGrant(types, g.String())
	}
	return credentials.ParseTemplate(types, g.String())
}

// MayBeTemplate reports, without parsing it, whether the grant could have variables.
func (g Grant) MayBeTemplate() bool { return g.If != "" && strings.Contains(g.Filter, "$") }

// Label names the grant in the audit log and in explanations.
func (g Grant) Label() string {
	text := fmt.Sprintf("grant %d (%s %s", g.ID, g.Action, g)
	if g.If != "" {
		text = fmt.Sprintf("rule %d (if %s then %s %s", g.ID, g.If, g.Action, g)
	}
	if len(g.Partners) > 0 {
		text += ", also for " + g.PartnerList()
	}
	if !g.ReadsFrom.IsZero() {
		text += ", since " + g.SinceText()
	}
	if !g.Until.IsZero() {
		text += ", until " + g.Until.Format(time.RFC3339)
	}
	return text + ")"
}

// Same reports whether two grants allow the same thing, whatever their dates and partners.
func (g Grant) Same(other Grant) bool {
	return g.Action == other.Action && g.Type == other.Type && g.Filter == other.Filter && g.If == other.If
}

// SameTerms reports whether two grants have the same end, past and partners.
func (g Grant) SameTerms(other Grant) bool {
	return g.Until.Equal(other.Until) && g.ReadsFrom.Equal(other.ReadsFrom) && g.PartnerList() == other.PartnerList()
}

// Expired reports whether the grant has ended by a given time.
func (g Grant) Expired(at time.Time) bool { return !g.Until.IsZero() && !at.Before(g.Until) }

// endingBy returns the grant with an end that is no later than a given time.
func (g Grant) endingBy(end time.Time) Grant {
	if !g.Expired(end) {
		g.Until = end
	}
	return g
}

// Outlasts reports whether g is still in force when another grant ends.
func (g Grant) Outlasts(other Grant) bool {
	return !other.Until.IsZero() && !g.Expired(other.Until)
}

// InheritStart makes g count from when an earlier grant did, for the members that both are for.
func (g *Grant) InheritStart(old Grant) {
	if old.Since.Before(g.Since) {
		g.Since = old.Since
	}
	for name, since := range old.Partners {
		if since.Before(g.Partners[name]) {
			g.Partners[name] = since
		}
	}
}

// OpensEarlier reports whether g has ReadsFrom, and another grant has none or a later one.
func (g Grant) OpensEarlier(other Grant) bool {
	return !g.ReadsFrom.IsZero() && (other.ReadsFrom.IsZero() || g.ReadsFrom.Before(other.ReadsFrom))
}

// PartnerList returns the names in Partners, sorted and joined by commas.
func (g Grant) PartnerList() string { return strings.Join(slices.Sorted(maps.Keys(g.Partners)), ", ") }

// PartnersBeyond returns the partners that g lists and another rule does not, sorted.
func (g Grant) PartnersBeyond(other Grant) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(g.Partners)), func(name string) bool {
		_, listed := other.Partners[name]
		return listed
	})
}
