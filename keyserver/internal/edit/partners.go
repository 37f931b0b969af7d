package edit

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

const (
	maxPartners = 32
	// maxPartnerLimit leaves room in a bulletin to revoke all of one partner's members at once.
	maxPartnerLimit      = 500
	maxTrustedAttributes = 32
)

var partnerName = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,31}$`)

// ParsePartner checks what an operator says of a partner of the network own, and returns it for AddPartner.
func ParsePartner(own credentials.Network, name, token string, trust policy.Trust) (policy.Partner, error) {
	if !partnerName.MatchString(name) {
		return policy.Partner{}, fault.Invalidf(
			"%.80q cannot name a partner; use up to 32 small letters, digits, dots, dashes and underscores", name)
	}
	home, err := client.ParsePartnerToken(token)
	if err != nil {
		return policy.Partner{}, fault.Invalid(err)
	}
	if home.Network == own {
		return policy.Partner{}, fault.Invalidf("that is this network's own token; ask the partner's operator for theirs")
	}
	trust, err = normalTrust(trust)
	return policy.Partner{Name: name, Network: home.Network.String(), Trust: trust, Pin: home.Pin}, err
}

// normalTrust checks a trust, and returns it with its attributes sorted and distinct.
func normalTrust(t policy.Trust) (policy.Trust, error) {
	t.Attributes = append([]string{}, slices.Compact(slices.Sorted(slices.Values(t.Attributes)))...)
	switch {
	case t.Limit < 0 || t.Limit > maxPartnerLimit:
		return t, fault.Invalidf("a limit of %d members is not from 1 to %d", t.Limit, maxPartnerLimit)
	case len(t.Attributes) > maxTrustedAttributes:
		return t, fault.Invalidf("%d attributes; a partner may be trusted for %d",
			len(t.Attributes), maxTrustedAttributes)
	case slices.Contains(t.Attributes, policy.PartnerAttribute):
		return t, fault.Invalidf("this key server sets %q itself, to the partner's name; leave it out",
			policy.PartnerAttribute)
	}
	for _, name := range t.Attributes {
		if err := requirement.CheckAttributes(credentials.Attributes{name: nil}); err != nil {
			return t, fault.Invalid(err)
		}
	}
	return t, nil
}

// AddPartner trusts a partner, or replaces the trust of one that is known. Its members lose at once the attributes
// that are no longer trusted. A limit of zero keeps that of a known partner, and means defaultLimit for a new one.
func (e *Edit) AddPartner(p policy.Partner, defaultLimit int) error {
	partners := e.settings.Partners
	i := slices.IndexFunc(partners, func(known policy.Partner) bool {
		return known.Name == p.Name || known.Network == p.Network
	})
	switch {
	case i < 0 && len(partners) >= maxPartners:
		return fault.Invalidf("a network may have %d partners; remove one first", maxPartners)
	case i < 0:
		p.Limit, p.Since = cmp.Or(p.Limit, defaultLimit), e.now
		for _, gone := range e.settings.Removed {
			if gone.ID == p.Network && gone.Succession != nil && p.Behind(gone.Succession) {
				p.Succession = gone.Succession
			}
		}
		e.settings.Partners = append(partners, p)
		e.settings.ForgetRemoval(p.Network)
	case partners[i].Name != p.Name:
		return fault.Invalidf("that network is already trusted as %q; use that name, or remove it first",
			partners[i].Name)
	case partners[i].Network != p.Network:
		return fault.Invalidf("%q is another network; choose another name, or remove that partner first", p.Name)
	default:
		p.Limit = cmp.Or(p.Limit, partners[i].Limit)
		partners[i].Trust = p.Trust
		e.pinPartner(&partners[i], p.Pin)
	}
	e.audit("trust", nil, fmt.Sprintf("%s (network %s) for the attributes [%s] and up to %d members",
		p.Name, p.Network, strings.Join(p.Attributes, ", "), p.Limit))
	members, err := e.tx.PartnerMembers(p.Name)
	for _, m := range members {
		if err := e.replaceAttributes(m, p.TrustedAttributes(m.Attributes)); err != nil {
			return err
		}
		if err := e.putMember(m); err != nil {
			return err
		}
	}
	return err
}

// pinPartner takes the pin of a new token of a partner's, unless that is an old token. The operator's word counts above
// what passports have shown, since a thief may have been the first to show one.
func (e *Edit) pinPartner(p *policy.Partner, pin *wire.Pin) {
	if pin == nil || p.Succession != nil && p.Succession.Meets(pin) || pin.GetGeneration() < p.Pin.GetGeneration() {
		return
	}
	e.rotate = e.rotate || pin.GetGeneration() > max(p.Rekeyed(), p.Pin.GetGeneration())
	p.Pin, p.Succession = pin, nil
}

// RemovePartner revokes all of a partner's members, takes it off the rules that list it, and rotates the keys.
func (e *Edit) RemovePartner(name string) error {
	p, err := e.settings.KnownPartner(name)
	if err != nil {
		return err
	}
	return e.removePartner(p)
}

// removePartner deletes the records of the partner's members, so that they can join afresh if it is added again. Only
// the names that were revoked one by one stay on record.
func (e *Edit) removePartner(p policy.Partner) error {
	e.settings.Partners = slices.DeleteFunc(e.settings.Partners, func(other policy.Partner) bool {
		return other.Name == p.Name
	})
	e.settings.RememberRemoval(policy.Removal{ID: p.Network, At: e.now, Succession: p.Succession})
	e.rotate = true
	e.audit("distrust", nil, p.Name)
	// The name may later be given to another network, which must not inherit these rules.
	for _, r := range e.settings.Rules {
		delete(r.Partners, p.Name)
	}
	members, err := e.tx.PartnerMembers(p.Name)
	for _, m := range members {
		if !m.DeviceOnly {
			e.revoke(m)
		}
		if err := e.tx.DeleteMember(m.Name); err != nil {
			return err
		}
	}
	return err
}

// A ForeignMember is a member of a partner, as its passport describes it.
type ForeignMember struct {
	Partner policy.Partner
	// Name is the one that it has here: "MEMBER@PARTNER".
	Name string
	Peer peer.ID
	// Attributes are those of the passport that count here.
	Attributes credentials.Attributes
	// Vouched is when the passport was issued.
	Vouched time.Time
}

// AdmitForeign records a partner's member that is new here, or its new device or new attributes.
func (e *Edit) AdmitForeign(f ForeignMember) error {
	m, err := e.tx.Member(f.Name)
	if err != nil {
		return err
	}
	if m == nil || m.DeviceOnly {
		if err := e.checkRoom(f.Partner); err != nil {
			return err
		}
	}
	if m == nil {
		m = &policy.Member{Name: f.Name, Partner: f.Partner.Name, Grants: []policy.Grant{}}
	} else if m.Peer != f.Peer {
		if err := e.freeName(m); err != nil {
			return err
		}
	}
	// The attributes are set before a new device counts as joined. It has no keys yet, so they need no rotation.
	if err := e.replaceAttributes(m, f.Attributes); err != nil {
		return err
	}
	if m.Peer == "" {
		m.Peer, m.Joined = f.Peer, e.now
		e.audit("join", m, "vouched for by "+f.Partner.Name)
		// The device may still be listed as revoked, from when its partner was removed.
		e.settings.Revoked = slices.DeleteFunc(e.settings.Revoked, func(r policy.Revocation) bool {
			return r.Peer == f.Peer
		})
	}
	if err := e.checkValuesFit(m); errors.Is(err, fault.ErrInvalid) {
		return fault.Denied(drops.NotPermitted, "%v", err)
	} else if err != nil {
		return err
	}
	m.Vouched = f.Vouched.UTC()
	return e.putMember(m)
}

// checkRoom returns a refusal if a partner has as many members here as it may.
func (e *Edit) checkRoom(p policy.Partner) error {
	members, err := e.tx.PartnerMembers(p.Name)
	if err != nil {
		return err
	}
	members = slices.DeleteFunc(members, func(m *policy.Member) bool { return m.DeviceOnly })
	if len(members) >= p.Limit {
		return fault.Denied(drops.NotPermitted, "%s has its %d members here; this network's operator can revoke one, "+
			"or raise the limit with `hedgerow keyserver partner add`", p.Name, p.Limit)
	}
	return nil
}
