package node_test

import (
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

// grownSchema puts an attribute before those that readings had, and adds a type.
// Every reading has had the field n all along.
var grownSchema = strings.Replace(smallSchema, "level =", `n = { type = "integer", min = 0, max = 3 }`+"\nlevel =", 1) + `

[types.alarms.attributes]
loud = { type = "boolean" }`

func (s *site) grow(source string) {
	s.t.Helper()
	_, err := s.ChangeSchema(source)
	check(s.t, err)
}

// payloads reads a subscription up to and including the payload last.
func payloads(t *testing.T, s *node.Subscription, last string) (got []string, attrs []map[string]any) {
	t.Helper()
	for event, err := range s.Events(limited(t)) {
		check(t, err)
		got, attrs = append(got, string(event.Payload)), append(attrs, event.Attrs)
		if string(event.Payload) == last {
			break
		}
	}
	return got, attrs
}

func publishAll(t *testing.T, n *node.Node, typ string, events ...string) {
	t.Helper()
	for _, event := range events {
		check(t, n.Publish(limited(t), typ, node.Event{Payload: []byte(event)}))
	}
}

func TestAStreamCrossesASchemaChange(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		relay := s.join("relay", testnet.Relay())
		alice := s.join("alice", mayRead)
		subs := []*sink{listen(t, alice, inZone("east")), listen(t, s.join("carol", mayRead), levelsFrom(4, 8))}
		pub := newSource(t, s.join("bob", mayWrite))
		pub.sendUntil(func() bool { return subs[0].feedCount() == 1 })

		s.grow(grownSchema)
		pub.sendUntil(func() bool { return subs[0].feedCount() == 2 })
		// The same node then holds one seat for subscriptions of both schemas.
		first := len(pub.sent)
		check(t, pub.node.Flush(limited(t)))
		subs[0].getsInOrder(pub.sent) // Flush waited only for the relay above her.
		byNewAttribute := interest{"n >= 3", func(r reading) bool { return r.N >= 3 }}
		late := []*sink{listen(t, alice, inZone("east")), listen(t, alice, byNewAttribute)}
		sent := pub.finish()
		for _, sub := range subs {
			sub.getsInOrder(sent)
		}
		for _, sub := range late {
			sub.getsInOrder(sent[first:])
		}

		eventually(t, func() error {
			var trees []string
			for _, tree := range relay.Topology().Trees {
				trees = append(trees, tree.Type+" "+tree.Attribute)
			}
			slices.Sort(trees)
			want := []string{
				"alarms (grants)", "alarms loud", "notes (grants)", "notes urgent",
				"readings (grants)", "readings level", "readings n", "readings zone",
			}
			if !slices.Equal(trees, want) {
				return fmt.Errorf("the relay sits in %q, want %q", trees, want)
			}
			return nil
		})
	})
}

func TestWhatIsAddedCanBeUsedAtOnce(t *testing.T) {
	simulateWith(t, keyserver.InitOptions{Schema: "[types.bare]"}, func(t *testing.T, s *site) {
		alice := s.join("alice", testnet.Subscribe("bare"))
		bob := s.join("bob", testnet.Publish("bare"))
		all, err := alice.Subscribe(limited(t), "bare", "")
		check(t, err)
		publishAll(t, bob, "bare", `{"i": 0}`)

		const bare = "[types.bare.attributes]\nsize = { type = \"integer\", min = 0, max = 3 }\n"
		s.grow(bare)
		check(t, bob.Publish(limited(t), "bare", node.Event{Attrs: map[string]any{"size": 1}, Payload: []byte("small")}))
		if got, attrs := payloads(t, all, "small"); len(got) != 2 || fmt.Sprint(attrs) != "[map[] map[size:1]]" {
			t.Errorf("got %q with %v", got, attrs)
		}

		s.grow(bare + "[types.alarms.attributes]\nloud = { type = \"boolean\" }")
		check(t, s.Grant("alice", keyserver.Grants{Subscribe: []string{"alarms: loud = true"}}))
		check(t, s.Grant("bob", keyserver.Grants{Publish: []string{"alarms"}}))
		loud, err := alice.Subscribe(limited(t), "alarms", "")
		check(t, err)
		publishAll(t, bob, "alarms", `{"loud": false}`, `{"loud": true}`)
		if got, _ := payloads(t, loud, `{"loud": true}`); len(got) != 1 {
			t.Errorf("got %q", got)
		}
	})
}

