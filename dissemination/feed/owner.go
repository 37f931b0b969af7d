package feed

import (
	"errors"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// An event may reach several seats of one subscription, but must be delivered only once. The
// seat that delivers it, or reports why it cannot, is called its owner.

// knownOwner returns the owner of an event, if that follows from an earlier event with the same lock.
func (r *Reader) knownOwner(f *Feed, e *Event) (seat int, known bool) {
	if r.owners == nil {
		return noProbe, false
	}
	return r.owners.Get(cipherKey{feed: f.ID, lock: e.Lock.Hash})
}

// learnOwner returns the owner of an event that has been opened, and remembers it if the lock decides it.
func (r *Reader) learnOwner(f *Feed, e *Event, values schema.Values) int {
	seat := r.ownerByValues(values)
	if r.owners != nil {
		r.owners.Add(cipherKey{feed: f.ID, lock: e.Lock.Hash}, seat)
	}
	return seat
}

// ownerByValues returns the seat that contains an event in the first clause that it matches, or noProbe. It does not
// go by the tags, because one that matched by chance could leave the event to a seat that is never sent it, or to two.
func (r *Reader) ownerByValues(values schema.Values) int {
	for _, d := range r.probed {
		r.leaves[d] = r.space.Leaf(d, values)
	}
	carried := func(i int) bool {
		p := r.probes[i]
		return p.Dimension < len(r.leaves) && p.Contains(r.leaves[p.Dimension])
	}
	for _, c := range r.clauses {
		if slices.ContainsFunc(c.terms, func(term []int) bool { return !slices.ContainsFunc(term, carried) }) {
			continue
		}
		if place := slices.IndexFunc(c.seats, carried); place >= 0 {
			return c.seats[place]
		}
	}
	return noProbe
}

// tagsNameAnotherSeat reports whether the first clause that an event's tags match belongs to other seats. The tags
// must decide for an event that cannot be delivered, as its values are unknown or are not to be believed.
func (r *Reader) tagsNameAnotherSeat(s *feedState, e *Event, seat int) bool {
	for i := range r.clauses {
		c := &r.clauses[i]
		if _, err := r.choose(s, e, c, seat, noProbe); !errors.Is(err, ErrNotMine) {
			return err == nil && !slices.Contains(c.seats, seat)
		}
	}
	return false
}
