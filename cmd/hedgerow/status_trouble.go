package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// verdict opens the status: who this is, and all that is wrong.
func (p statusPage) verdict(s report.Status) {
	who := s.Role + " " + s.Name
	switch {
	case s.Token != "":
		who = "token " + s.Token
	case s.Relay:
		who = "relay " + s.Name
	case s.Replica != nil:
		who = "key server replica " + s.Replica.Name
	case s.Role == "keyserver":
		who = "key server"
	case s.Role != "node":
		who = s.Role
	}
	troubles := troublesOf(s, time.Now())
	if len(troubles) == 0 {
		p.row(who + ": ok")
		return
	}
	p.row(who + ": needs attention")
	for _, trouble := range troubles {
		p.row("  ! " + trouble)
	}
	if s.Role == "node" && s.Token == "" {
		p.row(`  "hedgerow doctor" looks for the cause`)
	}
}

// troublesOf lists what is wrong, the gravest first.
func troublesOf(s report.Status, now time.Time) (troubles []string) {
	add := func(wrong bool, format string, args ...any) {
		if wrong {
			troubles = append(troubles, fmt.Sprintf(format, args...))
		}
	}
	add(!s.KeysUntil.IsZero() && s.KeysUntil.Before(now), "its keys ran out at %s", localTime(s.KeysUntil))
	add(s.Replaced && s.Replica == nil, "it issues no keys, since the network has been rekeyed elsewhere; stop it, or rekey it if it is to be the primary")
	if r := s.Replica; r != nil {
		add(r.Stopped != "" || r.Trouble != "", "%s", cmp.Or(r.Stopped, r.Trouble))
	}
	for _, what := range s.Waiting {
		add(true, "waiting for %s", what)
	}
	add(s.Log.Error != "", "events cannot be stored: %s", s.Log.Error)
	add(s.Reachability == "private" && len(s.Circuits) == 0, "others cannot dial it, and no relay carries it")
	unready := 0
	for _, seat := range s.Seats {
		if !seat.Ready && !seat.Leaving {
			unready++
		}
	}
	add(unready > 0, "no path to the publishers for %d of its %d seats", unready, len(s.Seats))
	for _, sub := range s.Subscriptions {
		counts := fmt.Sprint(sub.Gaps)
		if sub.Late > 0 {
			counts += "; " + plural(int(sub.Late), "event") + " came late"
		}
		add(sub.Gaps > 0, "%s has had gaps (%s)", subscriptionLabel(sub.Type, sub.Filter), counts)
	}
	for _, d := range s.Durable {
		for _, trouble := range durableTroubles(d) {
			add(true, "durable %s%s", d.Name, trouble)
		}
	}
	for _, feed := range s.Feeds {
		add(len(feed.Stalled) > 0, "%s has stalled at %s", feed.Type, strings.Join(feed.Stalled, ", "))
		add(feed.Roots == 0, "nobody takes the %s that it publishes", feed.Type)
	}
	// Other drops are everyday matters. No honest member causes these.
	add(s.Drops["forged"] > 0, "it has dropped forged messages (%d)", s.Drops["forged"])
	add(s.Drops["outside_advertisement"] > 0, "it has dropped events outside their publisher's grant (%d)", s.Drops["outside_advertisement"])
	return troubles
}

// durableTroubles returns what is wrong with a name, in words that follow it.
func durableTroubles(d report.DurableStatus) (troubles []string) {
	behind, kept := formatSeconds(d.BehindSeconds), formatSeconds(d.RetainSeconds)
	switch {
	case d.Error != "":
		return []string{": " + d.Error}
	case d.BehindSeconds == 0:
	case d.BehindSeconds >= d.RetainSeconds:
		troubles = append(troubles, fmt.Sprintf(" is %s behind, and may be losing events, which are kept for %s; "+
			"run it, or forget it with `hedgerow durable rm %s`", behind, kept, d.Name))
	case d.BehindSeconds >= d.RetainSeconds/2:
		troubles = append(troubles, fmt.Sprintf(" is %s behind, and events are kept for %s; have it catch up within %s",
			behind, kept, formatSeconds(d.RetainSeconds-d.BehindSeconds)))
	}
	if d.Waiting != "" && d.Waiting != api.WaitingForAck {
		troubles = append(troubles, " takes no events while it is waiting for "+d.Waiting)
	}
	if d.Dead > 0 {
		troubles = append(troubles, fmt.Sprintf(" has %s; see `hedgerow durable dead %s`", plural(d.Dead, "dead letter"), d.Name))
	}
	return troubles
}
