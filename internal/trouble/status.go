package trouble

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

const (
	doctorCure  = `"hedgerow doctor" looks for the cause`
	keysCure    = `they are renewed as soon as a key server answers and the clocks agree; ` + doctorCure
	openGapCure = `start the publisher or relay that is down, and the events will come late; the subscriber has been told whose they are`
	gapCure     = `the subscriber has been told which events may be lost; a relay, a longer retain or more --retain-bytes keeps more`
	revokeCure  = `a member misbehaves, and its neighbours count the most of these; have the administrator revoke it`
)

// InStatus lists what a status shows to be wrong, the gravest first.
func InStatus(s report.Status, now time.Time) []report.Trouble {
	var l, gaps list
	for _, subscription := range s.Subscriptions {
		gaps.addGaps(subscription)
	}
	l.addStatus(s, now, false, gaps)
	return l
}

// Denied is the trouble of a member that the key server has turned away for good.
func Denied(cause error) report.Trouble {
	return report.Trouble{What: cause.Error(), Cure: "the node can do nothing more; ask the administrator for a new invite"}
}

// addStatus is told by serverless that no key server answers, which a status shows only once keys are due.
func (l *list) addStatus(s report.Status, now time.Time, serverless bool, gaps list) {
	waitsForKeys := func(what string) bool { return strings.HasPrefix(what, "the key server") }
	l.addKeys(s, now, serverless || slices.ContainsFunc(s.Waiting, waitsForKeys))
	for _, what := range s.Waiting {
		l.addIf(true, doctorCure, "waiting for %s", what)
	}
	l.addIf(s.Log.Error != "", "make room on its disk, or lower --retain-bytes", "events cannot be stored: %s", s.Log.Error)
	l.addIf(s.Reachability == "private" && len(s.Circuits) == 0,
		"run a relay that all can reach, or use --port-map, or forward a port and --announce it",
		"others cannot dial it, and no relay carries it")
	unready := 0
	for _, seat := range s.Seats {
		if !seat.Ready && !seat.Leaving {
			unready++
		}
	}
	l.addIf(unready > 0, "a repair takes some seconds; if this lasts, "+doctorCure,
		"no path to the publishers for %d of its %d seats", unready, len(s.Seats))
	*l = append(*l, gaps...)
	for _, durable := range s.Durable {
		l.addDurable(durable)
	}
	for _, feed := range s.Feeds {
		l.addIf(len(feed.Stalled) > 0, `run "hedgerow doctor" there; it cannot be reached, or cannot keep up`,
			"%s has stalled at %s", feed.Type, strings.Join(feed.Stalled, ", "))
		l.addIf(feed.Roots == 0, "start a subscriber or a relay", "nobody takes the %s that it publishes", feed.Type)
	}
	// Other drops are everyday matters.
	forged, outside := s.Drops["forged"], s.Drops["outside_advertisement"]
	l.addIf(forged > 0, revokeCure, "it has dropped forged messages (%d)", forged)
	l.addIf(outside > 0, revokeCure, "it has dropped events outside their publisher's grant (%d)", outside)
}

// addKeys covers a node's keys, and a key server's issuing of them.
func (l *list) addKeys(s report.Status, now time.Time, serverless bool) {
	if until := s.KeysUntil; !until.IsZero() {
		// Keys always run out some day. That is a trouble only while they cannot be renewed.
		l.addIf(until.Before(now), "it is cut off from all members meanwhile; "+keysCure, "its keys ran out at %s", display.LocalTime(until))
		l.addIf(serverless && !until.Before(now), keysCure, "its keys run out at %s", display.LocalTime(until))
	}
	l.addIf(s.Replaced && s.Replica == nil, "stop it, or rekey it if it is to be the primary",
		"it issues no keys, since the network has been rekeyed elsewhere")
	if r := s.Replica; r != nil {
		l.addIf(r.Stopped != "" || r.Trouble != "", `look at the primary; if that is gone for good, "hedgerow keyserver replica promote" this one`,
			"%s", cmp.Or(r.Stopped, r.Trouble))
	}
}

func (l *list) addGaps(s report.SubscriptionStatus) {
	label := display.Subscription(s.Type, s.Filter)
	if s.OpenGaps > 0 {
		l.addIf(true, openGapCure, "%s has %s", label, display.Plural(s.OpenGaps, "open gap"))
		return
	}
	var late string
	if s.Late > 0 {
		late = "; " + display.Plural(s.Late, "event") + " came late"
	}
	l.addIf(s.Gaps > 0, gapCure, "%s has had gaps (%d%s)", label, s.Gaps, late)
}

func (l *list) addDurable(d report.DurableStatus) {
	forget := `forget it with "hedgerow durable rm ` + d.Name + `"`
	behind, kept := display.Seconds(d.BehindSeconds), display.Seconds(d.RetainSeconds)
	switch {
	case d.Error != "":
		l.addIf(true, "put the node's folder back from a copy, or "+forget, "durable %s: %s", d.Name, d.Error)
		return
	case d.BehindSeconds == 0:
	case d.BehindSeconds >= d.RetainSeconds:
		l.addIf(true, "run it, or "+forget, "durable %s is %s behind, and may be losing events, which are kept for %s", d.Name, behind, kept)
	case d.BehindSeconds >= d.RetainSeconds/2:
		l.addIf(true, "have it catch up within "+display.Seconds(d.RetainSeconds-d.BehindSeconds),
			"durable %s is %s behind, and events are kept for %s", d.Name, behind, kept)
	}
	dead := `see "hedgerow durable dead ` + d.Name + `", and retry or discard them`
	l.addIf(d.Waiting != "" && d.Waiting != api.WaitingForAck, dead, "durable %s takes no events while it is waiting for %s", d.Name, d.Waiting)
	l.addIf(d.Dead > 0, dead, "durable %s has %s", d.Name, display.Plural(d.Dead, "dead letter"))
}
