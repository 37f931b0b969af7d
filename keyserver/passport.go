package keyserver

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// A passport counts for passportLife, or for an epoch if that is shorter.
	passportLife = 10 * time.Minute
	// A change to a foreign member rotates everybody's keys, so each partner has
	// only so many a second.
	partnerChangeRate  = 0.1
	partnerChangeBurst = 16
)

// errNoPassport is no denial, since a fresh passport ends it.
var errNoPassport = &refusal{
	cause: wire.KeyRefusal_FAILED, reason: drops.Expired,
	message: "this member has shown no fresh passport; check that its home key server is running, and both servers' clocks",
}

// identifyAsker returns the member that a request is for: one of this network,
// one whose courier asks for its passport, or one of a partner network.
func (s *Server) identifyAsker(conn network.Conn, req *wire.KeyRequest) (m *asker, err error) {
	switch {
	case req.GetErrand() != nil:
		m, err = s.identifySender(conn, req.GetErrand())
	case req.GetPassport() != nil:
		return s.identifyGuest(conn, req.GetPassport())
	default:
		m, err = s.identify(conn, req.GetMembership().GetInviteSecret())
	}
	switch {
	case err != nil || m.Partner == "":
		return m, err
	case req.GetErrand() != nil:
		return nil, denied(drops.NotPermitted, "%q is a member of %s, and only that network can vouch for it", m.Name, m.Partner)
	}
	return nil, errNoPassport
}

func (s *Server) identifySender(conn network.Conn, signed *wire.Signed) (*asker, error) {
	if err := s.strangerLimit.admit(originOf(conn.RemoteMultiaddr()), s.now()); err != nil {
		return nil, err
	}
	var errand wire.Errand
	if wire.Unmarshal(signed.GetBody(), &errand) != nil || len(errand.GetNetwork()) != len(credentials.Network{}) {
		return nil, badRequest(errors.New("the request for a passport is malformed"))
	}
	id := peer.ID(errand.GetMember())
	name, known := s.roster.name(id)
	if !known || peer.ID(errand.GetCourier()) != conn.RemotePeer() || cert.Verify(s.state.settings.Network, cert.ErrandDomain, id, signed) != nil {
		return nil, errNotMember
	}
	if err := s.memberLimit.admit(id, s.now()); err != nil {
		return nil, err
	}
	return s.readMember(id, name)
}

// passport answers an errand that identifySender has checked.
func (s *Server) passport(m *asker, signed *wire.Signed) (*wire.Passport, error) {
	var errand wire.Errand
	if err := wire.Unmarshal(signed.GetBody(), &errand); err != nil {
		return nil, badRequest(err)
	}
	body := &wire.PassportBody{
		Peer: []byte(m.Peer), Name: m.Name, Attributes: m.Attributes.Wire(),
		Network: errand.GetNetwork(), Issued: s.now().UnixMilli(),
	}
	return &wire.Passport{
		Authority: s.issuer.Authority().PublicKey(),
		Statement: s.issuer.Signer().Sign(cert.PassportDomain, wire.Marshal(body)),
	}, nil
}

// identifyGuest returns the member that a passport is for, after bringing its
// record into line with the passport.
func (s *Server) identifyGuest(conn network.Conn, shown *wire.Passport) (*asker, error) {
	var err error
	if _, known := s.roster.name(conn.RemotePeer()); known {
		err = s.memberLimit.admit(conn.RemotePeer(), s.now())
	} else {
		err = s.strangerLimit.admit(originOf(conn.RemoteMultiaddr()), s.now())
	}
	if err != nil {
		return nil, err
	}
	passport, err := s.checkPassport(shown, conn.RemotePeer())
	if err != nil {
		return nil, err
	}
	var v *visit
	err = s.state.store.view(func(t transaction) (err error) {
		v, err = s.judgeVisit(t, passport)
		return err
	})
	if err == nil && !v.settled() {
		err = s.recordVisit(v)
	}
	if err != nil {
		return nil, err
	}
	// If trust was narrowed or withdrawn meanwhile, the record says so.
	m, err := s.readMember(passport.Peer, v.name)
	if err != nil {
		return nil, err
	}
	// Prefetched keys would outlast a revocation at home, which brings no rotation here.
	short, policy := *m.policy.settings, *m.policy
	short.Prefetch, policy.settings = 0, &short
	m.policy = &policy
	return m, nil
}

func (s *Server) checkPassport(shown *wire.Passport, bearer peer.ID) (*cert.Passport, error) {
	passport, err := cert.ReadPassport(shown)
	if err != nil {
		return nil, badRequest(err)
	}
	if passport.Peer != bearer || passport.For != s.state.settings.Network {
		return nil, denied(drops.Forged, "the passport is for another device or network")
	}
	// Each key server's clock may be Skew from the member's.
	const skew = 2 * credentials.Skew
	if age := s.now().Sub(passport.Issued); age < -skew || age > min(passportLife, s.calendar.Length)+skew {
		return nil, errNoPassport
	}
	if err := checkName(passport.Name); err != nil {
		return nil, badRequest(fmt.Errorf("the passport: %w", err))
	}
	return passport, nil
}

