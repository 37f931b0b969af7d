package member

import (
	"slices"
	"time"
)

// maxGrantTimes bounds grantTimes. Each grant rotates the keys, and a bulletin tells of no more rotations than this.
const maxGrantTimes = 64

// grantTimes are the times from which a running subscription has had wider keys than before, oldest first. The latest
// would not be enough, since a publisher that is cut off can miss several grants.
type grantTimes []time.Time

// with adds a time, unless it is zero or no later than the last. It leaves g alone, which the router may hold.
func (g grantTimes) with(at time.Time) grantTimes {
	if at.IsZero() || (len(g) > 0 && !at.After(g[len(g)-1])) {
		return g
	}
	return append(slices.Clone(g[max(0, len(g)+1-maxGrantTimes):]), at)
}
