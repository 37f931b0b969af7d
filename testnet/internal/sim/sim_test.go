package sim

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

var modes = []dissemination.Mode{dissemination.Multicredential, dissemination.Flood, dissemination.Aggregate}

func small(seed uint64) Options {
	return Options{Seed: seed, Subscribers: 60, Workload: "wide", Order: "random", Mode: dissemination.Multicredential, Degree: 4, Events: 12, Latency: 20 * time.Millisecond}
}

// Issuing keys would be half of the tests' work if each did it anew. A cache is not safe for
// concurrent use, so the tests that share it are not parallel.
var keysOnce = sync.OnceValues(newKeyCache)

func sharedKeys(t *testing.T) *keyCache {
	t.Helper()
	keys, err := keysOnce()
	if err != nil {
		t.Fatal(err)
	}
	return keys
}

func mustRun(t *testing.T, options Options, keys *keyCache) Result {
	t.Helper()
	result, err := run(t.Context(), options, keys)
	if err != nil {
		t.Fatal(err)
	}
	if result.Violations > 0 {
		t.Fatalf("%+v\nhas %d violations: %q", options, result.Violations, result.Problems)
	}
	return result
}

// randomRuns is where the slow test goes on.
const randomRuns = 10

// Each run checks containment, cycles and degree, that every seat is fed, and
// that each event comes once or is in a gap.
func TestRandomNetworksKeepTheRules(t *testing.T) { runRandomNetworks(t, 0, randomRuns) }

func TestSlowMoreRandomNetworksKeepTheRules(t *testing.T) {
	fixture.Slow(t, "some seconds of simulation")
	runRandomNetworks(t, randomRuns, 100)
}

func runRandomNetworks(t *testing.T, firstSeed, endSeed uint64) {
	keys := sharedKeys(t)
	for seed := firstSeed; seed < endSeed; seed++ {
		random := rand.New(rand.NewPCG(seed, 1))
		sometimes := func(most float64) float64 { return float64(random.IntN(2)) * random.Float64() * most }
		options := Options{
			Seed:        seed,
			Subscribers: 2 + random.IntN(30),
			Relays:      random.IntN(6) / 4 * (1 + random.IntN(2)),
			Workload:    Workloads[random.IntN(len(Workloads))],
			Order:       Orders[random.IntN(len(Orders))],
			Mode:        modes[random.IntN(len(modes))],
			Degree:      1 + random.IntN(4),
			Events:      6,
			Latency:     time.Duration(1+random.IntN(50)) * time.Millisecond,
			Loss:        sometimes(0.1),
			Duration:    time.Second,
			Kill:        sometimes(0.4),
			Leave:       sometimes(0.4),
			Partition:   time.Duration(sometimes(10) * float64(time.Second)),
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) { mustRun(t, options, keys) })
	}
}

func TestASeedReplays(t *testing.T) {
	options := small(7)
	options.Workload, options.Subscribers = "threshold", 20
	options.Kill, options.Loss, options.Partition = 0.2, 0.05, 4*time.Second
	freshKeys, err := newKeyCache()
	if err != nil {
		t.Fatal(err)
	}
	first, second := mustRun(t, options, sharedKeys(t)), mustRun(t, options, freshKeys)
	if !reflect.DeepEqual(first, second) {
		t.Errorf("one seed gave\n%+v %+v and\n%+v %+v", first, first.Repair, second, second.Repair)
	}
}

func TestForestsMerge(t *testing.T) {
	keys := sharedKeys(t)
	for _, order := range Orders {
		options := small(1)
		options.Order, options.Partition = order, 8*time.Second
		result := mustRun(t, options, keys)
		if result.Roots != result.RootFloor || result.Repair.Roots != result.Repair.RootFloor {
			t.Errorf("%s: joined %+v and mended %+v; want as many roots as the floor", order, result.Shape, result.Repair.Shape)
		}
	}
}

func TestLeavingHandsChildrenOverWithoutAGap(t *testing.T) {
	keys := sharedKeys(t)
	for _, mode := range modes {
		options := small(2)
		options.Mode, options.Leave = mode, 0.3
		if repair := mustRun(t, options, keys).Repair; repair.Gaps != 0 {
			t.Errorf("%s: %d gaps", mode, repair.Gaps)
		}
	}
}

func TestARelayIsTheOnlyRoot(t *testing.T) {
	options := small(3)
	options.Workload, options.Relays = "symbols", 2
	keys := sharedKeys(t)
	if result := mustRun(t, options, keys); result.Roots != len(keys.space.Trees()) {
		t.Errorf("%d roots, want one for each of %d trees", result.Roots, len(keys.space.Trees()))
	}
}

func TestSubscribersUnderGrantsSitInTheGrantTreeAndAreSentNothingElse(t *testing.T) {
	for _, relays := range []int{0, 1} {
		options := small(5)
		options.Workload, options.Relays, options.Events = grantsWorkload, relays, 40
		result := mustRun(t, options, sharedKeys(t))
		if result.GrantSeats < options.Subscribers || result.Roots != result.RootFloor || result.DepthMax < 3 {
			t.Errorf("with %d relays the trees are %+v", relays, result.Shape)
		}
		if result.CopiesBusiest == 0 || result.Unwanted != 0 {
			t.Errorf("with %d relays, the busiest sent %d copies and %v of events were unwanted",
				relays, result.CopiesBusiest, result.Unwanted)
		}
	}
}

func TestAggregateWastesLeast(t *testing.T) {
	keys, unwanted := sharedKeys(t), map[dissemination.Mode]float64{}
	for _, mode := range modes {
		options := small(4)
		options.Workload, options.Mode, options.Events = "boxes", mode, 60
		unwanted[mode] = mustRun(t, options, keys).Unwanted
	}
	if a, m, f := unwanted[dissemination.Aggregate], unwanted[dissemination.Multicredential], unwanted[dissemination.Flood]; a >= m || m >= f {
		t.Errorf("unwanted shares: aggregate %.2f, multicredential %.2f, flood %.2f; want them rising", a, m, f)
	}
}