func TestAnEventThatWaitedIsReadByTheNewSchema(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		bob := s.join("bob", mayWrite)
		s.stop()
		ctx, result := limited(t), make(chan error, 1)
		go func() { result <- bob.Publish(ctx, readings, node.Event{Payload: []byte(`{"n": "two"}`)}) }()
		eventually(t, func() error {
			if waiting := fmt.Sprint(bob.Status().Waiting); !strings.Contains(waiting, "the key server") {
				return fmt.Errorf("bob waits for %s", waiting)
			}
			return nil
		})
		s.grow(grownSchema)
		s.start()
		err := <-result
		if bad, ok := errors.AsType[*node.EventError](err); !ok || bad.Field != "n" {
			t.Errorf("got %v, want n to be refused", err)
		}
	})
}

func TestEventsOfAnOlderSchemaStayReadable(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		began, config := time.Now(), s.invite("alice", mayRead)
		alice, bob := s.open(config), s.join("bob", mayWrite)
		_, err := alice.Subscribe(limited(t), readings, "", node.Durable("all"))
		check(t, err)
		check(t, alice.Close())

		// The field was free then, and need not fit the attribute that now reads it.
		old := []string{`{"level": 1, "n": 2}`, `{"level": 7, "n": "two"}`}
		publishAll(t, bob, readings, old...)
		check(t, bob.Flush(limited(t)))
		s.grow(grownSchema)
		eventually(t, func() error {
			if bob.Schema() != grownSchema {
				return fmt.Errorf("bob's schema is still %s", bob.Schema())
			}
			return nil
		})
		const last = `{"level": 7, "n": 2}`
		publishAll(t, bob, readings, last)

		alice = s.open(config)
		for _, c := range []struct {
			filter string
			option node.SubscribeOption
			want   []string
		}{
			{"", node.Durable("all"), []string{old[0], old[1], last}},
			{"n = 2", node.Since(began), []string{last}},
			{"n = 2 or level >= 7", node.Since(began), []string{old[1], last}},
		} {
			sub, err := alice.Subscribe(limited(t), readings, c.filter, c.option, node.Ordered())
			check(t, err)
			got, attrs := payloads(t, sub, last)
			if !slices.Equal(got, c.want) {
				t.Errorf("%#q: got %q, want %q", c.filter, got, c.want)
			}
			for i := range got {
				if _, has := attrs[i]["n"]; has != (got[i] == last) {
					t.Errorf("%#q: %s has the attributes %v", c.filter, got[i], attrs[i])
				}
			}
		}
	})
}

func TestALongerRetentionDoesNotVouchForWhatWentBefore(t *testing.T) {
	simulateWith(t, keyserver.InitOptions{Epoch: longEpoch}, func(t *testing.T, s *site) {
		s.grow("[types.readings]\nretain = \"720h\"\n" + smallSchema)
		alice := s.join("alice", mayRead)
		check(t, s.Grant("alice", keyserver.Grants{Subscribe: []string{readings}, Since: keyserver.SinceAll}))
		sub, err := alice.Subscribe(limited(t), readings, "", node.Since(time.Now().Add(-10*24*time.Hour)))
		check(t, err)
		for _, err := range sub.Events(limited(t)) {
			if gap, ok := errors.AsType[*node.GapError](err); !ok || !gap.Possible {
				t.Errorf("got %v, want a possible gap", err)
			}
			break
		}
	})
}
