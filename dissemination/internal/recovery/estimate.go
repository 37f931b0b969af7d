package recovery

import (
	"math"
	"time"
)

const (
	// decay is the factor by which each new sample reduces the weight of the earlier ones.
	decay = 0.99
	// burstLife is how soon the last sample stops saying anything about the next.
	burstLife = 2 * time.Second

	firstTimeout = 500 * time.Millisecond
	minTimeout   = 100 * time.Millisecond
	maxTimeout   = 5 * time.Second
)

// A linkEstimate models the way to one peer as a Gilbert-Elliott channel: a chain with a good state that delivers and
// a bad one that loses. The zero linkEstimate has no samples.
type linkEstimate struct {
	good, bad stateCounts
	lost      bool
	sampled   time.Time

	roundTrip, deviation time.Duration
}

// stateCounts counts the samples that followed one state, and those that left it.
type stateCounts struct{ samples, left float64 }

// observe takes a sample: a frame or an answer that came in time, or did not.
func (l *linkEstimate) observe(arrived bool, now time.Time) {
	state := &l.good
	if l.lost {
		state = &l.bad
	}
	state.samples, state.left = state.samples*decay+1, state.left*decay
	if arrived == l.lost {
		state.left++
	}
	l.lost, l.sampled = !arrived, now
}

// transitions returns the chances of turning bad and of turning good. The
// priors are those of a fair link, so that an unknown one gets its turn.
func (l *linkEstimate) transitions() (p, q float64) {
	return (l.good.left + 0.2) / (l.good.samples + 2), (l.bad.left + 1) / (l.bad.samples + 2)
}

// loss returns the share of time spent in the bad state.
func (l *linkEstimate) loss() float64 {
	p, q := l.transitions()
	return p / (p + q)
}

// chance returns the chance that the next sample arrives.
func (l *linkEstimate) chance(now time.Time) float64 {
	p, q := l.transitions()
	next := 1 - p
	if l.lost {
		next = q
	}
	fresh := math.Exp(-float64(now.Sub(l.sampled)) / float64(burstLife))
	return fresh*next + (1-fresh)*(1-l.loss())
}

// measure takes the time that an answer needed, smoothed as in RFC 6298.
func (l *linkEstimate) measure(roundTrip time.Duration) {
	if l.roundTrip == 0 {
		l.roundTrip, l.deviation = max(roundTrip, 1), roundTrip/4
		return
	}
	l.deviation += ((l.roundTrip - roundTrip).Abs() - l.deviation) / 4
	l.roundTrip += (roundTrip - l.roundTrip) / 8
}

// timeout returns how long an answer may take before it counts as lost.
func (l *linkEstimate) timeout() time.Duration {
	if l.roundTrip == 0 {
		return firstTimeout
	}
	return min(max(l.roundTrip+4*l.deviation, minTimeout), maxTimeout)
}
