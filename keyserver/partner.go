package keyserver

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// DefaultPartnerLimit is how many members a partner may have here unless told otherwise.
const DefaultPartnerLimit = 100

// Trust says how far this network believes a partner.
type Trust struct {
	// Attributes names those that it may assert. Any others are ignored.
	Attributes []string `json:"attributes"`
	// Limit is how many of its members may join, not counting revoked ones. Zero
	// keeps the limit of a partner that is known, and means DefaultPartnerLimit for a new one.
	Limit int `json:"limit"`
}

// A Partner is another network, whose members may join this one without an invite.
type Partner struct {
	Name string `json:"name"`
	// Network is the fingerprint of its first authority, in hexadecimal.
	Network string `json:"network"`
	Trust
	// Since is when it was added.
	Since time.Time `json:"since"`
}

func partnerFrom(p policy.Partner) Partner {
	return Partner{Name: p.Name, Network: p.Network, Trust: Trust(p.Trust), Since: p.Since}
}

// PartnerToken returns the token with which another network's operator can trust this one, and with which the members
// of this one's partners find it. It is public.
func (a *Admin) PartnerToken() (string, error) { return partnerTokenCommand.call(a, none{}) }

func (s *session) partnerToken(none) (string, error) {
	way, err := store.Read(s.folder.DB, s.wayIn)
	if err != nil {
		return "", err
	}
	return way.PartnerToken(), nil
}

// AddPartner trusts the network of a partner token to say who its members are. They appear as MEMBER@name, and get
// what the rules that reach them grant; see [Admin.GrantIf]. For a partner that is known, it replaces the trust.
// Members lose at once what is no longer trusted, and the keys are then rotated.
func (a *Admin) AddPartner(name, token string, trust Trust) error {
	return addPartnerCommand.do(a, partnerRequest{name, token, trust})
}

type partnerRequest struct {
	Name, Token string
	Trust       Trust
}

func (s *session) addPartner(r partnerRequest) error {
	partner, err := edit.ParsePartner(s.folder.Initial.Network, r.Name, r.Token, policy.Trust(r.Trust))
	if err != nil {
		return err
	}
	return s.apply(func(e *edit.Edit) error { return e.AddPartner(partner, DefaultPartnerLimit) })
}

// RemovePartner withdraws trust: it revokes all of the partner's members, takes it off the rules that list it, and
// rotates the keys. If the partner is added again they may join afresh, except those that [Admin.Revoke] named.
func (a *Admin) RemovePartner(name string) error { return removePartnerCommand.do(a, name) }

func (s *session) removePartner(name string) error {
	return s.apply(func(e *edit.Edit) error { return e.RemovePartner(name) })
}

// Partners returns the networks that this one trusts, oldest first.
func (a *Admin) Partners() ([]Partner, error) { return partnersCommand.call(a, none{}) }

func (s *session) partners(none) ([]Partner, error) {
	settings, err := s.folder.DB.Settings()
	if err != nil {
		return nil, err
	}
	return appendConverted([]Partner{}, settings.Partners, partnerFrom), nil
}
