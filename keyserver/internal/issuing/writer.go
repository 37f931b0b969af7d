package issuing

import (
	"context"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// These say what one epoch's writer keys cost, counted in credentials that take as much work, and how many bytes of a list
// of patterns cost as much as one.
const (
	writerCost       = 4
	listBytesPerCost = 8 << 10
)

// WriterKeys returns a publisher's keys and advertisements, for those of the asked epochs that it is entitled to, in
// order. It also returns the type's list of patterns.
func (s *Service) WriterKeys(
	ctx context.Context, m *admission.Requester, req *wire.WriterRequest,
) (keys []*wire.WriterKeys, list *wire.Signed, err error) {
	space, err := m.Policy.Space(req.GetType())
	if err != nil {
		return nil, nil, err
	}
	typ := space.Type.Name
	grants := m.GrantsFor(policy.Publish, typ)
	if len(grants) == 0 {
		return nil, nil, errNoGrant(m, policy.Publish, typ)
	}
	if m.Policy.FEASE(m.Policy.Generation()) {
		return nil, nil, fault.Undecided(drops.NotPermitted, "the primary key server has yet to be started with this release")
	}
	entitled, err := s.entitlements(m.Policy, grants, req.GetEpochs(), s.previousSlot())
	if err != nil {
		return nil, nil, err
	}
	// Nothing may be sealed under an earlier generation, because a revoked member may hold its reading keys.
	entitled = slices.DeleteFunc(entitled, func(e entitlement) bool {
		return e.epoch.Generation != m.Policy.Generation()
	})

	list = m.Policy.Lists[typ].Signed()
	err = s.work(ctx, s.writerWorkers, m.Peer, writerCost*len(entitled)+len(list.GetBody())/listBytesPerCost, func() error {
		var epochs []credentials.Epoch
		for _, e := range entitled {
			k := s.issuer.Writer(space, e.epoch)
			k.Advertisement = s.advertisement(m, typ, e)
			keys, epochs = append(keys, k), append(epochs, e.epoch)
		}
		s.auditIssue(m, "publish "+typ, epochs)
		return nil
	})
	return keys, list, err
}

// advertisement certifies to other members what a publisher may publish in an epoch.
func (s *Service) advertisement(m *admission.Requester, typ string, e entitlement) *wire.Signed {
	advertisement := &wire.Advertisement{
		Peer:       []byte(m.Peer),
		Name:       m.Name,
		Epoch:      e.epoch.Wire(),
		Ends:       s.calendar.End(e.epoch.Slot).UnixMilli(),
		Type:       typ,
		Attributes: m.Attributes.Wire(),
		Rekey:      s.issuer.Authority().Succession().Voucher(),
		// No writer keys are issued for a generation of the first release.
		LocksByGrant: true,
	}
	for _, g := range e.grants {
		advertisement.Grants = append(advertisement.Grants, g.Filter)
	}
	return s.issuer.Signer().Sign(cert.AdvertisementDomain, wire.Marshal(advertisement))
}
