package story

import (
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

// These stories are written out, so that they can ask for more than the judge does: just how many events and gaps come.
func TestSlowGrantsAndSchemasChangeInMidStream(t *testing.T) {
	fixture.Slow(t, "some seconds of simulation")
	const second, awhile = time.Second, 8 * time.Second
	do := func(after time.Duration, action Action, actor string) Step {
		return Step{After: after, Action: action, Actor: actor}
	}
	// Of each burst, low allows one event and high two.
	publish := func(after time.Duration) Step {
		return Step{After: after, Action: Publish, Actor: "pub", Bursts: []Burst{{Type: "a", Values: []int{1, 3, 5, 6}}}}
	}
	anySite := judge.Compare(siteAttribute, judge.In, sites...)
	low, high := judge.Both(compare("v", judge.Less, 2), anySite), judge.Both(compare("v", judge.Greater, 4), anySite)
	grant := func(action Action, actor string, past time.Duration, c judge.Condition) Step {
		return Step{After: second, Action: action, Actor: actor, Grants: []judge.Condition{c}, Past: past}
	}
	first := Layout{Site: `match = ["prefix"]`, Spare: true}
	var corrections []Step
	for _, layout := range []Layout{
		{V: "min = 1, max = 6, step = 2", Site: `match = ["suffix"], depth = 1, required = true`, Spare: true},
		{V: `use = "filter"`, W: "min = 0, max = 2", Site: `use = "filter"`, RelaysOnly: true},
		{Site: `use = "route"`},
	} {
		corrections = append(corrections, Step{After: second, Action: ChangeSchema, Actor: "keys", Layout: layout}, publish(0), publish(second))
	}
	subscribe := do(second, Start, "new")

	// In each story "old" is durable and is granted low, and the publisher begins with one burst.
	for name, c := range map[string]struct {
		newcomer Actor
		// filter is that of "old".
		filter judge.Condition
		steps  []Step
		// The counts are for the newcomer and "old" together.
		delivered, told, gaps int
	}{
		"a newcomer needs a new pattern": {
			steps:     []Step{grant(Invite, "new", 0, high), subscribe, publish(second)},
			delivered: 2 + 2,
		},
		"a newcomer waits for a publisher that is slow to hear of it": {
			steps: []Step{
				do(0, Cut, "pub"), grant(Invite, "new", 0, high), do(0, Start, "new"), publish(second),
				do(second/2, Reconnect, "pub"), publish(awhile),
			},
			delivered: 2 + 3,
		},
		"a publisher does not hear of it in time": {
			steps: []Step{
				do(0, Cut, "pub"), grant(Invite, "new", 0, high), subscribe, publish(awhile),
				do(second, Reconnect, "pub"), publish(4 * awhile),
			},
			delivered: 2 + 3, told: 2, gaps: 1,
		},
		"the past is granted, and had the pattern": {
			newcomer:  Actor{All: true},
			steps:     []Step{do(awhile, Rotate, "keys"), publish(awhile), grant(Invite, "new", AllThePast, low), subscribe},
			delivered: 2 + 2,
		},
		"the past is granted, and lacked the pattern": {
			newcomer:  Actor{All: true},
			steps:     []Step{publish(awhile), grant(Invite, "new", AllThePast, high), publish(awhile), subscribe},
			delivered: 2 + 3, told: 4,
		},
		"a grant over the past, with a newer pattern, contains an older grant": {
			steps: []Step{
				grant(Invite, "new", 0, compare("v", judge.NotEqual, 3)),
				grant(Widen, "old", AllThePast, compare("v", judge.NotEqual, 3)),
			},
			// The first burst was not locked to the new pattern, but low still opens one of its events.
			filter: compare("v", judge.NotEqual, 3), delivered: 1, gaps: 1,
		},
		"a running subscription is widened and narrowed": {
			steps: []Step{
				do(0, Start, "old"), grant(Widen, "old", 0, high), publish(awhile), grant(Regrant, "old", 0, high), publish(awhile),
			},
			// What it got under the grant that it has lost is not counted.
			delivered: 4,
		},
		"a running subscription is granted the past, and a publisher misses the rotation": {
			steps: []Step{
				do(0, Start, "old"), do(second, Cut, "pub"), grant(Widen, "old", AllThePast, high), publish(awhile),
				do(second, Reconnect, "pub"), publish(4 * awhile),
			},
			delivered: 3 + 2, told: 2, gaps: 1,
		},
		"the schema changes under one subscription that runs and one that is away": {
			steps:     slices.Concat([]Step{grant(Invite, "new", 0, high), subscribe}, corrections),
			delivered: 12 + 7,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.newcomer.Name, c.newcomer.Role, c.newcomer.Type, c.newcomer.Newcomer = "new", Subscriber, "a", true
			plan := Plan{
				Number: 1, Epoch: time.Hour, Prefetch: time.Hour, Types: []Type{{"a", day}}, Layout: first,
				Actors: []Actor{
					{Name: "keys", Role: KeyServer}, {Name: "relay", Role: Relay}, {Name: "pub", Role: Daemon},
					{Name: "old", Role: Subscriber, Type: "a", Grant: low, Filter: c.filter, Durable: true}, c.newcomer,
				},
				Steps: slices.Concat([]Step{do(second, Start, "pub"), publish(awhile), do(3*second, Start, "relay")}, c.steps),
			}
			if v, _ := play(t, plan, nil); v.Delivered != c.delivered || v.Told != c.told || v.Gaps != c.gaps {
				t.Errorf("%s, with %d gaps; want %d to come, and %d to be told of in %d gaps",
					counts(v), v.Gaps, c.delivered, c.told, c.gaps)
			}
		})
	}
}
