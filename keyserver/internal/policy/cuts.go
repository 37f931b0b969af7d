package policy

import (
	"maps"
	"slices"
	"time"
)

// maxCutMembers bounds Cuts.Members. Past it, the oldest cut counts as everybody's.
const maxCutMembers = 256

// Cuts say when members may last have lost a grant. Keys for a past epoch go by the present grants, so after a cut they
// may share the events out among a subscription's seats in another way. A cursor of the first release does not record
// the grants, so only the key server can tell it that there has been no cut.
type Cuts struct {
	// Everybody is for what may concern any member, such as the end of a rule.
	Everybody time.Time            `json:"everybody,omitzero"`
	Members   map[string]time.Time `json:"members,omitempty"`
}

// Add records a cut for a member or, if the name is empty, for everybody.
func (c *Cuts) Add(name string, at time.Time) {
	switch {
	case !at.After(c.last(name)):
	case name == "":
		c.Everybody = at
		maps.DeleteFunc(c.Members, func(_ string, own time.Time) bool { return !own.After(at) })
	case c.Members == nil:
		c.Members = map[string]time.Time{name: at}
	default:
		c.Members[name] = at
		if len(c.Members) > maxCutMembers {
			c.Add("", slices.MinFunc(slices.Collect(maps.Values(c.Members)), time.Time.Compare))
		}
	}
}

func (c *Cuts) last(name string) time.Time {
	if own, listed := c.Members[name]; listed {
		return own
	}
	return c.Everybody
}

// GrantsKept reports whether the grants that count for an epoch of the first release are surely those under which that
// release issued the epoch's keys to a member.
func (s *Settings) GrantsKept(m *Member, generation uint32, counting []Grant) bool {
	// The cuts are known from the upgrade's rotation on. The first release had no grants over the past.
	if !s.FEASE(generation) || s.FEASE(s.Rotations.Generation()) ||
		slices.ContainsFunc(counting, func(g Grant) bool { return !g.ReadsFrom.IsZero() }) {
		return false
	}
	firstIssue := m.Joined
	for _, r := range s.Rotations {
		if r.Generation <= generation && r.At.After(firstIssue) {
			firstIssue = r.At
		}
	}
	return !s.Cuts.last(m.Name).After(firstIssue)
}
