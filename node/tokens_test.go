package node_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

func login(t *testing.T, n *node.Node, wanted report.Token) *node.Session {
	t.Helper()
	secret, err := n.AddToken(limited(t), wanted)
	check(t, err)
	session, err := n.Login(secret)
	check(t, err)
	return session
}

func subscribeAs(t *testing.T, session *node.Session, filter string, options ...node.SubscribeOption) *node.Subscription {
	t.Helper()
	sub, err := session.Subscribe(limited(t), readings, filter, options...)
	check(t, err)
	return sub
}

func TestATokenStaysWithinItsGrants(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n := s.join("alice", mayRead, mayWrite, testnet.Subscribe("notes"))
		session := login(t, n, report.Token{
			Name: "t", Subscribe: []string{`readings: level >= 4.5 and zone = "east"`, "readings: level = 0"}, Publish: []string{"readings: level < 2"},
		})
		// The first grant ends within a cell, so the keys open events that lie outside it.
		pub := newSource(t, n)
		subs := []*node.Subscription{
			subscribeAs(t, session, "level != 6", node.Ordered()), subscribeAs(t, session, "level != 6", node.Latest("zone")),
			subscribeAs(t, session, "level != 6", node.Ordered(), node.Group("g")),
		}
		pub.sendRandom(100)
		want := matching(pub.finish(), func(r reading) bool { return r.Level != 6 && (r.Level == 0 || r.Level >= 5 && r.Zone == "east") })
		for _, sub := range subs {
			for _, r := range want {
				if event, err := sub.Next(limited(t)); err != nil || readingIn(t, event) != r {
					t.Fatalf("got %s, %v; want %v", event.Payload, err, r)
				}
			}
			if nextWaits(t, sub); sub.NarrowedTo() == "" {
				t.Error("the subscription does not say that it is narrowed")
			}
		}
		if within := subscribeAs(t, session, "level = 0 and zone = \"west\""); within.NarrowedTo() != "" {
			t.Errorf("a filter within the grant is narrowed to %s", within.NarrowedTo())
		}
		_, err := session.Subscribe(limited(t), readings, "level = 3")
		wantError(t, err, node.ErrDenied, "outside the token's grant")
		for _, typ := range []string{"notes", "nots"} {
			_, err = session.Subscribe(limited(t), typ, "")
			wantError(t, err, node.ErrDenied, "may not subscribe")
			_, err = session.Publisher(limited(t), typ)
			wantError(t, err, node.ErrDenied, "may not publish")
		}
		p, err := session.Publisher(limited(t), readings)
		check(t, err)
		check(t, p.Publish(limited(t), anEvent))
		for _, options := range [][]node.PublishOption{nil, {node.IdempotencyKey("k")}} {
			wantError(t, p.Publish(limited(t), node.Event{Payload: []byte(`{"level": 2}`)}, options...), node.ErrDenied, "token's grant")
			wantError(t, p.Publish(limited(t), node.Event{Payload: []byte(`{}`)}, options...), node.ErrDenied, "token's grant")
		}
	})
}