// A visit is a passport that is welcome, and what is on record under its name.
type visit struct {
	*cert.Passport
	partner Partner
	name    string
	// attributes are those that count here, as a record would have them.
	attributes credentials.Attributes
	// record is nil at the first.
	record *memberRecord
}

func (s *Server) judgeVisit(t transaction, passport *cert.Passport) (*visit, error) {
	current, err := t.settings()
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(current.Partners, func(p Partner) bool { return p.Network == passport.Home.String() })
	if i < 0 {
		return nil, denied(drops.NotMember, "this network does not trust the member's home network, or no longer does; "+
			"its operator can do so with `hedgerow keyserver partner add`")
	}
	v := &visit{Passport: passport, partner: current.Partners[i], name: passport.Name + "@" + current.Partners[i].Name}
	var admitted Member
	if err := admitted.setAttributes(v.partner.admitted(v.Attributes), v.Issued); err != nil {
		return nil, badRequest(fmt.Errorf("the passport: %w", err))
	}
	v.attributes = admitted.Attributes
	if other, known := s.roster.name(v.Peer); known && other != v.name {
		// A second name would let a device slip its revocation.
		if m, err := t.member(other); err != nil {
			return nil, err
		} else if m != nil && slices.Contains(m.devices(), v.Peer) {
			return nil, denied(drops.NotPermitted, "this device is already known here as %q", other)
		}
	}
	if v.record, err = t.member(v.name); v.record == nil {
		return v, err
	}
	switch m := v.record; {
	case m.DeviceOnly && m.Peer == v.Peer:
		return nil, denied(drops.NotMember, "this device (%q) was revoked here at %s; %s",
			m.Name, m.Revoked.Format(time.RFC3339), readmission(m.Partner))
	case !m.Revoked.IsZero() && !m.DeviceOnly:
		return nil, denied(drops.NotMember, "%q was revoked here at %s", m.Name, m.Revoked.Format(time.RFC3339))
	case slices.Contains(m.devices(), v.Peer):
		return v, m.admit(v.Peer)
	case !v.Issued.After(m.Vouched):
		// Its home has since given the name to another device, and will tell it so.
		return nil, errNoPassport
	}
	return v, nil
}

// settled reports whether the record stands. An older passport never changes it.
func (v *visit) settled() bool {
	if v.record == nil || v.record.Peer != v.Peer {
		return false
	}
	return v.Issued.Before(v.record.Vouched) || maps.EqualFunc(v.record.Attributes, v.attributes, slices.Equal)
}

func (s *Server) recordVisit(seen *visit) error {
	s.enrolling <- struct{}{}
	defer func() { <-s.enrolling }()
	err := s.state.edit(s.now(), func(e *edit) error {
		v, err := s.judgeVisit(e.transaction, seen.Passport)
		if err != nil {
			return err
		}
		if v.name != seen.name || v.settled() {
			return errUnchanged
		}
		if err := e.welcome(v); err != nil || !e.rotate {
			return err
		}
		return s.partnerLimit.admit(v.partner.Network, e.now)
	})
	if err == nil {
		s.roster.add(seen.Peer, seen.name)
	}
	if errors.Is(err, errUnchanged) {
		return nil
	}
	return err
}

// welcome records a foreign member, its new device or its new attributes.
func (e *edit) welcome(v *visit) error {
	m := v.record
	if m == nil || m.DeviceOnly {
		guests, err := e.guestsOf(v.partner.Name)
		if err != nil {
			return err
		}
		guests = slices.DeleteFunc(guests, func(guest *memberRecord) bool { return guest.DeviceOnly })
		if len(guests) >= v.partner.Limit {
			return denied(drops.NotPermitted, "%s has its %d members here; this network's operator can revoke one, or raise "+
				"the limit with `hedgerow keyserver partner add`", v.partner.Name, v.partner.Limit)
		}
	}
	if m == nil {
		m = &memberRecord{Member: Member{Name: v.name, Partner: v.partner.Name, Grants: []Grant{}}}
	} else if m.Peer != v.Peer {
		if err := e.retire(m); err != nil {
			return err
		}
	}
	// A newcomer has no keys yet, so its attributes come before it joins.
	if err := e.setAttributes(m, v.attributes); err != nil {
		return err
	}
	if m.Peer == "" {
		m.Peer, m.Joined = v.Peer, e.now
		e.note("join", m, "vouched for by "+v.partner.Name)
		// It may have been shut out when trust was withdrawn.
		e.settings.Revoked = slices.DeleteFunc(e.settings.Revoked, func(r revocation) bool { return r.Peer == v.Peer })
	}
	m.Vouched = v.Issued.UTC()
	return e.putMember(m)
}
