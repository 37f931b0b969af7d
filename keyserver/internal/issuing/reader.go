package issuing

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// maxAuditedFilter is how many bytes of a member's filter go into the audit log.
const maxAuditedFilter = 256

// A plannedEpoch says which credentials a subscription gets in one epoch.
type plannedEpoch struct {
	epoch credentials.Epoch
	// space is that of the schema in force in the epoch's generation.
	space *credentials.Space
	plan  credentials.Plan
	// grantsKept is policy.Settings.GrantsKept.
	grantsKept bool
}

// A past says how far back a subscription can read.
type past struct {
	// Reach goes by the member's grants, and listedFrom by the locks that were made.
	policy.Reach
	listedFrom time.Time
	// heldFrom is Reach.All as it would be without --since.
	heldFrom time.Time
}

// ReaderKeys returns the keys of a subscription, or of a relay's seats, for those of the asked epochs that the member
// is entitled to, in order.
func (s *Service) ReaderKeys(
	ctx context.Context, m *admission.Requester, req *wire.ReaderRequest,
) ([]*wire.ReaderKeys, error) {
	space, err := m.Policy.Space(req.GetType())
	if err != nil {
		return nil, err
	}
	if req.GetRelay() {
		return s.relayKeys(ctx, m, space, req.GetEpochs())
	}
	planned, reach, err := s.planEpochs(m, space, req)
	if err != nil {
		return nil, err
	}
	cost := 0
	var epochs []credentials.Epoch
	for _, p := range planned {
		cost += planCost(p.plan)
		epochs = append(epochs, p.epoch)
	}
	makeKeys := (*issuer.Issuer).Reader
	if m.Relay {
		makeKeys = (*issuer.Issuer).RelayReader
	}
	digest := grantsDigest(m, space.Type.Name, req.GetSplit())
	var keys []*wire.ReaderKeys
	err = s.work(ctx, s.readerWorkers, m.Peer, cost, func() error {
		for _, p := range planned {
			i, err := s.issuerOf(p.epoch)
			if err != nil {
				return err
			}
			k := makeKeys(i, p.space, p.epoch, m.Peer, p.plan)
			k.ReadableFrom, k.FirstReadable = millisOrZero(reach.All), millisOrZero(reach.Some)
			k.ListedFrom, k.GrantsDigest = millisOrZero(reach.listedFrom), digest
			k.GrantsKept, k.HeldFrom = p.grantsKept, millisOrZero(reach.heldFrom)
			// No list is known to have all the patterns, so the subscriber takes every feed for a possible gap.
			if p.plan.Unserved || (p.plan.Newest != nil && m.Policy.ListsLost(p.epoch.Generation)) {
				k.ListVersion = math.MaxUint64
			}
			keys = append(keys, k)
		}
		s.auditIssue(m, describeSubscription(req), epochs)
		return nil
	})
	keys = append(keys, s.lostKeys(req.GetEpochs())...)
	slices.SortFunc(keys, func(a, b *wire.ReaderKeys) int {
		return credentials.EpochFrom(a.GetEpoch()).Compare(credentials.EpochFrom(b.GetEpoch()))
	})
	return keys, err
}

// lostKeys answers for those of the asked epochs whose master seed has been lost. To leave them out would say that the
// member had no grant then, and it would pass over their feeds in silence. These keys open nothing, and make each feed a gap.
func (s *Service) lostKeys(asked []*wire.Epoch) (keys []*wire.ReaderKeys) {
	for _, epoch := range asked {
		if s.issuers.succession.Skipped(epoch.GetGeneration()) {
			keys = append(keys, &wire.ReaderKeys{Epoch: credentials.EpochFrom(epoch).Wire(), ListVersion: math.MaxUint64})
		}
	}
	return keys
}

