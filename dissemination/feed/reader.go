package feed

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// These bound a Reader's caches. What is evicted is computed again when it is needed.
const (
	maxReaderFeeds = 1024
	maxReaderLocks = 4096
)

// ErrNotMine is no fault of the event: the subscription does not match it, or
// takes it by another seat.
var ErrNotMine = errors.New("the event is not for this seat")

// A Reader opens events for one subscription in one epoch, from one goroutine.
type Reader struct {
	// Unwrap returns a wrap's secrets, joined: that of the readers part, if there is one, and
	// then that of the audience. It is not called for a warm event. If it is nil, wrapped
	// events are withheld.
	//
	// Open returns an error of Unwrap only at the seat that the event's tags point to. So if
	// Unwrap fails because it wants the event tried later, it must itself arrange for Open to
	// be called again.
	Unwrap func(*Feed, *Wrap) ([]byte, error)

	space   *credentials.Space
	epoch   credentials.Epoch
	secrets *Secrets

	// probes has one entry for each credential in the keys. indexes and clauses hold indexes
	// into it.
	probes  []probe
	indexes map[credentials.Credential]int
	clauses []clause
	// severalSeats is set if the subscription has more than one seat, so that an event may reach it twice.
	severalSeats bool
	// probed lists the dimensions that have a probe.
	probed []int

	feeds   *simplelru.LRU[ID, *feedState]
	ciphers *simplelru.LRU[cipherKey, eventKey]
	// owners has the seat that owns the events under each lock. It is nil if there is only one seat, or if a probe
	// is in a dimension that locks leave out, since events that share a lock may differ there.
	owners *simplelru.LRU[cipherKey, int]
	// ahead has the locks that Expect is opening, by their hashes.
	ahead map[digest]opening
	cold  bool

	// These are buffers that are reused from one event to the next.
	nonce  nonce
	chosen []int
	leaves []credentials.Credential
}

// A probe tests by an event's tags whether it carries a credential. The credential that
// contains every value has no token, since every event carries it.
type probe struct {
	credentials.Credential
	token []byte
}

// noProbe is the index of no probe.
const noProbe = -1

type clause struct {
	key   *lock.Key
	terms [][]int
	seats []int
}

// A feedState is what a Reader has worked out about one feed.
type feedState struct {
	*Feed
	advertised *filter.Expr
	// secrets has the tag secret of each probe, from when it is first needed.
	secrets []*tag.Secret
}

type cipherKey struct {
	feed ID
	lock digest
	// wrap is zero if there is none.
	wrap digest
}

// Opened is the content of an event.
type Opened struct {
	Values schema.Values
	// Attributes is empty if the payload is the JSON object with the values.
	Attributes, Payload []byte
}

// NewReader checks and prepares a subscription's keys.
func NewReader(space *credentials.Space, keys *wire.ReaderKeys, secrets *Secrets) (*Reader, error) {
	r := &Reader{
		space:        space,
		epoch:        credentials.EpochFrom(keys.GetEpoch()),
		secrets:      secrets,
		severalSeats: len(keys.GetSeats()) > 1,
		ahead:        make(map[digest]opening),
		indexes:      make(map[credentials.Credential]int),
		feeds:        must(simplelru.NewLRU[ID, *feedState](maxReaderFeeds, nil)),
		ciphers:      must(simplelru.NewLRU[cipherKey, eventKey](maxReaderLocks, nil)),
		leaves:       make([]credentials.Credential, space.Dimensions()),
	}
	for i, key := range keys.GetClauses() {
		if err := r.addClause(key, keys.GetSeats()); err != nil {
			return nil, fmt.Errorf("reading key for %s, clause %d: %w", space.Type.Name, i+1, err)
		}
	}
	for d := range space.Dimensions() {
		if slices.ContainsFunc(r.probes, func(p probe) bool { return p.Dimension == d }) {
			r.probed = append(r.probed, d)
		}
	}
	if r.severalSeats && !slices.ContainsFunc(r.probed, func(d int) bool { return !space.Access(d) }) {
		r.owners = must(simplelru.NewLRU[cipherKey, int](maxReaderLocks, nil))
	}
	return r, nil
}

func (r *Reader) addClause(encoded *wire.ClauseKey, seats []*wire.SeatKey) error {
	key, err := lock.NewKey(r.space, encoded)
	if err != nil {
		return err
	}
	c := clause{key: key}
	for _, term := range encoded.GetTerms() {
		var probes []int
		for _, k := range term.GetCredentials() {
			probes = append(probes, r.addProbe(term.GetDimension(), k.GetPath(), k.GetToken()))
		}
		c.terms = append(c.terms, probes)
	}
	for _, i := range encoded.GetSeats() {
		if uint64(i) >= uint64(len(seats)) {
			return fmt.Errorf("it names seat %d of %d", i, len(seats))
		}
		c.seats = append(c.seats, r.addProbe(seats[i].GetDimension(), seats[i].GetPath(), seats[i].GetToken()))
	}
	r.clauses = append(r.clauses, c)
	return nil
}

