package issuing

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/current"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// ServerName is the name in a key server's own statement.
const ServerName = "keyserver"

// signStatement vouches for a peer for as long as the keys that it can fetch in the present slot will last.
func (s *Service) signStatement(statement *wire.Statement, p *current.Policy, slot uint64) *wire.Signed {
	last := credentials.Epoch{Slot: slot + p.PrefetchEpochs(), Generation: p.Generation()}
	statement.Epoch, statement.Ends = last.Wire(), s.calendar.End(last.Slot).UnixMilli()
	statement.Rekey = s.issuer.Authority().Succession().Voucher()
	return s.issuer.Signer().Sign(cert.StatementDomain, wire.Marshal(statement))
}

// A slotStatement is the key server's own statement, and the slot in which it was signed.
type slotStatement struct {
	slot   uint64
	signed *wire.Signed
}

// ServerStatement returns the statement of this key server, whose peer id is self. Any stranger can ask for it, so it
// is signed only once in each slot.
func (s *Service) ServerStatement(self peer.ID, p *current.Policy) *wire.Signed {
	slot := s.presentSlot()
	latest := s.serverStatement.Load()
	if latest == nil || latest.slot != slot {
		statement := &wire.Statement{Peer: []byte(self), Name: ServerName, KeyServer: true}
		latest = &slotStatement{slot, s.signStatement(statement, p, slot)}
		s.serverStatement.Store(latest)
	}
	return latest.signed
}

// Membership returns a fresh statement for a member, with the schema and its grants.
func (s *Service) Membership(m *admission.Requester) *wire.Membership {
	statement := &wire.Statement{
		Peer:         []byte(m.Peer),
		Name:         m.Name,
		Relay:        m.Relay,
		Observer:     m.Observer,
		SeatTypes:    seatTypes(m),
		PublishTypes: m.Types(policy.Publish),
		Attributes:   m.Attributes.Wire(),
	}
	return &wire.Membership{
		Authority:       s.issuer.Authority().PublicKey(),
		Statement:       s.signStatement(statement, m.Policy, s.presentSlot()),
		Schema:          m.Policy.Schema,
		SchemaVersion:   m.Policy.SchemaVersion,
		SchemaHistory:   m.Policy.SchemaHistory,
		Prefetch:        uint32(m.Policy.PrefetchEpochs()),
		Bulletin:        m.Policy.Bulletin.Signed,
		EpochMs:         s.calendar.Length.Milliseconds(),
		SubscribeGrants: m.Describe(policy.Subscribe, policy.Grant.String),
		PublishGrants:   m.Describe(policy.Publish, policy.Grant.String),
	}
}

// seatTypes returns the types in whose trees a member may sit. For a relay, that is all of them.
func seatTypes(m *admission.Requester) (types []string) {
	if !m.Relay {
		return m.Types(policy.Subscribe)
	}
	for _, t := range m.Policy.Types.Types {
		types = append(types, t.Name)
	}
	return types
}

// Passport vouches for a member to the network that its signed request names. Admission has verified the request.
func (s *Service) Passport(m *admission.Requester, signed *wire.Signed) (*wire.Passport, error) {
	var req wire.Errand
	if err := wire.Unmarshal(signed.GetBody(), &req); err != nil {
		return nil, fault.BadRequest(err)
	}
	body := &wire.PassportBody{
		Peer: []byte(m.Peer), Name: m.Name, Attributes: m.Attributes.Wire(),
		Network: req.GetNetwork(), Issued: s.clock.Now().UnixMilli(),
	}
	return &wire.Passport{
		Authority:  s.issuer.Authority().PublicKey(),
		Statement:  s.issuer.Signer().Sign(cert.PassportDomain, wire.Marshal(body)),
		Succession: m.Policy.SignedSuccession(),
	}, nil
}
