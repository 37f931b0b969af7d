package member

import (
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

var hourly = Schedule{Calendar: credentials.Calendar{Length: time.Hour}, Prefetch: 2}

func epochAt(generation uint32, slot uint64) credentials.Epoch {
	return credentials.Epoch{Generation: generation, Slot: slot}
}

// timeIn returns the time some way into a slot of hourly.
func timeIn(slot uint64, offset time.Duration) time.Time {
	return hourly.Calendar.Start(slot).Add(offset)
}

func rotatedAt(at time.Time) Schedule {
	s := hourly
	s.Rotations = cert.Rotations{{Generation: 1, At: at}}
	return s
}

func keysFor(epochs ...credentials.Epoch) (keys []*wire.WriterKeys) {
	for _, e := range epochs {
		keys = append(keys, &wire.WriterKeys{Epoch: e.Wire()})
	}
	return keys
}

func epochsIn(r *Keyring[*wire.WriterKeys]) (epochs []credentials.Epoch) {
	for _, key := range r.All() {
		epochs = append(epochs, epochOf(key))
	}
	return epochs
}

func TestWhichKeysAreFetchedNext(t *testing.T) {
	midway := timeIn(100, 30*time.Minute)
	for name, c := range map[string]struct {
		schedule Schedule
		held     credentials.Epoch
		now      time.Time
		want     []credentials.Epoch
	}{
		"at the start": {hourly, credentials.Epoch{}, midway, []credentials.Epoch{epochAt(0, 100), epochAt(0, 101), epochAt(0, 102)}},
		"while other clocks may be in the last epoch": {
			hourly, credentials.Epoch{}, timeIn(100, time.Second),
			[]credentials.Epoch{epochAt(0, 99), epochAt(0, 100), epochAt(0, 101), epochAt(0, 102)},
		},
		"at a renewal":         {hourly, epochAt(0, 101), midway, []credentials.Epoch{epochAt(0, 102)}},
		"with all held":        {hourly, epochAt(0, 102), midway, nil},
		"after a long absence": {hourly, epochAt(0, 3), midway, []credentials.Epoch{epochAt(0, 100), epochAt(0, 101), epochAt(0, 102)}},
		"after a rotation":     {rotatedAt(midway), epochAt(0, 102), midway, []credentials.Epoch{epochAt(1, 100)}},
	} {
		if got := c.schedule.Missing(c.held, c.now); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestWhenKeysAreRenewed(t *testing.T) {
	now := timeIn(100, 40*time.Minute)
	var r Renewal
	due := func(s Schedule, held credentials.Epoch, want time.Time) {
		t.Helper()
		if got := r.Due(s, held, now, 0.5); !got.Equal(want) {
			t.Errorf("keys up to %v are due %v from now, want %v", held, got.Sub(now), want.Sub(now))
		}
	}
	due(hourly, epochAt(0, 102), timeIn(101, 15*time.Minute))
	due(hourly, epochAt(0, 100), now)
	due(rotatedAt(now), epochAt(0, 102), now)

	// A grant that ends with this epoch is asked about once in each.
	r.Answered(hourly, epochAt(0, 100), epochAt(0, 100), now)
	due(hourly, epochAt(0, 100), timeIn(101, 15*time.Minute))
	r.Answered(hourly, epochAt(0, 99), epochAt(0, 100), now)
	due(hourly, epochAt(0, 100), now)
}

func TestOnlyKeysFetchedAheadMoveTheHorizon(t *testing.T) {
	var r Keyring[*wire.WriterKeys]
	r.Extend(keysFor(epochAt(0, 100), epochAt(0, 101)))
	r.Add(keysFor(epochAt(0, 7), epochAt(1, 100))...)
	want := []credentials.Epoch{epochAt(0, 7), epochAt(0, 100), epochAt(0, 101), epochAt(1, 100)}
	if got := epochsIn(&r); !slices.Equal(got, want) || r.Horizon() != epochAt(0, 101) || r.Get(epochAt(0, 8)) != nil {
		t.Errorf("holds %v, up to %v", got, r.Horizon())
	}
}

func TestAPublishersNewKeysReplaceThoseOfOtherGrants(t *testing.T) {
	var r Keyring[*wire.WriterKeys]
	r.Extend(keysFor(epochAt(0, 99), epochAt(0, 100), epochAt(0, 101), epochAt(0, 102)))
	fresh := keysFor(epochAt(0, 101))
	r.Replace(fresh, epochAt(0, 100))
	want := []credentials.Epoch{epochAt(0, 100), epochAt(0, 101)}
	if got := epochsIn(&r); !slices.Equal(got, want) || r.Get(epochAt(0, 101)) != fresh[0] || r.Horizon() != epochAt(0, 101) {
		t.Errorf("holds %v, up to %v", got, r.Horizon())
	}
}

func TestTrimmingLeavesTheLatestPastKeys(t *testing.T) {
	var r Keyring[*wire.WriterKeys]
	for slot := range uint64(103) {
		r.Add(keysFor(epochAt(0, slot))...)
	}
	r.Add(keysFor(epochAt(1, 100))...)
	now := timeIn(100, 30*time.Minute)
	// The rotation voids the keys for 101 and 102 before their time, so they are unlikely to be needed.
	r.Trim(rotatedAt(now), now)
	got := epochsIn(&r)
	if len(got) != maxPastEpochs+1 || got[0] != epochAt(0, 101-maxPastEpochs) || got[maxPastEpochs] != epochAt(1, 100) {
		t.Errorf("holds %v", got)
	}
}
