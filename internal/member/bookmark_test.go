package member

import (
	"maps"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

var (
	lowSeat, highSeat = credentials.Credential{Path: "0"}, credentials.Credential{Path: "1"}
	otherTreeSeat     = credentials.Credential{Dimension: 1, Path: "0"}
)

// keysNaming returns keys as the first release's generations have them, with a clause for FEASE locks.
func keysNaming(generation uint32, grants string, seats ...credentials.Credential) []*ReaderKeys {
	keys := &wire.ReaderKeys{Epoch: &wire.Epoch{Generation: generation}, GrantsDigest: []byte(grants)}
	keys.Clauses = []*wire.ClauseKey{{D: []byte{1}}}
	for _, seat := range seats {
		keys.Seats = append(keys.Seats, &wire.SeatKey{Dimension: uint32(seat.Dimension), Path: []byte(seat.Path)})
	}
	return []*ReaderKeys{{ReaderKeys: keys}}
}

func readThroughAll(c *Cursor) map[credentials.Credential]uint64 {
	all := map[credentials.Credential]uint64{}
	for seat, place := range c.Snapshot().Places {
		all[seat] = readThrough(place)
	}
	return all
}

func TestACursorGoesBackOnlyUnderOtherGrants(t *testing.T) {
	for _, c := range []struct {
		saved, issued string
		want          uint64
	}{{"a", "a", 50}, {"a", "b", 20}, {"", "a", 20}, {"", "", 20}} {
		saved := Bookmark{Places: Places{lowSeat: placeAt(50), highSeat: placeAt(20)}, Grants: c.saved}
		cursor := NewCursor(saved, time.Time{}, time.Now(), 0)
		cursor.resume(keysNaming(0, c.issued, lowSeat, otherTreeSeat))
		cursor.setSeats([]credentials.Credential{lowSeat, otherTreeSeat}, c.issued)
		want := map[credentials.Credential]uint64{lowSeat: c.want, highSeat: 20, otherTreeSeat: 20}
		if got := readThroughAll(cursor); !maps.Equal(got, want) || cursor.Snapshot().Grants != c.issued {
			t.Errorf("saved under %q and resumed under %q, it stands at %v", c.saved, c.issued, got)
		}
	}
}

func TestACursorOfTheFirstReleaseIsJudgedByItsSeats(t *testing.T) {
	type seats = []credentials.Credential
	for name, c := range map[string]struct {
		saved, issued seats
		kept, suits   bool
	}{
		"the same seats and grants":    {seats{lowSeat, otherTreeSeat}, seats{otherTreeSeat, lowSeat}, true, true},
		"seats of another schema":      {seats{lowSeat, otherTreeSeat}, seats{lowSeat, highSeat}, true, true},
		"another split":                {seats{lowSeat, otherTreeSeat}, seats{{Path: "00"}, {Path: "01"}, otherTreeSeat}, true, false},
		"a seat less":                  {seats{lowSeat, highSeat}, seats{lowSeat}, false, false},
		"another seat":                 {seats{lowSeat, highSeat}, seats{lowSeat, otherTreeSeat}, false, false},
		"seats that overlap, in doubt": {seats{lowSeat, otherTreeSeat}, seats{lowSeat, otherTreeSeat}, false, false},
		"disjoint seats, in doubt":     {seats{lowSeat, highSeat}, seats{lowSeat, highSeat}, false, true},
	} {
		present, past := keysNaming(3, "a", seatNumber(5)), keysNaming(0, "a", c.issued...)
		past[0].GrantsKept = c.kept
		present[0].Clauses[0].D = nil
		saved := Bookmark{Places: Places{c.saved[0]: placeAt(50), c.saved[1]: placeAt(20)}, FirstRelease: true}
		// The first run stops before it has had the past keys, so the second must still be able to tell.
		for run := range 2 {
			cursor := NewCursor(saved, time.Time{}, time.Now(), 0)
			start := cursor.resume(present)
			cursor.setSeats(append(seats{seatNumber(5)}, c.saved...), "a")
			suits := start.suits(past)
			if at := readThrough(start.Places[c.saved[0]]); at != 50 || suits != c.suits {
				t.Errorf("%s: run %d starts at %d, and the past keys suit it: %t", name, run, at, suits)
			}
			saved = cursor.Snapshot()
		}
	}
}

func TestACursorForgetsASeatOnlyOnceItsEventsAreFinished(t *testing.T) {
	for _, comesBack := range []bool{false, true} {
		in, c := durableInbox(2)
		c.setSeats([]credentials.Credential{lowSeat}, "b")
		in.addTurn(c.tidying())
		tickets := takeAll(in)
		c.Finish(0, tickets[0])
		if at := c.Snapshot(); readThrough(at.Places[seatNumber(1)]) != 1 || at.Grants != "" {
			t.Fatalf("with an event unfinished, the cursor is %+v", at)
		}
		if comesBack {
			c.setSeats([]credentials.Credential{lowSeat, seatNumber(1)}, "b")
		}
		c.Finish(0, tickets[1])
		at := c.Snapshot()
		if _, kept := at.Places[seatNumber(1)]; kept != comesBack || (at.Grants == "b") == comesBack {
			t.Errorf("the seat comes back: %t, and the cursor is %+v", comesBack, at)
		}
	}
}
