package node_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// saveTime is long enough for a group to have saved.
const saveTime = 250 * time.Millisecond

var retainedAMinute = "[types.readings]\nretain = \"1m\"\n" + smallSchema

func readingIn(t *testing.T, event node.Event) (r reading) {
	t.Helper()
	if err := json.Unmarshal(event.Payload, &r); err != nil {
		t.Error(err)
	}
	return r
}

// nextTry takes a worker's next event, which must be a certain reading on a certain try.
func nextTry(t *testing.T, worker *node.Subscription, n, try int) node.Event {
	t.Helper()
	event, err := worker.Next(limited(t))
	check(t, err)
	if got := readingIn(t, event).N; got != n || event.Try != try {
		t.Fatalf("got event %d on try %d, want event %d on try %d", got, event.Try, n, try)
	}
	return event
}

func durableNamed(t *testing.T, status report.Status, name string) report.DurableStatus {
	t.Helper()
	at := slices.IndexFunc(status.Durable, func(d report.DurableStatus) bool { return d.Name == name })
	if at < 0 {
		t.Fatalf("%q is not among %+v", name, status.Durable)
	}
	return status.Durable[at]
}

func deadLettersOf(t *testing.T, n *node.Node, name string) (letters []node.DeadLetter) {
	t.Helper()
	for letter, err := range n.DeadLetters(name) {
		check(t, err)
		letters = append(letters, letter)
	}
	return letters
}

func TestEachEventGoesToOneWorker(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n, pub, in := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite)), levelsFrom(1, 7)
		var mu sync.Mutex
		var got []reading
		shares := make([]int, 4)
		var workers sync.WaitGroup
		t.Cleanup(workers.Wait)
		for i := range shares {
			worker := subscribe(t, n, in, node.Group("g"))
			workers.Go(func() {
				for event, err := range worker.Events(t.Context()) {
					if err != nil {
						return
					}
					time.Sleep(time.Millisecond)
					mu.Lock()
					got, shares[i] = append(got, readingIn(t, event)), shares[i]+1
					mu.Unlock()
				}
			})
		}
		pub.sendRandom(400)
		want := matching(pub.finish(), in.wants)
		time.Sleep(5 * time.Second)
		mu.Lock()
		defer mu.Unlock()
		if slices.SortFunc(got, byNumber); !slices.Equal(got, want) || slices.Min(shares) < len(want)/8 {
			t.Errorf("the workers got %v events, want the %d that match, shared out", shares, len(want))
		}
		if d := durableNamed(t, n.Status(), "g"); d.Workers != 4 || d.Unacknowledged != 0 || d.BehindSeconds != 0 {
			t.Errorf("the status is %+v", d)
		}
	})
}

func TestAGroupSurvivesACrashOfItsNode(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		config, pub := s.invite("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		options := []node.SubscribeOption{node.Group("g"), node.MaxDeliver(2)}
		n := s.open(config)
		worker := subscribe(t, n, everything, options...)
		pub.pad = "nobody but the group may read this"
		pub.sendRandom(6)
		var events []node.Event
		for i := range 5 {
			events = append(events, nextTry(t, worker, i, 1))
		}
		check(t, errors.Join(events[4].Ack(), events[1].Ack(), events[2].Nak()))
		time.Sleep(saveTime)
		check(t, errors.Join(events[3].Ack(), events[3].Ack()))
		check(t, subscribeAndNak(t, n, 2, options))
		time.Sleep(saveTime)
		check(t, n.Abort())

		stored, err := os.ReadFile(filepath.Join(config.Dir, "node.db"))
		check(t, err)
		// A payload in JSON would be in base64, so the attribute is looked for as well.
		if bytes.Contains(stored, []byte(pub.pad)) || bytes.Contains(stored, []byte(`"zone"`)) {
			t.Error("the folder has an event in the clear")
		}
		n = s.open(config)
		letters := deadLettersOf(t, n, "g")
		if len(letters) != 1 || readingIn(t, letters[0].Event) != pub.sent[2] || letters[0].Tries != 2 || letters[0].Reason != "nak" ||
			letters[0].Event.Attrs["level"] != json.Number(fmt.Sprint(pub.sent[2].Level)) || letters[0].Event.Publisher != "bob" {
			t.Fatalf("the dead letters are %+v", letters)
		}
		_, err = n.Subscribe(limited(t), readings, "", node.Durable("g"))
		wantError(t, err, node.ErrInvalid, "left 2 events")

		worker = subscribe(t, n, everything, options...)
		check(t, nextTry(t, worker, 0, 2).Ack())
		check(t, nextTry(t, worker, 5, 1).Ack())
		nextWaits(t, worker)
		if count, err := n.RetryDeadLetters("g"); count != 1 || err != nil {
			t.Fatalf("retried %d: %v", count, err)
		}
		check(t, nextTry(t, worker, 2, 1).Ack())
		check(t, worker.Close())
		nextWaits(t, subscribe(t, n, everything, node.Durable("g")))
	})
}

