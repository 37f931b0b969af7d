package member

import (
	"errors"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// seatKeys are the part of a subscription's keys that concerns one seat, by epoch.
type seatKeys struct {
	credential credentials.Credential
	joinKeys   overlay.Keys
	tokens     dissemination.Tokens
	interests  dissemination.Interests
	// label describes a seat in the grant tree.
	label string
	// inLatest is set if the subscription's latest keys still name the seat.
	inLatest bool
	// newest are the latest keys that name the seat. Under another schema the credential may mean something else.
	newest *ReaderKeys
}

type joinKeysFunc func(seat *wire.SeatKey, levels int) (overlay.JoinKeys, error)

// groupBySeat rearranges keys, which come by epoch with the oldest first, by seat.
func groupBySeat(epochs []*ReaderKeys, newJoinKeys joinKeysFunc) ([]*seatKeys, error) {
	var all []*seatKeys
	byCredential := map[credentials.Credential]*seatKeys{}
	for n, keys := range epochs {
		epoch := epochOf(keys)
		for i, key := range keys.GetSeats() {
			credential := credentialOf(key)
			if !keys.Space.HasTree(credential.Dimension) {
				return nil, errors.New("the keys are for a dimension that the schema lacks")
			}
			joinKeys, err := newJoinKeys(key, keys.Space.Levels(credential.Dimension))
			if err != nil {
				return nil, err
			}
			seat := byCredential[credential]
			if seat == nil {
				seat = newSeatKeys(credential, epochs)
				all, byCredential[credential] = append(all, seat), seat
			}
			seat.joinKeys[epoch], seat.tokens[epoch] = joinKeys, key.GetToken()
			seat.interests[epoch] = interestAt(keys.ReaderKeys, i)
			seat.inLatest, seat.newest, seat.label = n == len(epochs)-1, keys, key.GetLabel()
		}
	}
	return all, nil
}

// newSeatKeys starts with a nil interest in each epoch. The router passes over such
// an epoch, whereas it would wait for the keys of one that is not listed.
func newSeatKeys(credential credentials.Credential, epochs []*ReaderKeys) *seatKeys {
	seat := &seatKeys{
		credential: credential,
		joinKeys:   overlay.Keys{},
		tokens:     dissemination.Tokens{},
		interests:  dissemination.Interests{},
	}
	for _, keys := range epochs {
		seat.interests[epochOf(keys)] = nil
	}
	return seat
}

func credentialOf(key *wire.SeatKey) credentials.Credential {
	return credentials.Credential{Dimension: int(key.GetDimension()), Path: string(key.GetPath())}
}

// interestAt returns what the clauses seated at one seat want of its events,
// or nil if there are none, as at a relay's.
func interestAt(keys *wire.ReaderKeys, seat int) *wire.Interest {
	key := keys.GetSeats()[seat]
	interest := &wire.Interest{Token: key.GetToken(), Dimension: key.GetDimension()}
	for _, clause := range keys.GetClauses() {
		if !slices.Contains(clause.GetSeats(), uint32(seat)) {
			continue
		}
		rest := &wire.InterestClause{}
		for _, term := range clause.GetTerms() {
			if term.GetDimension() == key.GetDimension() {
				continue
			}
			tokens := &wire.InterestTerm{Dimension: term.GetDimension()}
			for _, credential := range term.GetCredentials() {
				tokens.Tokens = append(tokens.Tokens, credential.GetToken())
			}
			rest.Terms = append(rest.Terms, tokens)
		}
		if len(rest.Terms) == 0 {
			interest.Clauses = nil
			return interest
		}
		interest.Clauses = append(interest.Clauses, rest)
	}
	if len(interest.Clauses) == 0 {
		return nil
	}
	return interest
}
