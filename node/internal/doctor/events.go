package doctor

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// stuckAfter is how long a subscriber may leave waiting events alone.
const stuckAfter = 300 * time.Millisecond

// A subscription is one that is running, or the doctor's own trial.
type subscription struct {
	report.SubscriptionStatus
	// filter is Filter in its standard spelling.
	filter string
	trial  bool
	// namesRetired is set if the filter is known to name a retired attribute.
	namesRetired bool
}

func (s subscription) filtered() bool { return strings.TrimSpace(s.Filter) != "" }

func (s subscription) label() string {
	if !s.filtered() {
		return s.Type
	}
	return s.Type + ": " + s.filter
}

// parseFilter reads a filter under the schema in source. If only the filter is at fault, it still returns the type.
func parseFilter(source, typ, text string) (*schema.Type, *filter.Expr, error) {
	parsed, err := schema.Parse(source)
	if err != nil {
		return nil, nil, err
	}
	t, err := parsed.Type(typ)
	if err != nil {
		return nil, nil, errkind.Invalidf("%w", err)
	}
	expr, err := filter.Parse(t, text)
	if err != nil {
		return t, nil, errkind.Invalidf("bad filter: %w", err)
	}
	return t, expr, nil
}

// running yields the subscriptions that users hold to a type or, if that is empty, to any.
func (e *exam) running(typ string) iter.Seq[subscription] {
	return func(yield func(subscription) bool) {
		for _, status := range e.node.Status().Subscriptions {
			if typ != "" && status.Type != typ {
				continue
			}
			s := subscription{SubscriptionStatus: status, filter: status.Filter}
			if _, expr, err := parseFilter(e.node.Schema(), status.Type, status.Filter); err == nil {
				s.filter = expr.String()
			}
			if !yield(s) {
				return
			}
		}
	}
}

// checkRunning looks at what the node is doing already, and makes no trial.
func (e *exam) checkRunning(ctx context.Context) {
	examined := 0
	for s := range e.running("") {
		if examined == maxExamined {
			break
		}
		examined++
		e.checkFilter(s)
		live := e.checkPublishers(s)
		e.checkEvents(ctx, s, live, nil)
	}
	e.checkParents("")
}

// checkType follows the events of one subscription from their publishers on.
func (e *exam) checkType(ctx context.Context) {
	t, expr, err := parseFilter(e.node.Schema(), e.about.Type, e.about.Filter)
	if err != nil {
		t, expr, err = parseFilter(e.node.LatestSchema(ctx), e.about.Type, e.about.Filter)
	}
	if err != nil && slices.Contains(e.node.RetiredTypes(), e.about.Type) {
		e.refuse(filterCheck, errkind.Invalidf("the type %s is retired, so no new event will come", e.about.Type),
			fmt.Sprintf(`read its retained events with "hedgerow sub %s --since all", `+
				`or ask the administrator to bring it back ("hedgerow keyserver schema")`, e.about.Type))
		return
	}
	spelling := e.about.Filter
	if err == nil {
		spelling = expr.String()
	} else if t != nil {
		// The schema's source lacks the retired attributes, which a filter may still name. So the node has the last word.
		err = e.nodeRefusal(ctx, t)
	}
	if err != nil {
		e.refuse(filterCheck, err, `"hedgerow schema show" lists the types and their attributes`)
		return
	}
	s, found := e.findRunning(t.Name, spelling)
	if !found {
		trial := e.tryFilter(ctx, t)
		if trial == nil {
			return
		}
		defer trial.Close() // Its seats are looked at below.
		s = subscription{SubscriptionStatus: trial.Status(), filter: spelling, trial: true}
	}
	s.namesRetired = expr == nil
	e.checkFilter(s)
	e.checkParents(t.Name)
	live := e.checkPublishers(s)
	var others *comparison
	if live && s.Delivered == 0 && s.filtered() && !s.namesRetired && !e.keyless {
		others = e.compareOthers(ctx, t, expr)
	}
	e.checkEvents(ctx, s, live, others)
	e.found.Events = new(s.Counts())
	e.checkPast(ctx, t)
}