func (r *Reader) addProbe(dimension uint32, path, token []byte) int {
	c := credentials.Credential{Dimension: int(dimension), Path: string(path)}
	if _, ok := r.indexes[c]; !ok {
		r.indexes[c] = len(r.probes)
		r.probes = append(r.probes, probe{c, token})
	}
	return r.indexes[c]
}

// Open decrypts a verified event that came by the seat for the credential via,
// and checks it against its publisher's advertisement. The caller applies the
// exact filter.
//
// An event may reach several seats of a subscription. It opens at only one:
// the seat that contains it, in the first clause that its values match. Elsewhere
// Open returns ErrNotMine. Other errors are those of Unwrap, or wrap
// [drops.Unopenable], [drops.Malformed] or [drops.OutsideAdvertisement]. They too
// come at only one seat.
func (r *Reader) Open(f *Feed, e *Event, via credentials.Credential) (*Opened, error) {
	return r.OpenLarge(f, e, nil, via)
}

// OpenLarge is Open for an event that may be large. If it is, body is its
// complete Body.
func (r *Reader) OpenLarge(f *Feed, e *Event, body *coding.Body, via credentials.Credential) (*Opened, error) {
	r.cold = false
	if !r.fits(f) {
		return nil, fmt.Errorf("%w: feed %s is of another type or epoch than the key", drops.Unopenable, f.ID)
	}
	s := r.feedState(f)
	seat, known := r.indexes[via]
	if !known {
		return nil, ErrNotMine
	}
	if !r.severalSeats {
		return r.open(s, e, body, seat)
	}
	owner, known := r.knownOwner(f, e)
	switch {
	case known && owner == seat:
		return r.open(s, e, body, seat)
	case known:
		return nil, ErrNotMine
	}
	opened, err := r.open(s, e, body, seat)
	switch {
	case errors.Is(err, ErrNotMine):
		return nil, err
	case err != nil && r.tagsNameAnotherSeat(s, e, seat):
		return nil, ErrNotMine
	case err == nil && r.learnOwner(f, e, opened.Values) != seat:
		return nil, ErrNotMine
	}
	return opened, err
}

// open decrypts and checks an event, whichever seat owns it.
func (r *Reader) open(s *feedState, e *Event, body *coding.Body, seat int) (*Opened, error) {
	plaintext, err := r.decryptByTags(s, e, body, seat)
	if err != nil {
		return nil, err
	}
	opened, err := r.parse(plaintext)
	if err != nil {
		return nil, fmt.Errorf("%w: event %d of feed %s: %w", drops.Malformed, e.Seq, s.ID, err)
	}
	if !s.advertised.Matches(opened.Values) {
		return nil, fmt.Errorf("%w: event %d of feed %s", drops.OutsideAdvertisement, e.Seq, s.ID)
	}
	return opened, nil
}

func (r *Reader) fits(f *Feed) bool { return f.Epoch == r.epoch && f.Type == r.space.Type.Name }

func (r *Reader) feedState(f *Feed) *feedState {
	if s, ok := r.feeds.Get(f.ID); ok {
		return s
	}
	s := &feedState{Feed: f, advertised: &filter.Expr{Op: filter.Or}, secrets: make([]*tag.Secret, len(r.probes))}
	for _, grant := range f.Grants {
		// A grant that this schema cannot parse permits nothing.
		if expr, err := filter.Parse(r.space.Type, grant); err == nil {
			s.advertised.Terms = append(s.advertised.Terms, expr)
		}
	}
	r.feeds.Add(f.ID, s)
	return s
}

// decryptByTags decrypts an event with the key that its tags point to. A tag that matched by
// chance points to a wrong key, so after a failure it tries again without each of those tags
// in turn.
func (r *Reader) decryptByTags(s *feedState, e *Event, body *coding.Body, seat int) ([]byte, error) {
	first, chosen, err := r.match(s, e, seat, noProbe)
	if err != nil {
		return nil, err
	}
	plaintext, failure := r.decrypt(s.Feed, e, body, first.key, chosen)
	if !errors.Is(failure, drops.Unopenable) {
		return plaintext, failure
	}
	for i, place := range slices.Clone(chosen) {
		other, chosen, err := r.match(s, e, seat, first.terms[i][place])
		if err != nil {
			continue
		}
		plaintext, err := r.decrypt(s.Feed, e, body, other.key, chosen)
		if !errors.Is(err, drops.Unopenable) {
			return plaintext, err
		}
	}
	return nil, failure
}

