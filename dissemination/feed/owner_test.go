package feed_test

import (
	"errors"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

// reports returns at how many seats an event fails with an error, which must be ErrNotMine at all the others.
func (s *subscriber) reports(w *world, e *feed.Event, want error) (count int) {
	w.t.Helper()
	for _, seat := range s.seats {
		_, err := s.Open(w.feed, e, seat)
		if errors.Is(err, want) {
			count++
		} else {
			wantError(w.t, err, feed.ErrNotMine)
		}
	}
	return count
}

func TestAnEventThatCannotBeDeliveredIsReportedAtOneSeat(t *testing.T) {
	const twoSeats = icuOnly + ` or pulse >= 128`
	w := newWorld(t)
	s, wrapped := w.subscriber(twoSeats), w.sealUnder(w.wrapper(32))
	want := func(e *feed.Event, err error) {
		t.Helper()
		if count := s.reports(w, e, err); count != 1 {
			t.Errorf("%d seats report %q", count, err)
		}
	}
	want(wrapped, feed.ErrWithheld)

	errNoKey := errors.New("no key for the wrap")
	s.Unwrap = func(*feed.Feed, *feed.Wrap) ([]byte, error) { return nil, errNoKey }
	want(wrapped, errNoKey)

	stripped := *wrapped
	stripped.Wrap = nil
	want(&stripped, drops.Unopenable)
	want(w.writer.Seal(w.writer.Prepare(w.Values(vitals, icuEvent)), nil, []byte("no JSON"), now), drops.Malformed)

	w = newWorld(t, `ward = "maternity"`)
	s = w.subscriber(twoSeats)
	want(w.seal(icuEvent), drops.OutsideAdvertisement)
}

func TestEventsThatShareALockEachOpenAtTheirOwnSeat(t *testing.T) {
	w := newWorld(t)
	// No grant names a bed, so it is in no lock.
	s := w.subscriber(`bed starts_with "north-wing/" or bed starts_with "south-wing/"`)
	for _, bed := range []string{"north-wing/one", "south-wing/one"} {
		delivered, err := s.receive(w.feed, w.seal(`{"pulse":70,"bed":"`+bed+`"}`))
		if len(delivered) != 1 {
			t.Errorf("%s was delivered %d times: %v", bed, len(delivered), err)
		}
	}
}
