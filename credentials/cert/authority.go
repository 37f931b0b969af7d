package cert

import (
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"slices"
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

// An Authority checks a network's certificates. It is safe for concurrent use.
//
// A certificate holds from its issue, which may be before its epoch, until
// Ends plus credentials.Grace. A zero now skips that check. Errors wrap
// drops.Forged, drops.Malformed or drops.Expired.
type Authority struct {
	key      ed25519.PublicKey
	network  credentials.Network
	verified *lru.Cache[[sha256.Size]byte, struct{}]
}

// NewAuthority takes the authority's Ed25519 public key.
func NewAuthority(pub []byte) (*Authority, error) {
	if len(pub) != ed25519.PublicKeySize {
		return nil, fmt.Errorf("%w: the authority's key has %d bytes, not %d", drops.Malformed, len(pub), ed25519.PublicKeySize)
	}
	verified, err := lru.New[[sha256.Size]byte, struct{}](maxVerified)
	if err != nil {
		return nil, err
	}
	return &Authority{key: slices.Clone(pub), network: sha256.Sum256(pub), verified: verified}, nil
}

// Network returns the network that the authority's key names.
func (a *Authority) Network() credentials.Network { return a.network }

// PublicKey returns what NewAuthority takes.
func (a *Authority) PublicKey() []byte { return slices.Clone(a.key) }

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
	Signed                  *wire.Signed
}

// Member verifies an identity statement.
func (a *Authority) Member(signed *wire.Signed, now time.Time) (*Member, error) {
	var body wire.Statement
	subject, err := a.open(StatementDomain, signed, &body, now)
	if err != nil {
		return nil, fmt.Errorf("identity statement: %w", err)
	}
	return &Member{
		Peer: subject, Name: body.GetName(), KeyServer: body.GetKeyServer(), Relay: body.GetRelay(), Observer: body.GetObserver(),
		SeatTypes: body.GetSeatTypes(), PublishTypes: body.GetPublishTypes(), Attributes: credentials.AttributesFrom(body.GetAttributes()),
		Epoch: credentials.EpochFrom(body.GetEpoch()), Ends: time.UnixMilli(body.GetEnds()), Signed: signed,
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
}

// Advertisement verifies a publisher's advertisement.
func (a *Authority) Advertisement(signed *wire.Signed, now time.Time) (*Advertisement, error) {
	var body wire.Advertisement
	subject, err := a.open(AdvertisementDomain, signed, &body, now)
	if err != nil {
		return nil, fmt.Errorf("advertisement: %w", err)
	}
	return &Advertisement{
		Peer: subject, Name: body.GetName(), Type: body.GetType(), Grants: body.GetGrants(), Attributes: credentials.AttributesFrom(body.GetAttributes()),
		Epoch: credentials.EpochFrom(body.GetEpoch()), Ends: time.UnixMilli(body.GetEnds()), LocksByGrant: body.GetLocksByGrant(),
	}, nil
}

type certificate interface {
	proto.Message
	GetPeer() []byte
	GetEnds() int64
}

func (a *Authority) verifyOnce(domain Domain, signed *wire.Signed) error {
	digest := sha256.Sum256(wire.Join([]byte(domain), signed.GetBody(), signed.GetSignature()))
	if _, known := a.verified.Get(digest); known {
		return nil
	}
	err := verify(a.key, a.network, domain, signed)
	if err == nil {
		a.verified.Add(digest, struct{}{})
	}
	return err
}

// open verifies signed, decodes it into body and returns whom it is about.
func (a *Authority) open(domain Domain, signed *wire.Signed, body certificate, now time.Time) (peer.ID, error) {
	if err := a.verifyOnce(domain, signed); err != nil {
		return "", err
	}
	if err := proto.Unmarshal(signed.GetBody(), body); err != nil {
		return "", fmt.Errorf("%w: %w", drops.Malformed, err)
	}
	subject, err := peer.IDFromBytes(body.GetPeer())
	if err != nil {
		return "", fmt.Errorf("%w: %w", drops.Malformed, err)
	}
	if ends := time.UnixMilli(body.GetEnds()); !now.IsZero() && now.After(ends.Add(credentials.Grace)) {
		return "", fmt.Errorf("%w: it ended at %s, and the clock here says %s",
			drops.Expired, ends.UTC().Format(time.RFC3339), now.UTC().Format(time.RFC3339))
	}
	return subject, nil
}

// Patterns verifies a type's list of patterns.
func (a *Authority) Patterns(signed *wire.Signed) (*wire.PatternList, error) {
	var list wire.PatternList
	err := verify(a.key, a.network, PatternsDomain, signed)
	if err == nil {
		err = wire.Unmarshal(signed.GetBody(), &list)
	}
	if err != nil {
		return nil, fmt.Errorf("list of patterns: %w", err)
	}
	return &list, nil
}
