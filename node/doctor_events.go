package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// running returns the subscriptions that users hold.
func (e *exam) running() []*Subscription {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.DeleteFunc(sortedValues(e.subscriptions), func(s *Subscription) bool { return s.relay || s.trial != nil })
}

// checkRunning looks at what the node is doing already, and makes no trial.
func (e *exam) checkRunning() {
	running := e.running()
	for _, s := range running[:min(len(running), maxExamined)] {
		e.checkFilter(s)
		live := e.checkPublishers(s, false)
		e.checkEvents(s, live, nil)
	}
	e.checkParents("")
}

// checkType follows the events of one subscription from their publishers on.
func (e *exam) checkType(ctx context.Context) {
	typ := e.about.Type
	var expr *filter.Expr
	err := e.underSchema(ctx, typ, func(space *credentials.Space) (err error) {
		if expr, err = filter.Parse(space.Type, e.about.Filter); err != nil {
			return invalidf("bad filter: %w", err)
		}
		return nil
	})
	if err != nil {
		e.refuse(filterCheck, err, `"hedgerow schema show" lists the types and their attributes`)
		return
	}
	var s *Subscription
	for _, running := range e.running() {
		if running.typ == typ && running.filter.String() == expr.String() {
			s = cmp.Or(s, running)
		}
	}
	if s == nil {
		if s = e.startTrial(ctx, expr); s == nil {
			return
		}
		defer s.Close()
		s.listen(ctx, e.about.Wait)
	}
	e.checkFilter(s)
	e.checkParents(typ)
	live := e.checkPublishers(s, s.trial != nil && s.delivered.Load() > 0)
	var others *trial
	if live && s.delivered.Load() == 0 && strings.TrimSpace(s.source) != "" && !e.keyless {
		others = e.sampleOthers(ctx, expr)
	}
	e.found.Events = new(e.checkEvents(s, live, others))
}

// startTrial returns nil if there is to be none, and has then said why.
func (e *exam) startTrial(ctx context.Context, expr *filter.Expr) *Subscription {
	typ, m := e.about.Type, e.membership.Load()
	grants := grantsFor(typ, m.raw.GetSubscribeGrants())
	if len(grants) == 0 && e.about.Filter == "" && (m.member.Relay || len(grantsFor(typ, m.raw.GetPublishGrants())) > 0) {
		e.checkWriter()
		return nil
	}
	if e.keyless {
		return nil
	}
	s, err := e.try(ctx, e.about.Filter, newTrial(expr))
	switch {
	case errors.Is(err, ErrDenied):
		cure := "ask the administrator for " + e.grantCommand()
		if len(grants) > 0 {
			cure = "keep within " + strings.Join(grants, " or ") + ", or " + cure
		}
		e.refuse(filterCheck, err, cure)
	case errors.Is(err, ErrInvalid):
		e.refuse(filterCheck, invalidf("%s", strings.TrimPrefix(err.Error(), "filter: ")), "change the filter")
	case err != nil:
		e.fail(parentsCheck, fmt.Sprintf("a trial subscription was not ready in %s: %v", seatTimeout, err), parentsCure)
	}
	return s
}

func (e *exam) try(ctx context.Context, filterText string, t *trial) (*Subscription, error) {
	ctx, cancel := context.WithTimeout(ctx, seatTimeout)
	defer cancel()
	since := clock.System().Now().Add(-min(e.about.Since, e.retention(e.about.Type)))
	return e.Subscribe(ctx, e.about.Type, filterText, Since(since), OnWait(func(string) {}), func(o *subscribeOptions) { o.trial = t })
}

// sampleOthers puts all that the member may read through the filter, to tell a
// filter that matches nothing from a network that carries nothing.
func (e *exam) sampleOthers(ctx context.Context, expr *filter.Expr) *trial {
	t := newTrial(expr)
	t.wide = true
	s, err := e.try(ctx, "", t)
	if err != nil {
		return nil
	}
	defer s.Close()
	s.listen(ctx, max(e.about.Wait, sampleWait))
	t.counts = s.counts()
	return t
}

func grantsFor(typ string, grants []string) []string {
	return slices.DeleteFunc(slices.Clone(grants), func(grant string) bool {
		name, _, _ := strings.Cut(grant, ":")
		return strings.TrimSpace(name) != typ
	})
}

func (e *exam) grantCommand() string {
	return fmt.Sprintf(`a wider grant ("hedgerow keyserver grant %s --subscribe GRANT")`, e.Name())
}

// checkWriter is for a member that publishes or relays a type, and cannot read it.
func (e *exam) checkWriter() {
	typ, roots := e.about.Type, 0
	e.pass(filterCheck, "%s does not read %s, so no trial is made", e.Name(), typ)
	e.checkParents(typ)
	e.mu.Lock()
	for range e.view.RootsOfType(typ) {
		roots++
	}
	publishing := e.publishers[typ] != nil
	e.mu.Unlock()
	switch {
	case publishing: // checkFeeds knows more.
	case roots == 0:
		e.warn(subscribersCheck, "nobody subscribes to "+typ+" or relays it", "start a subscriber or a relay")
	default:
		e.pass(subscribersCheck, "%s has %s", typ, counted(roots, "root"))
	}
}

func (s *Subscription) label() string {
	if strings.TrimSpace(s.source) == "" {
		return s.typ
	}
	return s.typ + ": " + s.filter.String()
}

