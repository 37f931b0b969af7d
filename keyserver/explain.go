package keyserver

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// An Explanation says what a member may do with one event.
type Explanation struct {
	Subscribe Verdict `json:"subscribe"`
	Publish   Verdict `json:"publish"`
}

// A Verdict names the grants and rules that allow an action or, if none does,
// why each falls short.
type Verdict struct {
	Allowed bool     `json:"allowed"`
	Reasons []string `json:"reasons"`
}

// Explain says whether a member gets keys to read a JSON event published now,
// and may publish it. It knows nothing of the member's filter, or of the readers
// or audience that a publisher requires.
func (a *Admin) Explain(name, typ string, event []byte) (explanation Explanation, err error) {
	err = a.state.store.view(func(t transaction) error {
		m, err := t.knownMember(name)
		if err != nil {
			return err
		}
		current, err := t.settings()
		if err != nil {
			return err
		}
		c := inquiry{member: &m.Member, now: a.now()}
		if c.rules, err = t.rules(current); err != nil {
			return err
		}
		if c.schema, err = a.state.schemaOf(current); err != nil {
			return err
		}
		if c.typ, err = c.schema.Type(typ); err != nil {
			return invalidError{err}
		}
		if c.values, err = c.typ.ReadEvent(event); err != nil {
			return invalidf("the event is not a valid one of %s: %w", typ, err)
		}
		explanation = Explanation{Subscribe: c.verdict(Subscribe), Publish: c.verdict(Publish)}
		return nil
	})
	return explanation, err
}

// An inquiry is about one member and one event.
type inquiry struct {
	member *Member
	rules  []rule
	schema *schema.Schema
	typ    *schema.Type
	values schema.Values
	now    time.Time
}

func (c inquiry) verdict(action Action) Verdict {
	m := c.member
	if m.Status(c.now) == Revoked {
		return Verdict{Reasons: []string{"it was revoked at " + m.Revoked.Format(time.RFC3339)}}
	}
	var candidates []rule
	for _, g := range m.Grants {
		candidates = append(candidates, rule{Grant: g})
	}
	var covering, failing []string
	for _, r := range append(candidates, c.rules...) {
		if r.Action != action || r.Type != c.typ.Name {
			continue
		}
		if why := c.objection(r); why != "" {
			failing = append(failing, r.label()+" "+why)
		} else {
			covering = append(covering, r.label()+" covers it")
		}
	}
	v := Verdict{Allowed: len(covering) > 0, Reasons: covering}
	if !v.Allowed {
		v.Reasons = failing
	}
	if len(v.Reasons) == 0 {
		v.Reasons = []string{fmt.Sprintf("no grant or rule lets it %s %s", verb(action), c.typ.Name)}
	}
	if m.Relay && action == Subscribe && !v.Allowed {
		v.Reasons = append(v.Reasons, "as a relay it may forward the event, without reading it")
	}
	if m.Peer == "" {
		v = Verdict{Reasons: slices.Insert(v.Reasons, 0, "it has not joined; its invite "+inviteState(m, c.now))}
	}
	return v
}

func verb(action Action) string {
	if action == Subscribe {
		return "subscribe to"
	}
	return string(action)
}

func inviteState(m *Member, now time.Time) string {
	if m.Status(now) == Expired {
		return "expired at " + m.InviteExpires.Format(time.RFC3339)
	}
	return "is good until " + m.InviteExpires.Format(time.RFC3339)
}

// objection is empty if a grant or rule covers the event.
func (c inquiry) objection(r rule) string {
	if r.expired(c.now) {
		return "has expired"
	}
	if r.condition != nil && !r.condition.Matches(c.member.Attributes) {
		var has []string
		for _, name := range r.condition.Names() {
			if values := c.member.Attributes[name]; len(values) > 0 {
				has = append(has, describeAttributes(credentials.Attributes{name: values}))
			} else {
				has = append(has, "no "+name)
			}
		}
		return "is not for this member, which has " + strings.Join(has, " and ")
	}
	if r.condition != nil {
		if _, held := r.heldSince(c.member); !held {
			return fmt.Sprintf("does not reach the members of %s, as neither its condition nor its --partner names that partner",
				c.member.Partner)
		}
	}
	parsed, err := credentials.ParseGrant(c.schema, r.String())
	if err != nil {
		return "cannot be used: " + err.Error()
	}
	if failed := c.failures(parsed.Filter); len(failed) > 0 {
		return "does not cover it: " + strings.Join(failed, "; ")
	}
	return ""
}

// failures returns the comparisons that keep the event from passing a filter.
func (c inquiry) failures(e *filter.Expr) (failed []string) {
	if e.Matches(c.values) {
		return nil
	}
	if e.Attribute == nil {
		for _, term := range e.Terms {
			failed = append(failed, c.failures(term)...)
		}
		return failed
	}
	value := c.values[e.Attribute.Index]
	found := value.Text
	switch {
	case !value.Present:
		found = "missing"
	case e.Attribute.Kind == schema.String:
		found = strconv.Quote(found)
	}
	return []string{fmt.Sprintf("%s fails, as %s is %s", e, e.Attribute.Name, found)}
}
