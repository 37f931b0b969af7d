package selection

import (
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// MaxInterestSize bounds the clauses, terms and tokens of an interest that another peer sends.
	MaxInterestSize = 256
	// maxInterestBytes bounds the Want or Pull that carries it.
	maxInterestBytes = 64 << 10
	// maxPairingsPerPeer bounds the pairings that wait to be done for one peer. A limit for each link would not do,
	// since a peer can make new links.
	maxPairingsPerPeer = 16384
)

// A Deriver makes selections. Each secret costs a pairing, which is too slow for the router's loop, so the Deriver asks
// for those that it lacks and completes the selection when they come.
type Deriver struct {
	ask   func(id uint64, f *feed.Feed, tokens []string)
	drops *drops.Counter

	lastID  uint64
	waiting map[uint64]derivation
	// pairings counts the tokens that are being derived, by the peer that asked.
	pairings map[peer.ID]int
}

type derivation struct {
	selection *Selection
	asker     peer.ID
	done      func(*Selection)
}

// NewDeriver returns a Deriver that calls ask for secrets. Each call must be answered, later, with Derived.
func NewDeriver(ask func(id uint64, f *feed.Feed, tokens []string), drops *drops.Counter) *Deriver {
	return &Deriver{ask: ask, drops: drops, waiting: map[uint64]derivation{}, pairings: map[peer.ID]int{}}
}

// Affordable reports whether a peer's message, and the interest in it, are within the limits.
func (d *Deriver) Affordable(from peer.ID, message proto.Message, interest *wire.Interest) bool {
	return sizeOf(interest.GetClauses()) <= MaxInterestSize &&
		proto.Size(message) <= maxInterestBytes &&
		d.pairings[from] < maxPairingsPerPeer
}

// A Request describes the selection to make.
type Request struct {
	Feed     *feed.Feed
	Interest *wire.Interest
	// Asker is the peer that sent the interest, and is charged for its pairings. It is empty for this peer's own.
	Asker peer.ID
	// Reuse lists selections of the same feed whose secrets may be copied. Any of them may be nil.
	Reuse []*Selection
	// Done is called when the selection becomes usable, but not if it is usable from the start.
	Done func(*Selection)
}

// Select returns a new selection.
func (d *Deriver) Select(r Request) *Selection {
	s := &Selection{Feed: r.Feed, Interest: r.Interest, secrets: map[string]*tag.Secret{}}
	for _, other := range r.Reuse {
		for token := range tokensOf(r.Interest) {
			if other != nil && other.secrets[string(token)] != nil {
				s.secrets[string(token)] = other.secrets[string(token)]
			}
		}
	}
	s.missing = s.Lacks(r.Interest)
	if len(s.missing) == 0 {
		s.compile()
		return s
	}
	d.lastID++
	d.waiting[d.lastID] = derivation{selection: s, asker: r.Asker, done: r.Done}
	d.pairings[r.Asker] += len(s.missing)
	d.ask(d.lastID, r.Feed, s.missing)
	return s
}

// Derived takes one secret for each token that was asked for, or none if any of them was invalid.
func (d *Deriver) Derived(id uint64, secrets []*tag.Secret) {
	job := d.waiting[id]
	delete(d.waiting, id)
	s := job.selection
	d.pairings[job.asker] -= len(s.missing)
	if d.pairings[job.asker] == 0 {
		delete(d.pairings, job.asker)
	}
	if len(secrets) == len(s.missing) {
		for i, token := range s.missing {
			s.secrets[token] = secrets[i]
		}
		s.compile()
	} else {
		s.invalid = true
		d.drops.Add(drops.Malformed)
	}
	s.missing = nil
	job.done(s)
}

func sizeOf(clauses []*wire.InterestClause) int {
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
