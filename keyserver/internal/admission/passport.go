package admission

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// PassportLife is how long a passport counts, unless an epoch is shorter.
const PassportLife = 10 * time.Minute

// errNoPassport is not a final refusal, because a fresh passport ends it.
var errNoPassport = fault.Undecided(drops.Expired,
	"this member has shown no fresh passport; check that its home key server is running, and both servers' clocks")

// identifyApplicant returns the member of this network that has signed a request for a passport. The request arrives
// from another peer id than the member's own, which the member names in it.
func (a *Authenticator) identifyApplicant(conn network.Conn, signed *wire.Signed) (*Requester, error) {
	if err := a.limits.AdmitStranger(conn); err != nil {
		return nil, err
	}
	var req wire.Errand
	if wire.Unmarshal(signed.GetBody(), &req) != nil || len(req.GetNetwork()) != len(credentials.Network{}) {
		return nil, fault.BadRequest(errors.New("the request for a passport is malformed"))
	}
	id := peer.ID(req.GetMember())
	name, known := a.roster.Name(id)
	if !known || peer.ID(req.GetCourier()) != conn.RemotePeer() ||
		cert.Verify(a.cache.Policy().Network, cert.ErrandDomain, id, signed) != nil {
		return nil, fault.ErrNotMember
	}
	if err := a.limits.admitMember(id); err != nil {
		return nil, err
	}
	return a.readMember(id, name)
}

// identifyForeign returns the partner's member that shows a passport, after bringing its record into line with that.
func (a *Authenticator) identifyForeign(conn network.Conn, shown *wire.Passport) (*Requester, error) {
	if _, _, err := a.admit(conn); err != nil {
		return nil, err
	}
	passport, err := a.checkPassport(shown, conn.RemotePeer())
	if err != nil {
		return nil, err
	}
	if err := a.followPartner(passport.Succession); err != nil {
		return nil, err
	}
	// Most passports change nothing, so they are first judged without writing.
	var foreign edit.ForeignMember
	var recorded bool
	err = a.db.View(func(t store.Tx) (err error) {
		foreign, recorded, err = a.judgePassport(t, passport)
		return err
	})
	if err == nil && !recorded {
		err = a.recordPassport(passport, foreign.Name)
	}
	if err != nil {
		return nil, err
	}
	// The record is read again, in case trust has been narrowed or withdrawn meanwhile.
	m, err := a.readMember(passport.Peer, foreign.Name)
	if err != nil {
		return nil, err
	}
	// A revocation in its home network brings no rotation here, so prefetched keys would outlast one.
	m.Policy = m.Policy.WithLeastPrefetch()
	return m, nil
}

// followPartner pins the succession in a passport if it is a partner's, and later than any before. A replica leaves
// that to the primary.
func (a *Authenticator) followPartner(shown *cert.Succession) error {
	behind := func(p policy.Partner) bool { return p.Network == shown.Network().String() && p.Behind(shown) }
	if a.db.ReadOnly() != nil || !slices.ContainsFunc(a.cache.Policy().Partners, behind) {
		return nil
	}
	if err := a.limits.admitPartnerChange(shown.Network().String()); err != nil {
		return err
	}
	err := edit.Apply(a.db, a.clock.Now(), func(e *edit.Edit) error {
		e.FollowPartner(shown)
		return nil
	})
	if err == nil {
		_, err = a.cache.Refresh()
	}
	return err
}

// checkPassport verifies that a passport is fresh, and is for its bearer and this network.
func (a *Authenticator) checkPassport(shown *wire.Passport, bearer peer.ID) (*cert.Passport, error) {
	passport, err := cert.ReadPassport(shown)
	if err != nil {
		return nil, fault.BadRequest(err)
	}
	p := a.cache.Policy()
	if passport.Peer != bearer || passport.For != p.Network {
		return nil, fault.Denied(drops.Forged, "the passport is for another device or network")
	}
	// Each of the two key servers' clocks may be Skew away from the member's.
	const skew = 2 * credentials.Skew
	if age := a.clock.Now().Sub(passport.Issued); age < -skew || age > min(PassportLife, p.Epoch)+skew {
		return nil, errNoPassport
	}
	if err := policy.CheckName(passport.Name); err != nil {
		return nil, fault.BadRequest(fmt.Errorf("the passport: %w", err))
	}
	return passport, nil
}

