package node_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

const (
	plainLevel = `level = { type = "number", min = 0, max = 8, step = 1 }`
	plainZone  = `zone = { type = "string" }`
	notesOnly  = "[types.notes.attributes]\nurgent = { type = \"boolean\" }\n"
)

func readingsWith(lines ...string) string {
	return notesOnly + "[types.readings.attributes]\n" + strings.Join(lines, "\n")
}

// changeUnder changes the schema in the middle of a stream. It returns the number of the first reading that is sure
// to be under the new one, and sends some of each kind.
func (s *site) changeUnder(pub *source, source string, retire ...string) (first int) {
	s.t.Helper()
	pub.sendRandom(4)
	feed := pub.feed()
	_, err := s.ChangeSchema(source, retire...)
	check(s.t, err)
	pub.sendUntil(func() bool { return pub.feed() != feed })
	first = len(pub.sent)
	pub.finish()
	return first
}

// changeQuietly is changeUnder with no reading under way, so that it is known under which schema each one falls.
func (s *site) changeQuietly(pub *source, source string, retire ...string) {
	s.t.Helper()
	feed := pub.feed()
	_, err := s.ChangeSchema(source, retire...)
	check(s.t, err)
	eventually(s.t, func() error {
		if feeds := pub.node.Status().Feeds; len(feeds) > 0 && feeds[0].Feed == feed {
			return errors.New("the publisher still has its feed")
		}
		return nil
	})
}

// readsBack checks that a subscription to the past yields just the wanted readings, once each.
func readsBack(t *testing.T, n *node.Node, in interest, sent []reading, option node.SubscribeOption) {
	t.Helper()
	sub, err := n.Subscribe(limited(t), readings, in.filter, option, node.Until(time.Now()))
	check(t, err)
	defer sub.Close()
	var got []reading
	for event, err := range sub.Events(limited(t)) {
		check(t, err)
		var r reading
		check(t, json.Unmarshal(event.Payload, &r))
		got = append(got, r)
	}
	slices.SortFunc(got, byNumber)
	if want := matching(sent, in.wants); !slices.Equal(got, want) {
		t.Errorf("%s, %#q: got %d events, want %d:\n%v\n%v", n.Name(), in.filter, len(got), len(want), got, want)
	}
}

func TestSubscriptionsCrossChangesOfEverySetting(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		began, relay := time.Now(), s.join("relay", testnet.Relay())
		interests := []interest{
			everything, inZone("east"), levelsFrom(4, 8),
			{`zone ends_with "st" and level < 3`, func(r reading) bool { return r.Level < 3 }},
		}
		alice, bob, away := s.join("alice", mayRead), s.join("bob", mayWrite), s.invite("away", mayRead)
		var running []*sink
		absent := s.open(away)
		for i, in := range interests {
			running = append(running, listen(t, alice, in))
			_, err := absent.Subscribe(limited(t), readings, in.filter, node.Durable(fmt.Sprint("d", i)))
			check(t, err)
		}
		check(t, absent.Close())

		pub := newSource(t, bob)
		for _, source := range []string{
			readingsWith(`level = { type = "integer", min = -20, max = 40, step = 3, required = true }`,
				`zone = { type = "string", match = ["prefix", "suffix"], depth = 2, use = "route" }`),
			readingsWith(`level = { type = "number", use = "filter" }`, `zone = { type = "string", match = ["suffix"] }`),
			readingsWith(`level = { type = "number", use = "filter" }`, `zone = { type = "string", use = "filter" }`),
			readingsWith(plainLevel, `zone = { type = "string", use = "filter" }`),
		} {
			s.changeUnder(pub, source)
			for _, n := range []*node.Node{alice, relay} {
				n.Topology()
				n.Status()
			}
		}
		for _, sub := range running {
			sub.gets(pub.sent)
		}
		// From here on only the relay has the events.
		check(t, bob.Flush(limited(t), node.RequireStored()))
		check(t, errors.Join(bob.Close(), alice.Close()))
		absent = s.open(away)
		for i, in := range interests {
			readsBack(t, absent, in, pub.sent, node.Durable(fmt.Sprint("d", i)))
			readsBack(t, absent, in, pub.sent, node.Since(began))
		}
	})
}