func TestWhatAddTokenRefuses(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n := s.join("alice", testnet.Subscribe("readings: level < 2"), testnet.Subscribe("readings: level >= 2 and level < 4"))
		// Two of the member's grants cover this one between them.
		login(t, n, report.Token{Name: "t", Subscribe: []string{"readings: level < 3"}})
		for _, c := range []struct {
			token report.Token
			kind  error
			text  string
		}{
			{report.Token{Name: "u", Subscribe: []string{"readings"}}, node.ErrDenied, "beyond this member's own"},
			{report.Token{Name: "u", Subscribe: []string{"readings: level <= 4"}}, node.ErrDenied, "level < 2"},
			{report.Token{Name: "u", Publish: []string{"readings: level < 2"}}, node.ErrDenied, "none for readings"},
			{report.Token{Name: "u", Subscribe: []string{"readings:"}}, node.ErrInvalid, "after the colon"},
			{report.Token{Name: "u", Subscribe: []string{"reading"}}, node.ErrInvalid, "did you mean"},
			{report.Token{Name: "u", Subscribe: make([]string, 65)}, node.ErrInvalid, "64 grants"},
			{report.Token{Name: "u"}, node.ErrInvalid, "allow nothing"},
			{report.Token{Name: "u", Metrics: true, Expires: time.Now().Add(-time.Second)}, node.ErrInvalid, "expired already"},
			{report.Token{Name: "u/v", Metrics: true}, node.ErrInvalid, "name of a token"},
			{report.Token{Name: "t", Metrics: true}, node.ErrTokenExists, "token rm t"},
		} {
			_, err := n.AddToken(limited(t), c.token)
			wantError(t, err, c.kind, c.text)
		}
		wantError(t, n.RemoveToken("u"), node.ErrUnknownToken, "token ls")

		// A grant of which the node has yet to hear counts.
		check(t, s.Grant("alice", grantsOf(mayWrite)))
		login(t, n, report.Token{Name: "u", Publish: []string{readings}})
		for i := len(n.Tokens()); i < 256; i++ {
			login(t, n, report.Token{Name: fmt.Sprint(i), Metrics: true})
		}
		_, err := n.AddToken(limited(t), report.Token{Name: "more", Metrics: true})
		wantError(t, err, node.ErrInvalid, "256 tokens")
	})
}

func TestTokensLastAcrossRestartsAndAreManagedWithoutANode(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		config := s.invite("alice", mayRead)
		_, err := node.Tokens(config)
		wantError(t, err, node.ErrNotJoined, "invite")
		n := s.open(config)
		kept, err := n.AddToken(limited(t), report.Token{Name: "kept", Subscribe: []string{"readings:level>1"}})
		check(t, err)
		removed, err := n.AddToken(limited(t), report.Token{Name: "removed", Metrics: true})
		check(t, errors.Join(err, n.Abort()))
		s.stop()

		added, err := node.AddToken(config, report.Token{Name: "added", Subscribe: []string{readings}})
		check(t, errors.Join(err, node.RemoveToken(config, "removed")))
		_, err = node.AddToken(config, report.Token{Name: "wide", Publish: []string{readings}})
		wantError(t, err, node.ErrDenied, "beyond")
		stored, err := os.ReadFile(filepath.Join(config.Dir, "node.db"))
		if check(t, err); bytes.Contains(stored, []byte(kept)) {
			t.Error("the folder has a secret")
		}

		n = s.start().open(config)
		for secret, name := range map[string]string{kept: "kept", added: "added", removed: "", kept + "A": "", "": ""} {
			switch session, err := n.Login(secret); {
			case name == "":
				wantError(t, err, node.ErrDenied, "no such token")
			case err != nil || session.Token().Name != name:
				t.Errorf("%s: %v", name, err)
			}
		}
		if list := n.Tokens(); len(list) != 2 || list[1].Subscribe[0] != "readings: level > 1" {
			t.Errorf("the tokens are %+v", list)
		}
	})
}

func TestATokensEndStopsAllThatIsDoneUnderIt(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n := s.join("alice", mayRead, mayWrite)
		pub := newSource(t, n)
		for how, end := range map[string]func(){
			"withdrawn": func() { check(t, n.RemoveToken("t")) },
			"expired":   func() { time.Sleep(time.Minute) },
		} {
			wanted := report.Token{Name: "t", Subscribe: []string{readings}, Publish: []string{readings}, Expires: time.Now().Add(time.Minute)}
			session := login(t, n, wanted)
			p, err := session.Publisher(limited(t), readings)
			check(t, err)
			looped := subscribeAs(t, session, "", node.Durable(how))
			subs := []*node.Subscription{
				subscribeAs(t, session, ""), subscribeAs(t, session, "", node.Latest("zone")), subscribeAs(t, session, "", node.Group(how+"-group")),
			}
			pub.sendRandom(1)
			time.Sleep(time.Second)

			end()
			for event, err := range looped.Events(limited(t)) {
				if wantError(t, err, node.ErrDenied, how); err == nil {
					t.Fatalf("got %s", event.Payload)
				}
			}
			for _, sub := range subs {
				_, err := sub.Next(limited(t))
				wantError(t, err, node.ErrDenied, how)
			}
			wantError(t, p.Publish(limited(t), anEvent), node.ErrDenied, how)
			wantError(t, session.Forget(limited(t), how), node.ErrDenied, how)
			<-session.Done()

			// A new token with the name goes on where the last one stopped, and has lost nothing.
			wanted.Expires = time.Time{}
			session = login(t, n, wanted)
			nextTry(t, subscribeAs(t, session, "", node.Durable(how)), len(pub.sent)-1, 0)
			nextTry(t, subscribeAs(t, session, "", node.Group(how+"-group")), len(pub.sent)-1, 1)
			check(t, n.RemoveToken("t"))
		}
	})
}

