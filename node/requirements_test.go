package node_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

var (
	aDoctor, aNurse = testnet.Attr("role", "doctor"), testnet.Attr("role", "nurse")
	forDoctors      = node.Readers(`role = "doctor"`)
)

// sendWith publishes a reading whose level says whom it is meant for.
func (s *source) sendWith(level int, options ...node.PublishOption) {
	s.t.Helper()
	s.send(level, "east", options...)
}

func atLevels(levels ...int) interest {
	return interest{"", func(r reading) bool { return slices.Contains(levels, r.Level) }}
}

// nextNumbers returns the N of a subscription's next events.
func nextNumbers(t *testing.T, sub *node.Subscription, count int) (numbers []int) {
	t.Helper()
	for event, err := range sub.Events(limited(t)) {
		check(t, err)
		var r reading
		check(t, json.Unmarshal(event.Payload, &r))
		numbers = append(numbers, r.N)
		if len(numbers) == count {
			break
		}
	}
	return numbers
}

func (s *site) attributeKeysIssued(name string) (count int) {
	s.t.Helper()
	// A server that stops writes out its audit log.
	s.stop()
	entries, err := s.Audit(keyserver.AuditQuery{})
	check(s.t, err)
	for _, entry := range entries {
		if entry.Action == "issue" && entry.Member == name && strings.HasPrefix(entry.Detail, "attributes") {
			count++
		}
	}
	return count
}

func TestReadersGetWhatIsMeantForThem(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		began := time.Now()
		pub := newSource(t, s.join("pub", mayWrite))
		doctorNode, nurseNode := s.join("doctor", mayRead, aDoctor), s.join("nurse", mayRead, aNurse)
		doctor, nurse := listen(t, doctorNode, atLevels(0, 1)), listen(t, nurseNode, atLevels(0))
		for range 3 {
			pub.sendWith(1, forDoctors)
			pub.sendWith(2, forDoctors, node.Readers(`site = "north"`))
			pub.sendWith(0)
		}
		pub.pad = strings.Repeat("large", 60<<10)
		pub.sendWith(1, forDoctors)
		pub.pad = ""
		pub.sendWith(0)
		doctor.getsInOrder(pub.sent)
		nurse.getsInOrder(pub.sent)
		for n, withheld := range map[*node.Node]uint64{doctorNode: 3, nurseNode: 7} {
			if status := n.Status(); status.Subscriptions[0].Withheld != withheld || status.Drops["unopenable"] > 0 {
				t.Errorf("%s: %+v with drops %v, want %d withheld",
					n.Name(), status.Subscriptions[0], status.Drops, withheld)
			}
		}
		for _, bad := range []string{"", `level > 3`, `role = "doctor") or (a = 1`} {
			if err := pub.node.Publish(limited(t), readings, anEvent, node.Readers(bad)); !errors.Is(err, node.ErrInvalid) {
				t.Errorf("%q: %v", bad, err)
			}
		}
		if count := s.attributeKeysIssued("nurse"); count > 0 {
			t.Errorf("%d keys were issued that could open nothing", count)
		}

		// A new attribute counts from the next event on, and not for earlier ones.
		s.start()
		check(t, s.SetAttributes("nurse", credentials.Attributes{"role": {"nurse", "doctor"}}))
		eventually(t, func() error {
			if pub.node.Status().Generation == 0 {
				return errors.New("the publisher has not heard of the rotation")
			}
			return nil
		})
		pub.sendWith(0, forDoctors)
		nurse.getsInOrder(pub.sent)
		again, err := nurseNode.Subscribe(limited(t), readings, "", node.Since(began))
		check(t, err)
		if got, want := nextNumbers(t, again, 5), []int{2, 5, 8, 10, 11}; !slices.Equal(got, want) {
			t.Errorf("reading back gave %v, want %v", got, want)
		}
	})
}

func TestWrapsComeBackFromTheDisk(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		began, config := time.Now(), s.invite("pub", mayWrite)
		pub := newSource(t, s.open(config))
		pub.sendWith(1, forDoctors)
		pub.sendWith(1, node.Readers(`role = "cook"`))
		pub.sendWith(1, forDoctors)
		check(t, pub.node.Close())
		pub.node = s.open(config)
		pub.sendWith(0)
		sub, err := s.join("doctor", mayRead, aDoctor).Subscribe(limited(t), readings, "", node.Since(began))
		check(t, err)
		if got := nextNumbers(t, sub, 3); !slices.Equal(got, []int{0, 2, 3}) {
			t.Errorf("got %v", got)
		}
	})
}

