package selection

import (
	"bytes"
	"maps"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// MaxScopeSize bounds the clauses, terms and tokens that a seat passes on to its parent. Past it the seat asks for its
// whole credential instead, since each token costs every ancestor a pairing for each feed.
const MaxScopeSize = 128

// A Scope is a part of a seat's credential: the events that match any of its clauses, which are keyed by their
// encoding. The nil Scope is the whole credential, and an empty one is nothing. Only aggregate routing uses any but
// nil.
type Scope map[string]*wire.InterestClause

// Contains reports whether s is sure to hold every event of another scope.
func (s Scope) Contains(other Scope) bool {
	if s == nil || other == nil {
		return s == nil
	}
	for key, clause := range other {
		if s[key] == nil && !s.hasForAnyMember(clause) {
			return false
		}
	}
	return true
}

// hasForAnyMember reports whether a clause names its member's attributes, and s has the same terms without them.
func (s Scope) hasForAnyMember(clause *wire.InterestClause) bool {
	return clause.GetReader() != nil && s[string(wire.Marshal(&wire.InterestClause{Terms: clause.GetTerms()}))] != nil
}

// Clauses returns the clauses in a fixed order.
func (s Scope) Clauses() (clauses []*wire.InterestClause) {
	for _, key := range slices.Sorted(maps.Keys(s)) {
		clauses = append(clauses, s[key])
	}
	return clauses
}

// Oversized reports whether the scope is too large to pass on to a parent.
func (s Scope) Oversized() bool {
	size := 0
	for encoded := range s {
		size += len(encoded)
	}
	return size > maxInterestBytes/2 || sizeOf(s.Clauses()) > MaxScopeSize
}

// Interest returns the interest in a scope of a seat, given an interest with that seat's token.
func (s Scope) Interest(seat *wire.Interest) *wire.Interest {
	return &wire.Interest{Token: seat.GetToken(), Dimension: seat.GetDimension(), Clauses: s.Clauses()}
}

// A Credential is a seat's credential as routing sees it: one token for each epoch. The credential that contains
// everything has the empty token.
type Credential struct {
	Dimension int
	Tokens    map[credentials.Epoch][]byte
	// Publisher is set for the publisher of a type, which has all of its own events and needs no token.
	Publisher bool
	// Aggregates is set if the seat asks its parent only for what its readers want.
	Aggregates bool
}

// Holds reports whether the seat can tell which events of an epoch are in its credential.
func (c *Credential) Holds(epoch credentials.Epoch) bool {
	if _, held := c.Tokens[epoch]; held {
		return true
	}
	// The empty token is the same in every epoch, so any one token shows whether the seat has it.
	for _, token := range c.Tokens {
		return len(token) == 0
	}
	return c.Publisher
}

// Interest returns the interest in all of the credential, for an epoch that the seat holds.
func (c *Credential) Interest(epoch credentials.Epoch) *wire.Interest {
	return &wire.Interest{Token: c.Tokens[epoch], Dimension: uint32(c.Dimension)}
}

// ScopeOf returns the part of the credential that a reader's interest takes.
func (c *Credential) ScopeOf(epoch credentials.Epoch, interest *wire.Interest) Scope {
	if !c.Aggregates {
		return nil
	}
	clauses, token := interest.GetClauses(), interest.GetToken()
	finer := len(token) > 0 && !bytes.Equal(token, c.Tokens[epoch])
	if len(clauses) == 0 {
		if !finer {
			return nil
		}
		clauses = []*wire.InterestClause{{}}
	}
	s := Scope{}
	for _, clause := range clauses {
		// The reader's own token becomes a term of each clause, unless the clause already has a term in the tree's
		// dimension. Such a term came from a seat further down, and so is finer still.
		hasTerm := slices.ContainsFunc(clause.GetTerms(), func(term *wire.InterestTerm) bool {
			return term.GetDimension() == interest.GetDimension()
		})
		if finer && !hasTerm {
			term := &wire.InterestTerm{Dimension: interest.GetDimension(), Tokens: [][]byte{token}}
			clause = &wire.InterestClause{Terms: append(slices.Clip(clause.GetTerms()), term), Reader: clause.GetReader()}
		}
		s[string(wire.Marshal(clause))] = clause
	}
	return s
}
