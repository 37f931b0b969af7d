package sim

import (
	"crypto/ed25519"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	libp2p "github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A keyCache issues each credential's key once, and makes every member's keys from
// that. Only the keys that would open events are left out. Runs that follow one another
// may share a cache, and with it nearly all curve work.
type keyCache struct {
	issuer *issuer.Issuer
	space  *credentials.Space
	// bare is the list of a network in which no grant has a condition, and granted that of any other.
	bare, granted *patterns
	// signer signs all feeds, and is the first publisher.
	signer    *cert.Signer
	publisher libp2p.ID
	seats     map[seatName]*wire.SeatKey
	// blanks are writers that have sealed nothing.
	blanks map[blankName]*feed.Writer
	// sealedIn has their feeds, by R. The secrets of every feed that is made from a blank are those of the blank's own.
	sealedIn map[string]*feed.Feed
	writers  map[credentials.Epoch]*wire.WriterKeys
	derived  map[[2]string]*tag.Secret
}

type seatName struct {
	epoch      credentials.Epoch
	credential credentials.Credential
}

type blankName struct {
	epoch   credentials.Epoch
	list    *patterns
	variant int
}

func newKeyCache() (*keyCache, error) {
	parsed, err := schema.Parse(schemaSource)
	if err != nil {
		return nil, err
	}
	k := &keyCache{
		issuer:   issuer.New([32]byte{}),
		seats:    map[seatName]*wire.SeatKey{},
		blanks:   map[blankName]*feed.Writer{},
		sealedIn: map[string]*feed.Feed{},
		writers:  map[credentials.Epoch]*wire.WriterKeys{},
		derived:  map[[2]string]*tag.Secret{},
	}
	network := k.issuer.Authority().Network()
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	k.space, k.signer = credentials.NewSpace(network, parsed.Types[0]), cert.NewSigner(network, key)
	if k.bare, err = newPatterns(k.space); err != nil {
		return nil, err
	}
	if k.granted, err = newPatterns(k.space, sampleGrants()...); err != nil {
		return nil, err
	}
	identity, err := crypto.UnmarshalEd25519PrivateKey(key)
	if err != nil {
		return nil, err
	}
	k.publisher, err = libp2p.IDFromPrivateKey(identity)
	return k, err
}

func (k *keyCache) writerKeys(epoch credentials.Epoch) *wire.WriterKeys {
	if k.writers[epoch] == nil {
		k.writers[epoch] = k.issuer.Writer(k.space, epoch)
		k.writers[epoch].Advertisement = k.issuer.Signer().Sign(cert.AdvertisementDomain, wire.Marshal(&wire.Advertisement{
			Peer:   []byte(k.publisher),
			Epoch:  epoch.Wire(),
			Ends:   start.Add(time.Hour).UnixMilli(),
			Type:   typeName,
			Grants: []string{""},
		}))
	}
	return k.writers[epoch]
}

// writer returns a writer at number 0. Those of one epoch, list and variant share
// their locks and tag secrets, which would be unsafe if anything were secret here.
func (k *keyCache) writer(epoch credentials.Epoch, list *patterns, variant int) (*feed.Writer, error) {
	name := blankName{epoch, list, variant}
	if k.blanks[name] == nil {
		keys := k.writerKeys(epoch)
		material, err := feed.NewKeyMaterial(k.space, keys, new(feed.Work))
		if err != nil {
			return nil, err
		}
		blank, err := material.Start(k.issuer.Authority(), k.signer, feed.Opening{
			Advertisement: keys.GetAdvertisement(), List: list.forPublisher(epoch.Generation), SchemaVersion: 1, At: start,
		})
		if err != nil {
			return nil, err
		}
		k.blanks[name], k.sealedIn[string(blank.Feed().R)] = blank, blank.Feed()
	}
	return new(*k.blanks[name]), nil
}

func (k *keyCache) issued(epoch credentials.Epoch, c credentials.Credential) *wire.SeatKey {
	name := seatName{epoch, c}
	if k.seats[name] == nil {
		k.seats[name] = k.issuer.Seat(k.space, epoch, "", c)
	}
	return k.seats[name]
}

func (k *keyCache) seatKey(epoch credentials.Epoch, c credentials.Credential, member libp2p.ID) *wire.SeatKey {
	key := proto.CloneOf(k.issued(epoch, c))
	key.Vouchers = nil
	for _, above := range append(k.space.Lineage(c), credentials.Credential{Dimension: c.Dimension}) {
		key.Vouchers = append(key.Vouchers, join.Voucher(k.issued(epoch, above).GetJoinKey(), member))
	}
	return key
}

func (k *keyCache) relayKeys(epoch credentials.Epoch, member libp2p.ID) *wire.ReaderKeys {
	keys := &wire.ReaderKeys{Epoch: epoch.Wire()}
	for _, d := range k.space.Trees() {
		keys.Seats = append(keys.Seats, k.seatKey(epoch, credentials.Credential{Dimension: d}, member))
	}
	return keys
}

// readerKeys returns the keys of a plan that has one clause.
func (k *keyCache) readerKeys(epoch credentials.Epoch, plan credentials.Plan, member libp2p.ID) *wire.ReaderKeys {
	clause := &wire.ClauseKey{}
	// An epoch's plan never changes here, so one digest does for all.
	keys := &wire.ReaderKeys{Epoch: epoch.Wire(), Clauses: []*wire.ClauseKey{clause}, GrantsDigest: []byte{1}}
	if plan.Newest != nil {
		keys.ListVersion = plan.Newest.Version
	}
	for i, seat := range plan.Clauses[0].Seats {
		clause.Seats, keys.Seats = append(clause.Seats, uint32(i)), append(keys.Seats, k.seatKey(epoch, seat, member))
	}
	for _, term := range plan.Clauses[0].Terms {
		tokens := &wire.TermKey{Dimension: uint32(term.Dimension)}
		for _, path := range term.Paths {
			token := k.issued(epoch, credentials.Credential{Dimension: term.Dimension, Path: path}).GetToken()
			tokens.Credentials = append(tokens.Credentials, &wire.CredentialKey{Token: token})
		}
		clause.Terms = append(clause.Terms, tokens)
	}
	return keys
}

func (k *keyCache) tagSecrets(d dissemination.Derive) (secrets []*tag.Secret) {
	for _, token := range d.Tokens {
		pair := [2]string{token, string(d.Feed.R)}
		if k.derived[pair] == nil {
			if shared, err := tag.Derive([]byte(token), d.Feed.R); err == nil {
				k.derived[pair] = k.sealedIn[string(d.Feed.R)].TagSecret(shared)
			}
		}
		secrets = append(secrets, k.derived[pair])
	}
	if slices.Contains(secrets, nil) {
		return nil
	}
	return secrets
}
