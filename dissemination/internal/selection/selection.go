// Package selection decides which events an interest asks for, by testing their tags or locks. It has the curve work that this
// takes done elsewhere; see Deriver.
package selection

import (
	"iter"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// maxCachedWraps is how many wraps a selection remembers before it empties its cache.
const maxCachedWraps = 64

// A Selection tests the events of one feed against one interest. For that it needs a secret for each of the interest's
// tokens, so it may not be usable at first.
type Selection struct {
	Feed     *feed.Feed
	Interest *wire.Interest

	secrets map[string]*tag.Secret
	// missing lists the tokens whose secrets are being derived.
	missing []string
	invalid bool

	// An event matches if it satisfies token, and every term of at least one clause.
	token   term
	clauses [][]term
	// admitted caches, by the hash of a wrap, which clauses meet that wrap's requirement.
	admitted map[[32]byte][]bool
}

// A term is satisfied by an event that matches any of its secrets.
type term struct {
	dimension int
	secrets   []*tag.Secret
}

// Usable reports whether s can test events. It may be called on nil.
func (s *Selection) Usable() bool { return s != nil && len(s.missing) == 0 }

// Invalid reports whether a token proved invalid. The selection is then usable, and matches nothing.
func (s *Selection) Invalid() bool { return s.invalid }

// Lacks returns the tokens of an interest for which s has no secret. It may be called on nil.
func (s *Selection) Lacks(interest *wire.Interest) (tokens []string) {
	for token := range tokensOf(interest) {
		if (s == nil || s.secrets[string(token)] == nil) && !slices.Contains(tokens, string(token)) {
			tokens = append(tokens, string(token))
		}
	}
	return tokens
}

// Matches reports whether the interest asks for an event. The selection must be usable.
func (s *Selection) Matches(e *feed.Event) bool {
	if s.invalid || (s.token.secrets != nil && !s.satisfies(e, s.token)) {
		return false
	}
	admitted := s.admits(e.Wrap)
	unsatisfied := func(t term) bool { return !s.satisfies(e, t) }
	for i, terms := range s.clauses {
		if (admitted == nil || admitted[i]) && !slices.ContainsFunc(terms, unsatisfied) {
			return true
		}
	}
	return len(s.clauses) == 0
}

func (s *Selection) satisfies(e *feed.Event, t term) bool {
	return slices.ContainsFunc(t.secrets, func(secret *tag.Secret) bool { return s.Feed.Matches(e, t.dimension, secret) })
}

// admits says for each clause whether its member meets the publisher's requirement in a wrap. A clause that does not
// name its member's attributes passes. The result is nil if there is nothing to check.
func (s *Selection) admits(w *feed.Wrap) []bool {
	if w == nil || w.Readers == nil || len(s.clauses) == 0 {
		return nil
	}
	admitted := s.admitted[w.Hash]
	if admitted != nil {
		return admitted
	}
	for _, clause := range s.Interest.GetClauses() {
		reader := clause.GetReader()
		meets := reader == nil || w.Readers.Matches(credentials.AttributesFrom(reader.GetAttributes()))
		admitted = append(admitted, meets)
	}
	if s.admitted == nil || len(s.admitted) == maxCachedWraps {
		s.admitted = map[[32]byte][]bool{}
	}
	s.admitted[w.Hash] = admitted
	return admitted
}

// compile turns the interest into terms, once all secrets are there.
func (s *Selection) compile() {
	build := func(dimension uint32, tokens ...[]byte) term {
		t := term{dimension: int(dimension)}
		for _, token := range tokens {
			t.secrets = append(t.secrets, s.secrets[string(token)])
		}
		return t
	}
	if token := s.Interest.GetToken(); len(token) > 0 {
		s.token = build(s.Interest.GetDimension(), token)
	}
	for _, clause := range s.Interest.GetClauses() {
		var terms []term
		for _, t := range clause.GetTerms() {
			terms = append(terms, build(t.GetDimension(), t.GetTokens()...))
		}
		s.clauses = append(s.clauses, terms)
	}
}

func tokensOf(interest *wire.Interest) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if token := interest.GetToken(); len(token) > 0 && !yield(token) {
			return
		}
		for _, clause := range interest.GetClauses() {
			for _, term := range clause.GetTerms() {
				for _, token := range term.GetTokens() {
					if !yield(token) {
						return
					}
				}
			}
		}
	}
}

// Unspecified reports whether an interest names neither a token nor a clause. It then asks for all that is in the
// credential of the seat that gets it.
func Unspecified(interest *wire.Interest) bool {
	return len(interest.GetToken()) == 0 && len(interest.GetClauses()) == 0
}