func (e *exam) findRunning(typ, filter string) (subscription, bool) {
	for s := range e.running(typ) {
		if s.filter == filter {
			return s, true
		}
	}
	return subscription{}, false
}

// stuck reports whether a subscriber leaves its waiting events alone for a while.
func (e *exam) stuck(ctx context.Context, s subscription) bool {
	if s.Queued == 0 || !e.clock.Sleep(ctx, stuckAfter) {
		return false
	}
	return slices.ContainsFunc(e.node.Status().Subscriptions, func(later report.SubscriptionStatus) bool {
		same := later.Type == s.Type && later.Filter == s.Filter && later.Publishers == s.Publishers
		return same && later.Opened == s.Opened && later.Queued > 0
	})
}

func (e *exam) grantCommand() string {
	return fmt.Sprintf(`a wider grant ("hedgerow keyserver grant %s --subscribe GRANT")`, e.node.Name())
}

// checkWriter is for a member that publishes or relays a type, and cannot read it.
func (e *exam) checkWriter(status report.Status) {
	typ := e.about.Type
	e.pass(filterCheck, "%s does not read %s, so no trial is made", e.node.Name(), typ)
	e.checkParents(typ)
	roots := e.node.Directory(typ).Roots
	publishing := slices.ContainsFunc(status.Feeds, func(f report.FeedStatus) bool { return f.Type == typ })
	switch {
	case publishing: // checkFeeds knows more.
	case roots == 0:
		e.warn(subscribersCheck, "nobody subscribes to "+typ+" or relays it", "start a subscriber or a relay")
	default:
		e.pass(subscribersCheck, "%s has %s", typ, display.Plural(roots, "root"))
	}
}

func (e *exam) checkFilter(s subscription) {
	if narrowed := s.NarrowedTo; narrowed != "" && s.filtered() {
		e.warn(filterCheck, fmt.Sprintf("%s reaches outside the grant, and is narrowed to %s", s.label(), narrowed),
			"for the rest, ask the administrator for "+e.grantCommand())
	} else if narrowed != "" {
		e.pass(filterCheck, "%s, as far as it is granted: %s", s.Type, narrowed)
	} else {
		e.pass(filterCheck, "%s is within the grant", s.label())
	}
}

const parentsCure = `check that this node and the publishers or relays can reach each other; "hedgerow topology" shows the trees`

