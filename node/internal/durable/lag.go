package durable

import (
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
)

// lagInterval is how often each cursor is held against the directory. Its lag can be overstated by about this much, and
// by the age of a running publisher's head.
const lagInterval = 5 * time.Second

// A Directory is where the publishers' heads come from.
type Directory interface {
	Records() []*directory.Record
	LastReading() (began time.Time, fromStandIns bool)
}

// A look is the heads that concern one name, at one moment.
type look struct {
	heads []*directory.Feed
	// complete is a time before which every event is in one of the heads.
	complete time.Time
}

// lookAt returns the heads of a type's publishers that meet a requirement, which may be empty.
func lookAt(d Directory, typ, publishers string, now time.Time) look {
	var l look
	l.complete, _ = d.LastReading()
	required, err := requirement.Parse(publishers)
	for _, record := range d.Records() {
		head := record.Feed
		if head == nil || head.Type != typ || publishers != "" && err == nil && !required.Matches(head.Attributes) {
			continue
		}
		l.heads = append(l.heads, head)
		if head.Live(now) && head.Heard.Before(l.complete) {
			l.complete = head.Heard
		}
	}
	return l
}

// A lag follows how far one name is behind, whether or not it is in use. It is safe for concurrent use.
//
// A head says how many events there are, and not when each was published. But once a cursor has passed all the heads
// of an earlier look, whatever it still lacks was published after that look.
type lag struct {
	mu sync.Mutex
	// readUpTo is a time before which the cursor has passed every event. It never goes back.
	readUpTo time.Time
	// awaited is the look that the cursor has yet to pass.
	awaited look
}

// measure returns the time of the oldest event that a cursor may have yet to pass, and false if there is none. It also
// returns the time before which it has passed all.
func (l *lag) measure(cursor *member.Cursor, now look) (oldest time.Time, behind bool, readUpTo time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if cursor.HasPassed(l.awaited.heads) {
		l.advance(l.awaited.complete)
		l.awaited = now
	}
	oldest, behind = cursor.Oldest(now.heads, l.readUpTo)
	if behind && oldest.Before(now.complete) {
		l.advance(oldest)
	} else {
		l.advance(now.complete)
	}
	return oldest, behind, l.readUpTo
}

func (l *lag) advance(to time.Time) {
	if to.After(l.readUpTo) {
		l.readUpTo = to.Round(0)
	}
}