func TestASeatIsDescribedByItsOwnSchema(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		sub := listen(t, alice, inZone("east"))
		s.changeUnder(pub, readingsWith(plainZone), "level")
		sub.gets(pub.sent)
		// The zone has moved from the second dimension to the first, and there is no second any more.
		var seats []string
		for _, seat := range alice.Status().Seats {
			seats = append(seats, seat.Attribute+": "+seat.Credential)
		}
		for _, tree := range alice.Topology().Trees {
			for _, seat := range tree.Seats {
				seats = append(seats, tree.Attribute+": "+seat.Credential)
			}
		}
		if want := slices.Repeat([]string{`zone: zone = "east"`}, 4); !slices.Equal(seats, want) {
			t.Errorf("got %q, want %q", seats, want)
		}
	})
}

// retireLevelForAWhile returns the numbers of the first reading that has no level, and of the first that has one again.
func (s *site) retireLevelForAWhile(pub *source, meanwhile func()) (from, to int) {
	from = len(pub.finish())
	s.changeQuietly(pub, readingsWith(plainZone), "level")
	to = len(pub.finish())
	meanwhile()
	s.changeQuietly(pub, smallSchema)
	pub.finish()
	return from, to
}

func TestAnAttributeIsRetiredAndComesBack(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		began := time.Now()
		s.join("relay", testnet.Relay())
		alice, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		either := listen(t, alice, interest{filter: `level >= 6 or zone = "east"`})
		granted := listen(t, s.join("carol", testnet.Subscribe(`readings: zone = "west"`)), interest{"", inZone("west").wants})
		from, to := s.retireLevelForAWhile(pub, func() {
			_, err := alice.Subscribe(limited(t), readings, "level >= 6")
			wantError(t, err, node.ErrInvalid, "level is retired")
		})
		either.wants = func(r reading) bool { return r.Zone == "east" || r.Level >= 6 && (r.N < from || r.N >= to) }
		either.gets(pub.sent)
		granted.gets(pub.sent)
		readsBack(t, alice, either.interest, pub.sent, node.Since(began))
	})
}

func TestAFilterOnARetiredAttributeGoesOn(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		began := time.Now()
		s.join("relay", testnet.Relay())
		alice, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		high := listen(t, alice, interest{filter: "level >= 6"})
		before := 0
		from, to := s.retireLevelForAWhile(pub, func() {
			before = len(pub.sent) / 2
			readsBack(t, alice, interest{high.filter, func(r reading) bool { return r.Level >= 6 }}, pub.sent[:before], node.Since(began))
		})
		high.wants = func(r reading) bool { return r.Level >= 6 && (r.N < from || r.N >= to) }
		high.gets(pub.sent)
	})
}

func TestARetiredTypeKeepsItsPast(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		began, relayConfig := time.Now(), s.invite("relay", testnet.Relay())
		relay, alice, bob := s.open(relayConfig), s.join("alice", mayRead), s.join("bob", mayWrite)
		running, pub := listen(t, alice, everything), newSource(t, bob)
		pub.finish()
		check(t, bob.Flush(limited(t), node.RequireStored()))
		check(t, s.Grant("bob", keyserver.Grants{Publish: []string{"notes"}, Replace: true}))
		_, err := s.ChangeSchema(notesOnly, readings)
		check(t, err)
		bob.LatestSchema(limited(t))
		wantError(t, bob.Publish(limited(t), readings, anEvent), node.ErrInvalid, "readings is retired")
		_, err = alice.Subscribe(limited(t), readings, "")
		wantError(t, err, node.ErrInvalid, "readings is retired")

		check(t, errors.Join(bob.Close(), relay.Close()))
		s.open(relayConfig)
		late := s.join("late")
		check(t, s.Grant("late", keyserver.Grants{Subscribe: []string{readings}, Since: keyserver.SinceAll}))
		readsBack(t, late, everything, pub.sent, node.Since(began))

		s.grow(smallSchema)
		pub.node = s.join("dave", mayWrite)
		running.gets(pub.finish())
	})
}

