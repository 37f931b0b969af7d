package dissemination

import (
	"maps"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/selection"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// maxRewind is how far back a seat asks its uplinks again when its scope widens. A reader that needs more pulls it.
const maxRewind = 10 * time.Second

// request sends a Want to each uplink that has not yet been told what the readers want now.
func (f *feedCopy) request() {
	if f.declined {
		f.resume()
	}
	f.plan()
	reached := f.log.Reached
	closed := f.log.ClosedAt(reached)
	if !closed && !f.selectOwn() {
		return
	}
	for _, o := range f.offers {
		if o.asked == f.version {
			continue
		}
		o.asked, o.version = f.version, o.version+1
		o.heard, o.reported = reached, feedProgress{through: reached, heard: reached}
		want := &wire.Want{Feed: f.log.Feed.ID[:], After: reached, Version: o.version, Prompt: f.prompt}
		// A flooded seat gets its parent's whole credential. A publisher has none, so a root always tells its token.
		if !closed && (f.seat.mode != Flood || o.uplink.publisher) {
			want.Interest = f.log.Scope.Interest(f.own.Interest)
		}
		o.uplink.want(want)
	}
}

// decline tells the uplinks not to send the feed, nor to wait for the seat.
func (f *feedCopy) decline() {
	if !f.declined {
		f.declined = true
		f.askAnew(f.log.Reached, f.log.Scope)
	}
	for _, o := range f.offers {
		if o.asked != f.version {
			o.asked, o.version = f.version, o.version+1
			o.uplink.want(&wire.Want{Feed: f.log.Feed.ID[:], After: eventlog.Finished, Version: o.version})
		}
	}
}

// resume takes up a declined feed where its readers stand.
func (f *feedCopy) resume() {
	from := f.log.Present()
	for _, c := range f.cursors {
		from = min(from, c.read)
	}
	f.declined = false
	f.askAnew(max(f.log.Reached, from), f.log.Scope)
}

// askAnew changes from where, and for what scope, the seat follows the feed. The uplinks hear of it at the next
// request, and what they sent before that is dropped.
func (f *feedCopy) askAnew(from eventlog.Position, scope selection.Scope) {
	f.version++
	f.recovery.Reset()
	f.log.Follow(from, scope)
}

// plan widens the scope if a reader wants more than it brings, and passes on whether any reader wants prompt
// watermarks.
func (f *feedCopy) plan() {
	from, wider, prompt := f.log.Reached, false, false
	for _, c := range f.cursors {
		prompt = prompt || c.prompt
		if !c.hasSay() {
			continue
		}
		// A consumer's scope is set when its selection is made.
		c.trySelect()
		if !f.log.Scope.Contains(c.scope) && !f.log.ClosedAt(c.read) {
			from, wider = min(from, c.read), true
		}
	}
	if wider {
		from = max(from, f.log.RecentStart(f.seat.clock.Now.Add(-maxRewind)))
	}
	if wider || f.version == 0 {
		scope, merged := f.demand()
		f.merged = merged
		f.askAnew(from, scope)
	}
	if prompt != f.prompt && !f.log.ClosedAt(f.log.Reached) {
		f.prompt = prompt
		f.version++
	}
}

// narrow asks for less once readers have gone. It is called only at a sweep, since each change throws away the frames
// that are in flight.
func (f *feedCopy) narrow() {
	if f.seat.mode != Aggregate || len(f.offers) == 0 || f.log.ClosedAt(f.log.Reached) {
		return
	}
	scope, merged := f.demand()
	f.merged = merged
	if f.log.Scope.Contains(scope) && !scope.Contains(f.log.Scope) {
		f.askAnew(f.log.Reached, scope)
		f.seat.alarm.WakeReaders()
	}
}

// demand returns the union of what the readers want, and whether that was too large and gave way to the whole
// credential. A root always takes its whole credential. What a publisher has flushed is then there even for a new
// subscriber whose clause is still on its way up the tree.
func (f *feedCopy) demand() (scope selection.Scope, merged bool) {
	if f.seat.mode != Aggregate || slices.ContainsFunc(f.offers, func(o *offer) bool { return o.uplink.publisher }) {
		return nil, false
	}
	scope = selection.Scope{}
	for _, c := range f.cursors {
		if !c.hasSay() || f.log.ClosedAt(c.read) {
			continue
		}
		if c.scope == nil {
			return nil, false
		}
		maps.Copy(scope, c.scope)
	}
	merged = scope.Oversized()
	if merged || len(scope) == 0 {
		return nil, merged
	}
	return scope, false
}