// subscribeAndNak has a worker of its own fail an event's second try.
func subscribeAndNak(t *testing.T, n *node.Node, number int, options []node.SubscribeOption) error {
	worker := subscribe(t, n, everything, options...)
	return errors.Join(nextTry(t, worker, number, 2).Nak(), worker.Close())
}

func TestAnEventComesAgainAfterItsWaitOrItsWorkersEnd(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		config, pub := s.invite("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		n := s.open(config)
		join := func() *node.Subscription {
			return subscribe(t, n, everything, node.Group("g"), node.AckWait(3*time.Second))
		}
		first, second := join(), join()
		pub.sendRandom(1)
		// What one worker does to its copy must not reach the next.
		clear(nextTry(t, first, 0, 1).Payload)
		given := time.Now()
		nextTry(t, second, 0, 2)
		if waited := time.Since(given); waited < 3*time.Second || waited > 3100*time.Millisecond {
			t.Errorf("the event came again after %s", waited)
		}
		third := join()
		check(t, second.Close())
		nextTry(t, third, 0, 3)
		check(t, errors.Join(third.Leave(), first.Close()))
		nextTry(t, join(), 0, 3)
		// A node that is closed is not the event's fault either.
		check(t, n.Close())
		n = s.open(config)
		check(t, nextTry(t, join(), 0, 3).Ack())
	})
}

func TestALoopAcknowledgesUnlessItsBodyRefusesOrIsCutShort(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		worker := subscribe(t, n, everything, node.Group("g"))
		pub.sendRandom(3)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for event, err := range worker.Events(ctx) {
			switch {
			case err != nil:
			case readingIn(t, event).N == 0:
				check(t, event.Nak())
			case readingIn(t, event).N == 2:
				cancel()
			}
		}
		check(t, nextTry(t, worker, 2, 1).Ack())
		check(t, nextTry(t, worker, 0, 2).Ack())
		nextWaits(t, worker)
	})
}

func TestAStuckEventHoldsUpNoOther(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		// That is more than a durable cursor lets pass an unfinished event.
		const count = 4200
		n, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		worker := subscribe(t, n, everything, node.Group("g"), node.AckWait(time.Hour))
		pub.sendRandom(count)
		nextTry(t, worker, 0, 1)
		for i := 1; i < count; i++ {
			check(t, nextTry(t, worker, i, 1).Ack())
		}
		time.Sleep(20 * time.Second)
		if d := durableNamed(t, n.Status(), "g"); d.Unacknowledged != 1 || d.BehindSeconds < 20 || d.BehindSeconds > 25 {
			t.Errorf("the status is %+v", d)
		}
	})
}

