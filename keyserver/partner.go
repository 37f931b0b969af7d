package keyserver

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

// partnerAttribute names the partner of each foreign member. No partner can assert it.
const partnerAttribute = "partner"

// DefaultPartnerLimit is how many members a partner may have here unless told otherwise.
const DefaultPartnerLimit = 100

const (
	maxPartners = 32
	// maxPartnerLimit leaves room in a bulletin to revoke them all at once.
	maxPartnerLimit      = 500
	maxTrustedAttributes = 32
)

var partnerName = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,31}$`)

// Trust is how far a partner's word counts.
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
	// Network is the fingerprint of its authority, in hexadecimal.
	Network string `json:"network"`
	Trust
	Since time.Time `json:"since"`
}

// PartnerToken returns the word by which another network's operator can trust
// this one, and by which members of this one's partners find it. It is public.
func (a *Admin) PartnerToken() (string, error) {
	addrs, err := a.inviteAddrs()
	if err != nil {
		return "", err
	}
	return client.Invite{Network: a.state.settings.Network, Addrs: addrs}.PartnerToken(), nil
}

// AddPartner trusts the network of a partner token to say who its members are.
// They appear as MEMBER@name, and get what the rules that reach them grant; see [Admin.GrantIf].
// For a partner that is known, it replaces the trust. Members lose at once what
// is no longer trusted, and the keys are then rotated.
func (a *Admin) AddPartner(name, token string, trust Trust) error {
	if !partnerName.MatchString(name) {
		return invalidf("%.80q cannot name a partner; use up to 32 small letters, digits, dots, dashes and underscores", name)
	}
	home, err := client.ParsePartnerToken(token)
	if err != nil {
		return invalidError{err}
	}
	if home.Network == a.state.settings.Network {
		return invalidf("that is this network's own token; ask the partner's operator for theirs")
	}
	if trust, err = trust.checked(); err != nil {
		return err
	}
	return a.state.edit(a.now(), func(e *edit) error {
		return e.trust(Partner{Name: name, Network: home.Network.String(), Trust: trust, Since: e.now})
	})
}

func (t Trust) checked() (Trust, error) {
	t.Attributes = append([]string{}, slices.Compact(slices.Sorted(slices.Values(t.Attributes)))...)
	switch {
	case t.Limit < 0 || t.Limit > maxPartnerLimit:
		return t, invalidf("a limit of %d members is not from 1 to %d", t.Limit, maxPartnerLimit)
	case len(t.Attributes) > maxTrustedAttributes:
		return t, invalidf("%d attributes; a partner may be trusted for %d", len(t.Attributes), maxTrustedAttributes)
	case slices.Contains(t.Attributes, partnerAttribute):
		return t, invalidf("this key server sets %q itself, to the partner's name; leave it out", partnerAttribute)
	}
	for _, name := range t.Attributes {
		if err := requirement.CheckAttributes(credentials.Attributes{name: nil}); err != nil {
			return t, invalidError{err}
		}
	}
	return t, nil
}

func (e *edit) trust(p Partner) error {
	partners := e.settings.Partners
	i := slices.IndexFunc(partners, func(known Partner) bool { return known.Name == p.Name || known.Network == p.Network })
	switch {
	case i < 0 && len(partners) >= maxPartners:
		return invalidf("a network may have %d partners; remove one first", maxPartners)
	case i < 0:
		p.Limit = cmp.Or(p.Limit, DefaultPartnerLimit)
		e.settings.Partners = append(partners, p)
		e.settings.forgetRemoval(p.Network)
	case partners[i].Name != p.Name:
		return invalidf("that network is already trusted as %q; use that name, or remove it first", partners[i].Name)
	case partners[i].Network != p.Network:
		return invalidf("%q is another network; choose another name, or remove that partner first", p.Name)
	default:
		p.Limit = cmp.Or(p.Limit, partners[i].Limit)
		partners[i].Trust = p.Trust
	}
	e.note("trust", nil, fmt.Sprintf("%s (network %s) for the attributes [%s] and up to %d members",
		p.Name, p.Network, strings.Join(p.Attributes, ", "), p.Limit))
	guests, err := e.guestsOf(p.Name)
	for _, m := range guests {
		if err := e.setAttributes(m, p.admitted(m.Attributes)); err != nil {
			return err
		}
		if err := e.putMember(m); err != nil {
			return err
		}
	}
	return err
}

// admitted returns the attributes that a member has here, given those asserted.
func (p Partner) admitted(asserted credentials.Attributes) credentials.Attributes {
	kept := credentials.Attributes{}
	maps.Copy(kept, asserted)
	maps.DeleteFunc(kept, func(name string, _ []string) bool { return !slices.Contains(p.Attributes, name) })
	kept[partnerAttribute] = []string{p.Name}
	return kept
}

// guestsOf returns a partner's members, except those whose names are revoked.
func (t transaction) guestsOf(partner string) (guests []*memberRecord, err error) {
	members, err := t.members()
	for _, listed := range members {
		if listed.Partner == partner && (listed.Revoked.IsZero() || listed.DeviceOnly) {
			m, err := t.member(listed.Name)
			if err != nil {
				return nil, err
			}
			guests = append(guests, m)
		}
	}
	return guests, err
}

// RemovePartner withdraws trust: it revokes all of the partner's members, takes
// it off the rules that list it, and rotates the keys. If the partner is added
// again they may join afresh, except those that [Admin.Revoke] named.
func (a *Admin) RemovePartner(name string) error {
	return a.state.edit(a.now(), func(e *edit) error {
		p, err := e.settings.knownPartner(name)
		if err != nil {
			return err
		}
		return e.distrust(p)
	})
}

func (e *edit) distrust(p Partner) error {
	e.settings.Partners = slices.DeleteFunc(e.settings.Partners, func(other Partner) bool { return other.Name == p.Name })
	e.settings.rememberRemoval(removal{p.Network, e.now})
	e.rotate = true
	e.note("distrust", nil, p.Name)
	// The name may be given to another network.
	for _, r := range e.settings.Rules {
		delete(r.Partners, p.Name)
	}
	guests, err := e.guestsOf(p.Name)
	for _, m := range guests {
		if !m.DeviceOnly {
			e.revoke(m)
		}
		if err := e.bucket(membersBucket).Delete([]byte(m.Name)); err != nil {
			return err
		}
	}
	return err
}

// knownPartner returns an error for an unknown name.
func (s *settings) knownPartner(name string) (Partner, error) {
	var names []string
	for _, p := range s.Partners {
		if p.Name == name {
			return p, nil
		}
		names = append(names, p.Name)
	}
	if len(names) == 0 {
		return Partner{}, invalidf("no partner is named %q; this network has none", name)
	}
	return Partner{}, invalidf("no partner is named %q; %s", name, input.Suggest(name, names))
}

// Partners returns the networks that this one trusts, oldest first.
func (a *Admin) Partners() ([]Partner, error) {
	current, err := a.state.readSettings()
	if err != nil {
		return nil, err
	}
	return append([]Partner{}, current.Partners...), nil
}

// checkLocal refuses to give a foreign member anything of its own.
func (m *Member) checkLocal() error {
	if m.Partner == "" {
		return nil
	}
	return invalidf("%q has the attributes that %s asserts, and the grants that rules give; "+
		"use `hedgerow keyserver grant --if`, where '%s = %[2]q' alone grants to every member of %[2]s, "+
		"and a further comparison narrows that", m.Name, m.Partner, partnerAttribute)
}
