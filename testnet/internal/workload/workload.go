// Package workload decides what a test network does: which events there are,
// who publishes each, and who subscribes to what.
package workload

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

// maxPublishers is how many of the members also publish.
const maxPublishers = 3

// A Workload is the members of a network and the events that they publish.
type Workload struct {
	Type    *schema.Type
	Members []Member
	Events  []Event
}

// A Member has one subscription, and may publish too.
type Member struct {
	Name      string
	Filter    judge.Condition
	Publishes bool
	// MayRead and MayPublish are the conditions of its grants.
	MayRead, MayPublish judge.Condition
}

// An Event is one line of JSON and the member that is to publish it.
type Event struct {
	JSON   []byte
	Parsed judge.Event
	// Publisher is an index in Members.
	Publisher int
}

// New derives members from events, of which there must be at least one. Every
// subscription matches some event, and equal arguments give equal workloads.
func New(t *schema.Type, objects [][]byte, members int) (*Workload, error) {
	w := &Workload{Type: t}
	d := &deriver{random: newRandom(), attributes: t.Attributes}
	for i, object := range objects {
		event, values, err := readEvent(t, object)
		if err != nil {
			return nil, fmt.Errorf("event %d: %w", i+1, err)
		}
		w.Events, d.rows = append(w.Events, event), append(d.rows, values)
	}
	w.Members = d.members(members)
	w.assignPublishers(d.grant(d.row()))
	return w, nil
}

func readEvent(t *schema.Type, object []byte) (Event, schema.Values, error) {
	values, err := t.ReadEvent(object)
	if err != nil {
		return Event{}, nil, err
	}
	var line bytes.Buffer
	if err := json.Compact(&line, object); err != nil {
		return Event{}, nil, err
	}
	parsed, err := judge.ParseEvent(object)
	return Event{JSON: line.Bytes(), Parsed: parsed}, values, err
}

// members mixes six sorts of subscriber. Every sixth has the same filter, and
// the next one nests inside it: five equal seats fill two levels of a tree, so
// from 31 members on there must be a third.
func (d *deriver) members(count int) []Member {
	popular, nested := d.nestedPair()
	shared := []judge.Condition{d.comparison(d.row()), {}, d.comparison(d.row())}
	members := make([]Member, count)
	for i := range members {
		m := Member{Name: fmt.Sprintf("node-%02d", i+1)}
		row, round := d.row(), i/6
		switch i % 6 {
		case 0:
			m.Filter = popular
		case 1:
			m.Filter = nested
		case 2:
			m.Filter = judge.Either(d.comparison(row), judge.Both(d.comparison(row), d.comparison(row)))
		case 3:
			m.MayRead = d.grant(row)
			if round%3 != 1 {
				m.Filter = judge.Either(d.comparison(row), d.comparison(d.row()))
			}
		case 4:
			m.Filter = shared[round%len(shared)]
		case 5:
			m.Filter = judge.Both(d.comparison(row), judge.Either(d.comparison(row), d.comparison(d.row())))
		}
		members[i] = m
	}
	return members
}

// assignPublishers deals the events out to the first members. If there are
// several, the last may publish only what meets restriction.
func (w *Workload) assignPublishers(restriction judge.Condition) {
	publishers := w.Members[:min(maxPublishers, len(w.Members))]
	for i := range publishers {
		publishers[i].Publishes = true
	}
	if len(publishers) > 1 {
		publishers[len(publishers)-1].MayPublish = restriction
	}
	for i := range w.Events {
		if turn := i % len(publishers); publishers[turn].MayPublish.Holds(w.Events[i].Parsed) {
			w.Events[i].Publisher = turn
		}
	}
}

// Grant writes the grant of the workload's type under a condition.
func (w *Workload) Grant(c judge.Condition) string {
	if c.IsZero() {
		return w.Type.Name
	}
	return w.Type.Name + ": " + c.String()
}

// Example returns a simple filter and the shortest event that matches it.
func (w *Workload) Example() (filter string, event []byte) {
	condition := w.Members[0].Filter
	matching := slices.DeleteFunc(slices.Clone(w.Events), func(e Event) bool { return !condition.Holds(e.Parsed) })
	return condition.String(), slices.MinFunc(matching, func(a, b Event) int { return len(a.JSON) - len(b.JSON) }).JSON
}