func TestAFilterOfTheWrongKindEndsItsSubscription(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", mayRead)
		// The filter would still parse for a time, but not for a boolean.
		for _, c := range [][2]string{{"string", "time"}, {"time", "boolean"}} {
			sub, err := alice.Subscribe(limited(t), readings, `zone = "2024-01-01"`)
			check(t, err)
			s.grow(readingsWith(plainLevel, fmt.Sprintf(`zone = { type = %q, use = "filter" }`, c[1])))
			_, err = sub.Next(limited(t))
			wantError(t, err, node.ErrInvalid, "type of zone from "+c[0]+" to "+c[1])
		}
	})
}

func TestADateInAFilterOutlastsAChangeOfLayout(t *testing.T) {
	const dayFirst = `[types.days.attributes]
on = { type = "time", min = 2024-01-01, max = 2025-01-01, step = "1d", layout = "DD/MM/YYYY" }`
	simulateWith(t, keyserver.InitOptions{Schema: dayFirst}, func(t *testing.T, s *site) {
		sub, err := s.join("alice", testnet.Subscribe("days")).Subscribe(limited(t), "days", `on = "01/02/2024"`)
		check(t, err)
		s.grow(strings.Replace(dayFirst, "DD/MM", "MM/DD", 1))
		const february = `{"on": "02/01/2024"}`
		publishAll(t, s.join("bob", testnet.Publish("days")), "days", `{"on": "01/02/2024"}`, february)
		if got, _ := payloads(t, sub, february); len(got) != 1 {
			t.Errorf("got %q", got)
		}
	})
}

func TestPublishAcceptsAtOnceWhatTheLatestSchemaDoes(t *testing.T) {
	strict := readingsWith(plainLevel, `zone = { type = "string", required = true }`)
	simulateWith(t, keyserver.InitOptions{Schema: strict}, func(t *testing.T, s *site) {
		sub, err := s.join("alice", mayRead).Subscribe(limited(t), readings, "")
		check(t, err)
		bob := s.join("bob", mayWrite)
		publishAll(t, bob, readings, `{"zone": "east"}`)
		s.grow(smallSchema)
		publishAll(t, bob, readings, `{}`)
		s.grow(readingsWith(`level = { type = "string" }`, plainZone))
		publishAll(t, bob, readings, `{"level": "high"}`)
		_, err = s.ChangeSchema(readingsWith(plainZone), "level")
		check(t, err)
		check(t, bob.Publish(limited(t), readings, node.Event{Attrs: map[string]any{"level": 1}, Payload: []byte("last")}))
		if got, attrs := payloads(t, sub, "last"); fmt.Sprint(attrs) != "[map[zone:east] map[] map[level:high] map[]]" {
			t.Errorf("got %q with %v", got, attrs)
		}
	})
}

func TestForwardersChangeInBothDirections(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		relay := s.join("relay", testnet.Relay())
		var members []*node.Node
		var subs []*sink
		addMembers := func(count int) {
			for range count {
				members = append(members, s.join(fmt.Sprint("m", len(members)), mayRead))
				subs = append(subs, listen(t, members[len(members)-1], inZone("east")))
			}
		}
		forwarded := func() (children int) {
			for _, m := range members {
				for _, seat := range m.Status().Seats {
					children += seat.Children
				}
			}
			return children
		}
		addMembers(3)
		if forwarded() == 0 {
			t.Fatal("no member forwards at the start")
		}
		pub := newSource(t, s.join("bob", mayWrite))
		s.changeUnder(pub, "[types.readings]\nforwarders = \"relays\"\n"+smallSchema)
		pub.sendUntil(func() bool { return forwarded() == 0 })
		for _, m := range members {
			if parent := m.Status().Seats[0].Parent; parent != relay.Name() {
				t.Errorf("%s has the parent %q", m.Name(), parent)
			}
		}

		s.changeUnder(pub, smallSchema)
		for _, sub := range subs {
			sub.getsInOrder(pub.sent)
		}
		time.Sleep(time.Second) // The members tell the relay with their heartbeats.
		first := len(pub.sent)
		addMembers(1)
		if parent := members[3].Status().Seats[0].Parent; parent == relay.Name() || parent == "" {
			t.Errorf("a newcomer has the parent %q, and not a member", parent)
		}
		subs[3].getsInOrder(pub.finish()[first:])
	})
}
