package node

import (
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

const (
	// rememberedGaps is how many gaps are kept to know another seat's word of
	// the same loss. Past that, a loss may be reported again.
	rememberedGaps = 256
	// echo is how soon after one seat another must miss the record of a feed for
	// that to count as the same loss. There are no numbers to tell by.
	echo = 2 * time.Second
)

// An inbox holds what waits for a subscription's user. The router's window
// bounds its events: a seat sends no more until they are consumed. Gaps and
// checkpoints take no window, so they are merged to keep them few.
type inbox struct {
	mu      sync.Mutex
	letters []*letter
	told    []toldGap
	filled  chan struct{}

	// turn is held by the one goroutine that reads. It guards the rest.
	turn    chan struct{}
	current *letter
	wraps   *simplelru.LRU[wrapName, *unwrapped]
	// unwrapping is set while the current letter's next event waits for it to close.
	unwrapping <-chan struct{}
}

// A letter is a notice, and what is needed to deal with it.
type letter struct {
	member.Notice
	// keys stay with the events, however long the user leaves them waiting.
	keys *epochKeys
	// repeat marks a gap of which the user hears through another seat.
	repeat bool
}

type toldGap struct {
	dissemination.Gap
	via credentials.Credential
	at  time.Time
}

func newInbox() inbox {
	return inbox{filled: make(chan struct{}, 1), turn: make(chan struct{}, 1), wraps: newSettings[wrapName, *unwrapped]()}
}

func (s *Subscription) push(notice member.Notice) {
	l := &letter{Notice: notice}
	if notice.Gap == nil && notice.Checkpoint == nil {
		l.keys = s.keysFor(notice.Feed.Epoch)
	}
	s.received.Add(uint64(len(notice.Events)))
	s.inbox.add(l, s.node.env.Clock.Now())
}

func (in *inbox) add(l *letter, now time.Time) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if l.Gap != nil {
		news := *l.Gap
		if l.repeat = !in.isNews(&news, l.Via, now); !l.repeat {
			l.Gap = &news
		}
	}
	for i := len(in.letters) - 1; i >= 0 && (l.Gap != nil || l.Checkpoint != nil); i-- {
		earlier := in.letters[i]
		// In an ordered subscription, one seat's letter has the events of all.
		if slices.ContainsFunc(earlier.Events, func(e member.Sealed) bool { return e.Via == l.Via }) {
			break
		}
		if earlier.Via != l.Via {
			continue
		}
		if earlier.Checkpoint != nil && l.Checkpoint != nil {
			in.letters = slices.Delete(in.letters, i, i+1)
			break
		}
		if a, b := earlier.Gap, l.Gap; a != nil && b != nil && !earlier.repeat && !l.repeat && touch(a, b) {
			a.First, a.Last = min(a.First, b.First), max(a.Last, b.Last)
			return
		}
	}
	in.letters = append(in.letters, l)
	signal(in.filled)
}

func sameFeed(a, b *dissemination.Gap) bool {
	return a.Feed != nil && b.Feed != nil && a.Feed.ID == b.Feed.ID
}

func touch(a, b *dissemination.Gap) bool {
	return sameFeed(a, b) && !a.Possible && !b.Possible && a.First <= b.Last+1 && b.First <= a.Last+1
}

// isNews reports whether a gap says more than earlier ones did, and trims from
// its ends what they covered.
func (in *inbox) isNews(gap *dissemination.Gap, via credentials.Credential, now time.Time) bool {
	for i := 0; i < len(in.told); i++ {
		switch told := in.told[i]; {
		case told.Possible != gap.Possible:
		case gap.Feed == nil:
			if told.Feed == nil && told.Publisher == gap.Publisher && told.via != via && now.Sub(told.at) < echo {
				return false
			}
		case !sameFeed(&told.Gap, gap):
		case told.First <= gap.First && (gap.Possible || gap.Last <= told.Last):
			return false
		case gap.Possible:
		// What is left after a trim may be covered by one that was passed.
		case told.First <= gap.First && gap.First <= told.Last:
			gap.First, i = told.Last+1, -1
		case told.First <= gap.Last && gap.Last <= told.Last:
			gap.Last, i = told.First-1, -1
		}
	}
	in.told = append(in.told[max(0, len(in.told)+1-rememberedGaps):], toldGap{*gap, via, now})
	return true
}

func (in *inbox) pop() *letter {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.letters) == 0 {
		return nil
	}
	l := in.letters[0]
	in.letters[0], in.letters = nil, in.letters[1:]
	return l
}

// appendFirst appends up to n of the letters that wait.
func (in *inbox) appendFirst(letters []*letter, n int) []*letter {
	in.mu.Lock()
	defer in.mu.Unlock()
	return append(letters, in.letters[:min(n, len(in.letters))]...)
}

// standing returns each seat's checkpoints, taken back to before the events
// that still wait. A seat has none past a gap that waits.
func (in *inbox) standing() (moves []move) {
	in.mu.Lock()
	defer in.mu.Unlock()
	type reading struct {
		via  credentials.Credential
		feed feed.ID
	}
	before, blocked := map[reading]uint64{}, map[credentials.Credential]bool{}
	for _, l := range in.letters {
		for _, e := range l.Events {
			if at, waits := before[reading{e.Via, l.Feed.ID}]; !waits || e.Seq <= at {
				before[reading{e.Via, l.Feed.ID}] = e.Seq - 1
			}
		}
		if blocked[l.Via] = blocked[l.Via] || l.Gap != nil; l.Checkpoint == nil || blocked[l.Via] {
			continue
		}
		place := clonePlace(store.Place(*l.Checkpoint))
		for r, at := range before {
			if r.via == l.Via {
				place.Positions[r.feed] = at
			}
		}
		moves = append(moves, move{via: l.Via, checkpoint: (*dissemination.Checkpoint)(&place)})
	}
	return moves
}

// signal wakes the goroutine that waits on c, now or when it next does.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
