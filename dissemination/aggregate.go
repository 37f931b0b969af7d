package dissemination

import (
	"bytes"
	"maps"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// maxAggregate is the size past which a subtree's clauses are merged into the
// seat's token. Each token costs every ancestor a pairing per feed.
const maxAggregate = 128

// A scope is a part of a seat's credential: the events in any of its clauses,
// which are keyed by their encoding. The nil scope is the whole credential.
type scope map[string]*wire.InterestClause

func (s scope) contains(other scope) bool {
	if s == nil || other == nil {
		return s == nil
	}
	for key, clause := range other {
		if s[key] == nil && !s.hasUnconfined(clause) {
			return false
		}
	}
	return true
}

func (s scope) clauses() (clauses []*wire.InterestClause) {
	for _, key := range slices.Sorted(maps.Keys(s)) {
		clauses = append(clauses, s[key])
	}
	return clauses
}

// scopeOf returns what an interest needs of a seat that aggregates.
func (r *Router) scopeOf(t *track, interest *wire.Interest) scope {
	if r.Mode != Aggregate || t.hub.source {
		return nil
	}
	clauses, token := interest.GetClauses(), interest.GetToken()
	finer := len(token) > 0 && !bytes.Equal(token, t.hub.tokens[t.feed.Epoch])
	if len(clauses) == 0 {
		if !finer {
			return nil
		}
		clauses = []*wire.InterestClause{{}}
	}
	s := scope{}
	for _, clause := range clauses {
		// A term in the tree's dimension came from further down, and is finer still.
		placed := slices.ContainsFunc(clause.GetTerms(), func(term *wire.InterestTerm) bool {
			return term.GetDimension() == interest.GetDimension()
		})
		if finer && !placed {
			term := &wire.InterestTerm{Dimension: interest.GetDimension(), Tokens: [][]byte{token}}
			clause = &wire.InterestClause{Terms: append(slices.Clip(clause.GetTerms()), term), Reader: clause.GetReader()}
		}
		s[string(wire.Marshal(clause))] = clause
	}
	return s
}

// counts reports whether a cursor has a say in what the seat asks for. A child's
// clauses wait until their tokens prove valid: one bad token would make the
// parent send nothing to the whole subtree.
func (c *cursor) counts() bool {
	return c.wanted && c.read != finished && (c.reader.tap != nil || len(c.scope) == 0 || c.selection.usable())
}

// oversized reports whether a scope is too large to tell a parent.
func (s scope) oversized() bool {
	size := 0
	for encoded := range s {
		size += len(encoded)
	}
	return size > maxInterestBytes/2 || interestSize(s.clauses()) > maxAggregate
}

// demand returns what the seat's readers need of a feed, and whether that had
// to be merged. A root takes its whole credential, so that what a publisher has
// flushed is there for a clause that is still on its way up.
func (r *Router) demand(t *track) (s scope, merged bool) {
	if r.Mode != Aggregate || slices.ContainsFunc(t.supply, func(s *supply) bool { return s.up.publisher }) {
		return nil, false
	}
	s = scope{}
	for _, c := range t.cursors {
		if !c.counts() || t.closedAt(c.read) {
			continue
		}
		if c.scope == nil {
			return nil, false
		}
		maps.Copy(s, c.scope)
	}
	if merged = s.oversized(); merged || len(s) == 0 {
		return nil, merged
	}
	return s, false
}

// narrow asks for less once readers have gone. It waits for a sweep, since each
// change throws away what is in flight.
func (r *Router) narrow(t *track) {
	if r.Mode != Aggregate || len(t.supply) == 0 || t.closedAt(t.reached) {
		return
	}
	s, merged := r.demand(t)
	if t.merged = merged; t.scope.contains(s) && !s.contains(t.scope) {
		t.rescope(s)
		r.touch(t.hub)
	}
}

// spills reports whether an event came only because clauses were merged.
func (t *track) spills(e *feed.Event) bool {
	return t.merged && !slices.ContainsFunc(t.cursors, func(c *cursor) bool {
		return c.selection.usable() && c.selection.matches(e)
	})
}
