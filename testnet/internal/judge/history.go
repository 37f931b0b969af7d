package judge

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// A History is all that was published in a network whose subscribers come and
// go. No two events may be equal. It is safe for concurrent use.
type History struct {
	mu sync.Mutex
	// by has each publisher's events, in the order in which it numbered them.
	by    map[string][]*publication
	index map[entry]*publication
}

type publication struct {
	Event
	at time.Time
	// next is when its publisher began the next event, or zero. Its own time lies between at and that.
	next time.Time
	// place is known once any subscriber has got the event.
	place Place
	// stored is set once a relay has confirmed it.
	stored bool
	// beforeCrash is set if its publisher was killed before it began another.
	beforeCrash bool
}

// A Place is where an event stands in its publisher's feeds.
type Place struct {
	Feed string
	Seq  uint64
}

// A Gap is a report of loss. With no Last it is open-ended. With no Feed it is
// about whole feeds of the Publisher, or of anyone if that is empty too, between From
// and Until if it has those.
type Gap struct {
	Publisher, Feed string
	First, Last     uint64
	From, Until     time.Time
	// Open is set if its events may still come.
	Open     bool
	Reported time.Time
}

// A Stay is one subscription, from its start to its end. Its History guards it.
type Stay struct {
	wants Condition
	// got counts the deliveries of each event, and resumed has those that came
	// before the last crash.
	got     map[entry]int
	resumed map[entry]bool
	feeds   map[string]bool
	gaps    []Gap
	// late has the events that came marked late, and whether each was allowed to.
	late    map[entry]bool
	slowest time.Duration
}

// A Term says which events a Stay is judged by: those published from Ready to
// Until are due. Others may come, unless they were published after Barred.
type Term struct {
	Ready, Until, Barred time.Time
	// Complete says that no gap excuses an event that a relay confirmed, or that another subscriber got.
	Complete bool
}

// An Outcome is the verdict on stays.
type Outcome struct {
	Verdict
	// Silent counts the missing events that no gap covers.
	Silent int
	// Forsaken counts those that a gap covers, but that a complete term was owed all the same.
	Forsaken int
	// Late counts the events that came so marked, and Unannounced those of them that no open gap had covered,
	// and that were not the last of a crashed feed.
	Late, Unannounced int
	// Barred counts those of the unexpected that a revocation should have kept away.
	Barred int
	// Gaps counts the reports of a range of numbers, and PossibleGaps the others. OpenGaps is how many of all were open.
	Gaps, PossibleGaps, OpenGaps int
	// Slowest is the longest time from publishing to delivery.
	Slowest time.Duration
}

// Add counts other into o.
func (o *Outcome) Add(other Outcome) {
	o.Verdict.Add(other.Verdict)
	o.Silent += other.Silent
	o.Forsaken += other.Forsaken
	o.Late += other.Late
	o.Unannounced += other.Unannounced
	o.OpenGaps += other.OpenGaps
	o.Barred += other.Barred
	o.Gaps += other.Gaps
	o.PossibleGaps += other.PossibleGaps
	o.Slowest = max(o.Slowest, other.Slowest)
}

// Kept reports whether each due event came once or was in a gap that excuses it, and no other came.
func (o Outcome) Kept() bool { return o.Silent+o.Forsaken+o.Unannounced+o.Duplicates+o.Unexpected == 0 }

// NewHistory returns an empty History.
func NewHistory() *History {
	return &History{by: map[string][]*publication{}, index: map[entry]*publication{}}
}

// NewStay opens the account of a subscription that should get what meets wants.
func NewStay(wants Condition) *Stay {
	return &Stay{
		wants: wants, got: map[entry]int{}, resumed: map[entry]bool{}, feeds: map[string]bool{}, late: map[entry]bool{},
	}
}

// Publishing notes an event that is about to go into the network.
func (h *History) Publishing(publisher string, e Event, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if earlier := h.by[publisher]; len(earlier) > 0 {
		earlier[len(earlier)-1].next = now
	}
	p := &publication{Event: e, at: now}
	h.by[publisher], h.index[entry{publisher, e.canonical}] = append(h.by[publisher], p), p
}

// Stored notes that a relay has confirmed an event that was published.
func (h *History) Stored(publisher string, e Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.index[entry{publisher, e.canonical}].stored = true
}

// Crashed notes that a publisher has been killed after its latest event.
func (h *History) Crashed(publisher string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if all := h.by[publisher]; len(all) > 0 {
		all[len(all)-1].beforeCrash = true
	}
}

// Published counts the events so far.
func (h *History) Published() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.index)
}

// Delivered notes an event that reached a subscriber.
func (h *History) Delivered(s *Stay, publisher string, e Event, place Place, late bool, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	key := entry{publisher, e.canonical}
	if s.resumed[key] {
		delete(s.resumed, key)
		return
	}
	s.got[key]++
	s.feeds[place.Feed] = true
	if p := h.index[key]; p != nil {
		p.place, s.slowest = place, max(s.slowest, now.Sub(p.at))
		if late {
			s.late[key] = h.mayBeLate(s, publisher, p)
		}
	}
}

