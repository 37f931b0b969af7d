package catalog

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

// Retention knows how long keepers hold the events of each type. The zero value knows of no type.
type Retention struct {
	byType   map[string]retention
	calendar credentials.Calendar
}

type retention struct {
	retain  time.Duration
	shorter schema.Retention
}

// SetRetention tells how long keepers hold the events of a type.
func (r *Retention) SetRetention(typ string, retain time.Duration) {
	r.set(typ, retention{retain, r.byType[typ].shorter})
}

// SetShorterRetention tells that earlier events of a type were held less long.
func (r *Retention) SetShorterRetention(typ string, shorter schema.Retention) {
	r.set(typ, retention{r.byType[typ].retain, shorter})
}

func (r *Retention) set(typ string, to retention) {
	if r.byType == nil {
		r.byType = map[string]retention{}
	}
	r.byType[typ] = to
}

// SetCalendar tells how long epochs are.
func (r *Retention) SetCalendar(calendar credentials.Calendar) { r.calendar = calendar }

// EpochSpan returns the span in which the feeds of an epoch start.
func (r *Retention) EpochSpan(e credentials.Epoch) progress.Span {
	return progress.Span{
		After:   progress.Point{Feed: r.calendar.Start(e.Slot).UnixNano()},
		Through: progress.Point{Feed: r.calendar.End(e.Slot).UnixNano()},
	}
}

// Oldest returns the time of the oldest event of a type that keepers hold at a given time. It is zero if the type's
// retention is not known.
func (r *Retention) Oldest(typ string, at time.Time) time.Time {
	if retain := r.byType[typ].retain; retain > 0 {
		return at.Round(0).Add(-retain)
	}
	return time.Time{}
}

// RetainedUntil returns when keepers may drop the last of a feed's events.
func (r *Retention) RetainedUntil(f *Feed) time.Time { return f.Ends.Add(r.byType[f.Type].retain) }

// Latest returns a time after which no event before a point can have been published.
func (r *Retention) Latest(p progress.Point) time.Time {
	started := time.Unix(0, p.Feed)
	if p.Seq == 0 {
		return started
	}
	return started.Add(r.calendar.Length + credentials.Skew)
}

// MayHaveMissedHeads reports whether a head of a type could have come and expired between two readings of the
// directory. No event that such a head stood for is later than through.
func (r *Retention) MayHaveMissedHeads(typ string, from, until time.Time) (through time.Time, missed bool) {
	known := r.byType[typ]
	retain := known.retain
	if from.Before(known.shorter.Until) {
		retain = min(retain, known.shorter.Retain)
	}
	// Heads expire by the wall clock. Round drops the monotonic reading, which stops while a machine sleeps.
	through = until.Round(0).Add(-retain)
	return through, through.Sub(from) > feed.RecordMargin
}
