package page_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/page"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/testnet/runner"
)

type announcement chan string

func (a announcement) Write(p []byte) (int, error) {
	a <- string(p)
	return len(p), nil
}

// A testnet has the two URLs that a test network prints, and its guest's folder.
type testnet struct{ public, login, guestDir string }

// startTestnet starts a network of one node.
func startTestnet(t *testing.T) testnet {
	t.Helper()
	ctx, stop := context.WithCancel(context.Background())
	ready, ended := make(announcement, 1), make(chan error, 1)
	config := runner.Config{Nodes: 1, Dir: t.TempDir(), Stderr: ready}
	go func() { ended <- runner.Run(ctx, config) }()
	t.Cleanup(func() {
		stop()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	select {
	case text := <-ready:
		urls := regexp.MustCompile(`http://\S+`).FindAllString(text, -1)
		return testnet{public: urls[0], login: urls[1], guestDir: filepath.Join(config.Dir, "guest")}
	case err := <-ended:
		ended <- nil
		t.Fatal(err)
		return testnet{}
	}
}

// serve serves a topology as a node does: nothing is public, so the cookie must work.
func serve(t *testing.T, topology http.Handler) *endpoint.Server {
	t.Helper()
	mux := http.NewServeMux()
	mux.Handle("GET /debug/topology", topology)
	page.Register(mux)
	server, err := endpoint.Serve(endpoint.Config{Dir: t.TempDir(), Handler: mux, Refuse: page.Refuse})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	return server
}

// someHistory has watched the last minute. Six events came in its first step, and four events and a gap in the last.
func someHistory() report.History {
	now := time.Date(2030, time.January, 1, 12, 0, 55, 0, time.UTC)
	from := now.Truncate(time.Minute)
	return report.History{From: from, To: now, StepSeconds: 10, Intervals: []report.Interval{
		{Start: from, Type: "quakes", Received: 6},
		{Start: from.Add(50 * time.Second), Type: "quakes", Received: 4, Recovered: 3, Gaps: 1},
	}}
}

// forest has 200 members, a relay, many roots, an orphan and a cycle.
func forest() (topology report.Topology, seats int) {
	topology = report.Topology{Name: "ops", Scope: report.ScopeShared, History: someHistory()}
	random := rand.New(rand.NewPCG(1, 2))
	add := func(seat report.Seat) {
		seat.ID, seat.Peer, seat.Name = strconv.Itoa(seats), fmt.Sprintf("12D3KooW%dx", seats%200), fmt.Sprint("node-", seats%200)
		seat.Credential = fmt.Sprintf("mag %d to %d", seats%7, 7+seats%3)
		topology.AddSeat("quakes", "mag", seat)
		seats++
	}
	add(report.Seat{Relay: true})
	for range 60 {
		add(report.Seat{})
	}
	for range 340 {
		add(report.Seat{Parent: new(strconv.Itoa(random.IntN(1 + random.IntN(seats))))})
	}
	add(report.Seat{Parent: new("gone")})
	add(report.Seat{Parent: new(strconv.Itoa(seats + 1))})
	add(report.Seat{Parent: new(strconv.Itoa(seats - 1))})
	topology.AddPublisher(report.Publisher{Type: "quakes", Peer: "sensor", Name: "sensor"})
	return topology, seats
}

// ailing is an observer's view with one of everything that is dead, unknown or in trouble. The chain is ann, bob, ops.
func ailing() report.Topology {
	topology := report.Topology{Name: "ops", Scope: report.ScopeShared, History: someHistory(), Partial: true, Troubles: []report.Trouble{
		{What: "the relay hub does not answer", Cure: "start it"},
		{Members: []string{"a", "b", "c", "d", "e"}, What: "durable <b> is behind", Cure: "run it"},
	}}
	for _, seat := range []report.Seat{
		{ID: "hub", Relay: true, Unreachable: true},
		{ID: "ann"},
		{ID: "bob", Parent: new("ann"), ChildrenUnknown: true},
		{ID: "ops", Parent: new("bob"), Local: true, Credential: "mag >= 4", Received: new(uint64(0))},
		{ID: "lost", Detached: true},
	} {
		seat.Name, seat.Peer = seat.ID, "12D3KooW"+seat.ID
		topology.AddSeat("quakes", "mag", seat)
	}
	topology.AddSeat("quakes", report.GrantTree, report.Seat{ID: "nameless"})
	topology.AddPublisher(report.Publisher{Type: "quakes", Peer: "sensor", Name: "sensor"})
	topology.AddPublisher(report.Publisher{Type: "quakes", Peer: "buoy", Name: "buoy", Unreachable: true})
	return topology
}
