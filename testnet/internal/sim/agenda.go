package sim

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// resolution is the grain of virtual time.
const resolution = 100 * time.Microsecond

// A happening is a message's arrival, a tick if it has neither sender nor run,
// or anything else.
type happening struct {
	from, to *host
	message  feed.Message
	run      func()
}

// An agenda is the virtual clock and what is due on it. Happenings of one instant
// keep the order in which they were added.
type agenda struct {
	clock time.Duration
	due   map[time.Duration][]happening
}

func (a *agenda) now() time.Time { return start.Add(a.clock) }

func (a *agenda) schedule(delay time.Duration, h happening) {
	at := a.clock + max(delay.Truncate(resolution), resolution)
	a.due[at] = append(a.due[at], h)
}

func (a *agenda) later(delay time.Duration, run func()) { a.schedule(delay, happening{run: run}) }

// advance moves the clock on by one grain, and returns what is then due.
func (a *agenda) advance() []happening {
	a.clock += resolution
	happenings := a.due[a.clock]
	delete(a.due, a.clock)
	return happenings
}
