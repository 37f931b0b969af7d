// Package admission decides who is asking. It limits each peer's rate, enrols devices that bring an invite, and
// checks the passports of partners' members. Strangers can reach this code, so its cheap checks come first.
package admission

import (
	"bytes"
	"errors"
	"log/slog"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/current"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// A Requester is the member that a request is for, and the policy by which the request is judged. The member's Grants
// are all those in force, the rules that it holds among them.
type Requester struct {
	*policy.Member
	Policy *current.Policy
}

// Config has what an Authenticator needs.
type Config struct {
	DB      *store.DB
	Cache   *current.Cache
	Roster  *Roster
	Limits  *Limits
	Monitor *fault.Monitor
	Clock   clock.Clock
	Log     *slog.Logger
}

// An Authenticator finds the member behind each request. It is safe for concurrent use.
type Authenticator struct {
	db      *store.DB
	cache   *current.Cache
	roster  *Roster
	limits  *Limits
	monitor *fault.Monitor
	clock   clock.Clock
	log     *slog.Logger

	// enrolling is held while a device is given a name, so that one which sends two requests at once cannot get two.
	// It is a channel and not a mutex because its holder waits for the database.
	enrolling chan struct{}
}

// NewAuthenticator returns an Authenticator, which adds the devices that it enrols to c.Roster.
func NewAuthenticator(c Config) *Authenticator {
	return &Authenticator{
		db: c.DB, cache: c.Cache, roster: c.Roster, limits: c.Limits, monitor: c.Monitor, clock: c.Clock, log: c.Log,
		enrolling: make(chan struct{}, 1),
	}
}

// Identify returns the member that a request is for, or a refusal. That is the peer at the other end of conn, which may
// be a partner's member, or else the member on whose behalf that peer asks for a passport.
func (a *Authenticator) Identify(conn network.Conn, req *wire.KeyRequest) (m *Requester, err error) {
	passportRequest := req.GetErrand()
	switch {
	case passportRequest != nil:
		m, err = a.identifyApplicant(conn, passportRequest)
	case req.GetPassport() != nil:
		return a.identifyForeign(conn, req.GetPassport())
	default:
		m, err = a.identifyDevice(conn, req.GetMembership().GetInviteSecret())
	}
	switch {
	case err != nil || m.Partner == "":
		return m, err
	case passportRequest != nil:
		return nil, fault.Denied(drops.NotPermitted,
			"%q is a member of %s, and only that network can vouch for it", m.Name, m.Partner)
	}
	return nil, errNoPassport
}

// IdentifyAdmin returns the member that has signed a login for the stream whose greeting had a nonce, or a refusal. It
// does not check that the member is an administrator.
func (a *Authenticator) IdentifyAdmin(conn network.Conn, signed *wire.Signed, nonce []byte) (*Requester, error) {
	if err := a.limits.AdmitStranger(conn); err != nil {
		return nil, err
	}
	var login wire.AdminLogin
	if wire.Unmarshal(signed.GetBody(), &login) != nil {
		return nil, fault.BadRequest(errors.New("the login is malformed"))
	}
	id := peer.ID(login.GetMember())
	name, known := a.roster.Name(id)
	if !known || cert.Verify(a.cache.Policy().Network, cert.AdminLoginDomain, id, signed) != nil {
		return nil, fault.ErrNotMember
	}
	if peer.ID(login.GetCourier()) != conn.RemotePeer() || !bytes.Equal(login.GetNonce(), nonce) {
		return nil, fault.Denied(drops.Replayed, "this login was made for another connection; run the command again")
	}
	if err := a.limits.Charge(id, CommandCost); err != nil {
		return nil, err
	}
	return a.readMember(id, name)
}

// Belongs reports whether a peer is still one of the network's members or replicas. A member whose record cannot be
// read is taken to be one.
func (a *Authenticator) Belongs(id peer.ID) bool {
	name, known := a.roster.Name(id)
	if !known {
		return a.cache.Policy().ReplicaWith(id) != nil
	}
	_, err := a.readMember(id, name)
	_, refused := errors.AsType[*fault.Refusal](err)
	return !refused
}

// identifyDevice returns the member at the other end of conn, and enrols it if it is new. The secret of a device that
// has joined is ignored, so that one which missed the answer can ask again.
func (a *Authenticator) identifyDevice(conn network.Conn, inviteSecret []byte) (*Requester, error) {
	name, known, err := a.admit(conn)
	switch {
	case err != nil:
		return nil, err
	case known:
		return a.readMember(conn.RemotePeer(), name)
	case len(inviteSecret) == 0:
		return nil, fault.ErrNotMember
	}
	return a.enrol(conn.RemotePeer(), inviteSecret)
}

// admit charges a request to the peer if it is on the roster, and otherwise to its address.
func (a *Authenticator) admit(conn network.Conn) (name string, known bool, err error) {
	name, known = a.roster.Name(conn.RemotePeer())
	if known {
		return name, true, a.limits.admitMember(conn.RemotePeer())
	}
	return "", false, a.limits.AdmitStranger(conn)
}

// readMember reads the database each time, because that is where admin commands leave their changes.
func (a *Authenticator) readMember(id peer.ID, name string) (*Requester, error) {
	if err := a.monitor.Damage(); err != nil {
		return nil, err
	}
	return store.Read(a.db, func(t store.Tx) (*Requester, error) {
		m, err := t.Member(name)
		if err != nil {
			return nil, err
		}
		if m == nil {
			return nil, fault.ErrNotMember
		}
		if err := m.CheckDevice(id); err != nil {
			return nil, err
		}
		p, err := a.cache.PolicyIn(t)
		if err != nil {
			return nil, err
		}
		return &Requester{Member: m.WithRules(p.ParsedRules, a.clock.Now()), Policy: p}, nil
	})
}
