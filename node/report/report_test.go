package report

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"
)

func seat(id, parent string, local bool) Seat {
	s := Seat{ID: id, Name: id, Local: local}
	if parent != "" {
		s.Parent = &parent
	}
	return s
}

func view(seats ...Seat) Topology {
	return Topology{Trees: []Tree{{Type: "quakes", Attribute: "mag", Seats: seats}}}
}

func drawn(t *testing.T, topology Topology, format string) string {
	t.Helper()
	w := httptest.NewRecorder()
	topology.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/?format="+format, nil))
	return w.Body.String()
}

func TestMergeTakesEachSeatFromItsHolder(t *testing.T) {
	merged := Merge(
		view(seat("b", "", false), seat("c", "b", true)),
		view(seat("a", "", false), seat("b", "a", true), seat("c", "b", false)),
		view(seat("a", "", true)),
	)
	if got, want := drawn(t, merged, "text"), "quakes by mag\n  a  (root)\n    b\n      c\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := merged.MaxDepth(); got != 3 {
		t.Errorf("depth %d, want 3", got)
	}
}

func TestRolesAndTrafficAreDrawn(t *testing.T) {
	hub, leaf := seat("hub", "", true), seat("leaf", "hub", true)
	hub.Relay, leaf.Credential, leaf.Received = true, "mag 4 to 8", new(uint64(7))
	own := view(hub, leaf, Seat{ID: "lost", Detached: true, Local: true})
	own.Publishers = []Publisher{
		{Type: "quakes", Peer: "p", Name: "sensor", Local: true},
		{Type: "quakes", Name: "hearsay"},
		{Type: "alerts", Name: "siren", Local: true},
	}
	want := "quakes by mag, published by sensor\n  hub  (root, relay)\n    leaf: mag 4 to 8  (7 received)\n  unknown member  (no parent)\n"
	if got := drawn(t, Merge(own), "text"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := drawn(t, Merge(own), "dot"); !strings.Contains(got, `"0/p" -> "0/hub"`) || strings.Count(got, "->") != 2 {
		t.Errorf("the publisher should feed just the root in %s", got)
	}
}

func TestTheDeadAndTheUnknownLookSo(t *testing.T) {
	topology := view(
		Seat{ID: "dead", Name: "hub", Unreachable: true, ChildrenUnknown: true},
		Seat{ID: "private", Name: "ann", ChildrenUnknown: true},
	)
	topology.Publishers = []Publisher{{Type: "quakes", Peer: "p", Name: "sensor"}, {Type: "quakes", Peer: "q", Name: "buoy", Unreachable: true}}
	topology.Troubles = []Trouble{{What: "hub does not answer", Cure: "start it"}}
	want := `! hub does not answer
  start it

quakes by mag, published by sensor, buoy (unreachable)
  hub  (unreachable, root)
  ann  (root, may have other children)
`
	if got := drawn(t, topology, "text"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := drawn(t, topology, "dot"); strings.Count(got, "->") != 1 || strings.Count(got, "(unreachable)") != 2 || !strings.Contains(got, "dashed") {
		t.Errorf("only the living should feed or be fed in %s", got)
	}
}

func TestMergeListsATroubleOnceAndSumsTheHistories(t *testing.T) {
	now := time.Unix(1000, 0)
	of := func(name string, seen time.Time, intervals ...Interval) Topology {
		return Topology{
			Name: name, Troubles: []Trouble{{What: "waiting"}},
			History: History{From: seen.Add(-time.Minute), To: seen, StepSeconds: 10, Intervals: intervals},
		}
	}
	long := now.Add(-time.Hour)
	merged := Merge(
		of("ann", now, Interval{Start: now, Type: "a", Gaps: 1}),
		of("bob", now, Interval{Start: now, Type: "a", Gaps: 2}, Interval{Start: now, Type: "b", Received: 5}),
		of("frozen", long, Interval{Start: long, Type: "a", Gaps: 9}),
	)
	if got := merged.Troubles; len(got) != 1 || strings.Join(got[0].Members, " ") != "ann bob frozen" {
		t.Errorf("the troubles are %q", got)
	}
	want := []Interval{{Start: now, Type: "a", Gaps: 3}, {Start: now, Type: "b", Received: 5}}
	if got := merged.History; !slices.Equal(got.Intervals, want) || got.To.Sub(got.From) > HistorySpan {
		t.Errorf("the history is %+v", got)
	}
}

func TestCyclesAndOrphansAreDrawnOnce(t *testing.T) {
	got := drawn(t, view(seat("a", "b", true), seat("b", "a", true), seat("c", "gone", true)), "text")
	if want := "quakes by mag\n  c  (no parent)\n  a  (no parent)\n    b\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	topology := view(Seat{ID: "1", Name: "\x1b[2J\n", Credential: `net = "a\"]; x`})
	if got, want := drawn(t, topology, "text"), `\x1b[2J\n: net`; !strings.Contains(got, want) {
		t.Errorf("%q lacks %q", got, want)
	}
	if got, want := drawn(t, topology, "dot"), `[label="\\x1b[2J\\n\nnet = \"a\\\"]; x"];`; !strings.Contains(got, want) {
		t.Errorf("%s lacks %s", got, want)
	}
}

func TestEmptyListsAreNotNull(t *testing.T) {
	status, _ := json.Marshal(Status{})
	if got := string(status) + drawn(t, Topology{}, "json"); strings.Contains(got, "null") {
		t.Error(got)
	}
}
