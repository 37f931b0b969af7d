package issuing

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/abe"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// LabelCost is what one part of an attribute key costs, counted in credentials that take as much work.
const LabelCost = 25

// AttributePublic returns the public key with which publishers enforce requirements.
func (s *Service) AttributePublic() []byte { return s.issuer.Attributes().Public() }

// AttributeKeys returns the member's key for the attributes that it had in an epoch and still has, or for all that
// it has if a grant opens that epoch to it. It returns none if the epoch is too old or too far ahead, and one without
// key material if there are no such attributes.
func (s *Service) AttributeKeys(
	ctx context.Context, m *admission.Requester, asked *wire.Epoch,
) ([]*wire.AttributeKey, error) {
	oldest := s.previousSlot()
	for _, space := range m.Policy.Spaces {
		oldest = min(oldest, s.oldestReadable(space))
	}
	epochs, err := s.issuable(m.Policy, []*wire.Epoch{asked}, oldest)
	if err != nil || len(epochs) == 0 {
		return nil, err
	}
	epoch := epochs[0]
	end := m.Policy.Timeline().End(epoch)
	opened := slices.ContainsFunc(m.Grants, func(g policy.Grant) bool {
		return !g.ReadsFrom.IsZero() && g.ReadsFrom.Before(end) && epoch.Slot >= s.oldestReadable(m.Policy.Spaces[g.Type])
	})
	key := &wire.AttributeKey{Epoch: epoch.Wire()}
	for _, a := range m.Attributes.Wire() {
		// A value counts from when it was given, as a grant does.
		if opened || m.AttributesSince[a.GetName()+"="+a.GetValue()].Before(end) {
			key.Attributes = append(key.Attributes, a)
		}
	}
	if held := credentials.AttributesFrom(key.GetAttributes()); held != nil {
		err := s.work(ctx, s.attributeWorkers, m.Peer, LabelCost*abe.Labels(held), func() error {
			i, err := s.issuerOf(epoch)
			if err == nil {
				key.Key, err = i.Attributes().Issue(epoch, held)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		s.auditIssue(m, "attributes "+strings.Join(slices.Sorted(maps.Keys(held)), ", "), epochs)
	}
	return []*wire.AttributeKey{key}, nil
}