// judgePassport returns who the bearer of a verified passport is here, or a refusal. It also reports whether the
// member's record can stay as it is.
func (a *Authenticator) judgePassport(
	t store.Tx, passport *cert.Passport,
) (f edit.ForeignMember, recorded bool, err error) {
	settings, err := t.Settings()
	if err != nil {
		return f, false, err
	}
	f, err = describeBearer(settings.Partners, passport)
	if err != nil {
		return f, false, err
	}
	if other, known := a.roster.Name(f.Peer); known && other != f.Name {
		// A second name would let a device escape its revocation.
		m, err := t.Member(other)
		if err != nil {
			return f, false, err
		}
		if m != nil && slices.Contains(m.Devices(), f.Peer) {
			return f, false, fault.Denied(drops.NotPermitted, "this device is already known here as %q", other)
		}
	}
	m, err := t.Member(f.Name)
	if m == nil {
		return f, false, err
	}
	if err := checkBearer(m, f); err != nil {
		return f, false, err
	}
	// A passport that is older than the record never changes it.
	recorded = m.Peer == f.Peer && (f.Vouched.Before(m.Vouched) || m.Attributes.Equal(f.Attributes))
	return f, recorded, nil
}

// describeBearer returns the name and attributes that a passport gives here, or a refusal if it is from no partner.
func describeBearer(partners []policy.Partner, passport *cert.Passport) (edit.ForeignMember, error) {
	i := slices.IndexFunc(partners, func(p policy.Partner) bool { return p.Network == passport.Home.String() })
	if i < 0 {
		return edit.ForeignMember{}, fault.Denied(drops.NotMember,
			"this network does not trust the member's home network, or no longer does; "+
				"its operator can do so with `hedgerow keyserver partner add`")
	}
	partner := partners[i]
	if !partner.Trusts(passport.Succession) {
		// The member may yet hear of the rekey, and bring a passport from the new authority.
		return edit.ForeignMember{}, fault.Undecided(drops.Expired,
			"the passport is from an authority of %s that has been replaced; the member must reach its home network's new key server", partner.Name)
	}
	// Passing through a record checks the attributes, and gives them the form in which a stored record has them.
	var record policy.Member
	if err := record.SetAttributes(partner.TrustedAttributes(passport.Attributes), passport.Issued); err != nil {
		return edit.ForeignMember{}, fault.BadRequest(fmt.Errorf("the passport: %w", err))
	}
	return edit.ForeignMember{
		Partner:    partner,
		Name:       passport.Name + "@" + partner.Name,
		Peer:       passport.Peer,
		Attributes: record.Attributes,
		Vouched:    passport.Issued,
	}, nil
}

// checkBearer returns a refusal if the bearer of a passport may not hold the name that m is the record of.
func checkBearer(m *policy.Member, f edit.ForeignMember) error {
	switch {
	case m.DeviceOnly && m.Peer == f.Peer:
		return fault.Denied(drops.NotMember, "this device (%q) was revoked here at %s; %s",
			m.Name, m.Revoked.Format(time.RFC3339), policy.ReadmissionHint(m.Partner))
	case !m.Revoked.IsZero() && !m.DeviceOnly:
		return fault.Denied(drops.NotMember, "%q was revoked here at %s", m.Name, m.Revoked.Format(time.RFC3339))
	case slices.Contains(m.Devices(), f.Peer):
		return m.CheckDevice(f.Peer)
	case !f.Vouched.After(m.Vouched):
		// Its home network has since given the name to another device, and will tell it so when it asks for a passport.
		return errNoPassport
	}
	return nil
}

// recordPassport judges a passport again, in a transaction that writes, and stores what it says under name.
func (a *Authenticator) recordPassport(passport *cert.Passport, name string) error {
	a.enrolling <- struct{}{}
	defer func() { <-a.enrolling }()
	changed := false
	err := edit.Apply(a.db, a.clock.Now(), func(e *edit.Edit) error {
		foreign, recorded, err := a.judgePassport(e.Tx(), passport)
		if err != nil {
			return err
		}
		if recorded || foreign.Name != name {
			return edit.ErrUnchanged
		}
		changed = true
		e.As(edit.Actor{Name: name})
		if err := e.AdmitForeign(foreign); err != nil || !e.Rotates() {
			return err
		}
		return a.limits.admitPartnerChange(foreign.Partner.Network)
	})
	if err == nil && changed {
		a.roster.add(passport.Peer, name)
	}
	return err
}