// checkParents looks at the seats of a type, or at all.
func (e *exam) checkParents(typ string) {
	var parents, unready []string
	var seats, roots, byGrant int
	for _, seat := range e.node.Status().Seats {
		if typ != "" && seat.Type != typ || seat.Leaving {
			continue
		}
		seats++
		if seat.Attribute == report.GrantTree {
			byGrant++
		}
		switch {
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
		places = append(places, fmt.Sprintf("%d under %s", len(parents), display.Few(parents)))
	}
	if roots > 0 {
		places = append(places, fmt.Sprintf("%d fed by the publishers directly", roots))
	}
	held := display.Plural(seats, "seat")
	if byGrant > 0 {
		held += fmt.Sprintf(", %d in the grant tree", byGrant)
	}
	switch {
	case len(unready) > 0:
		e.fail(parentsCheck, fmt.Sprintf("no path to the publishers for %d of %s (%s)", len(unready),
			display.Plural(seats, "seat"), display.Few(unready)), parentsCure)
	case seats > 0:
		e.pass(parentsCheck, "%s: %s", held, strings.Join(places, ", "))
	}
}

// checkPublishers reports whether one runs whose events s would take.
func (e *exam) checkPublishers(s subscription) bool {
	accepts := func(credentials.Attributes) bool { return true }
	if required, err := requirement.Parse(s.Publishers); s.Publishers != "" && err == nil {
		accepts = required.Matches
	}
	var live, refused, behind []string
	var lastName string
	var lastHeard time.Time
	for _, f := range e.node.Directory(s.Type).Feeds {
		switch {
		case !f.Live:
			if f.Heard.After(lastHeard) {
				lastName, lastHeard = f.Publisher, f.Heard
			}
		case !accepts(f.Attributes):
			refused = append(refused, f.Publisher)
		default:
			live = append(live, f.Publisher)
			if f.OldList {
				behind = append(behind, f.Publisher)
			}
		}
	}
	detail := "no publisher of " + s.Type + " is running"
	cure := fmt.Sprintf(`start one ("hedgerow pub %s FILE"); if one should be running, run "hedgerow doctor" there`, s.Type)
	if lastName != "" {
		detail += fmt.Sprintf("; the last was %s, %s ago", lastName, roughly(e.clock.Since(lastHeard)))
	}
	switch {
	case len(behind) > 0:
		e.warn(publishersCheck,
			fmt.Sprintf("%s is published by %s, but %s has yet to hear of its newest grants, whose holders cannot read those events",
				s.Type, display.Few(live), display.Few(behind)),
			`if that lasts, run "hedgerow doctor" there: it needs a key server to follow new grants`)
	case len(live) > 0:
		e.pass(publishersCheck, "%s is published by %s", s.Type, display.Few(live))
	case len(refused) > 0:
		e.fail(publishersCheck,
			fmt.Sprintf("no publisher of %s meets %s; it is published by %s", s.Type, s.Publishers, display.Few(refused)),
			`change --publishers, or have the administrator give them those attributes ("hedgerow keyserver attr")`)
	case s.trial && s.Delivered > 0: // The events came from a log.
		e.warn(publishersCheck, detail, cure)
	default:
		e.fail(publishersCheck, detail, cure)
	}
	return len(live) > 0
}

// checkEvents says what became of the events. others, if not nil, has seen all
// that the member may read.
func (e *exam) checkEvents(ctx context.Context, s subscription, published bool, others *comparison) {
	c := s.Counts()
	tally := fmt.Sprintf("%d received, %d opened, %d filtered out, %d delivered", c.Received, c.Opened, c.FilteredOut,
		c.Delivered)
	if c.Withheld > 0 {
		tally += fmt.Sprintf(", %d withheld", c.Withheld)
	}
	if s.trial {
		tally += " in a trial"
	} else {
		tally += " to the running " + s.label()
	}
	const longer = "look further back with --since, or listen for longer with --wait"
	tallied := func(format string, args ...any) string { return fmt.Sprintf(format, args...) + " (" + tally + ")" }
	switch {
	case !s.trial && c.Gaps > 0:
		e.note(report.Check{Name: eventsCheck, Result: report.CheckWarning, Code: api.CodeGaps, Detail: tallied("%s", display.Plural(c.Gaps, "gap")),
			Cure: "events were lost that no log still had; run a relay, or raise the type's retain or --retain-bytes"})
	case !s.trial && e.stuck(ctx, s):
		e.warn(eventsCheck, tallied("the subscriber is not reading"), "look at the program that reads the subscription")
	case c.Delivered > 0:
		e.pass(eventsCheck, "%s", tally)
	case c.Withheld > 0:
		e.fail(eventsCheck, tallied("the publisher meant them for other readers"),
			"ask the publisher to add this member to its audience, or the administrator for the attributes that its --readers require")
	case others != nil && others.matched > 0:
		e.pass(eventsCheck, "%s; at other times, %d of %s matched", tally, others.matched,
			display.Plural(others.seen, "recent event"))
	case others != nil && others.seen > 0:
		e.fail(eventsCheck, tallied("the filter matches none of %s, in which %s", display.Plural(others.seen, "recent event"),
			others.describe()),
			"compare the filter with those values, minding that strings are case-sensitive; if matches are just rare, "+longer)
	case !published:
	case s.namesRetired:
		e.warn(eventsCheck, tallied("nothing has matched so far, and the filter names a retired attribute, which new events lack"),
			`keep to the attributes that "hedgerow schema show" lists; or `+longer)
	case others == nil && s.filtered():
		e.warn(eventsCheck, tallied("nothing has matched so far"),
			`give "hedgerow doctor" the type and the filter while a key server is up, to see the values that events have`)
	default:
		e.warn(eventsCheck, tallied("nothing was published lately that this member may read"),
			"check that the publisher has input, and that the grant covers it; or "+longer)
	}
}
