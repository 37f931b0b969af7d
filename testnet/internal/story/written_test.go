package story

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

// A publisher that is cut off goes on under the keys that it has fetched ahead, and keeps the events on its disk. These
// stories are written out, so that they stay the same when Draw changes.
func TestSlowWhatAPublisherKeptWhileCutOffComesWhenItIsBack(t *testing.T) {
	fixture.Slow(t, "some seconds of simulation")
	const second, minute = time.Second, time.Minute
	pub := func(after time.Duration, action Action) Step { return Step{After: after, Action: action, Actor: "pub"} }
	publish := func(after time.Duration) Step {
		return Step{After: after, Action: Publish, Actor: "pub", Bursts: []Burst{{Type: "a", Values: []int{1}}}}
	}
	subscribe := func(after time.Duration) Step { return Step{After: after, Action: Start, Actor: "sub"} }
	rotate := Step{After: second, Action: Rotate, Actor: "keys"}
	stopRelay, startRelay := Step{Action: Stop, Actor: "relay"}, Step{Action: Start, Actor: "relay"}

	for name, c := range map[string]struct {
		// The publisher is cut off so long after its first event. Two seconds after it, its head would tell of that.
		epoch, cutAfter time.Duration
		sub             Actor
		// away begins with the publisher cut off.
		away []Step
	}{
		"it misses a rotation, and epochs turn": {
			away: []Step{subscribe(0), rotate, publish(2 * minute), publish(2 * minute)},
		},
		"it misses a rotation, and is restarted with nothing to publish": {
			away: []Step{subscribe(0), rotate, publish(2 * minute), pub(5*second, Stop)},
		},
		"it misses a rotation, an ordered subscription starts, and an epoch turns": {
			sub:  Actor{Ordered: true},
			away: []Step{rotate, subscribe(90 * second), publish(minute)},
		},
		"it misses a rotation, and a subscription starts": {
			epoch: 10 * minute,
			away:  []Step{rotate, subscribe(90 * second), publish(10 * second)},
		},
		"a subscription starts, and an epoch turns": {
			away: []Step{subscribe(70 * second), publish(10 * second), publish(2 * minute)},
		},
		"a subscription starts, and two epochs turn": {
			away: []Step{subscribe(70 * second), publish(10 * second), publish(minute), publish(2 * minute)},
		},
		"its head is behind, and a subscription catches up before it counts as silent": {
			cutAfter: 1200 * time.Millisecond, sub: Actor{All: true},
			away: []Step{stopRelay, startRelay, subscribe(10 * second), publish(10 * second)},
		},
		"a subscription starts in the past, and two epochs turn": {
			sub:  Actor{LookBack: 5 * second},
			away: []Step{subscribe(70 * second), publish(10 * second), publish(minute), publish(2 * minute)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.sub.Name, c.sub.Role, c.sub.Type = "sub", Subscriber, "a"
			plan := Plan{
				Number: 1, Epoch: cmp.Or(c.epoch, 2*minute), Prefetch: 10 * minute, Types: []Type{{"a", time.Hour}},
				Actors: []Actor{{Name: "keys", Role: KeyServer}, {Name: "relay", Role: Relay}, {Name: "pub", Role: Daemon}, c.sub},
				Steps: slices.Concat(
					[]Step{pub(second, Start), publish(second), pub(cmp.Or(c.cutAfter, 5*second), Cut)},
					c.away,
					// The last step lets it find the others again before the story is judged.
					[]Step{pub(second, Reconnect), pub(second, Start), subscribe(minute)},
				),
			}
			if v, _ := play(t, plan, nil); v.Due == 0 || v.Delivered != v.Due {
				t.Errorf("%s, want all to come", counts(v))
			}
		})
	}
}
