package clock_test

import (
	"context"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

func TestTheMachinesSleepCountsAsTimeThatHasPassed(t *testing.T) {
	step, began := fixture.WallClockStep(t), clock.System().Now()
	step(time.Hour)
	if since, until := clock.System().Since(began), clock.System().Until(began.Add(time.Minute)); since < time.Hour || until > 0 {
		t.Fatalf("%s have passed, and a minute is over in %s", since, until)
	}
}

func TestAClockThatIsSetBackPutsNothingOff(t *testing.T) {
	step, began := fixture.WallClockStep(t), clock.System().Now()
	step(-time.Hour)
	if since, until := clock.System().Since(began), clock.System().Until(began.Add(time.Minute)); since < 0 || until > time.Minute {
		t.Fatalf("%s have passed, and a minute is over in %s", since, until)
	}
}

func TestSleepEndsSoonAfterTheMachineWakes(t *testing.T) {
	step := fixture.WallClockStep(t)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	ended := make(chan bool)
	go func() { ended <- clock.System().Sleep(ctx, time.Minute) }()
	// The step is repeated, because the first may come before Sleep has read the clock.
	for steps := time.Tick(100 * time.Millisecond); ; {
		select {
		case <-steps:
			step(time.Minute)
		case live := <-ended:
			if !live {
				t.Fatal("Sleep outlasted its context")
			}
			return
		}
	}
}