func millisOrZero(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

// planEpochs narrows a subscription's filter to the grants of each epoch that it asks for, and says how far back they
// reach. It refuses a filter that the member's present grants do not allow, whatever the epochs.
func (s *Service) planEpochs(
	m *admission.Requester, space *credentials.Space, req *wire.ReaderRequest,
) (planned []plannedEpoch, reach past, err error) {
	if req.GetSplit() > credentials.MaxSplit {
		return nil, reach,
			fault.BadRequest(fmt.Errorf("split %d is over the limit of %d", req.GetSplit(), credentials.MaxSplit))
	}
	wanted, err := filter.Parse(space.Type, req.GetFilter())
	if err != nil {
		return nil, reach, fault.BadRequest(err)
	}
	grants := m.GrantsFor(policy.Subscribe, space.Type.Name)
	if len(grants) == 0 {
		return nil, reach, errNoGrant(m, policy.Subscribe, space.Type.Name)
	}
	p := &planner{
		policy: m.Policy, wanted: wanted, parsed: map[string]credentials.Grant{},
		locks: policy.Locks{Settings: m.Policy.Settings, Space: space, List: m.Policy.Lists[space.Type.Name].List},
	}
	presentPlan, err := p.present(grants)
	if err != nil {
		return nil, reach, err
	}

	all := slices.Concat(grants, m.PastOverlaps(m.Policy.Types, grants))
	entitled, err := s.entitlements(m.Policy, all, req.GetEpochs(), s.oldestReadable(space))
	if err != nil {
		return nil, reach, err
	}
	for _, e := range entitled {
		plan, spaceThen := presentPlan, space.At(e.epoch.Generation)
		if !includes(e.grants, grants) || e.epoch.Generation != m.Policy.Generation() {
			plan, err = p.plan(e.epoch.Generation, e.grants)
			if err != nil {
				continue // The grants and the schema of that time gave nothing for this filter.
			}
		}
		kept := m.Policy.GrantsKept(m.Member, e.epoch.Generation, e.grants)
		planned = append(planned, plannedEpoch{e.epoch, spaceThen, spaceThen.Split(plan, int(req.GetSplit())), kept})
	}
	now := s.clock.Now()
	oldest := m.Policy.Oldest(space.Type, now)
	share := func(then []policy.Grant) policy.Share { return p.share(then, grants) }
	reach.Reach = m.Policy.Reach(all, oldest, now, share)
	reach.heldFrom = reach.All
	if slices.ContainsFunc(all, func(g policy.Grant) bool { return !g.ReadsFrom.IsZero() }) {
		held := withoutPast(grants)
		held = append(held, withoutPast(m.PastOverlaps(m.Policy.Types, held))...)
		reach.heldFrom = m.Policy.Reach(held, oldest, now, share).All
	}
	reach.listedFrom, err = p.listedFrom(all, oldest)
	return planned, reach, err
}

func withoutPast(grants []policy.Grant) []policy.Grant {
	grants = slices.Clone(grants)
	for i := range grants {
		grants[i].ReadsFrom = time.Time{}
	}
	return grants
}

// planCost counts the credentials and reading keys of a plan, and one more for each clause.
func planCost(plan credentials.Plan) int {
	cost := len(plan.Clauses) + len(plan.Readers)
	for _, clause := range plan.Clauses {
		for _, term := range clause.Terms {
			cost += len(term.Paths)
		}
	}
	return cost
}

func describeSubscription(req *wire.ReaderRequest) string {
	what := "subscribe " + req.GetType()
	switch text := req.GetFilter(); {
	case len(text) > maxAuditedFilter:
		return what + ": " + strings.ToValidUTF8(text[:maxAuditedFilter], "") + "…"
	case text != "":
		return what + ": " + text
	}
	return what
}

// relayKeys returns the keys for a relay's seats. They open no event, so it does not matter since when the member has
// been a relay.
func (s *Service) relayKeys(
	ctx context.Context, m *admission.Requester, space *credentials.Space, asked []*wire.Epoch,
) ([]*wire.ReaderKeys, error) {
	if !m.Relay {
		return nil, fault.Denied(drops.NotPermitted, "%q is not a relay; the key server's operator can add one with "+
			"`hedgerow keyserver invite NAME --relay`", m.Name)
	}
	epochs, err := s.issuable(m.Policy, asked, s.oldestReadable(space))
	if err != nil {
		return nil, err
	}
	var keys []*wire.ReaderKeys
	err = s.work(ctx, s.readerWorkers, m.Peer, len(space.Trees())*len(epochs), func() error {
		for _, epoch := range epochs {
			i, err := s.issuerOf(epoch)
			if err != nil {
				return err
			}
			keys = append(keys, i.Relay(space.At(epoch.Generation), epoch, m.Peer))
		}
		s.auditIssue(m, "relay "+space.Type.Name, epochs)
		return nil
	})
	return keys, err
}
