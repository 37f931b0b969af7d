package dissemination

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
)

// This file has a forwarder's dealings with its uplinks: it takes their offers and their data, asks them for what its
// readers want, and acknowledges what has come.

func (fw *forwarder) addUplink(end link.End, publisher bool) *uplink {
	up := &uplink{seat: fw.seat, end: end, control: controlChannel{seat: fw.seat, end: end}, publisher: publisher}
	fw.uplinks = append(fw.uplinks, up)
	return up
}

func (fw *forwarder) removeUplink(up *uplink) {
	fw.uplinks = remove(fw.uplinks, up)
	for _, f := range fw.feeds.list {
		f.offers = remove(f.offers, f.offerFrom(up))
	}
	fw.seat.alarm.WakeReaders()
}

// onOffer takes an uplink's offer of a feed, and reports whether it is the first. head is how far the feed has come at
// the other end, and may be nil.
func (fw *forwarder) onOffer(up *uplink, known *catalog.Feed, head *feed.Batch) (first bool) {
	f, now := fw.feeds.ensure(known), fw.seat.clock.Now
	if f.offerFrom(up) != nil {
		fw.seat.out.drops.Add(drops.Replayed)
		return false
	}
	f.log.NoteHead(head, now)
	f.offers = append(f.offers, &offer{uplink: up, opened: eventlog.EndOf(head)})
	first = !f.log.Live
	if first {
		// A feed that turns up when the seat and the link are already ready has just begun, unless it closed long ago.
		// Its readers will want all of it. Any other feed is taken up where it stands.
		start := f.log.Present()
		recent := !known.Closed || now.Sub(known.Heard) < recovery.LagPatience
		if fw.seat.ready && (up.ready || up.publisher) && recent {
			start = 0
		}
		fw.goLive(f, start)
	}
	if up.publisher && f.log.Scope != nil {
		// The seat has become a root, which always takes its whole credential; see demand.
		f.askAnew(f.log.Reached, nil)
	}
	fw.seat.alarm.WakeReaders()
	return first
}

func (fw *forwarder) onData(up *uplink, m feed.Message) {
	if m.Frame.GetData().GetAfter() > m.Batches[0].Last() {
		fw.seat.out.breakLink(up.end, drops.Malformed)
		return
	}
	up.bringing = m.Feed
	if f := fw.feeds.get(m.Feed.ID); f != nil {
		f.onData(up, m)
	} else {
		fw.seat.out.drops.Add(drops.Stray)
	}
}

// request tells the uplinks that offer a feed what the seat wants of it, if that has changed.
func (fw *forwarder) request(f *feedCopy) {
	switch {
	case !f.log.Live || fw.seat.isPublisher():
	case (f.own == nil && fw.neverHasToken(f)) || fw.nobodyAccepts(f):
		f.decline()
	default:
		f.request()
	}
}

// neverHasToken reports whether the seat has no token for a feed's epoch and will not get one. That is so if its
// member's grants have changed, or if all its consumers were done with the feed before they needed keys.
func (fw *forwarder) neverHasToken(f *feedCopy) bool {
	known := f.log.Feed
	return !fw.seat.credential.Holds(known.Epoch) &&
		fw.allConsumers(func(c localReader) bool { return c.doneWith(known) })
}

// nobodyAccepts reports whether all consumers reject a feed's publisher, and all children have declined the feed.
func (fw *forwarder) nobodyAccepts(f *feedCopy) bool {
	return fw.allConsumers(func(c localReader) bool { return c.base().rejects(f.log.Feed) }) &&
		!slices.ContainsFunc(f.cursors, func(c *cursor) bool { return !c.local && c.read != eventlog.Finished })
}

// allConsumers reports whether the seat has consumers, and all of them pass a test.
func (fw *forwarder) allConsumers(test func(localReader) bool) bool {
	return len(fw.consumers) > 0 && !slices.ContainsFunc(fw.consumers, func(c localReader) bool { return !test(c) })
}

// acknowledge tells each uplink how far its feeds have come, and gives it its window back unless the seat is congested.
// A publisher hears of progress at once, since a flush may be waiting for it. A parent hears when an Ack is due.
func (fw *forwarder) acknowledge(ticked bool) {
	for _, f := range fw.feeds.list {
		for _, o := range f.offers {
			if o.asked != 0 && !f.declined && (o.uplink.publisher || o.uplink.ackDue(ticked)) {
				o.report(f.log.Feed.ID, fw.progressOf(f, o))
			}
		}
	}
	for _, up := range fw.uplinks {
		if up.publisher && up.polled && fw.disk != nil {
			fw.confirmLapsed(up)
		}
		up.control.resend()
		up.acknowledge(up.holdsWindow() && up.ackDue(ticked) && !fw.Congested())
	}
}

// confirmLapsed tells a publisher what the disk has of its lapsed feeds. Those are offered on no new link, so it would
// otherwise never get a confirmation that was lost with the last one.
func (fw *forwarder) confirmLapsed(up *uplink) {
	for _, known := range fw.catalog.FeedsOf(up.end.Peer, fw.seat.typ) {
		f, held := fw.feeds.get(known.ID), fw.disk.held[known.ID]
		if held != (Range{}) && known.Lapsed(fw.seat.clock.Now) && (f == nil || f.offerFrom(up) == nil) {
			up.report(known.ID, feedProgress{through: eventlog.Finished, heard: eventlog.Finished, stored: held})
		}
	}
}

func (fw *forwarder) progressOf(f *feedCopy, o *offer) feedProgress {
	p := feedProgress{through: fw.seat.recovery.CompleteThrough(f.recovery), heard: o.heard}
	if fw.disk != nil && o.uplink.publisher {
		p.stored = fw.disk.held[f.log.Feed.ID]
	}
	return p
}

// releaseRetired reports the retiring uplinks that the seat can do without.
func (fw *forwarder) releaseRetired() {
	for _, up := range fw.uplinks {
		if up.retiring && !fw.dependsOn(up) {
			fw.seat.out.emit(UplinkDrained{End: up.end})
		}
	}
}

// dependsOn reports whether a retiring uplink has, or may be about to offer, events that the other uplinks cannot give.
func (fw *forwarder) dependsOn(up *uplink) bool {
	for known := range fw.catalog.Feeds(fw.seat.typ) {
		if f := fw.feeds.get(known.ID); f != nil && f.log.Live {
			if f.dependsOn(up) {
				return true
			}
		} else if known.Last > 0 && known.ListedBy == "" && fw.seat.clock.Now.Sub(known.Heard) < catalog.OfferLag {
			return true
		}
	}
	return fw.seat.recovery.Assembling()
}
