package dissemination

import (
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Keys enforce a publisher's requirement. In aggregate routing a parent also
// keeps an event back if nobody below meets it, as clauses then carry their
// members' attributes. That sets equal clauses apart, so a tap tells them only
// once its member has failed a requirement.

// maxAdmitted is how many wraps a selection remembers before it starts afresh.
const maxAdmitted = 64

// noteRequirements confines a tap's cursor if a batch has an event that its
// member may not read. The seat asks for less at the next sweep.
func (r *Router) noteRequirements(c *cursor, b *feed.Batch) {
	tap := c.reader.tap
	if r.Mode != Aggregate || tap.attributes == nil || c.confined || c.track.hub.source {
		return
	}
	for _, e := range b.Events {
		if e.Wrap == nil || e.Wrap == c.met || e.Wrap.Readers == nil {
			continue
		}
		attributes, known := tap.attributes(c.track.feed.Epoch)
		if !known {
			return
		}
		if !e.Wrap.Readers.Matches(attributes) {
			tap.excluded = true
			r.selectForTap(c)
			return
		}
		c.met = e.Wrap
	}
}

// confine returns a tap's interest with its member's attributes in each clause,
// if it is time for that.
func (c *cursor) confine(interest *wire.Interest) *wire.Interest {
	tap := c.reader.tap
	if !tap.excluded {
		return interest
	}
	var attributes credentials.Attributes
	if attributes, c.confined = tap.attributes(c.track.feed.Epoch); !c.confined {
		return interest
	}
	if interest = proto.CloneOf(interest); len(interest.GetClauses()) == 0 {
		interest.Clauses = []*wire.InterestClause{{}}
	}
	for _, clause := range interest.GetClauses() {
		clause.Reader = &wire.InterestReader{Attributes: attributes.Wire()}
	}
	return interest
}

// hasUnconfined reports whether a scope has a clause's terms for any reader.
func (s scope) hasUnconfined(clause *wire.InterestClause) bool {
	return clause.GetReader() != nil && s[string(wire.Marshal(&wire.InterestClause{Terms: clause.GetTerms()}))] != nil
}

// admits says of each clause whether it may select an event with a wrap. It
// returns nil if all may.
func (s *selection) admits(w *feed.Wrap) []bool {
	if w == nil || w.Readers == nil || len(s.clauses) == 0 {
		return nil
	}
	admitted := s.admitted[w.Hash]
	if admitted != nil {
		return admitted
	}
	for _, clause := range s.interest.GetClauses() {
		reader := clause.GetReader()
		admitted = append(admitted, reader == nil || w.Readers.Matches(credentials.AttributesFrom(reader.GetAttributes())))
	}
	if s.admitted == nil || len(s.admitted) == maxAdmitted {
		s.admitted = map[[32]byte][]bool{}
	}
	s.admitted[w.Hash] = admitted
	return admitted
}
