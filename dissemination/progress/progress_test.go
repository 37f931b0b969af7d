package progress

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// The model is a few feeds of a few events, each of which is in a set or not. Between two feeds lies one more place, for
// whatever feeds may be there.
const feeds, events = 3, 3

func points() (all []Point) {
	for f := range int64(feeds) {
		for seq := range uint64(events + 1) {
			all = append(all, Point{10 * f, seq})
		}
		all = append(all, Point{10 * f, End})
	}
	return all
}

func TestASetAgreesWithAListOfItsMembers(t *testing.T) {
	all := points()
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var set Set
		// in[i] says whether what lies between the points i and i+1 is in the set.
		in := make([]bool, len(all)-1)
		for range 20 {
			from, to, add := random.IntN(len(all)), random.IntN(len(all)), random.IntN(2) == 0
			if add {
				set.Add(Span{all[from], all[to]})
			} else {
				set.Remove(Span{all[from], all[to]})
			}
			for i := from; i < to; i++ {
				in[i] = add
			}
			var want Set
			last := Origin
			for i, member := range in {
				switch {
				case member && i > 0 && in[i-1]:
					want[len(want)-1].Through = all[i+1]
				case member:
					want = append(want, Span{all[i], all[i+1]})
				}
				if member {
					last = all[i+1]
				}
				if set.Overlaps(Span{all[i], all[i+1]}) != member || set.lastUpTo(all[i+1]) != last {
					t.Fatalf("seed %d: %v is wrong about what lies before %v", seed, set, all[i+1])
				}
			}
			if !slices.Equal(set, want) {
				t.Fatalf("seed %d: got %v, want %v", seed, set, want)
			}
		}
	}
}

func TestTheEarliestOfTwoCheckpointsOwesAllThatEitherDoes(t *testing.T) {
	all := points()
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var pair [2]Checkpoint
		for i := range 8 {
			span := Span{all[random.IntN(len(all))], all[random.IntN(len(all))]}
			pair[i%2].Apply(Move{Publisher: "p", Span: span, Open: random.IntN(2) == 0})
		}
		streamOf := func(c Checkpoint) Stream {
			if s, known := c.Streams["p"]; known {
				return s
			}
			return NewStream("")
		}
		a, b, got := streamOf(pair[0]), streamOf(pair[1]), streamOf(Earliest(pair[:]...))
		for i := range len(all) - 1 {
			span := Span{all[i], all[i+1]}
			unread := a.Unread.Overlaps(span) || b.Unread.Overlaps(span)
			open := !unread && (a.Open.Overlaps(span) || b.Open.Overlaps(span))
			if got.Unread.Overlaps(span) != unread || got.Open.Overlaps(span) != open {
				t.Fatalf("seed %d: %+v and %+v give %+v", seed, a, b, got)
			}
		}
	}
}