func (e *exam) checkFilter(s *Subscription) {
	if narrowed := s.NarrowedTo(); narrowed != "" && strings.TrimSpace(s.source) != "" {
		e.warn(filterCheck, fmt.Sprintf("%s reaches outside the grant, and is narrowed to %s", s.label(), narrowed), "for the rest, ask the administrator for "+e.grantCommand())
	} else if narrowed != "" {
		e.pass(filterCheck, "%s, as far as it is granted: %s", s.typ, narrowed)
	} else {
		e.pass(filterCheck, "%s is within the grant", s.label())
	}
}

const parentsCure = `check that this node and the publishers or relays can reach each other; "hedgerow topology" shows the trees`

// checkParents looks at the seats of a type, or at all.
func (e *exam) checkParents(typ string) {
	var parents, unready []string
	var seats, roots int
	for _, seat := range e.Status().Seats {
		if typ != "" && seat.Type != typ || seat.Leaving {
			continue
		}
		switch seats++; {
		case !seat.Ready:
			unready = append(unready, seat.Type+": "+seat.Credential)
		case seat.Parent == "":
			roots++
		default:
			parents = append(parents, seat.Parent)
		}
	}
	var places []string
	if len(parents) > 0 {
		places = append(places, fmt.Sprintf("%d under %s", len(parents), few(parents)))
	}
	if roots > 0 {
		places = append(places, fmt.Sprintf("%d fed by the publishers directly", roots))
	}
	switch {
	case len(unready) > 0:
		e.fail(parentsCheck, fmt.Sprintf("no path to the publishers for %d of %s (%s)", len(unready), counted(seats, "seat"), few(unready)), parentsCure)
	case seats > 0:
		e.pass(parentsCheck, "%s: %s", counted(seats, "seat"), strings.Join(places, ", "))
	}
}

// checkPublishers reports whether one runs whose events s would take. served
// says that s has had events all the same, from a log.
func (e *exam) checkPublishers(s *Subscription, served bool) bool {
	var live, refused []string
	var lastName string
	var lastHeard time.Time
	for _, record := range e.directory.Records() {
		switch f := record.Feed; {
		case f == nil || f.Type != s.typ:
		case !f.Live(clock.System().Now()):
			if f.Heard.After(lastHeard) {
				lastName, lastHeard = f.PublisherName, f.Heard
			}
		case s.options.From != nil && !s.options.From(f.Attributes):
			refused = append(refused, f.PublisherName)
		default:
			live = append(live, f.PublisherName)
		}
	}
	detail := "no publisher of " + s.typ + " is running"
	cure := fmt.Sprintf(`start one ("hedgerow pub %s FILE"); if one should be running, run "hedgerow doctor" there`, s.typ)
	if lastName != "" {
		detail += fmt.Sprintf("; the last was %s, %s ago", lastName, roughly(clock.System().Since(lastHeard)))
	}
	switch {
	case len(live) > 0:
		e.pass(publishersCheck, "%s is published by %s", s.typ, few(live))
	case len(refused) > 0:
		e.fail(publishersCheck, fmt.Sprintf("no publisher of %s meets %s; it is published by %s", s.typ, s.publishers, few(refused)),
			`change --publishers, or have the administrator give them those attributes ("hedgerow keyserver attr")`)
	case served:
		e.warn(publishersCheck, detail, cure)
	default:
		e.fail(publishersCheck, detail, cure)
	}
	return len(live) > 0
}

// checkEvents says what became of the events. others, if not nil, has seen all
// that the member may read.
func (e *exam) checkEvents(s *Subscription, published bool, others *trial) report.EventCounts {
	c := s.counts()
	tally := fmt.Sprintf("%d received, %d opened, %d filtered out, %d delivered", c.Received, c.Opened, c.FilteredOut, c.Delivered)
	if c.Withheld > 0 {
		tally += fmt.Sprintf(", %d withheld", c.Withheld)
	}
	if s.trial != nil {
		tally += " in a trial"
	} else {
		tally += " to the running " + s.label()
	}
	const longer = "look further back with --since, or listen for longer with --wait"
	tallied := func(format string, args ...any) string { return fmt.Sprintf(format, args...) + " (" + tally + ")" }
	switch {
	case s.trial == nil && c.Gaps > 0:
		e.note(Check{Name: eventsCheck, Result: report.CheckWarning, Code: api.CodeGaps, Detail: tallied("%s", counted(c.Gaps, "gap")),
			Cure: "events were lost that no log still had; run a relay, or raise the type's retain or --retain-bytes"})
	case s.trial == nil && s.stuck():
		e.warn(eventsCheck, tallied("the subscriber is not reading"), "look at the program that reads the subscription")
	case c.Delivered > 0:
		e.pass(eventsCheck, "%s", tally)
	case c.Withheld > 0:
		e.fail(eventsCheck, tallied("the publisher meant them for other readers"),
			"ask the publisher to add this member to its audience, or the administrator for the attributes that its --readers require")
	case others != nil && others.counts.Delivered > 0:
		e.pass(eventsCheck, "%s; at other times, %d of %s matched", tally, others.counts.Delivered, counted(others.counts.Opened, "recent event"))
	case others != nil && others.counts.Opened > 0:
		e.fail(eventsCheck, tallied("the filter matches none of %s, in which %s", counted(others.counts.Opened, "recent event"), others.describe()),
			"compare the filter with those values, minding that strings are case-sensitive; if matches are just rare, "+longer)
	case !published:
	case others == nil && strings.TrimSpace(s.source) != "":
		e.warn(eventsCheck, tallied("nothing has matched so far"), `give "hedgerow doctor" the type and the filter while a key server is up, to see the values that events have`)
	default:
		e.warn(eventsCheck, tallied("nothing was published lately that this member may read"), "check that the publisher has input, and that the grant covers it; or "+longer)
	}
	return c
}
