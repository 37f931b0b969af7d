package feed_test

import (
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

func TestTagSecretsLeaveTheCacheOnceTheirFeedIsLongOver(t *testing.T) {
	w := newWorld(t)
	secrets, token := feed.NewSecrets(), w.subscriber(icuOnly).keys.GetSeats()[0].GetToken()
	for _, step := range []struct {
		pastEnd  time.Duration
		pairings uint64
	}{{0, 1}, {time.Minute, 1}, {3 * time.Minute, 2}} {
		secrets.Sweep(w.feed.Ends.Add(step.pastEnd))
		_, err := secrets.Get(w.feed, token)
		check(t, err)
		if got := secrets.Work.TagSecrets.Load(); got != step.pairings {
			t.Errorf("%v past the end there have been %d pairings, want %d", step.pastEnd, got, step.pairings)
		}
	}
}

func TestAFeedThatIsLongOverIsForgottenUnlessItsDataIsExpected(t *testing.T) {
	w := newWorld(t)
	h, late := w.hop(), w.feed.Ends.Add(3*time.Minute)
	// On this stream no FeedOpen has come, as with the answer to a pull.
	h.encoder, h.decoder = feed.NewEncoder(), h.verifier.NewDecoder()
	answer := data(w.feed, w.batch(icuEvent))

	h.verifier.Sweep(w.feed.Ends.Add(time.Minute))
	h.pass(answer)
	h.verifier.Expect(w.feed)
	h.verifier.Sweep(late)
	h.pass(answer)
	h.verifier.Sweep(late)
	_, err := h.send(answer)
	wantError(t, err, drops.Stray)
}

func TestAStreamLetsGoOfAFeedThatIsLongOver(t *testing.T) {
	w := newWorld(t)
	h, old := w.hop(), data(w.feed, w.batch(icuEvent))
	sweepAndOpen := func(pastEnd time.Duration) {
		h.verifier.Sweep(w.feed.Ends.Add(pastEnd))
		h.pass(feedOpen(w.Member("other").Writer(w.epoch, vitals).Feed()))
	}
	sweepAndOpen(9 * time.Minute)
	h.pass(old)
	sweepAndOpen(11 * time.Minute)
	_, err := h.send(old)
	wantError(t, err, drops.Stray)
}
