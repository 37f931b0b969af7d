package directory

import (
	"errors"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// rootAt makes a root in tree "t"/dimension, or a withdrawal if seat is 0.
func rootAt(author peer.ID, slot uint32, version int64, seat uint64, dimension uint32) *Record {
	r := &Record{Author: &cert.Member{Peer: author}, Version: version, Expires: time.Unix(version, 0), Root: &overlay.Root{Peer: author, Slot: slot}}
	if seat != 0 {
		r.Root.Request = &wire.Request{Type: "t", Dimension: dimension, Seat: seat}
	}
	return r
}

func feedAt(author peer.ID, started int) *Record {
	f := &feed.Feed{Publisher: author, Type: "t", Number: 1, ID: feed.ID{1, byte(started), byte(started >> 8)}, Started: time.Unix(int64(started), 0)}
	return &Record{Author: &cert.Member{Peer: author}, Version: 1, Feed: &Feed{Feed: f}}
}

func mustPut(t *testing.T, s *Set, records ...*Record) {
	t.Helper()
	for _, r := range records {
		if err := s.Put(r); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAWithdrawnRootCannotBeReplayed(t *testing.T) {
	var s Set
	root, withdrawal := rootAt("a", 0, 1, 7, 0), rootAt("a", 0, 2, 0, 0)
	mustPut(t, &s, root, withdrawal)
	if err := s.Put(root); !errors.Is(err, drops.Replayed) {
		t.Errorf("older version: %v", err)
	}
	if err := s.Put(withdrawal); !errors.Is(err, ErrKnown) {
		t.Errorf("same version: %v", err)
	}
	if s.Get(root.Key()) != withdrawal || s.Cursor() != 2 {
		t.Error("a refused record changed the set")
	}
}

func TestOnlyAnothersNewRootInTheTreeContests(t *testing.T) {
	for name, c := range map[string]struct {
		since []*Record
		want  bool
	}{
		"nothing":          {nil, false},
		"a refresh":        {[]*Record{rootAt("b", 0, 2, 7, 0)}, false},
		"own root":         {[]*Record{rootAt("a", 1, 2, 8, 0)}, false},
		"another tree":     {[]*Record{rootAt("b", 1, 2, 8, 1)}, false},
		"a feed":           {[]*Record{feedAt("b", 1)}, false},
		"new, withdrawn":   {[]*Record{rootAt("b", 1, 2, 8, 0), rootAt("b", 1, 3, 0, 0)}, false},
		"new":              {[]*Record{rootAt("b", 1, 2, 8, 0)}, true},
		"new in used slot": {[]*Record{rootAt("b", 0, 2, 8, 0)}, true},
		"new, refreshed":   {[]*Record{rootAt("b", 1, 2, 8, 0), rootAt("b", 1, 3, 8, 0)}, true},
	} {
		var s Set
		mustPut(t, &s, rootAt("b", 0, 1, 7, 0))
		cursor := s.Cursor()
		mustPut(t, &s, c.since...)
		if got := s.Contested(rootAt("a", 0, 9, 9, 0), cursor); got != c.want {
			t.Errorf("%s: contested = %v", name, got)
		}
	}
}

func TestEachTypeHasOneHeadWhichIsTheLatestFeedInAnyOrder(t *testing.T) {
	const feeds = 300
	for seed := range uint64(5) {
		var s Set
		other := feedAt("a", 0)
		other.Feed.Type = "other"
		mustPut(t, &s, rootAt("a", 0, 1, 7, 0), feedAt("b", 0), other)
		for version, started := range rand.New(rand.NewPCG(seed, 0)).Perm(feeds) {
			r := feedAt("a", started)
			r.Version = int64(version)
			if err := s.Put(r); err != nil && !errors.Is(err, drops.Replayed) {
				t.Fatal(err)
			}
		}
		if got := s.Get(feedAt("a", 0).Key()).Feed.Started.Unix(); got != feeds-1 || len(s.Since(0)) != 4 {
			t.Fatalf("seed %d: the head started at %d, among %d records", seed, got, len(s.Since(0)))
		}
	}
}

func TestFeedsOfTheFirstReleaseKeepTheirRecordsUpToALimit(t *testing.T) {
	var s Set
	for started := range MaxUnnumbered + 1 {
		r := feedAt("a", started)
		r.Feed.Number = 0
		if err := s.Put(r); errors.Is(err, drops.OverLimit) != (started == MaxUnnumbered) {
			t.Fatalf("feed %d: %v", started, err)
		}
	}
	if got := s.Head("a", "t").Started.Unix(); got != MaxUnnumbered-1 {
		t.Errorf("the head started at %d", got)
	}
	mustPut(t, &s, feedAt("a", 1000))
	if got := s.Head("a", "t").Started.Unix(); got != 1000 || len(s.Since(0)) != MaxUnnumbered+1 {
		t.Errorf("the head started at %d, among %d records", got, len(s.Since(0)))
	}
}

func TestAReaderOfChangesEndsUpWithTheNewestVersions(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		var s Set
		var cursor uint64
		want, got := map[Key]int64{}, map[Key]int64{}
		for i := range 201 {
			r := rootAt(peer.ID(rune('a'+random.IntN(3))), random.Uint32N(4), 1+random.Int64N(100), random.Uint64N(3), 0)
			if err := s.Put(r); (err == nil) != (r.Version > want[r.Key()]) {
				t.Fatalf("seed %d: version %d after %d: %v", seed, r.Version, want[r.Key()], err)
			}
			want[r.Key()] = max(want[r.Key()], r.Version)
			if i%20 == 0 {
				for _, r := range s.Since(cursor) {
					got[r.Key()] = r.Version
				}
				cursor = s.Cursor()
			}
		}
		if !maps.Equal(got, want) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, want)
		}
	}
}

func TestRecordsExpire(t *testing.T) {
	var s Set
	mustPut(t, &s, rootAt("a", 0, 30, 7, 0))
	s.Expire(time.Unix(1, 0))
	mustPut(t, &s, rootAt("b", 0, 10, 7, 0), rootAt("c", 0, 20, 7, 0))
	for _, step := range []struct{ now, left int }{{9, 3}, {10, 2}, {25, 1}, {30, 0}} {
		s.Expire(time.Unix(int64(step.now), 0))
		if got := len(s.Since(0)); got != step.left || len(s.authors) != step.left {
			t.Errorf("at %d: %d records of %d authors, want %d", step.now, got, len(s.authors), step.left)
		}
	}
}
