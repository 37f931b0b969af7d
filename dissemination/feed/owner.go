package feed

import (
	"errors"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// Testing a lock for up to fewSeats seats costs less than caching the result.
const fewSeats = 16

// An event may reach several seats of one subscription, but must be delivered only once. The
// seat that delivers it, or reports why it cannot, is called its owner. owners finds that seat.
type owners struct {
	space   *credentials.Space
	matcher *matcher
	// grantSeats are those in the grant tree, which come before all others. clauses are the rest.
	grantSeats []int
	clauses    []*clause
	// byLock has the first of the grantSeats whose hint is in a lock, or noProbe.
	byLock *simplelru.LRU[cipherKey, int]
	// probed lists the dimensions in which the clauses have a probe, and leaves is a buffer for an event's credentials there.
	probed []int
	leaves []credentials.Credential
}

func newOwners(space *credentials.Space, m *matcher) *owners {
	o := &owners{
		space: space, matcher: m, byLock: must(simplelru.NewLRU[cipherKey, int](maxReaderLocks, nil)),
		leaves: make([]credentials.Credential, space.Dimensions()),
	}
	for i, c := range m.clauses {
		if len(c.seats) > 0 && m.probes[c.seats[0]].Dimension == credentials.GrantTree {
			o.grantSeats = append(o.grantSeats, c.seats...)
		} else {
			o.clauses = append(o.clauses, &m.clauses[i])
		}
	}
	for d := range space.Dimensions() {
		if slices.ContainsFunc(m.probes, func(p probe) bool { return p.Dimension == d }) {
			o.probed = append(o.probed, d)
		}
	}
	return o
}

// inGrantTree returns the owner of an event if that is in the grant tree, and otherwise noProbe. A hint is too long to
// match by chance, so the lock decides this.
func (o *owners) inGrantTree(f *probedFeed, e *Event) (seat int, err error) {
	if len(o.grantSeats) == 0 {
		return noProbe, nil
	}
	key, cached := cipherKey{feed: f.ID, lock: e.Lock.Hash}, len(o.grantSeats) > fewSeats
	if cached {
		if seat, known := o.byLock.Get(key); known {
			return seat, nil
		}
	}
	switch place, err := o.matcher.firstCarried(f, e, o.grantSeats, noProbe); {
	case err == nil:
		seat = o.grantSeats[place]
	case errors.Is(err, ErrNotMine):
		seat = noProbe
	default:
		return noProbe, err
	}
	if cached {
		o.byLock.Add(key, seat)
	}
	return seat, nil
}

// ownsByValues reports whether a seat contains an event in the first clause that the event matches. It does not go by
// the tags, because one that matched by chance could leave the event to a seat that is never sent it, or to two.
func (o *owners) ownsByValues(seat int, values schema.Values) bool {
	for _, d := range o.probed {
		o.leaves[d] = o.space.Leaf(d, values)
	}
	carried := func(i int) bool {
		p := &o.matcher.probes[i]
		return p.Dimension < len(o.leaves) && p.Contains(o.leaves[p.Dimension])
	}
	if !carried(seat) {
		return false
	}
	for _, c := range o.clauses {
		// The seat stands for its own term, which may be long.
		unmet := func(term []int) bool { return !slices.Contains(term, seat) && !slices.ContainsFunc(term, carried) }
		if !slices.ContainsFunc(c.terms, unmet) {
			return slices.Contains(c.seats, seat)
		}
	}
	return false
}

// tagsNameAnotherSeat reports whether the first clause that an event's tags match belongs to other seats. The tags
// must decide for an event that cannot be delivered, as its values are unknown or are not to be believed.
func (o *owners) tagsNameAnotherSeat(f *probedFeed, e *Event, seat int) bool {
	for _, c := range o.clauses {
		if _, err := o.matcher.choose(f, e, c, seat, noProbe); !errors.Is(err, ErrNotMine) {
			return err == nil && !slices.Contains(c.seats, seat)
		}
	}
	return false
}
