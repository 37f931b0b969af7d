package node_test

import (
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

func TestRunsOfAnotherTypeDoNotHideAnEvent(t *testing.T) { testRunsOfAnotherType(t, 3) }

func TestSlowHundredsOfRunsOfAnotherTypeDoNotHideAnEvent(t *testing.T) {
	fixture.Slow(t, "260 runs of a publisher")
	testRunsOfAnotherType(t, 260)
}

func testRunsOfAnotherType(t *testing.T, runs int) {
	simulate(t, func(t *testing.T, s *site) {
		p := s.pastWithRelay()
		p.runs(1, 1)
		for range runs {
			p.run(func() {
				check(t, p.pub.node.Publish(limited(t), "notes", node.Event{Payload: []byte(`{"urgent":true}`)}))
			})
		}
		time.Sleep(outOfMemory)
		p.resume().catchesUpOn(p.pub.sent)
	})
}

func TestADurableSubscriberGetsEveryRunOfACronJob(t *testing.T) { testCronJob(t, 6) }

func TestSlowADurableSubscriberGetsHundredsOfRunsOfACronJob(t *testing.T) {
	fixture.Slow(t, "600 runs of a publisher")
	testCronJob(t, 600)
}

func testCronJob(t *testing.T, runs int) {
	simulate(t, func(t *testing.T, s *site) {
		p := s.pastWithRelay()
		p.runs(runs, 1)
		time.Sleep(outOfMemory)
		v := p.resume()
		v.catchesUpOn(p.pub.sent)
		if records := len(v.node.FeedRecords()); records != 1 {
			t.Errorf("the directory has %d records for one publisher of one type", records)
		}
		v.leave()
		p.resume().catchesUpOn(nil)
	})
}

func TestRunsMissedWithoutARelayAreOneNoticeAndComeLater(t *testing.T) { testMissedRuns(t, 5) }

func TestSlowAHundredRunsMissedWithoutARelayAreOneNoticeAndComeLater(t *testing.T) {
	fixture.Slow(t, "100 runs of a publisher")
	testMissedRuns(t, 100)
}

func testMissedRuns(t *testing.T, runs int) {
	simulate(t, func(t *testing.T, s *site) {
		p := s.pastOf(levelsFrom(0, 1))
		p.runs(runs, 1)
		listen(t, s.join("carol", mayRead), everything)
		v := p.resume()
		if seats := v.node.Status().Seats; len(seats) != 1 || seats[0].Depth != 2 {
			t.Fatalf("the subscriber is not below the other: %+v", seats)
		}

		// This run is over before anything can be fetched from it.
		began, usual := time.Now(), p.bob
		p.bob = filtered(usual, answersToPulls)
		p.runs(1, 1)
		live := p.pub.sent[runs]
		first := v.await("the live event", func(t told) bool { return slices.Contains(t.events, live) })
		if took := time.Since(began); took > gapDeadline || len(first.gaps) != 1 || !first.gaps[0].Open {
			t.Fatalf("want one open gap and the live event within %v, and have %v after %v", gapDeadline, first, took)
		}

		time.Sleep(time.Minute)
		s.open(usual)
		if all := v.gets(p.pub.sent); len(all.gaps) != 1 || len(all.late) != runs {
			t.Errorf("want no more gaps and %d late events, and have %v", runs, all)
		}
	})
}

func TestAnEventPastItsRetentionIsAGapThoughItIsStillInMemory(t *testing.T) {
	schema := "[types.readings]\nretain = \"4s\"\n" + smallSchema
	simulateWith(t, keyserver.InitOptions{Schema: schema}, func(t *testing.T, s *site) {
		p := s.pastWithRelay()
		p.pub.node = s.open(p.bob)
		p.pub.sendRandom(1)
		p.pub.store()
		time.Sleep(75 * time.Second)

		v := p.resume()
		if gap := v.hearsOfAGap(); gap.Open {
			t.Errorf("the gap is open, though nobody may serve the event: %v", gap)
		}
		p.pub.sendRandom(1)
		if all := v.gets(p.pub.sent[1:]); len(all.gaps) != 1 {
			t.Errorf("want one gap, and have %v", all)
		}
	})
}