func TestASubscriptionWaitsForItsAttributeKey(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		pub := newSource(t, s.join("pub", mayWrite))
		doctor, waits := s.join("doctor", mayRead, aDoctor), make(chan string, 64)
		sub, err := doctor.Subscribe(limited(t), readings, "", node.OnWait(func(what string) { waits <- what }))
		check(t, err)
		pub.sendWith(1, forDoctors)
		pub.sendWith(0)
		check(t, pub.node.Flush(limited(t)))
		s.stop()

		// The loop is left while it waits, which must lose nothing.
		ctx, cancel := context.WithCancel(limited(t))
		go func() {
			for what := range waits {
				if strings.Contains(what, `events that "pub" limits`) {
					cancel()
					return
				}
			}
		}()
		for event, err := range sub.Events(ctx) {
			if !errors.Is(err, context.Canceled) {
				t.Fatalf("without a key: %s, %v", event.Payload, err)
			}
		}
		s.start()
		if got := nextNumbers(t, sub, 2); !slices.Equal(got, []int{0, 1}) {
			t.Errorf("got %v", got)
		}
	})
}

func TestParentsStopEventsForOtherReaders(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		s.routing = node.Aggregate
		s.join("relay", testnet.Relay())
		pub, nurseNode := newSource(t, s.join("pub", mayWrite)), s.join("nurse", mayRead, aNurse)
		nurse := listen(t, nurseNode, interest{"level < 4", atLevels(0).wants})
		eventually(t, func() error {
			before := nurseNode.Status().Seats[0].Received
			pub.sendWith(1, forDoctors)
			pub.sendWith(0)
			nurse.getsInOrder(pub.sent)
			if got := nurseNode.Status().Seats[0].Received - before; got != 1 {
				return fmt.Errorf("the seat received %d of 2 events", got)
			}
			return nil
		})
	})
}

func TestSubscribersChooseTheirPublishers(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		north := newSource(t, s.join("north", mayWrite, testnet.Attr("site", "north-2")))
		south := newSource(t, s.join("south", mayWrite, testnet.Attr("site", "south-1")))
		n, northern := s.join("reader", mayRead), node.Publishers(`site starts_with "north"`)
		sub, err := n.Subscribe(limited(t), readings, "", northern, node.Durable("d"))
		check(t, err)
		south.sendRandom(20)
		check(t, south.node.Flush(limited(t)))
		north.sendRandom(2)
		got, status := nextNumbers(t, sub, 2), n.Status()
		if !slices.Equal(got, []int{0, 1}) || status.Seats[0].Received != 2 {
			t.Errorf("got %v of %d received", got, status.Seats[0].Received)
		}

		// The seat has declined the feed, and takes it up for another subscription.
		all, err := n.Subscribe(limited(t), readings, "", node.Publishers(`site = "south-1"`))
		check(t, err)
		south.sendRandom(2)
		// It may start early, at the last number that the seat had heard of.
		first := nextNumbers(t, all, 1)[0]
		if first > 20 {
			t.Fatalf("a later subscription started at %d", first)
		}
		if rest := nextNumbers(t, all, 21-first); rest[len(rest)-1] != 21 {
			t.Errorf("after %d it got %v", first, rest)
		}

		check(t, sub.Close())
		_, err = n.Subscribe(limited(t), readings, "", node.Durable("d"))
		wantError(t, err, node.ErrInvalid, "north")
		_, err = n.Subscribe(limited(t), readings, "", northern, node.Durable("d"))
		check(t, err)
	})
}

func TestHTTPRefusesBadRequirements(t *testing.T) {
	f := newHTTPFixture(t)
	for _, test := range []struct{ method, path, expr, want string }{
		{http.MethodPost, "/v1/publish/quakes?readers=", "", "empty"},
		{http.MethodPost, "/v1/publish/quakes?readers=", "level > 3", "keys cannot enforce"},
		{http.MethodGet, "/v1/subscribe/quakes?publishers=", "site = north", "column 8"},
	} {
		status, body := f.open(test.method, test.path+url.QueryEscape(test.expr), "")
		if text, _ := io.ReadAll(body); status != http.StatusBadRequest || !strings.Contains(string(text), test.want) {
			t.Errorf("%s%s: %d %s", test.path, test.expr, status, text)
		}
	}
}
