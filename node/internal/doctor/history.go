package doctor

import (
	"context"
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/display"
)

// checkPast says from when the member may read the events of the complaint's filter.
func (e *exam) checkPast(ctx context.Context, t *schema.Type) {
	if e.keyless {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	now := e.clock.Now()
	trial, err := e.node.Try(ctx, t.Name, e.about.Filter, now.Add(-t.Retain))
	if err != nil {
		return // The other checks say why there can be no subscription.
	}
	defer trial.Close()
	from := trial.ReadableFrom()
	if from.IsZero() {
		e.pass(pastCheck, "%s may read all that is retained, which is up to %s", e.node.Name(), roughly(t.Retain))
		return
	}
	detail := fmt.Sprintf("%s may read from %s on, as its grants reach back no further", e.node.Name(),
		display.LocalTime(from))
	cure := fmt.Sprintf(`the administrator can open more ("hedgerow keyserver grant %s --subscribe GRANT --since DATE")`,
		e.node.Name())
	// Every new member has such a limit, so it is a problem only for one that has asked to look further back.
	if e.about.Since > defaultTrialSince && now.Add(-e.about.Since).Before(from) {
		e.warn(pastCheck, detail, cure)
		return
	}
	e.pass(pastCheck, "%s; %s", detail, cure)
}

// checkRelays calls the relays that the key server lists, which subscribers wait for before they give events up.
func (e *exam) checkRelays(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var up, down []string
	for _, relay := range e.node.Relays(ctx) {
		if relay.Answered {
			up = append(up, relay.Name)
		} else {
			down = append(down, relay.Name)
		}
	}
	switch {
	case len(down) > 0:
		e.warn(relaysCheck,
			fmt.Sprintf("no answer from %s, of %s; gaps in the past stay open until all have answered", display.Few(down),
				display.Plural(len(up)+len(down), "relay")),
			`start it, or let this machine through to it; if it is gone for good, have the administrator revoke it `+
				`("hedgerow keyserver members --json" has each name and peer id)`)
	case len(up) > 0:
		e.pass(relaysCheck, "%s answered", display.Few(up))
	default:
		e.pass(relaysCheck, "there is none, so past events can be had only while their publisher runs")
	}
}
