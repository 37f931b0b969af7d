package clock_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

func TestTheMachinesSleepCountsAsTimeThatHasPassed(t *testing.T) {
	c, step := fixture.SettableClock(t)
	began := c.Now()
	step(time.Hour)
	if since, until := c.Since(began), c.Until(began.Add(time.Minute)); since < time.Hour || until > 0 {
		t.Fatalf("%s have passed, and a minute is over in %s", since, until)
	}
}

func TestAClockThatIsSetBackPutsNothingOff(t *testing.T) {
	c, step := fixture.SettableClock(t)
	began := c.Now()
	step(-time.Hour)
	if since, until := c.Since(began), c.Until(began.Add(time.Minute)); since < 0 || until > time.Minute {
		t.Fatalf("%s have passed, and a minute is over in %s", since, until)
	}
}

func TestSleepEndsSoonAfterTheMachineWakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, step := fixture.SettableClock(t)
		began := time.Now()
		time.AfterFunc(clock.WakeInterval/2, func() { step(time.Hour) })
		if live := c.Sleep(t.Context(), time.Hour); !live || time.Since(began) != clock.WakeInterval {
			t.Fatalf("Sleep returned %v after %s awake", live, time.Since(began))
		}
	})
}
