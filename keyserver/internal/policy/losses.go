package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
)

// maxHeadLosses is how many spans a bulletin lists.
const maxHeadLosses = 32

var (
	// Beginning is earlier than any event.
	Beginning = time.UnixMilli(0).UTC()
	// NextStart stands for the time at which the primary next starts. It is far ahead, so that a span which ends with
	// it includes the present.
	NextStart = time.Date(2200, time.January, 1, 0, 0, 0, 0, time.UTC)
)

// HeadLosses are the spans of time from which the directory may lack heads, oldest first. The methods never change
// their receiver, which a cached policy may share.
type HeadLosses []cert.HeadLoss

// With returns losses that also cover some more. If that makes too many, the nearest two of one kind become one.
func (losses HeadLosses) With(more ...cert.HeadLoss) HeadLosses {
	all := slices.Concat(losses, more)
	// Of two that begin together, the one that says more comes first, so that it can make the other needless.
	slices.SortFunc(all, func(a, b cert.HeadLoss) int {
		return cmp.Or(a.From.Compare(b.From), b.Until.Compare(a.Until), cmp.Compare(kind(a), kind(b)))
	})
	var kept HeadLosses
	for _, loss := range all {
		covers := func(other cert.HeadLoss) bool { return kind(other) <= kind(loss) && !other.Until.Before(loss.Until) }
		if !slices.ContainsFunc(kept, covers) {
			kept = append(kept, loss)
		}
	}
	for len(kept) > maxHeadLosses {
		first, second := kept.nearest()
		kept[first].Until = kept[second].Until
		kept = slices.Delete(kept, second, second+1)
	}
	return kept
}

// kind puts a real loss before an outage, because it asks more of a subscriber.
func kind(loss cert.HeadLoss) int {
	if loss.Outage {
		return 1
	}
	return 0
}

// nearest returns the two losses of one kind that have the least time between them. There must be such a pair.
func (losses HeadLosses) nearest() (first, second int) {
	var least time.Duration
	previous := map[bool]int{}
	for i, loss := range losses {
		if p, found := previous[loss.Outage]; found {
			if between := loss.From.Sub(losses[p].Until); second == 0 || between < least {
				first, second, least = p, i, between
			}
		}
		previous[loss.Outage] = i
	}
	return first, second
}

// StartedAt returns the losses with a time in place of NextStart.
func (losses HeadLosses) StartedAt(now time.Time) HeadLosses {
	ended := slices.Clone(losses)
	for i, loss := range ended {
		if loss.Until.Equal(NextStart) {
			// The clock may have been set back since the loss began.
			ended[i].From = slices.MinFunc([]time.Time{loss.From, now}, time.Time.Compare)
			ended[i].Until = slices.MaxFunc([]time.Time{loss.From, now}, time.Time.Compare)
		}
	}
	return ended.With()
}

// After returns the losses that had not ended by a time.
func (losses HeadLosses) After(t time.Time) HeadLosses {
	return slices.DeleteFunc(slices.Clone(losses), func(loss cert.HeadLoss) bool { return loss.Until.Before(t) })
}
