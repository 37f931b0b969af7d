package property

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

const typeName = "things"

var routings = []node.Routing{node.Multicredential, node.Flood, node.Aggregate}

// A trial is a network and its events. It depends on its seed alone.
type trial struct {
	attributes        []*attribute
	routing           node.Routing
	relay, relaysOnly bool
	degree            int
	// crowd has the grants of a member that never joins. They use up most or all of the patterns that may have blanks.
	crowd []judge.Condition
	// publisherFirst has the publisher open its feed before the readers are invited, so that its list must change.
	publisherFirst bool
	// publishes is the publisher's grant.
	publishes judge.Condition
	readers   []reader
	events    []event
}

type reader struct {
	name   string
	grants []judge.Condition
	// There is a subscription for each filter.
	filters []judge.Condition
	split   int
	ordered bool
	// late has it subscribe only after the events, to all that is retained.
	late bool
	// Some events are only for analysts, and some only for the publisher's audience.
	analyst, inAudience bool
}

type event struct {
	payload                  string
	content                  judge.Event
	forAnalysts, forAudience bool
}

// owes is the brute-force matcher.
func (t trial) owes(r reader, filter judge.Condition, e event) bool {
	granted := slices.ContainsFunc(r.grants, func(g judge.Condition) bool { return g.Holds(e.content) })
	return granted && filter.Holds(e.content) && t.publishes.Holds(e.content) &&
		(r.analyst || !e.forAnalysts) && (r.inAudience || !e.forAudience)
}

// drawTrial goes through the routing modes, without and with a relay, in any six seeds in a row.
func drawTrial(seed uint64) trial {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	t := trial{routing: routings[seed%3], relay: seed%2 == 1, degree: 1 + d.IntN(2), publisherFirst: d.oneIn(2)}
	t.relaysOnly = t.relay && d.oneIn(4)
	for i := range 2 + d.IntN(3) {
		t.attributes = append(t.attributes, d.attribute(fmt.Sprint("a", i), oneOf(d, append(kinds, "string")...)))
	}
	withReaders, withAudience := d.oneIn(4), d.oneIn(3)
	for id := range 40 {
		e := t.drawEvent(d, id)
		e.forAnalysts, e.forAudience = withReaders && d.oneIn(3), withAudience && d.oneIn(3)
		t.events = append(t.events, e)
	}
	if d.oneIn(3) {
		a := oneOf(d, t.attributes...)
		for i := range 13 + d.IntN(6) {
			ids := judge.Compare(judge.Attribute{Name: "id", Field: "id"}, judge.AtLeast, fmt.Sprint(2*i))
			t.crowd = append(t.crowd, judge.Both(judge.Compare(a.Attribute, judge.Equal, oneOf(d, a.values...)), ids))
		}
	}
	if d.oneIn(4) {
		t.publishes = judge.Either(t.drawCondition(d, oneOf(d, t.events...)), t.drawCondition(d, oneOf(d, t.events...)))
	}
	for i := range 4 {
		r := t.drawReader(d)
		r.name, r.inAudience = fmt.Sprint("reader", i), withAudience && (i == 0 || d.oneIn(2))
		t.readers = append(t.readers, r)
	}
	return t
}

func (t trial) drawEvent(d dice, id int) event {
	fields := []string{fmt.Sprintf(`"id":%d`, id)}
	for _, a := range t.attributes {
		switch {
		case a.required || !d.oneIn(6):
			fields = append(fields, fmt.Sprintf("%q:%s", a.Name, a.json(oneOf(d, a.values...))))
		case d.oneIn(2):
			fields = append(fields, fmt.Sprintf("%q:null", a.Name))
		}
	}
	payload := "{" + strings.Join(fields, ",") + "}"
	content, err := judge.ParseEvent([]byte(payload))
	if err != nil {
		panic(err)
	}
	return event{payload: payload, content: content}
}

// drawReader makes its filters and one of its grants hold for the same event, so that none of them may be refused.
func (t trial) drawReader(d dice) reader {
	r := reader{split: oneOf(d, 0, 0, 2, 4), ordered: d.oneIn(3), late: d.oneIn(5), analyst: d.oneIn(2)}
	witness := oneOf(d, t.events...)
	r.grants = []judge.Condition{t.drawCondition(d, witness)}
	for range d.IntN(3) {
		r.grants = append(r.grants, t.drawCondition(d, oneOf(d, t.events...)))
	}
	switch {
	case d.oneIn(8):
		r.grants = append(r.grants, judge.Condition{})
	case d.oneIn(6) && len(t.readers) > 0:
		r.grants = append(r.grants, oneOf(d, t.readers...).grants[0]) // Equal seats forward for each other.
	case d.oneIn(8):
		if a, b := t.attributes[0], t.attributes[1]; a.kind != "boolean" && b.kind != "boolean" {
			r.grants = append(r.grants, judge.Both(a.longList(), b.longList()))
		}
	}
	for range oneOf(d, 1, 1, 2) {
		r.filters = append(r.filters, oneOf(d, judge.Condition{}, t.drawCondition(d, witness), t.drawCondition(d, witness)))
	}
	return r
}

// drawCondition returns one that holds for an event, and whose every clause holds for some.
func (t trial) drawCondition(d dice, witness event) judge.Condition {
	clause := t.drawClause(d, witness)
	if d.oneIn(3) {
		return judge.Either(clause, t.drawClause(d, oneOf(d, t.events...)))
	}
	return clause
}

func (t trial) drawClause(d dice, witness event) (clause judge.Condition) {
	// An event that lacks all its values meets no comparison, and the clause is then empty.
	for terms, tries := oneOf(d, 1, 1, 2, 2, 3), 0; terms > 0 && tries < 100; tries++ {
		if c := d.comparison(oneOf(d, t.attributes...)); c.Holds(witness.content) {
			clause, terms = judge.Both(clause, c), terms-1
		}
	}
	return clause
}

func (t trial) schema() string {
	text := "[types." + typeName + "]\n"
	if t.relaysOnly {
		text += "forwarders = \"relays\"\n"
	}
	text += "[types." + typeName + ".attributes]\nid = { type = \"integer\", use = \"filter\" }\n"
	for _, a := range t.attributes {
		text += a.toml()
	}
	return text
}

func (t trial) String() string {
	text := fmt.Sprintf("%s routing, degree %d, relay %t, publisher first %t with `%s`, crowd of %d\n%s",
		t.routing, t.degree, t.relay, t.publisherFirst, t.publishes, len(t.crowd), t.schema())
	for _, r := range t.readers {
		text += fmt.Sprintf("%s: granted %#q, filters %#q, split %d, ordered %t, late %t\n",
			r.name, r.grants, r.filters, r.split, r.ordered, r.late)
	}
	return text
}

func grantTexts(grants ...judge.Condition) (texts []string) {
	for _, g := range grants {
		texts = append(texts, strings.TrimSuffix(typeName+": "+g.String(), ": "))
	}
	return texts
}
