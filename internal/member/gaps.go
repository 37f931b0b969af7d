package member

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
)

const (
	// rememberedGaps is how many gaps are remembered, to recognise another seat's
	// report of the same loss. Past that, a loss may be reported again.
	rememberedGaps = 256
	// sameLossWindow is how soon after one seat another must doubt that it knows of all
	// publishers for that to count as the same loss. Such gaps have no spans to compare.
	sameLossWindow = 2 * time.Second
	// sameEndWindow is the same for the unknown end of a feed, of which seats may know more or less.
	sameEndWindow = 30 * time.Second
)

// reportedGaps are the latest gaps that a subscriber has been told of. Each seat of a
// subscription notices a loss by itself, and the subscriber should hear of it once.
type reportedGaps []reportedGap

type reportedGap struct {
	dissemination.Gap
	via credentials.Credential
	at  time.Time
}

// add returns a gap without those numbers at its ends that have been reported
// already. It returns false if the gap says nothing new.
func (r *reportedGaps) add(gap dissemination.Gap, via credentials.Credential, now time.Time) (dissemination.Gap, bool) {
	for i := 0; i < len(*r); i++ {
		switch told := (*r)[i]; {
		case told.Possible != gap.Possible, told.Unlisted != gap.Unlisted, gap.Open && !told.Open:
		case gap.Feed == nil:
			same := told.Move.Contains(gap.Move.Span) && (!gap.Move.Empty() || now.Sub(told.at) < sameLossWindow ||
				(!gap.Until.IsZero() && told.From.Equal(gap.From) && told.Until.Equal(gap.Until)))
			if same && told.Feed == nil && told.Publisher == gap.Publisher && told.Open == gap.Open && told.via != via {
				return gap, false
			}
		case !sameFeed(&told.Gap, &gap):
		case gap.Possible && !gap.Unlisted && told.First < gap.First && (told.via == via || now.Sub(told.at) > sameEndWindow):
			// The feed went on after the earlier doubt, so this is a new one.
		case told.First <= gap.First && (gap.Possible || gap.Last <= told.Last):
			return gap, false
		case gap.Possible:
		// After a trim the search starts again, since a gap that it has passed may
		// cover what is left.
		case told.First <= gap.First && gap.First <= told.Last:
			gap.First, i = told.Last+1, -1
		case told.First <= gap.Last && gap.Last <= told.Last:
			gap.Last, i = told.First-1, -1
		}
	}
	*r = append((*r)[max(0, len(*r)+1-rememberedGaps):], reportedGap{gap, via, now})
	return gap, true
}

func sameFeed(a, b *dissemination.Gap) bool {
	return a.Feed != nil && b.Feed != nil && a.Feed.ID == b.Feed.ID
}

// adjoin reports whether a gap goes on where another of the same seat ends, so that both can be told as one.
func adjoin(a, b *dissemination.Gap) bool {
	return sameFeed(a, b) && !a.Possible && !b.Possible && a.Open == b.Open &&
		a.First <= b.Last+1 && b.First <= a.Last+1 && a.Move.Through == b.Move.After
}
