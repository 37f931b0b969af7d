package keyserver

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/abe"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// labelCost is one part of an attribute key, in credentials of equal work.
const labelCost = 25

// attributeKeys answers with the public key for requirements, or with the
// member's own key for an epoch.
func (s *Server) attributeKeys(ctx context.Context, m *asker, req *wire.AttributeRequest, resp *wire.KeyResponse) error {
	if req.GetEpoch() == nil {
		resp.AttributePublic = s.issuer.Attributes().Public()
		return nil
	}
	// A value counts from when it was given, as a grant does. The first grant
	// stands for none, and shows whether the epoch can be had at all.
	values, grants := m.Attributes.Wire(), []Grant{{}}
	for i, a := range values {
		grants = append(grants, Grant{ID: uint64(i + 1), Since: m.AttributesSince[a.GetName()+"="+a.GetValue()]})
	}
	oldest := s.lastSlot()
	for _, space := range m.policy.spaces {
		oldest = min(oldest, s.oldestReadable(space))
	}
	allowed, err := s.allowances(m.policy, grants, []*wire.Epoch{req.GetEpoch()}, oldest)
	if err != nil || len(allowed) == 0 {
		return err
	}
	epoch := allowed[0].epoch
	key := &wire.AttributeKey{Epoch: epoch.Wire()}
	for _, g := range allowed[0].grants[1:] {
		key.Attributes = append(key.Attributes, values[g.ID-1])
	}
	if held := credentials.AttributesFrom(key.GetAttributes()); held != nil {
		job := func() (err error) {
			key.Key, err = s.issuer.Attributes().Issue(epoch, held)
			return err
		}
		failures, err := issue(ctx, s, s.keygens, m, labelCost*abe.Labels(held), []func() error{job})
		if err := errors.Join(append(failures, err)...); err != nil {
			return err
		}
		s.issues.add(0, AuditEntry{Time: s.now().UTC(), Action: "issue", Member: m.Name, Peer: m.Peer,
			Detail: "attributes " + strings.Join(slices.Sorted(maps.Keys(held)), ", ") + "; " + s.describeEpochs([]credentials.Epoch{epoch})})
	}
	resp.AttributeKeys = []*wire.AttributeKey{key}
	return nil
}
