package soak

import (
	"math"
	"slices"
	"time"
)

// A series is the samples of one figure, in order of time.
type series []point

type point struct {
	at    time.Duration
	value float64
}

// A rule says when a figure is flat. It compares the median of the first cycle
// after the warm-up with that of the last, so both have seen the same faults.
type rule struct {
	warmUp time.Duration
	// The median may rise by a share of itself, plus some units.
	share, units float64
}

var (
	// A node may keep the keys of an epoch for the type's retain and 10 minutes, so a
	// heap need not level off before the first cycle that is compared.
	heapRule      = rule{warmUp: 12 * time.Minute, share: 0.05}
	goroutineRule = rule{warmUp: cycle, units: 10}
	// A node may come to meet the few members that it had not.
	peerRule = rule{warmUp: cycle, units: 5}
)

// shortest is the duration of the shortest soak that the rule can judge.
func (r rule) shortest() time.Duration { return r.warmUp + 2*cycle }

// A trend is what a rule finds in a series.
type trend struct {
	early, late float64
	// judged is false if the soak was too short.
	judged, grows bool
}

func (r rule) apply(s series, duration time.Duration) trend {
	t := trend{late: s.median(duration-cycle, duration), judged: duration >= r.shortest()}
	if t.judged {
		t.early = s.median(r.warmUp, r.warmUp+cycle)
		// Without samples, nothing shows that it is flat.
		t.grows = math.IsNaN(t.early+t.late) || t.late > t.early*(1+r.share)+r.units
	}
	return t
}

// median returns that of the samples in a span of time, or NaN if there are none.
func (s series) median(from, to time.Duration) float64 {
	var values []float64
	for _, p := range s {
		if p.at >= from && p.at < to {
			values = append(values, p.value)
		}
	}
	if len(values) == 0 {
		return math.NaN()
	}
	slices.Sort(values)
	return values[len(values)/2]
}
