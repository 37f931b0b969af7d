package cert

import (
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Passport is an authority's word to one other network that a peer was its
// member at some time. That network decides for how long this counts.
type Passport struct {
	Peer       peer.ID
	Name       string
	Attributes credentials.Attributes
	Home, For  credentials.Network
	Issued     time.Time
	// Succession is that of Home, as the passport gives it. Its authority in force has signed the passport.
	Succession *Succession
}

// ReadPassport verifies a passport by the keys that come with it. The caller decides whether Home and Succession are
// to be trusted. Errors wrap a drops.Reason or wire.ErrMalformed.
func ReadPassport(shown *wire.Passport) (*Passport, error) {
	var body wire.PassportBody
	home, err := ReadSuccession(shown.GetAuthority(), shown.GetSuccession())
	if err == nil {
		err = verifyInto(home.InForce().Authority, home.network, PassportDomain, shown.GetStatement(), &body)
	}
	if err != nil {
		return nil, fmt.Errorf("passport: %w", err)
	}
	subject, err := peer.IDFromBytes(body.GetPeer())
	if err != nil || len(body.GetNetwork()) != len(credentials.Network{}) {
		return nil, fmt.Errorf("passport: %w: it lacks a peer or a network", drops.Malformed)
	}
	return &Passport{
		Peer: subject, Name: body.GetName(), Attributes: credentials.AttributesFrom(body.GetAttributes()),
		Home: home.network, For: credentials.Network(body.GetNetwork()), Issued: time.UnixMilli(body.GetIssued()),
		Succession: home,
	}, nil
}
