package issuer

import (
	bls "github.com/cloudflare/circl/ecc/bls12381"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Reader returns a member's keys for one subscription and epoch. A seat that
// several clauses share appears once. Where only relays forward, seats have no
// join keys.
func (i *Issuer) Reader(space *credentials.Space, epoch credentials.Epoch, member peer.ID, plan credentials.Plan) *wire.ReaderKeys {
	return i.newIssue(space, epoch, !space.Type.RelaysOnly).reader(member, plan)
}

// RelayReader is Reader for a relay that also subscribes. Its seats always have
// join keys.
func (i *Issuer) RelayReader(space *credentials.Space, epoch credentials.Epoch, member peer.ID, plan credentials.Plan) *wire.ReaderKeys {
	return i.newIssue(space, epoch, true).reader(member, plan)
}

// Relay returns the seat for ε in every dimension, and no clause key or token.
func (i *Issuer) Relay(space *credentials.Space, epoch credentials.Epoch, member peer.ID) *wire.ReaderKeys {
	keys := &wire.ReaderKeys{Epoch: epoch.Wire()}
	for d := range space.Dimensions() {
		keys.Seats = append(keys.Seats, i.Seat(space, epoch, member, credentials.Credential{Dimension: d}))
	}
	return keys
}

// Seat returns the keys to hold one seat and forward from it. They open no event.
func (i *Issuer) Seat(space *credentials.Space, epoch credentials.Epoch, member peer.ID, seat credentials.Credential) *wire.SeatKey {
	return i.newIssue(space, epoch, true).seatKey(seat, member)
}

// An issue is the making of one set of reader keys.
type issue struct {
	master
	inverseB1, inverseB2 bls.Scalar

	space    *credentials.Space
	epoch    credentials.Epoch
	forwards bool
	tokens   map[credentials.Credential][]byte
}

func (i *Issuer) newIssue(space *credentials.Space, epoch credentials.Epoch, forwards bool) *issue {
	is := &issue{master: i.master(space, epoch), space: space, epoch: epoch, forwards: forwards, tokens: map[credentials.Credential][]byte{}}
	is.inverseB1.Inv(is.b1)
	is.inverseB2.Inv(is.b2)
	return is
}

func (is *issue) reader(member peer.ID, plan credentials.Plan) *wire.ReaderKeys {
	keys := &wire.ReaderKeys{Epoch: is.epoch.Wire(), NarrowedTo: plan.NarrowedTo}
	seats := map[credentials.Credential]uint32{}
	for _, clause := range plan.Clauses {
		key := is.clauseKey(clause)
		for _, seat := range clause.Seats {
			if _, ok := seats[seat]; !ok {
				seats[seat] = uint32(len(keys.Seats))
				keys.Seats = append(keys.Seats, is.seatKey(seat, member))
			}
			key.Seats = append(key.Seats, seats[seat])
		}
		keys.Clauses = append(keys.Clauses, key)
	}
	return keys
}

// clauseKey splits the secret a at random among the access terms and the epoch,
// so that opening takes a credential of each. A fresh r ties the parts together
// and makes them useless beside the parts of any other key.
func (is *issue) clauseKey(clause credentials.Clause) *wire.ClauseKey {
	r, rest := randomScalar(), *is.a
	key := &wire.ClauseKey{D: publicG2(r), Base: &wire.CredentialKey{}}
	for _, term := range clause.Terms {
		var share *bls.G1
		if is.space.Access(term.Dimension) {
			exponent := randomScalar()
			rest.Sub(&rest, exponent)
			share = mulG1(bls.G1Generator(), exponent)
		}
		termKey := &wire.TermKey{Dimension: uint32(term.Dimension)}
		for _, path := range term.Paths {
			c := credentials.Credential{Dimension: term.Dimension, Path: path}
			part := &wire.CredentialKey{Path: []byte(path), Token: is.token(c)}
			if share != nil {
				part.K1, part.K2 = is.bind(is.space.Identity(c), share, r)
			}
			termKey.Credentials = append(termKey.Credentials, part)
		}
		key.Terms = append(key.Terms, termKey)
	}
	key.Base.K1, key.Base.K2 = is.bind(is.space.EpochIdentity(is.epoch), mulG1(bls.G1Generator(), &rest), r)
	return key
}

// bind returns T^(1/b1) and T^(1/b2), where T = share · H(identity)^r.
func (is *issue) bind(identity []byte, share *bls.G1, r *bls.Scalar) (k1, k2 []byte) {
	var t bls.G1
	t.Add(share, mulG1(hashG1(identity, credentials.LockDomain), r))
	return mulG1(&t, &is.inverseB1).BytesCompressed(), mulG1(&t, &is.inverseB2).BytesCompressed()
}

// token returns nil for ε, which every event matches.
func (is *issue) token(c credentials.Credential) []byte {
	if c.Path != "" && is.tokens[c] == nil {
		is.tokens[c] = mulG1(hashG1(is.space.Identity(c), credentials.TagDomain), is.x).BytesCompressed()
	}
	return is.tokens[c]
}

func (is *issue) seatKey(seat credentials.Credential, member peer.ID) *wire.SeatKey {
	joinKey := func(c credentials.Credential) []byte { return join.Key(is.join, is.space.Identity(c)) }
	key := &wire.SeatKey{Dimension: uint32(seat.Dimension), Path: []byte(seat.Path), Token: is.token(seat)}
	if is.forwards {
		key.JoinKey = joinKey(seat)
	}
	epsilon := credentials.Credential{Dimension: seat.Dimension}
	for _, c := range append(is.space.Lineage(seat), epsilon) {
		key.Vouchers = append(key.Vouchers, join.Voucher(joinKey(c), member))
	}
	return key
}
