package cert

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// maxVerified is how many good signatures an Authority remembers.
const maxVerified = 4096

// ErrReplaced refuses what only the authority in force may sign, and an earlier one has.
var ErrReplaced = fmt.Errorf("%w: it comes from an authority that a rekey has replaced", drops.Expired)

// An Authority checks a network's certificates, and follows its succession. It is safe for concurrent use.
//
// A certificate must be signed by the authority that its generation belongs to. It holds from its issue, which may be
// before its epoch, until Ends plus credentials.Grace. A zero now skips that check. Errors wrap drops.Forged,
// drops.Malformed or drops.Expired.
type Authority struct {
	pinned   atomic.Pointer[pinned]
	verified *lru.Cache[[sha256.Size]byte, struct{}]
}

// pinned is the latest succession that an Authority has met.
type pinned struct {
	*Succession
	// superseded is closed once there is a later one.
	superseded chan struct{}
}

// NewAuthority takes the Ed25519 public key of the network's first authority.
func NewAuthority(pub []byte) (*Authority, error) {
	first, err := ReadSuccession(pub, nil)
	if err != nil {
		return nil, err
	}
	return first.Authority(), nil
}

// Authority returns one that has pinned the succession.
func (s *Succession) Authority() *Authority {
	verified, _ := lru.New[[sha256.Size]byte, struct{}](maxVerified) // It fails only for a size below 1.
	a := &Authority{verified: verified}
	a.pinned.Store(&pinned{s, make(chan struct{})})
	return a
}

// Network returns the network that the first authority's key names.
func (a *Authority) Network() credentials.Network { return a.Succession().network }

// PublicKey returns what NewAuthority takes.
func (a *Authority) PublicKey() []byte { return slices.Clone(a.Succession().First()) }

// Succession returns the one that is pinned.
func (a *Authority) Succession() *Succession { return a.pinned.Load().Succession }

// Superseded is closed once Succession returns another than it does now.
func (a *Authority) Superseded() <-chan struct{} { return a.pinned.Load().superseded }

// Follow pins a succession if it is valid and supersedes the one that is pinned. An earlier one is no error.
func (a *Authority) Follow(signed *wire.Succession) error {
	last := a.pinned.Load()
	if signed == nil || proto.Equal(signed, last.signed) {
		return nil
	}
	next, err := ReadSuccession(last.First(), signed)
	if err != nil {
		return err
	}
	for ; ; last = a.pinned.Load() {
		if later, err := next.Supersedes(last.Succession); !later {
			return err
		}
		if a.pinned.CompareAndSwap(last, &pinned{next, make(chan struct{})}) {
			close(last.superseded)
			return nil
		}
	}
}

// Rekeyed returns the generation with which the authority in force began. It is 0 until the first rekey.
func (a *Authority) Rekeyed() uint32 { return a.Succession().InForce().Generation }

// Replaced reports whether a member's statement comes from an earlier authority than the one in force.
func (a *Authority) Replaced(m *Member) bool { return m.Rekeyed != a.Rekeyed() }

// A Member is a verified identity statement.
type Member struct {
	Peer             peer.ID
	Name             string
	KeyServer, Relay bool
	// Observer may ask members for their links.
	Observer bool
	// SeatTypes and PublishTypes name the types it may subscribe and publish to.
	SeatTypes, PublishTypes []string
	Attributes              credentials.Attributes
	Epoch                   credentials.Epoch
	Ends                    time.Time
	// Rekeyed is the generation with which the authority that signed it began.
	Rekeyed uint32
	Signed  *wire.Signed
}

// Member verifies an identity statement of the authority in force.
func (a *Authority) Member(signed *wire.Signed, now time.Time) (*Member, error) {
	m, err := a.PastMember(signed, now)
	if err == nil && a.Replaced(m) {
		return nil, fmt.Errorf("identity statement: %w", ErrReplaced)
	}
	return m, err
}

// PastMember is like Member, but also accepts the statements that earlier authorities made in their own generations.
func (a *Authority) PastMember(signed *wire.Signed, now time.Time) (*Member, error) {
	var body wire.Statement
	subject, rekeyed, err := a.open(StatementDomain, signed, &body, now)
	if err != nil {
		return nil, fmt.Errorf("identity statement: %w", err)
	}
	return &Member{
		Peer: subject, Name: body.GetName(), KeyServer: body.GetKeyServer(), Relay: body.GetRelay(), Observer: body.GetObserver(),
		SeatTypes: body.GetSeatTypes(), PublishTypes: body.GetPublishTypes(), Attributes: credentials.AttributesFrom(body.GetAttributes()),
		Epoch: credentials.EpochFrom(body.GetEpoch()), Ends: time.UnixMilli(body.GetEnds()), Rekeyed: rekeyed, Signed: signed,
	}, nil
}

