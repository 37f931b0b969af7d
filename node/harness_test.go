package node_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

const (
	patience = time.Minute
	// longEpoch is for tests that count on one feed: an hour ends during some runs.
	longEpoch = 365 * 24 * time.Hour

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

// eventually waits until problem returns nil.
func eventually(t *testing.T, problem func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
		err := problem()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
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

func (s *source) send(level int, zone string) {
	s.t.Helper()
	r := reading{Level: level, Zone: zone, N: len(s.sent), Pad: s.pad}
	payload, err := json.Marshal(r)
	check(s.t, err)
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	check(s.t, s.node.Publish(ctx, readings, node.Event{Payload: payload}))
	s.sent = append(s.sent, r)
}

func (s *source) sendRandom(count int) {
	s.t.Helper()
	for range count {
		s.send(s.random.IntN(levels), zones[s.random.IntN(len(zones))])
	}
}

// sendUntil keeps up a stream until done.
func (s *source) sendUntil(done func() bool) {
	s.t.Helper()
	eventually(s.t, func() error {
		if s.sendRandom(2); !done() {
			return fmt.Errorf("still not done after %d events", len(s.sent))
		}
		return nil
	})
}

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
	return listenSlowly(t, n, in, func() {})
}

// listenSlowly calls pause after each event.
func listenSlowly(t *testing.T, n *node.Node, in interest, pause func()) *sink {
	t.Helper()
	subscription, err := n.Subscribe(limited(t), readings, in.filter)
	check(t, err)
	s := &sink{Subscription: subscription, interest: in, t: t, name: n.Name(), feeds: map[string]bool{}}
	var reader sync.WaitGroup
	t.Cleanup(reader.Wait)
	reader.Go(func() {
		for event, err := range s.Events(t.Context()) {
			s.take(event, err)
			pause()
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

// A site is a network whose key server and folders the test controls, which
// those of package testnet are not.
type site struct {
	*keyserver.Admin
	t      *testing.T
	dir    string
	log    *slog.Logger
	server *keyserver.Server
}

// newSite leaves the key server stopped.
func newSite(t *testing.T, epoch time.Duration) *site {
	t.Helper()
	return newSiteOf(t, smallSchema, epoch)
}

func newSiteOf(t *testing.T, schema string, epoch time.Duration) *site {
	t.Helper()
	return newSiteWith(t, keyserver.InitOptions{Schema: schema, Epoch: epoch})
}

func newSiteWith(t *testing.T, options keyserver.InitOptions) *site {
	t.Helper()
	s := &site{t: t, dir: t.TempDir(), log: slog.New(slog.NewTextHandler(t.Output(), nil))}
	// Only TCP, because QUIC takes 5 s to find that nobody listens.
	options.Listen = []string{fixture.ReservedTCP(t)}
	check(t, keyserver.Init(s.dir, options))
	var err error
	s.Admin, err = keyserver.OpenAdmin(s.dir)
	check(t, err)
	t.Cleanup(s.stop)
	return s
}

func (s *site) start() *site {
	s.t.Helper()
	var err error
	s.server, err = keyserver.Start(context.Background(), keyserver.Config{Dir: s.dir, Log: s.log})
	check(s.t, err)
	return s
}

func (s *site) stop() {
	if s.server != nil {
		check(s.t, s.server.Close())
	}
}

func grantsOf(grants ...testnet.Grant) (all keyserver.Grants) {
	for _, grant := range grants {
		grant(&all)
	}
	return all
}

func (s *site) invite(name string, grants ...testnet.Grant) node.Config {
	s.t.Helper()
	token, err := s.Invite(name, grantsOf(grants...), time.Hour)
	check(s.t, err)
	return node.Config{Dir: s.t.TempDir(), Invite: token, Log: s.log.With("node", name)}
}

func (s *site) open(config node.Config) *node.Node {
	s.t.Helper()
	n, err := node.Open(limited(s.t), config)
	check(s.t, err)
	s.t.Cleanup(func() { check(s.t, n.Close()) })
	return n
}
