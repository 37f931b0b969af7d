package edit

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// Each type's list of patterns must cover every grant to subscribe, whether it is a member's, an open invite's or a rule's.
// The lists are brought up to date once, when an edit ends.

// A listUpdate is that work.
type listUpdate struct {
	*Edit
	// rotated is set if the edit has begun a generation, which alone may drop patterns.
	rotated bool
	types   *schema.Schema
	rules   []policy.Rule
	// needs has the grants to cover, by type and then by filter.
	needs map[string]map[string]*need
	// beforeAnyEvent is nobodyHasJoined, asked only once.
	beforeAnyEvent func() bool
}

// A need is a filter whose patterns must be in force.
type need struct {
	policy.Grant
	// holder names the member that has the grant, if any does.
	holder string
	// other is set for a rule with members' own values in it. The two are then what it gives two made-up members.
	other *policy.Grant
	// asked is set if the edit must fail unless the grant can be covered. A revocation must never fail for the sake of a
	// grant that the first release accepted.
	asked bool
}

func (e *Edit) updateLists(rotated bool) (err error) {
	if !rotated && !e.grantedToAll && len(e.grantedTo) == 0 {
		return nil
	}
	u := &listUpdate{Edit: e, rotated: rotated, needs: map[string]map[string]*need{}}
	u.beforeAnyEvent = sync.OnceValue(u.nobodyHasJoined)
	if u.types, err = e.currentSchema(); err != nil {
		return err
	}
	if u.rules, err = e.tx.Rules(e.settings); err != nil {
		return err
	}
	if err := u.gather(); err != nil {
		return err
	}
	for _, t := range u.types.Types {
		if rotated || len(u.needs[t.Name]) > 0 {
			if err := u.update(credentials.NewSpace(e.settings.Network, t)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (u *listUpdate) gather() error {
	for _, m := range u.grantedTo {
		u.gatherFrom(m, true)
	}
	if !u.rotated && !u.grantedToAll {
		return nil
	}
	for _, r := range u.rules {
		if samples := r.Samples(); !r.Expired(u.now) && len(samples) > 0 {
			n := &need{Grant: samples[0], asked: u.grantedToAll}
			if len(samples) > 1 {
				n.other = &samples[1]
			}
			u.note(n)
		}
	}
	members, err := u.tx.Members()
	for _, m := range members {
		u.gatherFrom(m, u.grantedToAll)
	}
	return err
}

func (u *listUpdate) gatherFrom(m *policy.Member, asked bool) {
	if m.Dormant(u.now) {
		return
	}
	for _, g := range m.WithRules(u.rules, u.now).Grants {
		u.note(&need{Grant: g, holder: m.Name, asked: asked})
	}
}

func (u *listUpdate) note(n *need) {
	if n.Action != policy.Subscribe || n.Filter == "" {
		return
	}
	if u.needs[n.Type] == nil {
		u.needs[n.Type] = map[string]*need{}
	}
	// A member may happen to have the values that were made up for a rule, and then needs all of their patterns.
	if known := u.needs[n.Type][n.Filter]; known == nil || (known.other != nil && n.other == nil) {
		u.needs[n.Type][n.Filter] = n
	}
}

func (u *listUpdate) update(space *credentials.Space) error {
	typ := space.Type.Name
	stored, err := u.tx.Patterns(typ)
	if err != nil {
		return err
	}
	list := credentials.NewList(stored, u.settings.Rotations.Generation())
	// Older grants come first, so that a limit falls on the newest.
	needs := slices.SortedFunc(maps.Values(u.needs[typ]), func(a, b *need) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Filter, b.Filter))
	})
	if u.rotated {
		if err := u.prune(space, list, stored, needs); err != nil {
			return err
		}
	}
	// Versions follow the clock, so that they rise across a restore, and say when a pattern was added.
	version := max(u.settings.ListVersion(typ)+1, uint64(max(u.now.UnixMilli(), 0)))
	for _, n := range needs {
		added, refusal := u.add(space, list, n, version)
		if refusal != nil && n.asked {
			return u.blame(n.holder, n.ID, n.refuse(refusal))
		}
		for _, listed := range added {
			listed.AtStart = u.rotated || u.beforeAnyEvent()
			u.settings.SetListVersion(typ, version)
		}
		if err := u.tx.PutPatterns(typ, added); err != nil {
			return err
		}
	}
	return nil
}

// nobodyHasJoined reports whether the network is so new that it cannot have had an event. Members are removed only with
// a rotation, and a restore rotates too.
func (u *listUpdate) nobodyHasJoined() bool {
	if u.settings.Rotations.Generation() > 0 || len(u.settings.Partners) > 0 {
		return false
	}
	members, err := u.tx.Members()
	return err == nil && !slices.ContainsFunc(members, func(m *policy.Member) bool { return m.Peer != "" })
}

func (u *listUpdate) add(space *credentials.Space, list *credentials.List, n *need, version uint64) ([]*credentials.Listed, error) {
	grant, err := n.Parse(u.types)
	if err != nil {
		return nil, err
	}
	if n.other == nil {
		return list.Add(space, grant, version)
	}
	other, err := n.other.Parse(u.types)
	if err != nil {
		return nil, err
	}
	return list.AddCommon(space, grant, other, version)
}

func (n *need) refuse(cause error) error {
	if n.holder == "" {
		return fault.Invalidf("%s does not fit: %w", n.Label(), cause)
	}
	return fault.Invalidf("%s of %q does not fit: %w", n.Label(), n.holder, cause)
}

// prune drops the patterns that no grant needs, and forgets those under which nothing that is retained was sealed.
func (u *listUpdate) prune(space *credentials.Space, list *credentials.List, stored []*credentials.Listed, needs []*need) error {
	pruning := list.Prune()
	for _, n := range needs {
		if grant, err := n.Parse(u.types); err == nil {
			pruning.Keep(space, grant)
		}
	}
	if err := u.tx.PutPatterns(space.Type.Name, pruning.Finish()); err != nil {
		return err
	}
	for _, listed := range stored {
		if listed.Until != 0 && !u.settings.MayRetain(listed.Until-1, space.Type.Retain, u.now) {
			if err := u.tx.DeletePattern(space.Type.Name, listed); err != nil {
				return err
			}
		}
	}
	return nil
}
