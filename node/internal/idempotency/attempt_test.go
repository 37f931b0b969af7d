package idempotency

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newRuns returns a function that starts a run on one store, whose log has so many of the events that were under way.
func newRuns(t *testing.T, limits Limits) func(logged uint64) *Keys {
	s, err := store.Open(t.TempDir(), store.Sealing{})
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return func(logged uint64) *Keys {
		keys, err := Load(Config{
			Tasks: task.NewGroup(clock.System(), slog.Default()), Requests: s.Requests(), Limits: limits,
			Logged: func(string, store.Span) (uint64, error) { return logged, nil },
		})
		check(t, err)
		return keys
	}
}

func partOf(count int) (part Part) {
	for i := range count {
		part.Ends = append(part.Ends, part.End().Next([]byte(strconv.Itoa(i))))
	}
	return part
}

func publishedUnder(t *testing.T, keys *Keys, part Part) (indexes []int) {
	t.Helper()
	a, err := keys.Begin(t.Context(), Key{Text: "k"}, part)
	check(t, err)
	defer a.Close()
	for index := range part.Ends {
		if a.WasPublished(index) {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

func TestAfterACrashTheLogSaysWhatWasPublished(t *testing.T) {
	underway := []int{0, 2, 3, 5}
	for logged := range len(underway) + 1 {
		start, part := newRuns(t, DefaultLimits), partOf(8)
		keys := start(0)
		a, err := keys.Begin(t.Context(), Key{Text: "k"}, part)
		check(t, err)
		check(t, a.Announce(underway, store.Span{Feed: []byte("feed"), After: 10, Through: 14},
			func(context.Context) (uint64, error) { return 3, nil }))
		a.Close()
		if got := publishedUnder(t, keys, part); !slices.Equal(got, underway[:3]) {
			t.Errorf("the run that announced %v, and sent three, takes %v for published", underway, got)
		}
		// The answer must hold even once the log has dropped the events.
		start(uint64(logged))
		if got := publishedUnder(t, start(0), part); !slices.Equal(got, underway[:logged]) {
			t.Errorf("with %d in the log, %v count as published", logged, got)
		}
	}
}

func TestANewKeyIsRefusedAtTheLimitInBytes(t *testing.T) {
	start := newRuns(t, Limits{Keys: 100, Bytes: 100, Rejected: 100})
	a, err := start(0).Begin(t.Context(), Key{Text: "k"}, partOf(1))
	check(t, err)
	check(t, a.Announce([]int{0}, store.Span{Feed: []byte("feed"), Through: 1}, nil))
	keys := start(1)
	if _, err := keys.Begin(t.Context(), Key{Text: "other"}, partOf(1)); !errors.Is(err, errkind.ErrLimit) {
		t.Errorf("got %v", err)
	}
	if got := publishedUnder(t, keys, partOf(1)); len(got) != 1 {
		t.Errorf("at the limit, a known key has %v", got)
	}
}
