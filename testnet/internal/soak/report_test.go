package soak

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

const full = 20 * time.Minute

// sampled returns a full soak's samples of a figure, with noise and a spike in each cycle.
func sampled(figure func(minutes float64) float64) (s series) {
	random := rand.New(rand.NewPCG(1, 2))
	for at := time.Duration(0); at < full; at += sampleInterval {
		value := figure(at.Minutes()) * (0.98 + 0.04*random.Float64())
		if at%cycle > cycle-3*sampleInterval {
			value *= 2
		}
		s = append(s, point{at, value})
	}
	return s
}

func TestWhatFailsASoak(t *testing.T) {
	levelHeap := func(minutes float64) float64 { return 4e6 + 1e5*min(minutes, 11.5) }
	for name, c := range map[string]struct {
		spoil func(*report)
		want  string
	}{
		"nothing":                {func(*report) {}, ""},
		"a few in gaps":          {func(r *report) { r.Missing = 10 }, ""},
		"many in gaps":           {func(r *report) { r.Missing = 11 }, "11 of 1000 events were in gaps"},
		"a silent loss":          {func(r *report) { r.Missing, r.Silent = 1, 1 }, "1 events lost in silence"},
		"a duplicate":            {func(r *report) { r.Duplicates = 1 }, "1 duplicates"},
		"a gap for a kept event": {func(r *report) { r.Missing, r.Forsaken = 1, 1 }, "1 in gaps although others had them"},
		"late without a gap":     {func(r *report) { r.Unannounced = 1 }, "1 late without an open gap"},
		"one not due":            {func(r *report) { r.Unexpected = 1 }, "1 unexpected"},
		"no events":              {func(r *report) { r.Expected = 0 }, "no event was due"},
		"no samples":             {func(r *report) { r.watched[0].heap = nil }, "the heap of relay grows"},
		"100 bytes for each event": {func(r *report) {
			r.watched[0].heap = sampled(func(minutes float64) float64 { return levelHeap(minutes) + 100*18*60*minutes })
		}, "the heap of relay grows"},
		"a goroutine for each revocation": {func(r *report) {
			r.watched[0].goroutines = sampled(func(minutes float64) float64 { return 120 + minutes })
		}, "the goroutines of relay grow"},
		"a connection for each revocation": {func(r *report) {
			r.watched[0].peers = sampled(func(minutes float64) float64 { return 10 + minutes })
		}, "the peers of relay grow"},
	} {
		t.Run(name, func(t *testing.T) {
			relay := &watched{name: "relay", heap: sampled(levelHeap), goroutines: sampled(func(float64) float64 { return 120 })}
			relay.peers = sampled(func(float64) float64 { return 10 })
			r := report{Outcome: judge.Outcome{Verdict: judge.Verdict{Expected: 1000}}, duration: full, watched: []*watched{relay}}
			c.spoil(&r)
			if err := r.failure(); (err == nil) != (c.want == "") || (err != nil && !strings.Contains(err.Error(), c.want)) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestAShortSoakSaysWhatItDidNotJudge(t *testing.T) {
	for duration, want := range map[time.Duration]bool{heapRule.shortest() - time.Second: true, heapRule.shortest(): false} {
		var text strings.Builder
		if err := (&report{duration: duration}).write(&text); err != nil || strings.Contains(text.String(), "Too short") != want {
			t.Errorf("a soak of %v reports %q, with error %v", duration, text.String(), err)
		}
	}
}
