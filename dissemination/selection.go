package dissemination

import (
	"iter"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// maxInterestSize bounds the clauses, terms and tokens of a child's interest.
	maxInterestSize = 256
	// maxInterestBytes bounds the Want or Pull that carries it.
	maxInterestBytes = 64 << 10
	// maxOwed bounds the pairings that wait to be done for one peer, which could
	// else ask for more on each new link.
	maxOwed = 16384
)

// A selection tests one feed's tags against one interest.
type selection struct {
	track    *track
	interest *wire.Interest
	secrets  map[string]*tag.Secret
	// missing lists the tokens whose secrets are being derived.
	missing []string
	none    bool
	// asker is the peer that waits for them, if one does, and then what follows.
	asker peer.ID
	then  func()

	token   term
	clauses [][]term
	// admitted remembers, for a few wraps, which clauses meet their requirements.
	admitted map[[32]byte][]bool
}

// A term matches an event that carries any of its secrets' tags.
type term struct {
	dimension int
	secrets   []*tag.Secret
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

func interestSize(clauses []*wire.InterestClause) int {
	size := len(clauses)
	for _, clause := range clauses {
		// Attributes cost no pairing, and so count for less than tokens.
		size += len(clause.GetReader().GetAttributes()) / 4
		for _, term := range clause.GetTerms() {
			size += 1 + len(term.GetTokens())
		}
	}
	return size
}

// isBare reports whether an interest leaves the choice to the seat that is asked.
func isBare(interest *wire.Interest) bool {
	return len(interest.GetToken()) == 0 && len(interest.GetClauses()) == 0
}

// affordable reports whether a peer's message and its interest are within the limits.
func (r *Router) affordable(from peer.ID, message proto.Message, interest *wire.Interest) bool {
	return interestSize(interest.GetClauses()) <= maxInterestSize && proto.Size(message) <= maxInterestBytes && r.owed[from] < maxOwed
}

// charge counts a selection's pairings against the peer that asked for it.
func (r *Router) charge(s *selection, asker peer.ID) {
	if n := len(s.missing); n > 0 {
		s.asker = asker
		r.owed[asker] += n
	}
}

// lacks returns the tokens of an interest for which s, which may be nil, has no
// secret.
func (s *selection) lacks(interest *wire.Interest) (tokens []string) {
	for token := range tokensOf(interest) {
		if (s == nil || s.secrets[string(token)] == nil) && !slices.Contains(tokens, string(token)) {
			tokens = append(tokens, string(token))
		}
	}
	return tokens
}

// newSelection takes what secrets it can from an earlier selection of the same
// feed, and asks for the rest.
func (r *Router) newSelection(t *track, interest *wire.Interest, earlier *selection) *selection {
	s := &selection{track: t, interest: interest, secrets: map[string]*tag.Secret{}}
	for _, donor := range []*selection{earlier, t.own} {
		for token := range tokensOf(interest) {
			if donor != nil && donor.secrets[string(token)] != nil {
				s.secrets[string(token)] = donor.secrets[string(token)]
			}
		}
	}
	if s.missing = s.lacks(interest); len(s.missing) == 0 {
		s.compile()
		return s
	}
	id := r.newID()
	r.deriving[id] = s
	r.emit(Derive{ID: id, Feed: t.feed.Feed, Tokens: s.missing})
	return s
}

// Derived answers a Derive with one secret per token, or with none if a token
// or the feed's own point was not valid. The selection then matches nothing.
func (r *Router) Derived(id uint64, secrets []*tag.Secret) {
	s := r.deriving[id]
	delete(r.deriving, id)
	if r.owed[s.asker] -= len(s.missing); r.owed[s.asker] <= 0 {
		delete(r.owed, s.asker)
	}
	if s.none = len(secrets) != len(s.missing); s.none {
		r.Drops.Add(drops.Malformed)
		for _, c := range s.track.cursors {
			if c.selection == s {
				c.scope = scope{}
			}
		}
	} else {
		for i, token := range s.missing {
			s.secrets[token] = secrets[i]
		}
		s.compile()
	}
	s.missing = nil
	if then := s.then; then != nil {
		s.then = nil
		then()
	} else {
		r.touch(s.track.hub)
	}
}

func (s *selection) compile() {
	build := func(dimension uint32, tokens ...[]byte) term {
		t := term{dimension: int(dimension)}
		for _, token := range tokens {
			t.secrets = append(t.secrets, s.secrets[string(token)])
		}
		return t
	}
	if token := s.interest.GetToken(); len(token) > 0 {
		s.token = build(s.interest.GetDimension(), token)
	}
	for _, clause := range s.interest.GetClauses() {
		var terms []term
		for _, t := range clause.GetTerms() {
			terms = append(terms, build(t.GetDimension(), t.GetTokens()...))
		}
		s.clauses = append(s.clauses, terms)
	}
}

func (s *selection) usable() bool { return s != nil && len(s.missing) == 0 }

func (s *selection) matches(e *feed.Event) bool {
	if s.none || (s.token.secrets != nil && !s.carries(e, s.token)) {
		return false
	}
	admitted := s.admits(e.Wrap)
	for i, terms := range s.clauses {
		if (admitted == nil || admitted[i]) && !slices.ContainsFunc(terms, func(t term) bool { return !s.carries(e, t) }) {
			return true
		}
	}
	return len(s.clauses) == 0
}

func (s *selection) carries(e *feed.Event, t term) bool {
	tags := s.track.feed.Tags(e, t.dimension)
	return slices.ContainsFunc(t.secrets, func(secret *tag.Secret) bool { return secret.Matches(e.Seq, tags) })
}
