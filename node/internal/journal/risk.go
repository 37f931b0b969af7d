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
func (j *Journal) AtRisk(feeds []*feed.Feed) map[feed.ID]uint64 {
	positions := map[feed.ID]uint64{}
	if len(feeds) == 0 {
		return positions
	}
	j.warn(j.read(func() error {
		next := j.nextToGo()
		for _, f := range feeds {
			histories, err := j.historiesAt(next, f.Publisher, f.Started.UnixNano())
			if err != nil {
				return err
			}
			for _, h := range histories {
				positions[h.id] = h.furthest().Through
			}
		}
		return nil
	}))
	j.mu.RLock()
	defer j.mu.RUnlock()
	for _, f := range feeds {
		if gone := j.evicted[f.ID]; gone != nil {
			positions[f.ID] = max(positions[f.ID], gone.spans[len(gone.spans)-1].Through)
		}
	}
	return positions
}

// nextToGo returns the segments that would make room for the margin.
func (j *Journal) nextToGo() (next []*segment) {
	j.mu.RLock()
	defer j.mu.RUnlock()
	excess := j.bytes() + minMargin + min(j.config.Limit/8, maxExtraMargin) - j.config.Limit
	for left := slices.Clone(j.segments); excess > 0 && len(left) > 0; {
		s := oldest(left)
		left = slices.DeleteFunc(left, func(other *segment) bool { return other == s })
		next, excess = append(next, s), excess-s.bytes
	}
	return next
}
