package faults

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestAChannelLosesAtItsRateInBurstsOfItsLength(t *testing.T) {
	const frames = 400_000
	for _, loss := range []Loss{{0.01, 4}, {0.2, 4}, {0.1, 1}, {0.5, 1}, {0.2, 0}} {
		channel := loss.NewChannel(rand.New(rand.NewPCG(1, 2)))
		var lost, bursts float64
		last := false
		for range frames {
			dropped := channel.Drop()
			if dropped {
				lost++
			}
			if dropped && !last {
				bursts++
			}
			last = dropped
		}
		burst := loss.Burst
		if burst == 0 {
			burst = 1 / (1 - loss.Rate)
		}
		if math.Abs(lost/frames/loss.Rate-1) > 0.1 || math.Abs(lost/bursts/burst-1) > 0.1 {
			t.Errorf("%+v lost %.4f in bursts of %.2f", loss, lost/frames, lost/bursts)
		}
	}
}

func TestLossThatNoChannelCanHaveIsRefused(t *testing.T) {
	for _, loss := range []Loss{{-0.1, 4}, {1, 4}, {math.NaN(), 4}, {0.1, 0.5}, {0.1, math.NaN()}, {0.1, math.Inf(1)}, {0.9, 4}} {
		if loss.Check() == nil {
			t.Errorf("%+v was accepted", loss)
		}
	}
	for _, loss := range []Loss{{}, {0, 4}, {0.8, 4}, {0.9, 0}} {
		if err := loss.Check(); err != nil {
			t.Errorf("%+v: %v", loss, err)
		}
	}
}