func TestAGroupPausesAtItsLimitsAndLosesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		const count = 30
		n := s.openLimited(s.invite("alice", mayRead), func(l node.Limits) { l.Group.Unfinished, l.Group.Dead = 4, 8 })
		pub := newSource(t, s.join("bob", mayWrite))
		worker := subscribe(t, n, everything, node.Group("g"), node.MaxDeliver(1))
		pub.sendRandom(count)
		var held []node.Event
		for i := range 4 {
			held = append(held, nextTry(t, worker, i, 1))
		}
		if nextWaits(t, worker); !worker.AwaitsAcknowledgement() {
			t.Errorf("the worker waits for %q", worker.Waiting())
		}
		for _, event := range held {
			check(t, event.Nak())
		}
		for event, err := worker.Next(briefly(t)); err == nil; event, err = worker.Next(briefly(t)) {
			check(t, event.Nak())
		}
		letters := deadLettersOf(t, n, "g")
		if waiting := durableNamed(t, n.Status(), "g").Waiting; len(letters) < 8 || len(letters) > 8+4 ||
			!strings.Contains(waiting, "retried or discarded") || worker.Waiting() != waiting {
			t.Fatalf("with %d dead letters the group waits for %q", len(letters), waiting)
		}

		_, err := n.DiscardDeadLetters("g", letters[0].ID, 999)
		wantError(t, err, node.ErrInvalid, "no dead letter 999")
		if discarded, err := n.DiscardDeadLetters("g", letters[0].ID); discarded != 1 || err != nil {
			t.Fatalf("discarded %d: %v", discarded, err)
		}
		_, err = n.RetryDeadLetters("g")
		check(t, err)
		var got []reading
		for range count - 1 {
			event, err := worker.Next(limited(t))
			check(t, errors.Join(err, event.Ack()))
			got = append(got, readingIn(t, event))
		}
		if slices.SortFunc(got, byNumber); !slices.Equal(got, pub.sent[1:]) {
			t.Errorf("got %v", got)
		}
	})
}

func TestParkedEventsHaveALimitOfTheirOwnAndAreNoLag(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n := s.openLimited(s.invite("alice", mayRead), func(l node.Limits) { l.Group.Unfinished, l.Group.Parked = 1, 3 })
		pub := newSource(t, s.join("bob", mayWrite))
		worker := subscribe(t, n, everything, node.Group("g"), node.AckWait(time.Second))
		pub.sendRandom(3)
		var parked []node.Event
		for i := range 3 {
			parked = append(parked, nextTry(t, worker, i, 1))
			check(t, worker.Park(parked[i].Ticket))
		}
		time.Sleep(10 * time.Second)
		if d := durableNamed(t, n.Status(), "g"); d.Unacknowledged != 3 || d.BehindSeconds != 0 {
			t.Errorf("the status is %+v", d)
		}
		pub.sendRandom(1)
		nextWaits(t, worker)
		check(t, parked[1].Ack())
		check(t, errors.Join(nextTry(t, worker, 3, 1).Ack(), worker.Close()))
		worker = subscribe(t, n, everything, node.Group("g"))
		nextTry(t, worker, 0, 1)
		nextTry(t, worker, 2, 1)
	})
}

func TestALoopLeavesAParkedEventUnacknowledged(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		worker := subscribe(t, n, everything, node.Group("g"))
		pub.sendRandom(1)
		for event, err := range worker.Events(limited(t)) {
			check(t, errors.Join(err, worker.Park(event.Ticket)))
			break
		}
		check(t, worker.Close())
		nextTry(t, subscribe(t, n, everything, node.Group("g")), 0, 1)
	})
}

