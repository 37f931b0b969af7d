package node_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

const (
	// patience is how long a test waits for anything, in real or in virtual time.
	patience = time.Minute

	readings = "readings"
	levels   = 8

	smallSchema = `
[types.readings.attributes]
level = { type = "number", min = 0, max = 8, step = 1 }
zone = { type = "string" }

[types.notes.attributes]
urgent = { type = "boolean" }`
)

var (
	zones = []string{"east", "west"}

	anEvent = node.Event{Payload: []byte(`{"level": 1}`)}

	mayRead  = testnet.Subscribe(readings)
	mayWrite = testnet.Publish(readings)
)

// A reading is an event. N counts those of one test.
type reading struct {
	Level int    `json:"level"`
	Zone  string `json:"zone"`
	N     int    `json:"n"`
	Pad   string `json:"pad,omitempty"`
}

// An interest is a filter, and the same condition in Go to judge it by.
type interest struct {
	filter string
	wants  func(reading) bool
}

var everything = interest{"", func(reading) bool { return true }}

func levelsFrom(low, high int) interest {
	return interest{
		fmt.Sprintf("level >= %d and level < %d", low, high),
		func(r reading) bool { return low <= r.Level && r.Level < high },
	}
}

func inZone(zone string) interest {
	return interest{fmt.Sprintf("zone = %q", zone), func(r reading) bool { return r.Zone == zone }}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func limited(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// eventually waits until problem returns nil. It asks less often as the wait grows, because
// in virtual time the asking is most of the cost.
func eventually(t *testing.T, problem func() error) {
	t.Helper()
	start := time.Now()
	for {
		err := problem()
		if err == nil {
			return
		}
		waited := time.Since(start)
		if waited > patience {
			t.Fatal(err)
		}
		time.Sleep(min(time.Millisecond+waited/8, 200*time.Millisecond))
	}
}

func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q that says %q", err, kind, text)
	}
}

// A source publishes seeded random readings, and remembers them.
type source struct {
	t      *testing.T
	node   *node.Node
	random *rand.Rand
	pad    string
	sent   []reading
}

func newSource(t *testing.T, n *node.Node) *source {
	return &source{t: t, node: n, random: rand.New(rand.NewPCG(1, 2))}
}

func (s *source) send(level int, zone string, options ...node.PublishOption) {
	s.t.Helper()
	r := reading{Level: level, Zone: zone, N: len(s.sent), Pad: s.pad}
	payload, err := json.Marshal(r)
	check(s.t, err)
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	check(s.t, s.node.Publish(ctx, readings, node.Event{Payload: payload}, options...))
	s.sent = append(s.sent, r)
}

func (s *source) sendRandom(count int) {
	s.t.Helper()
	for range count {
		s.send(s.random.IntN(levels), zones[s.random.IntN(len(zones))])
	}
}

// sendUntil keeps up a stream until done. The stream thins out if that takes seconds.
func (s *source) sendUntil(done func() bool) {
	s.t.Helper()
	start := time.Now()
	for {
		s.sendRandom(2)
		if done() {
			return
		}
		waited := time.Since(start)
		if waited > patience {
			s.t.Fatalf("still not done after %d events", len(s.sent))
		}
		time.Sleep(2*time.Millisecond + waited/50)
	}
}

// sendAcross publishes in this short epoch and the following ones, so many in all. Events
// are under way as each epoch ends.
func (s *source) sendAcross(epochs int) {
	s.t.Helper()
	const margin = 20 * time.Millisecond
	calendar := credentials.Calendar{Length: shortEpoch}
	for range epochs - 1 {
		s.sendRandom(1)
		end, feed := calendar.End(calendar.Slot(time.Now())), s.feed()
		time.Sleep(time.Until(end) - margin)
		s.sendUntil(func() bool { return time.Since(end) > margin && s.feed() != feed })
	}
}

// feed returns the ID of the feed that is open.
func (s *source) feed() string { return s.node.Status().Feeds[0].Feed }

// finish sends one reading of each kind. A seat keeps order, so whoever has
// these has nothing earlier still to come, not even a duplicate.
func (s *source) finish() []reading {
	s.t.Helper()
	for level := range levels {
		for _, zone := range zones {
			s.send(level, zone)
		}
	}
	check(s.t, s.node.Flush(limited(s.t)))
	return s.sent
}

// A sink is a subscription, and all that it has yielded.
type sink struct {
	*node.Subscription
	interest
	t    *testing.T
	name string

	mu     sync.Mutex
	got    []reading
	feeds  map[string]bool
	faults []error
}

func listen(t *testing.T, n *node.Node, in interest) *sink {
	t.Helper()
	subscription, err := n.Subscribe(limited(t), readings, in.filter)
	check(t, err)
	s := &sink{Subscription: subscription, interest: in, t: t, name: n.Name(), feeds: map[string]bool{}}
	var reader sync.WaitGroup
	t.Cleanup(reader.Wait)
	reader.Go(func() {
		for event, err := range s.Events(t.Context()) {
			s.take(event, err)
		}
	})
	return s
}

func (s *sink) take(event node.Event, err error) {
	var r reading
	if err == nil {
		err = json.Unmarshal(event.Payload, &r)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.faults = append(s.faults, err)
		return
	}
	s.got, s.feeds[event.Feed] = append(s.got, r), true
}

func (s *sink) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.got)
}

func (s *sink) feedCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.feeds)
}

// gets checks that just the wanted readings arrive, once each, in any order.
func (s *sink) gets(sent []reading) (arrived []reading) {
	s.t.Helper()
	want := matching(sent, s.wants)
	eventually(s.t, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if len(s.faults) > 0 {
			s.t.Fatalf("%s, %#q: %v", s.name, s.filter, s.faults)
		}
		if len(s.got) < len(want) {
			return fmt.Errorf("%s, %#q: %d of %d events arrived", s.name, s.filter, len(s.got), len(want))
		}
		arrived = slices.Clone(s.got)
		return nil
	})
	for i, r := range slices.SortedFunc(slices.Values(arrived), byNumber) {
		if i >= len(want) || r != want[i] {
			s.t.Fatalf("%s, %#q: event %d is unwanted, repeated, or follows a lost one", s.name, s.filter, r.N)
		}
	}
	return arrived
}

// getsInOrder is gets for one seat and one publisher.
func (s *sink) getsInOrder(sent []reading) {
	s.t.Helper()
	arrived := s.gets(sent)
	for i := 1; i < len(arrived); i++ {
		if arrived[i].N < arrived[i-1].N {
			s.t.Fatalf("%s, %#q: event %d came after %d", s.name, s.filter, arrived[i].N, arrived[i-1].N)
		}
	}
}

func byNumber(a, b reading) int { return a.N - b.N }

func matching(all []reading, wants func(reading) bool) []reading {
	return slices.DeleteFunc(slices.Clone(all), func(r reading) bool { return !wants(r) })
}