// mayBeLate reports whether an event lies in an open gap or, if it lies in none, was overtaken at a crash.
func (h *History) mayBeLate(s *Stay, publisher string, p *publication) bool {
	over := slices.DeleteFunc(slices.Clone(s.gaps), func(gap Gap) bool { return !gap.spans(publisher, p.place, p) })
	if len(over) == 0 {
		return h.overtakenAtCrash(s, publisher, p)
	}
	return slices.ContainsFunc(over, func(gap Gap) bool { return gap.Open })
}

// overtakenAtCrash reports whether an event is of a feed that a crash cut off, and the subscriber has had later events
// only from after that crash. The next run cannot name events that left before they were on its disk, so nobody waits
// for them.
func (h *History) overtakenAtCrash(s *Stay, publisher string, p *publication) bool {
	rest := h.by[publisher][slices.Index(h.by[publisher], p):]
	crash := slices.IndexFunc(rest, func(q *publication) bool { return q.beforeCrash })
	if crash < 0 {
		return false
	}
	got := func(q *publication) bool { return s.got[entry{publisher, q.canonical}] > 0 }
	inOtherFeed := func(q *publication) bool { return q.place.Seq > 0 && q.place.Feed != p.place.Feed }
	before, after := rest[1:crash+1], rest[crash+1:]
	return !slices.ContainsFunc(before, got) && !slices.ContainsFunc(before, inOtherFeed) && slices.ContainsFunc(after, got)
}

// Reported notes a gap that a subscriber was told of.
func (h *History) Reported(s *Stay, gap Gap) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s.gaps = append(s.gaps, gap)
}

// Resumed notes that a durable subscription starts again after a crash, and so
// may repeat each event once.
func (h *History) Resumed(s *Stay) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key := range s.got {
		s.resumed[key] = true
	}
}

// Judge returns the verdict on a stay so far, and a line for each fault.
func (h *History) Judge(s *Stay, term Term) (o Outcome, faults []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	fault := func(what string, key entry) {
		faults = append(faults, fmt.Sprintf("%s, from %s: %#.300q", what, key.publisher, key.event))
	}
	for key, got := range s.got {
		switch p := h.index[key]; {
		case p == nil || !s.wants.Holds(p.Event):
			o.Verdict.Add(copies{delivered: got}.verdict())
			fault("not due", key)
		case !term.Barred.IsZero() && p.at.After(term.Barred):
			o.Verdict.Add(copies{delivered: got}.verdict())
			o.Barred += got
			fault("published after the revocation", key)
		default:
			o.Verdict.Add(copies{due: 1, delivered: got}.verdict())
			if got > 1 {
				fault(fmt.Sprintf("delivered %d times", got), key)
			}
		}
	}
	for publisher, all := range h.by {
		for i, p := range all {
			key := entry{publisher, p.canonical}
			if p.at.Before(term.Ready) || p.at.After(term.Until) || s.got[key] > 0 || !s.wants.Holds(p.Event) {
				continue
			}
			o.Verdict.Add(copies{due: 1}.verdict())
			place := placeOf(all, i)
			where := fmt.Sprintf("at %s, number %d of feed %s", p.at.Format(time.TimeOnly), place.Seq, place.Feed)
			switch {
			case !s.covers(publisher, place, p):
				o.Silent++
				fault("lost in silence "+where, key)
			case term.Complete && (p.stored || p.place.Seq > 0):
				o.Forsaken++
				fault("in a gap although others have it, "+where, key)
			}
		}
	}
	for key, announced := range s.late {
		o.Late++
		if !announced {
			o.Unannounced++
			fault("late without an open gap", key)
		}
	}
	for _, gap := range s.gaps {
		if gap.Open {
			o.OpenGaps++
		}
		if gap.Last > 0 {
			o.Gaps++
		} else {
			o.PossibleGaps++
		}
	}
	o.Slowest = s.slowest
	slices.Sort(faults)
	return o, faults
}

// placeOf returns the place of one of a publisher's events. If nobody got it, the
// next that somebody got tells whether it is in the same feed. Otherwise it is
// taken to continue the feed before.
func placeOf(all []*publication, i int) Place {
	known := func(p *publication) bool { return p.place.Seq > 0 }
	if ahead := slices.IndexFunc(all[i:], known); ahead >= 0 {
		if next := all[i+ahead].place; next.Seq > uint64(ahead) {
			return Place{next.Feed, next.Seq - uint64(ahead)}
		}
	}
	for j, p := range slices.Backward(all[:i]) {
		if known(p) {
			return Place{p.place.Feed, p.place.Seq + uint64(i-j)}
		}
	}
	return Place{}
}

// covers reports whether the subscriber was told of a gap over an event that it lacks.
// A gap about whole feeds excuses nothing of a feed of which it got a part.
func (s *Stay) covers(publisher string, place Place, p *publication) bool {
	return slices.ContainsFunc(s.gaps, func(gap Gap) bool {
		return gap.spans(publisher, place, p) && (gap.Feed != "" || !s.feeds[place.Feed])
	})
}

// spans reports whether an event lies in a gap. None does that was published after the gap was reported.
func (g Gap) spans(publisher string, place Place, p *publication) bool {
	switch {
	case g.Reported.Before(p.at), g.Publisher != "" && g.Publisher != publisher:
		return false
	case g.Feed == "":
		return (p.next.IsZero() || !p.next.Before(g.From)) && (g.Until.IsZero() || !p.at.After(g.Until))
	}
	return g.Feed == place.Feed && place.Seq >= g.First && (g.Last == 0 || place.Seq <= g.Last)
}