func TestAGroupPausesAtItsLimitsInBytes(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n := s.openLimited(s.invite("alice", mayRead), func(l node.Limits) { l.Group.UnfinishedBytes, l.Group.DeadBytes = 5000, 5000 })
		pub := newSource(t, s.join("bob", mayWrite))
		worker := subscribe(t, n, everything, node.Group("g"), node.MaxDeliver(1))
		pub.pad = strings.Repeat("x", 5000)
		pub.sendRandom(2)
		first := nextTry(t, worker, 0, 1)
		nextWaits(t, worker)
		check(t, first.Nak())
		nextWaits(t, worker)
		_, err := n.DiscardDeadLetters("g")
		check(t, err)
		nextTry(t, worker, 1, 1)
	})
}

func TestAGapGoesToOneWorkerAndIsADeadLetterIfNoneTakesIt(t *testing.T) {
	simulateWith(t, keyserver.InitOptions{Schema: retainedAMinute}, func(t *testing.T, s *site) {
		n, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		options := []node.SubscribeOption{node.Group("g"), node.MaxDeliver(1), node.AckWait(time.Second)}
		check(t, subscribe(t, n, everything, options...).Close())
		pub.sendRandom(3)
		time.Sleep(70 * time.Second)
		worker := subscribe(t, n, everything, options...)
		_, err := worker.Next(limited(t))
		gap, isGap := errors.AsType[*node.GapError](err)
		if !isGap || gap.Last != 3 {
			t.Fatalf("got %v, want a gap", err)
		}
		time.Sleep(2 * time.Second)
		if letters := deadLettersOf(t, n, "g"); len(letters) != 1 || letters[0].Gap.Error() != gap.Error() || letters[0].Reason != "ack_wait" {
			t.Fatalf("the dead letters are %+v", letters)
		}
		_, err = n.RetryDeadLetters("g")
		check(t, err)
		_, err = worker.Next(limited(t))
		if gap, isGap = errors.AsType[*node.GapError](err); !isGap {
			t.Fatalf("got %v, want the gap again", err)
		}
		check(t, errors.Join(gap.Ack(), worker.Close(), n.Forget(limited(t), "g")))
		for _, err := range n.DeadLetters("g") {
			wantError(t, err, node.ErrUnknownName, `"g"`)
		}
	})
}

func TestEachWorkerEndsAtItsOwnUntil(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		pub.sendRandom(2)
		time.Sleep(time.Second)
		caughtUp := 0
		early := subscribe(t, n, everything, node.Group("g"), node.SinceAll(), node.Until(time.Now()), node.OnCaughtUp(func() { caughtUp++ }))
		time.Sleep(time.Second)
		pub.sendRandom(1)
		time.Sleep(time.Second)
		late := subscribe(t, n, everything, node.Group("g"), node.Until(time.Now()))
		time.Sleep(time.Second)
		pub.sendRandom(1)

		first := nextTry(t, early, 0, 1)
		check(t, nextTry(t, late, 1, 1).Ack())
		// The first event may yet fail, and need a worker.
		nextWaits(t, late)
		check(t, first.Ack())
		if _, err := early.Next(limited(t)); !errors.Is(err, node.ErrFinished) || caughtUp != 1 {
			t.Fatalf("got %v, after catching up %d times", err, caughtUp)
		}
		check(t, nextTry(t, late, 2, 1).Ack())
		if _, err := late.Next(limited(t)); !errors.Is(err, node.ErrFinished) {
			t.Fatalf("got %v", err)
		}
		check(t, errors.Join(early.Close(), late.Close()))
		nextTry(t, subscribe(t, n, everything, node.Group("g")), 3, 1)
	})
}

