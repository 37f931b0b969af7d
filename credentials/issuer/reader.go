package issuer

import (
	"sync"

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

// Relay returns the seat for ε in every tree, and no reading key or token.
func (i *Issuer) Relay(space *credentials.Space, epoch credentials.Epoch, member peer.ID) *wire.ReaderKeys {
	keys := &wire.ReaderKeys{Epoch: epoch.Wire()}
	is := i.newIssue(space, epoch, true)
	for _, d := range space.Trees() {
		keys.Seats = append(keys.Seats, is.seatKey(credentials.Credential{Dimension: d}, member))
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
	fease func() *feaseMaster

	space    *credentials.Space
	epoch    credentials.Epoch
	forwards bool
	tokens   map[credentials.Credential][]byte
}

func (i *Issuer) newIssue(space *credentials.Space, epoch credentials.Epoch, forwards bool) *issue {
	return &issue{
		master: i.master(space, epoch), fease: sync.OnceValue(func() *feaseMaster { return i.feaseMaster(space, epoch) }),
		space: space, epoch: epoch, forwards: forwards, tokens: map[credentials.Credential][]byte{},
	}
}

func (is *issue) reader(member peer.ID, plan credentials.Plan) *wire.ReaderKeys {
	keys := &wire.ReaderKeys{Epoch: is.epoch.Wire(), NarrowedTo: plan.NarrowedTo}
	if plan.Newest != nil {
		keys.ListVersion = plan.Newest.Version
	}
	for _, reader := range plan.Readers {
		key := mulG1(hashG1(is.space.ReaderIdentity(reader, is.epoch), credentials.ReaderDomain), is.a)
		keys.ReadingKeys = append(keys.ReadingKeys,
			&wire.ReadingKey{Dimension: uint32(reader.Dimension), Path: []byte(reader.Path), Key: key.BytesCompressed()})
	}
	seats := map[credentials.Credential]uint32{}
	for _, clause := range plan.Clauses {
		key := is.clauseTokens(clause)
		if plan.FEASE {
			is.fease().addKey(key)
		}
		for _, seat := range clause.Seats {
			if _, ok := seats[seat]; !ok {
				seats[seat] = uint32(len(keys.Seats))
				seatKey := is.seatKey(seat, member)
				seatKey.Label = plan.Labels[seat]
				keys.Seats = append(keys.Seats, seatKey)
			}
			key.Seats = append(key.Seats, seats[seat])
		}
		keys.Clauses = append(keys.Clauses, key)
	}
	return keys
}

func (is *issue) clauseTokens(clause credentials.Clause) *wire.ClauseKey {
	key := &wire.ClauseKey{}
	for _, term := range clause.Terms {
		termKey := &wire.TermKey{Dimension: uint32(term.Dimension)}
		for _, path := range term.Paths {
			token := is.token(credentials.Credential{Dimension: term.Dimension, Path: path})
			termKey.Credentials = append(termKey.Credentials, &wire.CredentialKey{Path: []byte(path), Token: token})
		}
		key.Terms = append(key.Terms, termKey)
	}
	return key
}

// token returns nil for ε, which every event matches.
func (is *issue) token(c credentials.Credential) []byte {
	if c.Path != "" && is.tokens[c] == nil {
		is.tokens[c] = mulG1(hashG1(is.space.TokenIdentity(c, is.epoch), credentials.TagDomain), is.x).BytesCompressed()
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
