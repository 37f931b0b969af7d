package sim

import (
	"context"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
)

var (
	losses = []float64{0.01, 0.05, 0.1, 0.2}
	forms  = []dissemination.Form{dissemination.Pull, dissemination.Push, dissemination.PushPull, dissemination.Off}
)

// A bench runs the trials of the recovery benchmark. After an error it runs no more.
type bench struct {
	run   func(Options) (Result, error)
	base  Options
	seeds int
	table io.Writer
	err   error
}

// Benchmark measures recovery in networks of some size, as the mean over seeds
// from 1 up. It writes Markdown tables as it goes, and returns an SVG plot of the
// first. A run that breaks a rule is an error.
func Benchmark(ctx context.Context, subscribers, seeds int, table io.Writer) (plot []byte, err error) {
	keys, err := newKeyCache()
	if err != nil {
		return nil, err
	}
	b := &bench{run: func(o Options) (Result, error) { return run(ctx, o, keys) }, seeds: seeds, table: table}
	return b.all(subscribers)
}

func (b *bench) all(subscribers int) (plot []byte, err error) {
	b.base = Options{
		Subscribers: subscribers, Workload: "wide", Order: "random", Mode: dissemination.Multicredential, Degree: 4,
		Events: 1000, Payload: 200, Duration: 20 * time.Second, Latency: 20 * time.Millisecond, Burst: 4,
	}
	measured := b.underLoss()
	b.withoutLoss()
	b.partners()
	b.largeEvents()
	return draw(measured), b.err
}

func (b *bench) print(format string, args ...any) {
	if b.err == nil {
		_, b.err = fmt.Fprintf(b.table, format+"\n", args...)
	}
}

// trial returns the counts of all seeds, and the means of their other measures.
func (b *bench) trial(o Options) (sum Delivery) {
	var squares float64
	weight := 1 / float64(b.seeds)
	for o.Seed = 1; o.Seed <= uint64(b.seeds) && b.err == nil; o.Seed++ {
		var r Result
		r, b.err = b.run(o)
		if b.err == nil && r.Violations > 0 {
			b.err = fmt.Errorf("%d violations with %+v, the first: %s", r.Violations, o, r.Problems[0])
		}
		sum.SuccessRate += weight * r.SuccessRate
		sum.Overhead += weight * r.Overhead
		sum.LatencyMean += weight * r.LatencyMean
		sum.addedBytes += weight * r.addedBytes
		squares += weight * (r.LatencyDeviation*r.LatencyDeviation + r.LatencyMean*r.LatencyMean)
		sum.Duplicates += r.Duplicates
		sum.Gaps += r.Gaps
		sum.Recovered += r.Recovered
		sum.requests += r.requests
		sum.rounds += r.rounds
		sum.delivered += r.delivered
	}
	sum.LatencyDeviation = math.Sqrt(max(squares-sum.LatencyMean*sum.LatencyMean, 0))
	return sum
}

// underLoss returns, for each form, a measure for each loss.
func (b *bench) underLoss() map[dissemination.Form][]Delivery {
	measured := map[dissemination.Form][]Delivery{}
	b.print("| loss | gossip | success rate | duplicates | gaps | overhead | latency mean, ms | deviation, ms |\n|---|---|---|---|---|---|---|---|")
	for _, loss := range losses {
		for _, form := range forms {
			o := b.base
			o.Loss, o.Churn, o.Recovery.Form = loss, 0.02, form
			d := b.trial(o)
			measured[form] = append(measured[form], d)
			// Rounding down keeps a single lost event from showing as success.
			success := math.Floor(d.SuccessRate*1e4+1e-8) / 1e4
			b.print("| %.0f%% | %s | %.4f | %d | %d | %.0f | %.0f | %.0f |", 100*loss, form, success, d.Duplicates,
				d.Gaps, d.Overhead, d.LatencyMean, d.LatencyDeviation)
		}
	}
	return measured
}

func (b *bench) withoutLoss() {
	b.print("\n| events a second | bytes added without loss | overhead | latency mean, ms |\n|---|---|---|---|")
	for _, load := range []struct{ rate, seconds int }{{10, 20}, {100, 20}, {1000, 10}} {
		o := b.base
		o.Events, o.Duration, o.weigh = load.rate*load.seconds, time.Duration(load.seconds)*time.Second, true
		d := b.trial(o)
		b.print("| %d | %.1f%% | %.0f | %.0f |", load.rate, 100*d.addedBytes, d.Overhead, d.LatencyMean)
	}
}

func (b *bench) partners() {
	b.print("\n| loss, on uneven links | requests per recovered event: uniform | polarized | saved |\n|---|---|---|---|")
	for _, loss := range []float64{0.05, 0.1, 0.15} {
		o := b.base
		o.Loss, o.Uneven = loss, true
		polarized := b.trial(o)
		o.Recovery.Weigh = weighUniformly
		uniform := b.trial(o)
		u, p := ratio(uniform.requests, uniform.Recovered), ratio(polarized.requests, polarized.Recovered)
		b.print("| %.0f%% | %.3f | %.3f | %.0f%% |", 100*loss, u, p, 100*(1-p/u))
	}
}

func (b *bench) largeEvents() {
	b.print("\n| loss | pieces of 1 MiB events | rounds per event and subscriber | latency mean, ms |\n|---|---|---|---|")
	for _, loss := range losses[1:] {
		for _, way := range []struct {
			name       string
			uncoded    bool
			redundancy float64
		}{{"uncoded", true, 0}, {"recoded", false, 0}, {"recoded, 25% redundant", false, 0.25}} {
			o := b.base
			o.Subscribers, o.Workload, o.Events, o.Payload = min(o.Subscribers, 20), "same", 20, 1<<20
			o.Loss, o.coding.Redundancy = loss, way.redundancy
			if way.uncoded {
				o.Recovery.SizeRequest = askUncoded
			}
			d := b.trial(o)
			b.print("| %.0f%% | %s | %.2f | %.0f |", 100*loss, way.name, ratio(d.rounds, d.delivered), d.LatencyMean)
		}
	}
}

func ratio(a, b uint64) float64 { return float64(a) / float64(max(b, 1)) }
