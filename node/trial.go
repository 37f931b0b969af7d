package node

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

const (
	// trialQuiet ends a trial early, this long after its first match.
	trialQuiet = 300 * time.Millisecond
	// sampleWait is the least for which a wide trial waits for an event.
	sampleWait = 3 * time.Second
	// stuckAfter is how long a subscriber may leave waiting events alone.
	stuckAfter = 300 * time.Millisecond
	// maxSamples is how many different values of an attribute a trial keeps.
	maxSamples = 5
)

// A trial is what makes a subscription the doctor's: it is in no status or
// metric, saves no keys, and remembers what its filter turned away.
type trial struct {
	// exact takes the place of the filter that the keys are for.
	exact   *filter.Expr
	samples []*sample
	counts  report.EventCounts
	// wide is set if the trial takes all events, to sample them. Then any is enough.
	wide bool
	// enough ends listen soon.
	enough func()
}

// A sample sums up the values of one of the attributes that a filter names.
type sample struct {
	*schema.Attribute
	// values are the first few. For numbers, they are the least and the greatest.
	values []string
	more   bool
}

func newTrial(exact *filter.Expr) *trial {
	t := &trial{exact: exact}
	t.watch(exact)
	return t
}

func (t *trial) watch(e *filter.Expr) {
	if e.Attribute != nil && !slices.ContainsFunc(t.samples, func(s *sample) bool { return s.Name == e.Attribute.Name }) {
		t.samples = append(t.samples, &sample{Attribute: e.Attribute})
	}
	for _, term := range e.Terms {
		t.watch(term)
	}
}

// see notes an event that did not match. t may be nil.
func (t *trial) see(values schema.Values) {
	if t == nil {
		return
	}
	if t.wide {
		t.enough()
	}
	for _, s := range t.samples {
		if s.Index < len(values) && values[s.Index].Present {
			s.add(values[s.Index])
		}
	}
}

func (s *sample) add(v schema.Value) {
	text := v.Text
	switch s.Kind {
	case schema.Number, schema.Integer:
		number := func(text string) float64 {
			f, _ := strconv.ParseFloat(text, 64) // The schema has read it.
			return f
		}
		if s.values == nil {
			s.values = []string{text, text}
		} else if number(text) < number(s.values[0]) {
			s.values[0] = text
		} else if number(text) > number(s.values[1]) {
			s.values[1] = text
		}
		return
	case schema.Boolean:
		text = strconv.FormatBool(v.Bool)
	default:
		text = fmt.Sprintf("%.60q", text)
	}
	switch {
	case slices.Contains(s.values, text):
	case len(s.values) == maxSamples:
		s.more = true
	default:
		s.values = append(s.values, text)
	}
}

func (t *trial) describe() string {
	var parts []string
	for _, s := range t.samples {
		values := strings.Join(s.values, " or ")
		switch {
		case len(s.values) == 0:
			values = "always missing"
		case s.Kind == schema.Number || s.Kind == schema.Integer:
			values = strings.Join(slices.Compact(s.values), " to ")
		case s.more:
			values += " or others"
		}
		parts = append(parts, s.Name+" is "+values)
	}
	return strings.Join(parts, ", and ")
}

// listen reads a trial's events for a while, and not long past the first match.
func (s *Subscription) listen(ctx context.Context, wait time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	s.trial.enough = sync.OnceFunc(func() { time.AfterFunc(trialQuiet, cancel) })
	for _, err := range s.Events(ctx) {
		if err == nil {
			s.trial.enough()
		}
	}
}

// stuck reports whether the subscriber takes no event for a while.
func (s *Subscription) stuck() bool {
	before := s.opened.Load()
	return s.inbox.waiting() > 0 && s.node.env.Clock.Sleep(s.live, stuckAfter) && s.opened.Load() == before && s.inbox.waiting() > 0
}

// waiting counts the events that the subscriber has yet to come to.
func (in *inbox) waiting() (events int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, l := range in.letters {
		events += len(l.Events)
	}
	return events
}
