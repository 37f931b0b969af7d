package sim

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// gossipHops is how many latencies a record takes to reach every member.
const gossipHops = 5

// sharedDirectory stands in for the bootstrap peer and for gossip. Its
// records do not expire within a run.
type sharedDirectory struct {
	network *network
	view    member.View
	// changes counts the records accepted, and visible those that have spread.
	changes, visible int
	// claims are the new roots, in order.
	claims []claim
	seats  map[directory.Key]uint64
	// holders are the members with a live root record. No others act on one.
	holders []*host
	held    map[*host]int

	feeds       []feedRecord
	feedChanges int
	// pace is how long members go without reading the feed records.
	pace time.Duration
	// cut is set if a partition keeps the far side from the directory.
	cut bool
}

type feedRecord struct {
	*directory.Record
	change int
}

type claim struct {
	change    int
	author    *host
	dimension uint32
}

// flush puts a member's records, in order, if the directory is in reach.
func (d *sharedDirectory) flush(m *host) {
	if d.reaches(m) {
		for _, a := range m.announces {
			d.put(m, a)
		}
		m.announces = nil
		d.putHeads(m)
	}
}

func (d *sharedDirectory) put(m *host, a overlay.Announce) {
	n, request := d.network, a.Record.GetRequest()
	contested := a.Tentative && d.contested(m, request.GetDimension())
	if !contested {
		d.accept(m, &directory.Record{Author: m.statement, Root: &overlay.Root{
			Peer:     m.statement.Peer,
			Slot:     a.Record.GetSlot(),
			Request:  request,
			Children: int(a.Record.GetChildren()),
			Relay:    m.statement.Relay,
		}})
	}
	// A real answer brings the records with it; this one waits for them to spread.
	n.later(gossipHops*n.Latency, func() {
		m.cursor = d.visible
		n.step(m, func() {
			d.read(m)
			m.Announced(a, contested)
		})
	})
}

func (d *sharedDirectory) contested(m *host, dimension uint32) bool {
	for _, c := range slices.Backward(d.claims) {
		if c.change <= m.cursor {
			break
		}
		if c.author != m && c.dimension == dimension {
			return true
		}
	}
	return false
}

func (d *sharedDirectory) accept(m *host, record *directory.Record) {
	n, key, seat := d.network, record.Key(), record.Root.Request.GetSeat()
	d.changes++
	if seat != 0 && seat != d.seats[key] {
		d.claims = append(d.claims, claim{change: d.changes, author: m, dimension: record.Root.Request.GetDimension()})
	}
	switch {
	case seat != 0 && d.seats[key] == 0:
		d.held[m]++
		if d.held[m] == 1 {
			d.holders = append(d.holders, m)
		}
	case seat == 0 && d.seats[key] != 0:
		d.held[m]--
		if d.held[m] == 0 {
			d.holders = slices.DeleteFunc(d.holders, func(other *host) bool { return other == m })
		}
	}
	d.seats[key] = seat
	n.later(gossipHops*n.Latency, func() {
		d.visible++
		d.view.Put(record)
		if seat != 0 {
			d.tell(d.holders, record)
			d.tell(n.publishers, record)
		}
	})
}

func (d *sharedDirectory) tell(members []*host, record *directory.Record) {
	for _, m := range members {
		if d.reaches(m) {
			d.network.step(m, func() { m.Record(record) })
		}
	}
}

// putHeads puts a publisher's heads, if the directory is in reach.
func (d *sharedDirectory) putHeads(m *host) {
	if !d.reaches(m) {
		return
	}
	for _, head := range m.heads {
		// Nothing is dialled here, but a fresh contact has subscribers try the publisher again.
		state := &directory.Feed{Feed: head.Feed, Last: head.Last, Heard: d.network.now(), Contact: []byte(m.statement.Peer)}
		if head.Over {
			state.Closed, state.Abandoned, state.Ended = !head.Abandoned, head.Abandoned, head.Time
		}
		record := &directory.Record{Author: m.statement, Feed: state}
		d.view.Put(record)
		d.feedChanges++
		for s := d.network.ledger.streams[head.Feed.ID]; s != nil && s.recorded == never; s = s.previous {
			s.recorded = d.network.clock
		}
		for _, p := range d.network.ledger.streams[head.Feed.ID].events[:head.Last] {
			p.onRecord = min(p.onRecord, d.network.clock)
		}
		d.feeds = slices.DeleteFunc(d.feeds, func(old feedRecord) bool { return old.Key() == record.Key() })
		d.feeds = append(d.feeds, feedRecord{record, d.feedChanges})
	}
	m.heads = nil
}

// headOf returns a publisher's head, or nil.
func (d *sharedDirectory) headOf(m *host) *directory.Feed {
	for _, record := range d.feeds {
		if record.Author.Peer == m.statement.Peer {
			return record.Feed
		}
	}
	return nil
}

// read gives a member the bulletin, and the feed records that are new to it.
func (d *sharedDirectory) read(m *host) {
	if !d.reaches(m) {
		return
	}
	d.network.hearBulletin(m)
	for _, record := range d.feeds {
		if record.change > m.feedCursor {
			m.Record(record.Record)
		}
	}
	m.feedCursor, m.readAt = d.feedChanges, d.network.clock
}

func (d *sharedDirectory) reaches(m *host) bool { return !d.cut || m.side == 0 }
