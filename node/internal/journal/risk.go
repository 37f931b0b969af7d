package journal

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// The margin of AtRisk must take all that publishers have accepted and not yet written when they learn of the risk:
// a few MiB for each type, a large event, and the growth of the files. It is an eighth of the limit, up to
// maxExtraMargin, on top of minMargin.
const (
	minMargin      = 32 << 20
	maxExtraMargin = 128 << 20
)

// AtRisk returns, for those of some feeds that are affected, the position up to which the log would lack them if it had
// to make room for a margin's worth of new events.
func (j *Journal) AtRisk(ids []feed.ID) map[feed.ID]uint64 {
	j.mu.RLock()
	defer j.mu.RUnlock()
	positions := map[feed.ID]uint64{}
	for _, id := range ids {
		if h := j.feeds[id]; h != nil && len(h.evicted) > 0 {
			positions[id] = h.evicted[len(h.evicted)-1].Through
		}
	}
	excess := j.bytes() + minMargin + min(j.config.Limit/8, maxExtraMargin) - j.config.Limit
	for left := slices.Clone(j.segments); len(ids) > 0 && excess > 0 && len(left) > 0; {
		s := oldest(left)
		left = slices.DeleteFunc(left, func(other *segment) bool { return other == s })
		excess -= s.bytes
		for _, id := range ids {
			if h := s.feeds[id]; h != nil {
				for _, held := range h.spansIn(s) {
					positions[id] = max(positions[id], held.Through)
				}
			}
		}
	}
	return positions
}
