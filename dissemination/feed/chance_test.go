package feed_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// withChanceTags returns copies of an event, in each of which a tag that the subscriber does not look for has the
// value that one of its other tokens matches. By chance that happens once in 2³².
func withChanceTags(w *world, s *subscriber, e *feed.Event) (unlucky []*feed.Event) {
	sought := map[int][][]byte{}
	for _, clause := range s.keys.GetClauses() {
		for _, term := range clause.GetTerms() {
			for _, credential := range term.GetCredentials() {
				secret, err := feed.NewSecrets().Get(w.feed, credential.GetToken())
				check(w.t, err)
				value, dimension := make([]byte, tag.Size), int(term.GetDimension())
				tag.Fill(value, []*tag.Secret{secret}, e.Seq)
				sought[dimension] = append(sought[dimension], value)
			}
		}
	}
	for dimension, values := range sought {
		for _, value := range values {
			altered := *e
			altered.Tags = slices.Clone(e.Tags)
			for place := range slices.Chunk(w.feed.Tags(&altered, dimension), tag.Size) {
				if !slices.ContainsFunc(values, func(other []byte) bool { return bytes.Equal(other, place) }) {
					copy(place, value)
					unlucky = append(unlucky, &altered)
					break
				}
			}
		}
	}
	return unlucky
}

func TestATagThatMatchesByChanceNeitherLosesNorRepeatsAnEvent(t *testing.T) {
	w := newWorld(t)
	e := w.seal(icuEvent)
	for name, source := range map[string]string{
		"an earlier clause":          `pulse < 32 or ` + icuOnly,
		"another seat of the clause": `pulse >= 112 and pulse < 160`,
		"another term's credential":  icuOnly + ` and pulse >= 48 and pulse < 208`,
		"a clause of the same seat":  icuOnly + ` and (pulse < 32 or bed starts_with "north-wing")`,
	} {
		t.Run(name, func(t *testing.T) {
			s := w.subscriber(source)
			unlucky := withChanceTags(w, s, e)
			if len(unlucky) == 0 {
				t.Fatal("no tag could be replaced")
			}
			for _, altered := range unlucky {
				for _, lock := range []string{"cold", "warm"} {
					s.ForgetLocks()
					if lock == "warm" {
						_, err := s.receive(w.feed, e)
						check(t, err)
					}
					delivered := 0
					for _, seat := range s.seats {
						// Only a seat that does contain the event is sure to be sent it.
						_, err := s.Open(w.feed, altered, seat)
						if err != nil {
							continue
						}
						delivered++
						if !seat.Contains(w.space.Leaves(w.Values(vitals, icuEvent))[seat.Dimension]) {
							t.Errorf("with a %s lock it was left to the seat %s", lock, w.space.Label(seat))
						}
					}
					if delivered != 1 {
						t.Errorf("with a %s lock it was delivered %d times", lock, delivered)
					}
				}
			}
		})
	}
}