// match returns the first of a seat's clauses that an event's tags match, and the credential
// that matched in each of its terms. That list is valid until the next call. The probe with
// the index excluded counts as not matching.
func (r *Reader) match(s *feedState, e *Event, seat, excluded int) (*clause, []int, error) {
	// A flooding parent also sends a seat what belongs to the seats beside it.
	if _, err := r.firstCarried(s, e, []int{seat}, excluded); err != nil {
		return nil, nil, err
	}
	for i := range r.clauses {
		c := &r.clauses[i]
		if !slices.Contains(c.seats, seat) {
			continue
		}
		if chosen, err := r.choose(s, e, c, seat, excluded); !errors.Is(err, ErrNotMine) {
			return c, chosen, err
		}
	}
	return nil, nil, ErrNotMine
}

// choose returns, for each term of a clause, the place of a credential that the event's tags match, or ErrNotMine if
// some term has none. The caller has already matched the seat's own tag, so that is not tested again.
func (r *Reader) choose(s *feedState, e *Event, c *clause, seat, excluded int) (chosen []int, err error) {
	r.chosen = slices.Grow(r.chosen[:0], len(c.terms))
	chosen = r.chosen[:len(c.terms)]
	for i, term := range c.terms {
		chosen[i] = slices.Index(term, seat)
		if chosen[i] >= 0 {
			continue
		}
		chosen[i], err = r.firstCarried(s, e, term, excluded)
		if err != nil {
			return nil, err
		}
	}
	return chosen, nil
}

// firstCarried returns the place in probes of the first one that matches, other than the
// excluded one, or ErrNotMine.
func (r *Reader) firstCarried(s *feedState, e *Event, probes []int, excluded int) (int, error) {
	for place, i := range probes {
		if i == excluded {
			continue
		}
		p := r.probes[i]
		if len(p.token) == 0 {
			return place, nil
		}
		if s.secrets[i] == nil {
			secret, err := r.secrets.Get(s.Feed, p.token)
			if err != nil {
				return 0, err
			}
			s.secrets[i] = secret
		}
		if s.secrets[i].Matches(e.Seq, s.Tags(e, p.Dimension)) {
			return place, nil
		}
	}
	return 0, ErrNotMine
}

func (r *Reader) decrypt(f *Feed, e *Event, body *coding.Body, key *lock.Key, chosen []int) ([]byte, error) {
	name := cipherKey{feed: f.ID, lock: e.Lock.Hash}
	copy(name.wrap[:], e.Wrap.hash())
	aead, warm := r.ciphers.Get(name)
	if !warm {
		// The wrap comes first, so that a withheld event costs no pairing.
		second, err := r.unwrap(f, e.Wrap)
		if err != nil {
			return nil, err
		}
		r.cold = true
		secret, err := r.secretOf(key, e, chosen)
		if err != nil {
			return nil, unopenable(f, e, err)
		}
		aead = newEventKey(secret, f.ID, e.Lock)
		if e.Wrap != nil {
			aead = aead.wrapped(f.ID, e.Lock, e.Wrap, second)
		}
	}
	plaintext, err := aead.open(f.ID, e, body, &r.nonce)
	if err != nil {
		return nil, unopenable(f, e, err)
	}
	// A tag that matched by chance gives a wrong secret, which must not be kept.
	if !warm {
		r.ciphers.Add(name, aead)
	}
	return plaintext, nil
}

func (r *Reader) unwrap(f *Feed, w *Wrap) ([]byte, error) {
	switch {
	case w == nil:
		return nil, nil
	case r.Unwrap == nil:
		return nil, ErrWithheld
	}
	return r.Unwrap(f, w)
}

func unopenable(f *Feed, e *Event, cause error) error {
	return fmt.Errorf("%w: event %d of feed %s: %w", drops.Unopenable, e.Seq, f.ID, cause)
}

func (r *Reader) parse(plaintext []byte) (*Opened, error) {
	attributes, payload, err := splitPlaintext(plaintext)
	if err != nil {
		return nil, err
	}
	opened := &Opened{Attributes: attributes, Payload: payload}
	switch {
	case len(opened.Attributes)+len(opened.Payload) > MaxPayload:
		err = ErrTooLarge
	case len(opened.Attributes) > 0:
		opened.Values, err = r.space.Type.ReadAttributes(opened.Attributes)
	default:
		opened.Values, err = r.space.Type.ReadEvent(opened.Payload)
	}
	return opened, err
}
