package story

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"runtime/debug"
	"slices"
	"testing"
	"testing/cryptotest"
	"testing/synctest"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/story/verdict"
)

var (
	first   = flag.Uint64("story", 0, "the number of the story to replay, or of the first to search")
	count   = flag.Uint64("stories", 0, "how many stories to search")
	part    = flag.String("part", "1/1", "which share of the stories this process searches, such as 2/4")
	without = flag.String("without", "", "a feature whose steps the replay leaves out")
)

// sample has the stories that run by default. Between them they have every feature. Story 132 resumes after
// events have expired, 29 needs the heads that a relay keeps, and the late events of 51 and 107 need open gaps.
// In 240 grants and the schema change, and 138 and 47 have rekeys.
var sample = [...]uint64{138, 240, 132, 29, 107, 146, 42, 92, 51, 47}

func TestMain(m *testing.M) {
	if status, ran := Isolate(); ran {
		os.Exit(status)
	}
	// A story holds little memory and allocates much, so the default would spend a tenth of its time collecting.
	debug.SetGCPercent(400)
	m.Run()
}

// play fails the test for each kind of breach, and shows the first of that kind.
func play(t *testing.T, plan Plan, transcript io.Writer) (v verdict.Verdict, kinds []string) {
	t.Helper()
	cryptotest.SetGlobalRandom(t, plan.Number)
	dir := t.TempDir()
	// Syncing to a real disk takes much of a story's time, and no story loses what was not synced.
	if mountMemory(dir, 1<<30) == nil {
		t.Cleanup(func() {
			if err := unmount(dir); err != nil {
				t.Error(err)
			}
		})
	}
	var err error
	synctest.Test(t, func(*testing.T) { v, err = Play(plan, dir, transcript) })
	if errors.Is(err, ErrNoSmallDisks) {
		t.Skip(err)
	}
	if err != nil {
		t.Error(err)
		return v, []string{"could not be played"}
	}
	t.Log(counts(v))
	for _, f := range v.Findings {
		if !slices.Contains(kinds, string(f.Breach)) {
			kinds = append(kinds, string(f.Breach))
			t.Errorf("story %d: %s", plan.Number, f)
		}
	}
	return v, kinds
}

func counts(v verdict.Verdict) string {
	return fmt.Sprintf("%d events were due: %d came, %d of them late, and %d lay in gaps",
		v.Due, v.Delivered, v.Late, v.Told)
}

func TestSearch(t *testing.T) {
	if *count == 0 {
		t.Skip("give -stories")
	}
	var index, parts uint64
	if _, err := fmt.Sscanf(*part, "%d/%d", &index, &parts); err != nil || index < 1 || index > parts {
		t.Fatalf("-part %s is not like 2/4, the second of four parts", *part)
	}
	found, played := map[string][]uint64{}, 0
	var sum verdict.Verdict
	for number := *first + index - 1; number < *first+*count; number += parts {
		t.Run(fmt.Sprint(number), func(t *testing.T) {
			v, kinds := play(t, Draw(number), nil)
			played++
			sum.Due, sum.Delivered = sum.Due+v.Due, sum.Delivered+v.Delivered
			sum.Late, sum.Told = sum.Late+v.Late, sum.Told+v.Told
			for _, kind := range kinds {
				found[kind] = append(found[kind], number)
			}
		})
	}
	t.Logf("played %d stories, in which %s", played, counts(sum))
	for _, kind := range slices.Sorted(maps.Keys(found)) {
		t.Logf("%s: %v", kind, found[kind])
	}
}

func TestReplay(t *testing.T) {
	if *first == 0 || *count > 0 {
		t.Skip("give -story")
	}
	plan := Draw(*first)
	if *without != "" {
		if !plan.Has(Feature(*without)) {
			t.Fatalf("story %d has only %v", plan.Number, plan.Features)
		}
		plan = plan.Without(Feature(*without))
	}
	fmt.Println(plan)
	play(t, plan, os.Stdout)
}

func TestStories(t *testing.T) {
	if *first > 0 || *count > 0 {
		t.Skip("other stories were asked for")
	}
	playSample(t, sample[:sampleSize])
}

func TestSlowTheRestOfTheSample(t *testing.T) {
	fixture.Slow(t, "some seconds of simulation")
	playSample(t, sample[sampleSize:])
}

func playSample(t *testing.T, numbers []uint64) {
	for _, number := range numbers {
		t.Run(fmt.Sprint(number), func(t *testing.T) {
			if v, _ := play(t, Draw(number), nil); v.Delivered == 0 {
				t.Error("no event was due and came, so the story shows nothing")
			}
		})
	}
}

// A change to Draw gives each number another story, and the sample must then be chosen again.
func TestTheSampleHasEveryFeatureAndAction(t *testing.T) {
	var plans []Plan
	var steps []Step
	for _, number := range sample {
		plans = append(plans, Draw(number))
		steps = append(steps, Draw(number).Steps...)
	}
	features := []Feature{Offline, NewGrants, SchemaChanges, RecoveryKey, Rekeys}
	for _, o := range odds {
		features = append(features, o.feature)
	}
	for _, feature := range features {
		if !slices.ContainsFunc(plans, func(p Plan) bool { return p.Has(feature) }) {
			t.Errorf("no story has %s", feature)
		}
	}
	for _, action := range []Action{
		Start, Stop, Kill, Publish, Cut, Reconnect, Sleep, Wake, Fill, Free, Revoke, Backup, Restore, Rebuild, Promote,
		LoseHeads, Copy, PutBack, Absence, Rotate, Invite, Widen, Regrant, ChangeSchema, Rekey,
	} {
		if !slices.ContainsFunc(steps, func(s Step) bool { return s.Action == action }) {
			t.Errorf("no story has the step %q", action)
		}
	}
}

func TestTheStoriesOfEveryRunHaveARekeyBetweenEvents(t *testing.T) {
	between := func(number uint64) bool {
		var actions []Action
		for _, s := range Draw(number).Steps {
			if s.Action == Publish || s.Action == Rekey {
				actions = append(actions, s.Action)
			}
		}
		first := slices.Index(actions, Publish)
		return first >= 0 && slices.Contains(actions[first:], Rekey) && actions[len(actions)-1] == Publish
	}
	for _, numbers := range [][]uint64{sample[:sampleSize], sample[sampleSize:]} {
		if !slices.ContainsFunc(numbers, between) {
			t.Errorf("none of the stories %v has one", numbers)
		}
	}
}

func TestAPlanDependsOnItsNumberAlone(t *testing.T) {
	seen := map[string]bool{}
	for number := range uint64(200) {
		plan := Draw(number)
		if !reflect.DeepEqual(plan, Draw(number)) {
			t.Fatalf("story %d was drawn in two ways", number)
		}
		plan.Number = 0
		if seen[plan.String()] {
			t.Fatalf("story %d is the same as an earlier one", number)
		}
		seen[plan.String()] = true
	}
}

func TestWithoutLeavesTheOtherStepsAtTheirTimes(t *testing.T) {
	plan := Plan{Steps: []Step{
		{After: 1, Action: Kill, Needs: []Feature{Kills}}, {After: 2, Action: Start}, {After: 4, Action: Stop},
	}}
	want := []Step{{After: 3, Action: Start}, {After: 4, Action: Stop}}
	if got := plan.Without(Kills).Steps; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
