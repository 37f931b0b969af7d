package story

import (
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

// These stories are written out, so that they stay the same when Draw changes.
func TestSlowEveryEventComesAcrossARekey(t *testing.T) {
	fixture.Slow(t, "some seconds of simulation")
	do := func(action Action, actor string) Step { return Step{After: time.Second, Action: action, Actor: actor} }
	publish := Step{After: 3 * time.Second, Action: Publish, Actor: "pub", Bursts: []Burst{{Type: "a", Values: []int{1}}}}
	rekey, subscribe := do(Rekey, "keys"), do(Start, "sub")

	for name, steps := range map[string][]Step{
		"all are running":                    {subscribe, rekey, publish},
		"the key server is stopped":          {subscribe, do(Stop, "keys"), rekey, publish, do(Start, "keys")},
		"the subscriber misses two":          {rekey, publish, rekey},
		"the publisher is cut off":           {subscribe, do(Cut, "pub"), rekey, publish, do(Reconnect, "pub")},
		"it follows a restore":               {subscribe, do(Rebuild, "keys"), rekey, publish},
		"an earlier backup is forced on it":  {rekey, publish, do(Restore, "keys")},
		"a later backup is restored":         {rekey, do(Backup, "keys"), publish, do(Rebuild, "keys")},
		"the replica follows and takes over": {rekey, publish, publish, do(Promote, "replica")},
	} {
		t.Run(name, func(t *testing.T) {
			plan := Plan{
				Number: 1, Features: []Feature{RecoveryKey, Promotions},
				Epoch: time.Hour, Prefetch: time.Hour, Types: []Type{{"a", day}},
				Actors: []Actor{
					{Name: "keys", Role: KeyServer}, {Name: "replica", Role: Replica}, {Name: "relay", Role: Relay},
					{Name: "pub", Role: Daemon}, {Name: "sub", Role: Subscriber, Type: "a", Durable: true},
				},
				Steps: slices.Concat([]Step{do(Start, "pub"), publish}, steps, []Step{publish, do(Start, "sub")}),
			}
			if v, _ := play(t, plan, nil); v.Due < 3 || v.Delivered != v.Due {
				t.Errorf("%s, want all to come", counts(v))
			}
		})
	}
}

// The relay holds events from before the lost master key and under it, in the same file.
func TestEventsUnderALostMasterKeyAreAGapAndSpoilNoOthers(t *testing.T) {
	do := func(action Action, actor string) Step {
		return Step{After: 5 * time.Second, Action: action, Actor: actor}
	}
	publish := Step{After: 5 * time.Second, Action: Publish, Actor: "pub", Bursts: []Burst{{Type: "a", Values: []int{1}}}}
	plan := Plan{
		Number: 1, Features: []Feature{RecoveryKey}, Epoch: time.Hour, Prefetch: time.Hour, Types: []Type{{"a", day}},
		Actors: []Actor{
			{Name: "keys", Role: KeyServer}, {Name: "relay", Role: Relay}, {Name: "pub", Role: OneShot},
			{Name: "sub", Role: Subscriber, Type: "a", Durable: true},
		},
		Steps: []Step{
			publish, do(Backup, "keys"), do(Rekey, "keys"), publish, do(Rebuild, "keys"), do(Stop, "relay"), do(Start, "relay"),
			publish, do(Start, "sub"),
		},
	}
	if v, _ := play(t, plan, nil); v.Due != 3 || v.Delivered != 2 {
		t.Errorf("%s, want two of three to come", counts(v))
	}
}

// The backup is from before the key server noted where the subscriber is, and no relay is there to pass on the news.
// The subscriber's keys last too long for their renewal to bring it.
func TestAMemberThatTheKeyServerCannotFindFollowsARekey(t *testing.T) {
	plan := Plan{
		Number: 1, Features: []Feature{RecoveryKey}, Epoch: day, Prefetch: day, Types: []Type{{"a", day}},
		Actors: []Actor{{Name: "keys", Role: KeyServer}, {Name: "pub", Role: OneShot}, {Name: "sub", Role: Subscriber, Type: "a"}},
		Steps: []Step{
			{After: time.Second, Action: Start, Actor: "sub"},
			{After: time.Second, Action: Rebuild, Actor: "keys"},
			{Action: Rekey, Actor: "keys"},
			{After: time.Minute, Action: Publish, Actor: "pub", Bursts: []Burst{{Type: "a", Values: []int{1}}}},
		},
	}
	if v, _ := play(t, plan, nil); v.Delivered != 1 {
		t.Errorf("%s, want one to come", counts(v))
	}
}
