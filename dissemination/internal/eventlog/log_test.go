package eventlog

import (
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/selection"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

var now = time.Date(2030, 1, 1, 0, 1, 0, 0, time.UTC)

// liveLog returns an empty log, and batches of one event each for it. All of the events share one wrap.
func liveLog(t *testing.T, count, size int) (*Log, []*feed.Batch) {
	network := fixture.New(t, "[types.events.attributes]\nx = { type = \"integer\", min = 0, max = 1 }")
	writer := network.Member("publisher").Writer(network.Epoch(now), "events")
	sealReaders := func([]byte) ([]byte, error) { return make([]byte, 100), nil }
	wrapping, err := writer.Wrap(feed.Setting{Readers: "a = 1", EncryptForReaders: sealReaders})
	if err != nil {
		t.Fatal(err)
	}
	batches := make([]*feed.Batch, count)
	for i := range batches {
		prepared := writer.Prepare(network.Values("events", `{"x":0}`))
		wrapping.Apply(prepared)
		batches[i] = writer.Sign(uint64(i), []*feed.Event{writer.Seal(prepared, nil, make([]byte, size), now)}, false)
	}
	known := catalog.New("").Learn(writer.Feed(), now)
	l := New(known, NewMemory(), func() {})
	l.GoLive(0)
	return l, batches
}

func addAll(l *Log, scope selection.Scope, batches ...*feed.Batch) {
	for _, b := range batches {
		l.Add(scope, b.After, b, now)
	}
}

// readersAt stands for a slow reader, and a reader that the publisher waits for, at two positions.
type readersAt struct{ slow, pacing Position }

func (r readersAt) Awaits(e *Entry) bool { return r.slow < e.End() }
func (r readersAt) Pins(e *Entry) bool   { return r.pacing < e.End() }

func TestALogReachesOnlyToItsFirstHole(t *testing.T) {
	l, b := liveLog(t, 6, 1)
	addAll(l, nil, b[0], b[3], b[5])
	want := []Range{{After: 1, Through: 3}, {After: 4, Through: 5}}
	if holes := l.Holes(Range{Through: 6}, nil, 8); l.Reached != 1 || !slices.Equal(holes, want) {
		t.Fatalf("reached %d, with holes %v", l.Reached, holes)
	}
	addAll(l, nil, b[2], b[1])
	if l.Reached != 4 {
		t.Errorf("reached %d once the first hole was filled, want 4", l.Reached)
	}
}

func TestAnEntryOfANarrowScopeLeavesAHoleInAWiderOne(t *testing.T) {
	l, b := liveLog(t, 1, 1)
	narrow := selection.Scope{"clause": {}}
	addAll(l, narrow, b[0])
	if l.Covering(0, narrow) == nil || l.Covering(0, nil) != nil || l.Reached != 0 {
		t.Errorf("the log vouches for the wrong scope, and has reached %d", l.Reached)
	}
}

func TestTheSoftLimitSparesSlowReadersAndTheHardLimitDoesNot(t *testing.T) {
	for hardLimit, firstLeft := range map[int]Position{HardLimit: 2, 0: 5} {
		l, b := liveLog(t, 8, 50<<10)
		addAll(l, nil, b...)
		l.memory.SoftLimit, l.memory.HardLimit = 0, hardLimit
		l.memory.Trim(func(yield func(*Log, Readers) bool) { yield(l, readersAt{slow: 2, pacing: 5}) })
		if got := l.HoleEnd(0, nil); got != firstLeft {
			t.Errorf("with a hard limit of %d the log starts after %d, want %d", hardLimit, got, firstLeft)
		}
	}
}

func TestNothingOutlastsTheEntries(t *testing.T) {
	l, b := liveLog(t, 3, 1)
	addAll(l, nil, b...)
	if len(l.memory.wraps) != 1 {
		t.Fatalf("%d wraps are counted, want 1", len(l.memory.wraps))
	}
	empty := l.EvictOld(now.Add(MaxAge+time.Second), readersAt{slow: 3})
	if !empty || l.memory.Used() != 0 || len(l.memory.wraps) > 0 {
		t.Errorf("%d bytes and %d wraps are left", l.memory.Used(), len(l.memory.wraps))
	}
}
