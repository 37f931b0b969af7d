package dissemination

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// An uplink is the lower end of a link: it feeds a seat from a parent or from a publisher.
type uplink struct {
	seat      *seat
	end       link.End
	control   controlChannel
	publisher bool
	// ready is set once the other end has said that it has a path to the publishers.
	ready bool
	// retiring is set once the link has a successor.
	retiring bool

	// frames is the highest frame number received, and released the highest whose window has been given back.
	frames, released uint64
	unreleasedBytes  int
	// polled is set if the other end has asked for an Ack.
	polled bool
	// cursors are those for the next Ack.
	cursors []*wire.Cursor

	// bringing is the feed of the last Data frame. Until busyUntil, by Clock.Awake, the link counts as busy with it.
	bringing  *feed.Feed
	busyUntil time.Duration
}

// workingToward reports whether a publisher's link is busy with a feed, or with an earlier one that must come first.
func (up *uplink) workingToward(f *feed.Feed) bool {
	return up.publisher && up.bringing != nil && !up.bringing.Started.After(f.Started) &&
		up.seat.clock.Awake < up.busyUntil
}

func (up *uplink) onReady() {
	up.ready = true
	up.seat.out.emit(UplinkReady{End: up.end})
}

func (up *uplink) retire() {
	up.retiring = true
	up.seat.alarm.WakeReaders()
}

func (up *uplink) want(want *wire.Want) {
	up.control.send(feed.Message{Frame: &wire.Frame{Body: &wire.Frame_Want{Want: want}}})
}

// count charges a frame to the link's window, and reports whether it may be read. The frame's number also shows how
// many before it were lost, which goes into the estimate of the link.
func (up *uplink) count(frame *wire.Frame, size int, peers *recovery.Peers) bool {
	switch {
	case frame.GetNumber() <= up.frames:
		up.seat.out.drops.Add(drops.Replayed)
		return false
	case up.unreleasedBytes >= 2*window:
		up.seat.out.breakLink(up.end, drops.Malformed)
		return false
	}
	peers.NoteFrame(up.end.Peer, frame.GetNumber()-up.frames-1)
	up.frames = frame.GetNumber()
	up.unreleasedBytes += size
	if frame.GetPoll() == nil {
		up.busyUntil = up.seat.clock.Awake + 2*watermarkInterval
	}
	up.seat.alarm.Wake()
	return true
}

func (up *uplink) holdsWindow() bool { return up.frames > up.released }

func (up *uplink) ackDue(ticked bool) bool {
	return ticked || up.polled || up.unreleasedBytes >= window/8
}

// report puts a feed's progress in the next Ack.
func (up *uplink) report(id feed.ID, p feedProgress) {
	cursor := &wire.Cursor{Feed: slices.Clone(id[:]), Through: p.through, Heard: p.heard}
	if p.stored != (Range{}) {
		cursor.Stored = eventlog.Range(p.stored).Wire()
	}
	up.cursors = append(up.cursors, cursor)
}

// acknowledge sends an Ack if there is progress to report, or if the window is to be given back.
func (up *uplink) acknowledge(release bool) {
	if release {
		up.released, up.unreleasedBytes = up.frames, 0
	}
	if release || len(up.cursors) > 0 {
		ack := &wire.Ack{Frames: up.released, Cursors: up.cursors}
		up.seat.out.sendOn(up.end, feed.Message{Frame: &wire.Frame{Body: &wire.Frame_Ack{Ack: ack}}})
	}
	up.cursors, up.polled = nil, false
	if up.retiring || up.holdsWindow() {
		up.seat.alarm.WantTick()
	}
}

// An offer is one uplink's offer of one feed, and what the seat has asked of it.
type offer struct {
	uplink *uplink
	// opened is how far the other end had come when it offered the feed.
	opened eventlog.Position
	// asked is the version of the seat's demand that the last Want was for, or zero before the first. version is that
	// Want's own number on this link, which Data frames must repeat.
	asked, version uint32
	// heard is the furthest watermark since that Want.
	heard    eventlog.Position
	reported feedProgress
}

// feedProgress is what an Ack says about one feed.
type feedProgress struct {
	through, heard eventlog.Position
	stored         Range
}

// report puts a feed's progress in the next Ack, if it has changed or has been asked for.
func (o *offer) report(id feed.ID, p feedProgress) {
	if p == o.reported && !o.uplink.polled {
		return
	}
	o.reported = p
	o.uplink.report(id, p)
}
