package story

import (
	"slices"
	"testing"
	"time"
)

// These stories are written out, so that they stay the same when Draw changes.

func publishOne(after time.Duration, actor string) Step {
	return Step{After: after, Action: Publish, Actor: actor, Bursts: []Burst{{Type: "a", Values: []int{1}}}}
}

// A publisher that is cut off goes on under the keys that it has fetched ahead, and keeps the events on its disk.
func TestWhatAPublisherKeptWhileCutOffComesWhenItIsBack(t *testing.T) {
	rotate := Step{After: time.Second, Action: Rotate, Actor: "keys"}
	subscribe := func(after time.Duration) Step { return Step{After: after, Action: Start, Actor: "sub"} }
	for name, c := range map[string]struct {
		epoch        time.Duration
		before, away []Step
	}{
		"it misses a rotation, and an epoch turns": {
			epoch: 2 * time.Minute, before: []Step{subscribe(0)},
			away: []Step{rotate, publishOne(2*time.Minute, "pub"), publishOne(2*time.Minute, "pub")},
		},
		"it misses a rotation, a subscription starts, and an epoch turns": {
			epoch: 2 * time.Minute,
			away:  []Step{rotate, subscribe(90 * time.Second), publishOne(time.Minute, "pub")},
		},
		"it misses a rotation, and a subscription starts": {
			epoch: 10 * time.Minute,
			away:  []Step{rotate, subscribe(90 * time.Second), publishOne(10*time.Second, "pub")},
		},
		"a subscription starts, and the epoch ends": {
			epoch: 2 * time.Minute,
			away:  []Step{subscribe(70 * time.Second), publishOne(10*time.Second, "pub"), publishOne(2*time.Minute, "pub")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			plan := Plan{
				Number: 1, Epoch: c.epoch, Prefetch: 10 * time.Minute, Types: []Type{{"a", time.Hour}},
				Actors: []Actor{
					{Name: "keys", Role: KeyServer}, {Name: "relay", Role: Relay}, {Name: "pub", Role: Daemon},
					{Name: "sub", Role: Subscriber, Type: "a"},
				},
				Steps: slices.Concat(
					c.before,
					[]Step{
						{After: time.Second, Action: Start, Actor: "pub"}, publishOne(time.Second, "pub"),
						{After: 5 * time.Second, Action: Cut, Actor: "pub"},
					},
					c.away,
					[]Step{{After: time.Second, Action: Reconnect, Actor: "pub"}, publishOne(time.Minute, "pub")},
				),
			}
			if v, _ := play(t, plan, nil); v.Due < 2 || v.Delivered != v.Due {
				t.Errorf("%s, want all to come", counts(v))
			}
		})
	}
}