func TestATokenHasItsOwnNamesAndKeysAndSeesNoOthers(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n := s.join("alice", mayRead, mayWrite)
		all := []string{readings}
		mine, theirs := login(t, n, report.Token{Name: "mine", Subscribe: all, Publish: all}), login(t, n, report.Token{Name: "theirs", Subscribe: all})
		subscribe(t, n, everything, node.Durable("g"))
		subscribeAs(t, theirs, "", node.Durable("g"))
		worker := subscribeAs(t, mine, "", node.Group("g"), node.MaxDeliver(1))

		_, events := batchOf(t, 0, 2)
		p, err := mine.Publisher(limited(t), readings)
		check(t, err)
		check(t, errors.Join(n.Publish(limited(t), readings, events[0], node.IdempotencyKey("k")), p.Publish(limited(t), events[1], node.IdempotencyKey("k"))))
		check(t, errors.Join(nextTry(t, worker, 0, 1).Nak(), nextTry(t, worker, 1, 1).Ack(), worker.Close()))

		status := mine.Status()
		if len(status.Durable) != 1 || durableNamed(t, status, "g").Dead != 1 || durableNamed(t, n.Status(), "mine/g").Dead != 1 {
			t.Errorf("the token sees %+v", status.Durable)
		}
		if status.Durable = nil; !reflect.DeepEqual(status, report.Status{Role: "node", Token: "mine", SubscribeGrants: all, PublishGrants: all}) {
			t.Errorf("the token sees %+v", status)
		}
		_, err = theirs.RetryDeadLetters("mine/g")
		wantError(t, err, node.ErrInvalid, "cannot be a durable name")

		// A narrower token with the same name must not read what the wider one has left.
		check(t, n.RemoveToken("mine"))
		narrower := login(t, n, report.Token{Name: "mine", Subscribe: []string{"readings: level > 5"}})
		for _, err := range narrower.DeadLetters("g") {
			wantError(t, err, node.ErrDenied, "outside the token's grant")
		}
		_, err = narrower.Subscribe(limited(t), readings, "", node.Group("g"))
		wantError(t, err, node.ErrInvalid, "belongs to")
		if len(deadLettersOf(t, n, "mine/g")) != 1 {
			t.Error("the owner does not see the token's dead letter")
		}
	})
}

func TestOneTokenCannotTakeAllViewsOrKeys(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n := s.openLimited(s.invite("alice", mayRead, mayWrite), func(l node.Limits) { l.Views.TokenViews, l.Keys.Keys = 1, 2 })
		session := login(t, n, report.Token{Name: "t", Subscribe: []string{readings}, Publish: []string{readings}})
		subscribeAs(t, session, "", node.Latest("zone"))
		subscribeAs(t, session, "", node.Latest("zone"))
		_, err := session.Subscribe(limited(t), readings, "", node.Latest("level"))
		wantError(t, err, node.ErrLimit, "the token has 1 views")
		subscribe(t, n, everything, node.Latest("level"))

		p, err := session.Publisher(limited(t), readings)
		check(t, errors.Join(err, p.Publish(limited(t), anEvent, node.IdempotencyKey("a"))))
		wantError(t, p.Publish(limited(t), anEvent, node.IdempotencyKey("b")), node.ErrLimit, "half")
		check(t, n.Publish(limited(t), readings, anEvent, node.IdempotencyKey("b")))
	})
}