// An Advertisement is a verified permission to publish.
type Advertisement struct {
	Peer       peer.ID
	Name, Type string
	// Grants are filters, of which each event must match one.
	Grants     []string
	Attributes credentials.Attributes
	Epoch      credentials.Epoch
	Ends       time.Time
	// LocksByGrant is set unless the epoch's generation is of the first release.
	LocksByGrant bool
	// Rekeyed is the generation with which the authority that signed it began.
	Rekeyed uint32
}

// Advertisement verifies a publisher's advertisement. That may be an earlier authority's, since events are retained
// across a rekey.
func (a *Authority) Advertisement(signed *wire.Signed, now time.Time) (*Advertisement, error) {
	var body wire.Advertisement
	subject, rekeyed, err := a.open(AdvertisementDomain, signed, &body, now)
	if err != nil {
		return nil, fmt.Errorf("advertisement: %w", err)
	}
	return &Advertisement{
		Peer: subject, Name: body.GetName(), Type: body.GetType(), Grants: body.GetGrants(), Attributes: credentials.AttributesFrom(body.GetAttributes()),
		Epoch: credentials.EpochFrom(body.GetEpoch()), Ends: time.UnixMilli(body.GetEnds()), LocksByGrant: body.GetLocksByGrant(),
		Rekeyed: rekeyed,
	}, nil
}

type certificate interface {
	proto.Message
	GetPeer() []byte
	GetEpoch() *wire.Epoch
	GetEnds() int64
	GetRekey() *wire.Signed
}

func (a *Authority) verifyOnce(key ed25519.PublicKey, domain Domain, signed *wire.Signed) error {
	digest := sha256.Sum256(wire.Join([]byte(key), []byte(domain), signed.GetBody(), signed.GetSignature()))
	if _, known := a.verified.Get(digest); known {
		return nil
	}
	err := verify(key, a.Network(), domain, signed)
	if err == nil {
		a.verified.Add(digest, struct{}{})
	}
	return err
}

// open decodes signed into body and verifies it. It returns whom it is about, and the generation with which its
// authority began. A lost authority counts as the one before it.
func (a *Authority) open(domain Domain, signed *wire.Signed, body certificate, now time.Time) (peer.ID, uint32, error) {
	// The body is decoded first, because its generation says whose signature it needs.
	malformed := proto.Unmarshal(signed.GetBody(), body)
	succession := a.Succession()
	signer := succession.At(body.GetEpoch().GetGeneration())
	key := signer.Authority
	if lost := a.lostAuthority(succession, body); lost != nil {
		key = lost
	}
	if err := a.verifyOnce(key, domain, signed); err != nil {
		return "", 0, err
	}
	subject, err := peer.IDFromBytes(body.GetPeer())
	if err := cmp.Or(malformed, err); err != nil {
		return "", 0, fmt.Errorf("%w: %w", drops.Malformed, err)
	}
	if ends := time.UnixMilli(body.GetEnds()); !now.IsZero() && now.After(ends.Add(credentials.Grace)) {
		return "", 0, fmt.Errorf("%w: it ended at %s, and the clock here says %s",
			drops.Expired, ends.UTC().Format(time.RFC3339), now.UTC().Format(time.RFC3339))
	}
	return subject, signer.Generation, nil
}

// lostAuthority returns the key of the authority that a certificate names, if a recovery key has vouched for it and the
// succession has passed it over. That happens when a backup from before a rekey is restored and rekeyed. What it signed
// is then still genuine: its feeds must show as gaps, and must not pass for damage in a log.
func (a *Authority) lostAuthority(succession *Succession, body certificate) ed25519.PublicKey {
	var rekey wire.Rekey
	generation := body.GetEpoch().GetGeneration()
	if !succession.Skipped(generation) || wire.Unmarshal(body.GetRekey().GetBody(), &rekey) != nil {
		return nil
	}
	if first := rekey.GetGeneration(); first > generation || first <= succession.At(generation).Generation ||
		len(rekey.GetAuthority()) != ed25519.PublicKeySize {
		return nil
	}
	for _, recovery := range slices.Backward(succession.RecoveryKeys()) {
		if a.verifyOnce(recovery.GetSigningKey(), RekeyDomain, body.GetRekey()) == nil {
			return rekey.GetAuthority()
		}
	}
	return nil
}

// Patterns verifies a type's list of patterns, which must be that of the authority in force.
func (a *Authority) Patterns(signed *wire.Signed) (*wire.PatternList, error) {
	var list wire.PatternList
	if err := verifyInto(a.Succession().InForce().Authority, a.Network(), PatternsDomain, signed, &list); err != nil {
		return nil, fmt.Errorf("list of patterns: %w", err)
	}
	return &list, nil
}
