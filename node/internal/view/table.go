package view

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/message"
	"github.com/hedgerow-p2p/hedgerow/node/internal/subscribe"
)

// maxGaps is how many gaps a table keeps apart. One possible gap then stands for them all.
const maxGaps = 256

// Limits bound a node's views, those in use that one token has started, and the keys and bytes of each.
type Limits struct{ Views, TokenViews, Keys, Bytes int }

// DefaultLimits are those of a node.
var DefaultLimits = Limits{Views: 32, TokenViews: 16, Keys: 250_000, Bytes: 256 << 20}

// A table has the newest event for each value of an attribute, and the gaps in which a newer one may lie. Its messages
// are immutable, so a copy can share them.
type table struct {
	attribute string
	limits    Limits
	// oldest returns the time before which events are no longer retained.
	oldest func() time.Time

	newest map[string]*message.Message
	bytes  int
	gaps   []notedGap
}

type notedGap struct {
	message.Message
	noted time.Time
}

// isNewer reports whether one event came after another. Only their publishers' clocks can say, unless they are of one feed.
func isNewer(a, b *message.Message) bool {
	if a.Feed == b.Feed {
		return a.Seq > b.Seq
	}
	return compareTimes(a, b) > 0
}

func compareTimes(a, b *message.Message) int {
	return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Feed, b.Feed), cmp.Compare(a.Seq, b.Seq))
}

// add takes an event or a gap. It fails if the table is then over a limit.
func (t *table) add(d *subscribe.Delivery, now time.Time) error {
	if d.Gap != nil {
		t.addGap(d.Message, now)
		return nil
	}
	key, present := d.Value(t.attribute)
	old := t.newest[key]
	if !present || old != nil && !isNewer(&d.Message, old) {
		return nil
	}
	if old != nil {
		t.bytes -= old.Size()
	}
	kept := d.Message
	kept.Late = false
	t.newest[key], t.bytes = &kept, t.bytes+kept.Size()
	if t.isOverLimit() {
		t.expire()
	}
	if t.isOverLimit() {
		return errkind.Invalidf("the latest events for all values of %s are more than a view holds, which is %d values or %d MiB; "+
			"narrow the filter, or choose an attribute with fewer values", t.attribute, t.limits.Keys, t.limits.Bytes>>20)
	}
	return nil
}

func (t *table) isOverLimit() bool { return len(t.newest) > t.limits.Keys || t.bytes > t.limits.Bytes }

func (t *table) addGap(gap message.Message, now time.Time) {
	if len(t.gaps) == maxGaps {
		t.gaps, gap = nil, message.Message{Type: gap.Type, Gap: &message.Gap{Possible: true, Until: now}}
	}
	t.gaps = append(t.gaps, notedGap{gap, now})
}

// expire drops what is no longer retained.
func (t *table) expire() {
	oldest := t.oldest()
	for key, m := range t.newest {
		if m.Time.Before(oldest) {
			t.bytes -= m.Size()
			delete(t.newest, key)
		}
	}
	t.gaps = slices.DeleteFunc(t.gaps, func(gap notedGap) bool { return gap.noted.Before(oldest) })
}

func (t *table) clone() table {
	cloned := *t
	cloned.newest, cloned.gaps = maps.Clone(t.newest), slices.Clone(t.gaps)
	return cloned
}

// list returns the gaps, and then the events from a time on, oldest first.
func (t *table) list(since time.Time) (list []*message.Message) {
	for _, gap := range t.gaps {
		if until := gap.Gap.Until; until.IsZero() || !until.Before(since) {
			list = append(list, &gap.Message)
		}
	}
	for _, m := range slices.SortedFunc(maps.Values(t.newest), compareTimes) {
		if !m.Time.Before(since) {
			list = append(list, m)
		}
	}
	return list
}

func (t *table) hasAfter(until time.Time) bool {
	for _, m := range t.newest {
		if m.Time.After(until) {
			return true
		}
	}
	return false
}

func (t *table) hasOpenGap() bool {
	return slices.ContainsFunc(t.gaps, func(gap notedGap) bool { return gap.Gap.Open })
}
