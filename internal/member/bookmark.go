package member

import (
	"maps"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Places say how far each seat of a durable subscription has been read.
type Places map[credentials.Credential]progress.Checkpoint

func (p Places) clone() Places {
	cloned := make(Places, len(p))
	for seat, place := range p {
		cloned[seat] = place.Clone()
	}
	return cloned
}

// earliest returns a place that is ahead of none of p.
func (p Places) earliest() progress.Checkpoint {
	return progress.Earliest(slices.Collect(maps.Values(p))...)
}

// A Bookmark is what is saved of a cursor.
//
// Each event belongs to one seat, and the keys of its epoch say which. Keys that are issued again under other grants may
// give an unread event to a seat that has passed it. So the places hold only for the grants under which they were reached.
// Under any others all seats go back to the earliest, which may repeat events and loses none.
type Bookmark struct {
	Places Places
	// Grants is the keys' digest of those grants. It is empty if the keys did not agree on one.
	Grants string
	// FirstRelease is set if that release saved the places. It noted no grants, so the seats that it had stand in for them.
	// FirstSeats keeps those until its backlog has been read.
	FirstRelease bool
	FirstSeats   []credentials.Credential
}

func (b *Bookmark) clone() Bookmark {
	cloned := *b
	cloned.Places = b.Places.clone()
	return cloned
}

func (b *Bookmark) goBack() {
	earliest := b.Places.earliest()
	for seat := range b.Places {
		b.Places[seat] = earliest.Clone()
	}
	b.Grants, b.FirstSeats = "", nil
}

// suits reports whether some keys share the events out as those did with which the places were reached.
func (b *Bookmark) suits(keys []*ReaderKeys) bool {
	for _, k := range keys {
		if len(k.GetSeats()) == 0 {
			continue
		}
		ofFirstRelease := b.FirstSeats != nil && slices.ContainsFunc(k.GetClauses(), isFEASE)
		if b.Grants == "" || b.Grants != string(k.GetGrantsDigest()) || (ofFirstRelease && !b.suitsFirstSeats(k)) {
			return false
		}
	}
	return true
}

func isFEASE(clause *wire.ClauseKey) bool { return len(clause.GetD()) > 0 }

// suitsFirstSeats is suits for keys of the first release's time. If the key server vouches for the grants, only another
// split can have changed the keys, and that puts finer or coarser seats in the place of some. Otherwise the keys must name
// just the seats that the cursor had, and no event may match two of those, since other grants could give it to either.
func (b *Bookmark) suitsFirstSeats(keys *ReaderKeys) bool {
	var named []credentials.Credential
	for _, key := range keys.GetSeats() {
		named = append(named, credentialOf(key))
	}
	gone := slices.DeleteFunc(slices.Clone(b.FirstSeats), func(seat credentials.Credential) bool {
		return slices.Contains(named, seat)
	})
	if !keys.GetGrantsKept() {
		return len(gone) == 0 && len(named) == len(b.FirstSeats) && disjoint(b.FirstSeats)
	}
	return !slices.ContainsFunc(gone, func(was credentials.Credential) bool {
		return slices.ContainsFunc(named, was.Overlaps)
	})
}

// disjoint reports whether no event can match two of some seats.
func disjoint(seats []credentials.Credential) bool {
	for i, a := range seats {
		for _, b := range seats[:i] {
			if a.Dimension != b.Dimension || a.Overlaps(b) {
				return false
			}
		}
	}
	return true
}

// commonGrants returns the digest of the grants under which some keys were issued, or nothing if they differ. Keys without
// seats stand for an epoch that the key server has left out, and have none.
func commonGrants(keys []*ReaderKeys) string {
	var digests []string
	for _, k := range keys {
		if len(k.GetSeats()) > 0 {
			digests = append(digests, string(k.GetGrantsDigest()))
		}
	}
	if digests = slices.Compact(digests); len(digests) == 1 {
		return digests[0]
	}
	return ""
}
