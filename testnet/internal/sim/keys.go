package sim

import (
	"crypto/ed25519"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	libp2p "github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A keyring stands in for the key server. It issues each credential once, and
// makes every member's keys from that; only reading keys are left out. Runs
// that follow one another may share one.
type keyring struct {
	issuer  *issuer.Issuer
	space   *credentials.Space
	epoch   credentials.Epoch
	seats   map[credentials.Credential]*wire.SeatKey
	secrets *feed.Secrets
	writer  *feed.Writer
	// sealed is the writer's last number.
	sealed uint64
	// derived outlasts the limit of secrets, which is sized for one node.
	derived map[string]*tag.Secret
}

func newKeyring() (*keyring, error) {
	parsed, err := schema.Parse(schemaSource)
	if err != nil {
		return nil, err
	}
	calendar := credentials.Calendar{Length: time.Hour}
	k := &keyring{
		issuer:  issuer.New([32]byte{}),
		epoch:   credentials.Epoch{Slot: calendar.Slot(start)},
		seats:   map[credentials.Credential]*wire.SeatKey{},
		secrets: feed.NewSecrets(),
		derived: map[string]*tag.Secret{},
	}
	authority := k.issuer.Authority()
	k.space = credentials.NewSpace(authority.Network(), parsed.Types[0])

	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	identity, err := crypto.UnmarshalEd25519PrivateKey(key)
	if err != nil {
		return nil, err
	}
	id, err := libp2p.IDFromPrivateKey(identity)
	if err != nil {
		return nil, err
	}
	keys := k.issuer.Writer(k.space, k.epoch)
	keys.Advertisement = k.issuer.Signer().Sign(cert.AdvertisementDomain, wire.Marshal(&wire.Advertisement{
		Peer:   []byte(id),
		Epoch:  k.epoch.Wire(),
		Ends:   calendar.End(k.epoch.Slot).UnixMilli(),
		Type:   typeName,
		Grants: []string{""},
	}))
	k.writer, err = feed.NewWriter(k.space, 1, keys, authority, cert.NewSigner(authority.Network(), key), feed.Predecessor{}, start)
	return k, err
}

func (k *keyring) issued(c credentials.Credential) *wire.SeatKey {
	if k.seats[c] == nil {
		k.seats[c] = k.issuer.Seat(k.space, k.epoch, "", c)
	}
	return k.seats[c]
}

func (k *keyring) seatKey(c credentials.Credential, member libp2p.ID) *wire.SeatKey {
	key := proto.CloneOf(k.issued(c))
	key.Vouchers = nil
	for _, above := range append(k.space.Lineage(c), credentials.Credential{Dimension: c.Dimension}) {
		key.Vouchers = append(key.Vouchers, join.Voucher(k.issued(above).GetJoinKey(), member))
	}
	return key
}

func (k *keyring) plan(source string) (credentials.Plan, error) {
	expr, err := filter.Parse(k.space.Type, source)
	if err != nil {
		return credentials.Plan{}, fmt.Errorf("filter %q: %w", source, err)
	}
	return k.space.Plan(expr, []credentials.Grant{{Type: k.space.Type, Filter: filter.Combine(filter.And)}})
}

// readerKeys returns the keys of a plan that has one clause.
func (k *keyring) readerKeys(plan credentials.Plan, member libp2p.ID) *wire.ReaderKeys {
	clause := &wire.ClauseKey{}
	keys := &wire.ReaderKeys{Epoch: k.epoch.Wire(), Clauses: []*wire.ClauseKey{clause}}
	for i, seat := range plan.Clauses[0].Seats {
		clause.Seats, keys.Seats = append(clause.Seats, uint32(i)), append(keys.Seats, k.seatKey(seat, member))
	}
	for _, term := range plan.Clauses[0].Terms {
		tokens := &wire.TermKey{Dimension: uint32(term.Dimension)}
		for _, path := range term.Paths {
			token := k.issued(credentials.Credential{Dimension: term.Dimension, Path: path}).GetToken()
			tokens.Credentials = append(tokens.Credentials, &wire.CredentialKey{Token: token})
		}
		clause.Terms = append(clause.Terms, tokens)
	}
	return keys
}

func (k *keyring) tagSecrets(d dissemination.Derive) (secrets []*tag.Secret) {
	for _, token := range d.Tokens {
		if k.derived[token] == nil {
			k.derived[token], _ = k.secrets.Get(d.Feed, []byte(token))
		}
		secrets = append(secrets, k.derived[token])
	}
	if slices.Contains(secrets, nil) {
		return nil
	}
	return secrets
}