func TestAWorkerHasNotCaughtUpAtAnothersEarlierUntil(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		pub.sendRandom(1)
		time.Sleep(time.Second)
		until := time.Now()
		time.Sleep(time.Second)
		pub.sendRandom(3)
		time.Sleep(20 * time.Second)
		var earlyCaughtUp, lateCaughtUp bool
		early := subscribe(t, n, everything, node.Group("g"), node.SinceAll(), node.Until(until), node.OnCaughtUp(func() { earlyCaughtUp = true }))
		late := subscribe(t, n, everything, node.Group("g"), node.OnCaughtUp(func() { lateCaughtUp = true }))
		for i := range 4 {
			if check(t, nextTry(t, late, i, 1).Ack()); lateCaughtUp {
				t.Fatalf("it had caught up before event %d", i)
			}
		}
		nextWaits(t, late)
		if _, err := early.Next(limited(t)); !errors.Is(err, node.ErrFinished) || !earlyCaughtUp || !lateCaughtUp {
			t.Errorf("got %v; caught up: %t and %t", err, earlyCaughtUp, lateCaughtUp)
		}
	})
}

func TestWhatAGroupRefuses(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n := s.join("alice", mayRead)
		worker := subscribe(t, n, everything, node.Group("g"))
		subscribe(t, n, everything, node.Durable("only"), node.MaxDeliver(3))
		plain := subscribe(t, n, everything, node.Durable("plain"))
		for _, c := range []struct {
			filter  string
			options []node.SubscribeOption
			kind    error
			text    string
		}{
			{"level > 3", []node.SubscribeOption{node.Group("g")}, node.ErrInvalid, "belongs to readings without a filter"},
			{"", []node.SubscribeOption{node.Group("g"), node.Ordered()}, node.ErrInvalid, "ordered"},
			{"", []node.SubscribeOption{node.Group("g"), node.Until(time.Now())}, node.ErrInvalid, "until"},
			{"", []node.SubscribeOption{node.Durable("g")}, node.ErrInUse, "as a group"},
			{"", []node.SubscribeOption{node.Durable("g"), node.AckWait(time.Minute)}, node.ErrInUse, "in use"},
			{"", []node.SubscribeOption{node.Group("only")}, node.ErrInUse, "in use"},
			{"", []node.SubscribeOption{node.Group("plain")}, node.ErrInUse, "in use"},
			{"", []node.SubscribeOption{node.Group("a b")}, node.ErrInvalid, "durable name"},
			{"", []node.SubscribeOption{node.Group("h"), node.Durable("h")}, node.ErrInvalid, "not both"},
			{"", []node.SubscribeOption{node.Group("h"), node.Latest("zone")}, node.ErrInvalid, "one of them"},
			{"", []node.SubscribeOption{node.Group("h"), node.AckWait(time.Microsecond)}, node.ErrInvalid, "ack wait"},
			{"", []node.SubscribeOption{node.Group("h"), node.MaxDeliver(-1)}, node.ErrInvalid, "not -1"},
			{"", []node.SubscribeOption{node.Group("h"), node.MaxUnacked(5000)}, node.ErrInvalid, "4096"},
			{"", []node.SubscribeOption{node.MaxDeliver(2)}, node.ErrInvalid, "for a worker"},
		} {
			_, err := n.Subscribe(limited(t), readings, c.filter, c.options...)
			wantError(t, err, c.kind, c.text)
		}
		wantError(t, n.Forget(limited(t), "g"), node.ErrInUse, "in use")
		wantError(t, worker.Acknowledge(7), node.ErrInvalid, "not given out")
		wantError(t, plain.Nak(7), node.ErrInvalid, "only a group")
		check(t, node.Event{}.Ack())

		ended := make(chan error)
		go func() {
			_, err := worker.Next(t.Context())
			ended <- err
		}()
		synctest.Wait()
		check(t, n.Close())
		wantError(t, <-ended, node.ErrClosed, "closed")
	})
}

func TestAckCoversOneEventOfAPlainDurableName(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		sub := subscribe(t, n, everything, node.Durable("d"))
		pub.sendRandom(3)
		first, _, third := nextTry(t, sub, 0, 0), nextTry(t, sub, 1, 0), nextTry(t, sub, 2, 0)
		check(t, errors.Join(third.Ack(), first.Ack(), sub.Close()))
		nextTry(t, subscribe(t, n, everything, node.Durable("d")), 1, 0)
	})
}
