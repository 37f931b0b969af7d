package dissemination

import (
	"slices"
	"time"
)

// Who may slow whom. A child slows nobody: it reads from the log, and pulls what
// has left it. Roots and the disk slow a publisher. A subscription slows its own
// seat, if that has no children, before it would fall off the log.
const (
	backlogLimit    = 2 << 20
	tapBacklogLimit = maxLogBytes / 2
	// A reader stalls, and slows nobody until it has caught up, once it is far
	// behind and takes less than a window in stallLimit.
	stallLimit = 10 * time.Second
)

// A pace is a reader's window, and how it has kept up.
type pace struct {
	// inFlight are the frames that it has not yet dealt with.
	inFlight      []flight
	inFlightBytes int
	// behind is how long it has been far behind, while it took only taken bytes.
	behind time.Duration
	taken  int
}

type flight struct {
	number uint64
	size   int
}

func (p *pace) charge(number uint64, size int) {
	p.inFlight = append(p.inFlight, flight{number, size})
	p.inFlightBytes += size
}

// release frees the window of the frames up to a number.
func (p *pace) release(number uint64) {
	for len(p.inFlight) > 0 && p.inFlight[0].number <= number {
		p.inFlightBytes, p.taken = p.inFlightBytes-p.inFlight[0].size, p.taken+p.inFlight[0].size
		p.inFlight = p.inFlight[1:]
	}
	if p.taken >= window && !p.stalled() {
		p.behind, p.taken = 0, 0
	}
}

func (p *pace) stalled() bool { return p.behind >= stallLimit }

// paces reports whether the hub waits for the reader when that is far behind.
func (reader *reader) paces() bool {
	if reader.hub.source {
		return reader.tap != nil || !reader.stalled()
	}
	return reader.tap != nil && !reader.stalled() && !reader.hub.hasChildren()
}

func (reader *reader) farBehind() bool {
	if reader.hub.source {
		return reader.backlog() > backlogLimit
	}
	return reader.tap != nil && reader.inFlightBytes >= window && reader.backlog() > tapBacklogLimit
}

// backlog returns the bytes in the log that the reader is on its way through.
func (reader *reader) backlog() (bytes int) {
	for _, c := range reader.cursors {
		if u := c.track.growing(); u != nil && (reader.child != nil || u.covering(c.read) != nil) {
			bytes += u.bytesPast(c.read)
		}
	}
	if reader.child != nil {
		bytes += reader.child.unsentPieces()
	}
	return bytes
}

func (h *hub) timeStalls(elapsed time.Duration) {
	for _, reader := range h.readers {
		if reader.farBehind() {
			reader.behind, h.busy = reader.behind+elapsed, true
		} else {
			reader.behind, reader.taken = 0, 0
		}
	}
}

// congested reports whether the hub should take no more for now: it waits for a
// reader, or much has piled up behind a hole.
func (h *hub) congested() bool {
	return slices.ContainsFunc(h.readers, func(reader *reader) bool { return reader.farBehind() && reader.paces() }) ||
		slices.ContainsFunc(h.tracks, func(t *track) bool {
			u := t.growing()
			return t.promised > t.reached && u != nil && u.bytesPast(t.reached) > backlogLimit
		})
}
