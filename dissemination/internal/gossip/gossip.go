// Package gossip estimates the links to partners, and draws the partners to ask.
// It does no I/O and reads no clock.
package gossip

import (
	"math"
	"math/rand/v2"
	"time"
)

const (
	// memory is the weight that a sample keeps with each later one.
	memory = 0.99
	// burstLife is how soon the last sample stops saying anything about the next.
	burstLife = 2 * time.Second

	firstTimeout = 500 * time.Millisecond
	minTimeout   = 100 * time.Millisecond
	maxTimeout   = 5 * time.Second
)

// A Link is the Gilbert-Elliott estimate of the way to one peer: a chain with a
// good state that delivers and a bad one that loses. The zero Link has no samples.
type Link struct {
	good, bad sojourn
	lost      bool
	sampled   time.Time

	roundTrip, deviation time.Duration
}

// A sojourn counts the samples that followed one state, and those that left it.
type sojourn struct{ samples, left float64 }

// Observe takes a sample: a frame or an answer that came in time, or did not.
func (l *Link) Observe(arrived bool, now time.Time) {
	state := &l.good
	if l.lost {
		state = &l.bad
	}
	state.samples, state.left = state.samples*memory+1, state.left*memory
	if arrived == l.lost {
		state.left++
	}
	l.lost, l.sampled = !arrived, now
}

// transitions returns the chances of turning bad and of turning good. The
// priors are those of a fair link, so that an unknown one gets its turn.
func (l *Link) transitions() (p, q float64) {
	return (l.good.left + 0.2) / (l.good.samples + 2), (l.bad.left + 1) / (l.bad.samples + 2)
}

// Loss returns the share of time spent in the bad state.
func (l *Link) Loss() float64 {
	p, q := l.transitions()
	return p / (p + q)
}

// Good returns the chance that the next sample arrives.
func (l *Link) Good(now time.Time) float64 {
	p, q := l.transitions()
	next := 1 - p
	if l.lost {
		next = q
	}
	fresh := math.Exp(-float64(now.Sub(l.sampled)) / float64(burstLife))
	return fresh*next + (1-fresh)*(1-l.Loss())
}

// Measure takes the time that an answer needed, smoothed as in RFC 6298.
func (l *Link) Measure(roundTrip time.Duration) {
	if l.roundTrip == 0 {
		l.roundTrip, l.deviation = max(roundTrip, 1), roundTrip/4
		return
	}
	l.deviation += ((l.roundTrip - roundTrip).Abs() - l.deviation) / 4
	l.roundTrip += (roundTrip - l.roundTrip) / 8
}

// Timeout returns how long an answer may take before it counts as lost.
func (l *Link) Timeout() time.Duration {
	if l.roundTrip == 0 {
		return firstTimeout
	}
	return min(max(l.roundTrip+4*l.deviation, minTimeout), maxTimeout)
}

// Weight polarizes the choice of a partner. good is the chance that its link
// delivers, and above how many levels nearer to the publisher it is.
func Weight(good float64, above int) float64 {
	// Seats forward in order, so any that is nearer is likely to have the event.
	nearness := 0.25
	if above > 0 {
		nearness = 2 - 1/float64(above)
	}
	// A pull crosses the link twice, and a loss costs a whole timeout.
	return math.Pow(good, 8) * nearness
}

// Draw picks up to n indexes without replacement, in proportion to their
// weights, which it uses up.
func Draw(random *rand.Rand, weights []float64, n int) (drawn []int) {
	for range min(n, len(weights)) {
		best, earliest := -1, math.Inf(1)
		for i, weight := range weights {
			if arrival := random.ExpFloat64() / weight; weight > 0 && arrival < earliest {
				best, earliest = i, arrival
			}
		}
		if best < 0 {
			break
		}
		drawn, weights[best] = append(drawn, best), 0
	}
	return drawn
}
