package node_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// numbersOf returns the N of each reading.
func numbersOf(all []reading) (numbers []int) {
	for _, r := range all {
		numbers = append(numbers, r.N)
	}
	return numbers
}

// inShortRuns reads so many events, and resumes the subscription after every few. It returns their numbers, sorted.
func inShortRuns(t *testing.T, resume func() *node.Subscription, count, each int) (numbers []int) {
	t.Helper()
	for len(numbers) < count {
		sub := resume()
		numbers = append(numbers, nextNumbers(t, sub, min(each, count-len(numbers)))...)
		check(t, sub.Close())
	}
	slices.Sort(numbers)
	return numbers
}

func durableOptions(ordered bool) []node.SubscribeOption {
	if ordered {
		return []node.SubscribeOption{node.Durable("d"), node.Ordered()}
	}
	return []node.SubscribeOption{node.Durable("d")}
}

// Three generations begin while the subscriber is away. The second keeps the seat of the first and adds one, the third
// has neither, and all three have a backlog.
func TestShortRunsGetEachEventOnceAcrossChangesOfSeats(t *testing.T) {
	t.Parallel()
	for _, ordered := range []bool{false, true} {
		t.Run(fmt.Sprint("ordered ", ordered), func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				alice := s.join("alice", testnet.Subscribe("readings: level < 2"))
				pub := newSource(t, s.join("bob", mayWrite))
				resume := func() *node.Subscription { return subscribe(t, alice, everything, durableOptions(ordered)...) }
				check(t, resume().Close())
				want := matching(pub.finish(), atLevels(0, 1).wants)
				got := inShortRuns(t, resume, 2, 2)

				widen := func(grant string, to interest) {
					time.Sleep(time.Minute)
					check(t, s.Grant("alice", grantsOf(testnet.Subscribe(grant))))
					time.Sleep(time.Minute)
					before := len(pub.sent)
					want = append(want, matching(pub.finish()[before:], to.wants)...)
				}
				widen("readings: level >= 6", atLevels(0, 1, 6, 7))
				widen("readings", everything)

				got = append(got, inShortRuns(t, resume, len(want)-len(got), 1)...)
				before := len(pub.sent)
				want = append(want, pub.finish()[before:]...)
				got = append(got, inShortRuns(t, resume, len(want)-len(got), 5)...)
				if slices.Sort(got); !slices.Equal(got, numbersOf(want)) {
					t.Errorf("got %v, want %v", got, numbersOf(want))
				}
			})
		})
	}
}

// The subscriber's seats are left while the events that came by them still wait to be read.
func TestEventsThatWaitAtAStopOutlastTheirSeat(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", testnet.Subscribe("readings: level < 2"))
		pub := newSource(t, s.join("bob", mayWrite))
		resume := func() *node.Subscription { return subscribe(t, alice, everything, node.Durable("d")) }
		sub := resume()
		want := matching(pub.finish(), atLevels(0, 1).wants)
		got := nextNumbers(t, sub, 2)

		check(t, s.Grant("alice", grantsOf(mayRead)))
		time.Sleep(7 * time.Minute)
		if seats := alice.Status().Seats; len(seats) != 1 {
			t.Fatalf("the former seat is still held: %+v", seats)
		}
		before := len(pub.sent)
		want = append(want, pub.finish()[before:]...)
		check(t, sub.Close())

		got = append(got, inShortRuns(t, resume, len(want)-len(got), 3)...)
		if slices.Sort(got); !slices.Equal(got, numbersOf(want)) {
			t.Errorf("got %v, want %v", got, numbersOf(want))
		}
	})
}

// Two grants overlap, and their seats have come differently far when one grant goes. Its share of the overlap then belongs
// to the other's seat, which may have passed it. Saved keys let the subscription start before it can know of that.
func TestASeatThatInheritsEventsGoesBackForThem(t *testing.T) {
	t.Parallel()
	overlapping := []interest{{"level < 4", levelsFrom(0, 4).wants}, inZone("east")}
	for _, kept := range overlapping {
		for _, savedKeys := range []bool{false, true} {
			t.Run(fmt.Sprint(kept.filter, ", saved keys ", savedKeys), func(t *testing.T) {
				simulate(t, func(t *testing.T, s *site) {
					grant := func(in interest) testnet.Grant { return testnet.Subscribe("readings: " + in.filter) }
					alice := s.join("alice", grant(overlapping[0]), grant(overlapping[1]))
					pub := newSource(t, s.join("bob", mayWrite))
					resume := func() *node.Subscription { return subscribe(t, alice, everything, node.Durable("d")) }
					check(t, resume().Close())
					// This holds the seat that stays, which so has its events at hand and gets ahead.
					subscribe(t, alice, kept)
					pub.finish()
					pub.finish()
					check(t, s.Rotate())
					time.Sleep(time.Minute)
					got := inShortRuns(t, resume, 8, 8)

					var sub *node.Subscription
					if savedKeys {
						s.stop()
						sub = resume()
					}
					check(t, s.Grant("alice", grantsOf(testnet.Replace(), grant(kept))))
					if savedKeys {
						s.start()
					} else {
						sub = resume()
					}
					for _, n := range numbersOf(matching(pub.sent, kept.wants)) {
						for !slices.Contains(got, n) {
							got = append(got, nextNumbers(t, sub, 1)...)
						}
					}
				})
			})
		}
	}
}
