package issuing

import (
	"context"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// writerCost is what one epoch's writer keys cost, counted in credentials that take as much work.
const writerCost = 8

// WriterKeys returns a publisher's keys and advertisements, for those of the asked epochs that it is entitled to, in
// order.
func (s *Service) WriterKeys(
	ctx context.Context, m *admission.Requester, req *wire.WriterRequest,
) ([]*wire.WriterKeys, error) {
	space, err := m.Policy.Space(req.GetType())
	if err != nil {
		return nil, err
	}
	typ := space.Type.Name
	grants := m.GrantsFor(policy.Publish, typ)
	if len(grants) == 0 {
		return nil, errNoGrant(m, policy.Publish, typ)
	}
	entitled, err := s.entitlements(m.Policy, grants, req.GetEpochs(), s.previousSlot())
	if err != nil {
		return nil, err
	}
	// Nothing may be sealed under an earlier generation, because a revoked member may hold its reading keys.
	entitled = slices.DeleteFunc(entitled, func(e entitlement) bool {
		return e.epoch.Generation != m.Policy.Generation()
	})

	var keys []*wire.WriterKeys
	err = s.work(ctx, s.writerWorkers, m.Peer, writerCost*len(entitled), func() error {
		var epochs []credentials.Epoch
		for _, e := range entitled {
			k := s.issuer.Writer(space, e.epoch)
			k.Advertisement = s.advertisement(m, typ, e)
			keys, epochs = append(keys, k), append(epochs, e.epoch)
		}
		s.auditIssue(m, "publish "+typ, epochs)
		return nil
	})
	return keys, err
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
	}
	for _, g := range e.grants {
		advertisement.Grants = append(advertisement.Grants, g.Filter)
	}
	return s.issuer.Signer().Sign(cert.AdvertisementDomain, wire.Marshal(advertisement))
}
