package sim

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
)

// A source is a member as a publisher: one feed after another.
type source struct {
	current *stream
	// unrecorded are the feeds whose latest state the directory lacks.
	unrecorded []*stream
	recordedAt time.Duration
	linked     bool
}

// A stream is one feed, and all that was published in it.
type stream struct {
	feed      *feed.Feed
	writer    *feed.Writer
	publisher *host
	epoch     int
	events    []*published
	closed    bool
	// previous is the feed before it in the publisher's life, if any.
	previous *stream
	// recorded is when it first reached the directory.
	recorded time.Duration
}

const never = time.Duration(math.MaxInt64)

func (s *stream) last() uint64 { return uint64(len(s.events)) }

func (s *stream) String() string {
	return fmt.Sprintf("%.4s of member %d", s.feed.ID, s.publisher.index)
}

// addPublisher opens a feed and puts it on record. Call link next.
func (n *network) addPublisher(id libp2p.ID) *host {
	var previous feed.Predecessor
	if former := n.byID[id]; former != nil {
		s := former.source.current
		previous = feed.Predecessor{ID: s.feed.ID, Ended: n.now(), Abandoned: !s.closed}
	}
	m := n.addMember(id, false)
	m.source, n.publishers = &source{}, append(n.publishers, m)
	n.step(m, func() { m.Router.Keep(typeName, retain) })
	n.open(m, previous)
	n.record(m)
	return m
}

func (n *network) link(m *host) {
	m.source.linked = true
	n.step(m, func() { m.Overlay.Publish(typeName) })
}

func (n *network) open(m *host, previous feed.Predecessor) {
	s := &stream{publisher: m, epoch: n.epoch(), previous: m.source.current, recorded: never}
	var err error
	if s.writer, err = n.keys.writer(s.epoch, len(n.ledger.streams)%2); err != nil {
		panic(err) // the simulator made these keys itself
	}
	// No signature is checked, so a feed can be told from its twins in this way.
	f := *s.writer.Feed()
	f.ID = feed.ID{}
	binary.BigEndian.PutUint64(f.ID[:], n.chance.Uint64())
	f.Publisher, f.PublisherName, f.Previous, f.Started = m.statement.Peer, m.statement.Peer.String(), previous, n.now()
	if s.epoch < len(n.turns) {
		f.Ends = start.Add(n.turns[s.epoch])
	}
	s.feed, n.ledger.streams[f.ID] = &f, s
	m.source.current, m.source.unrecorded = s, slices.Insert(m.source.unrecorded, 0, s)
	n.step(m, func() { m.Router.OpenFeed(s.feed) })
}

func (n *network) closeFeed(m *host) {
	s := m.source.current
	s.closed, m.source.unrecorded = true, append(m.source.unrecorded, s)
	n.step(m, func() { m.Router.Publish(s.feed, s.writer.Sign(s.last(), nil, true), nil) })
}

func (n *network) record(m *host) {
	m.source.unrecorded = slices.DeleteFunc(m.source.unrecorded, n.directory.putFeed)
}

// keepCurrent changes feed at each epoch, and renews the feed's record.
func (n *network) keepCurrent(m *host) {
	switch s := m.source.current; {
	case s.closed:
	case s.epoch != n.epoch():
		n.closeFeed(m)
		n.open(m, feed.Predecessor{ID: s.feed.ID, Ended: n.now()})
	case n.clock-m.source.recordedAt >= directory.FeedRefresh:
		m.source.recordedAt, m.source.unrecorded = n.clock, append(m.source.unrecorded, s)
	}
	n.record(m)
}

// publish sends events as one batch. A large one must come alone.
func (n *network) publish(m *host, events []event, size int, calm bool) {
	n.keepCurrent(m)
	s, payload := m.source.current, make([]byte, size)
	after := s.last()
	var sealed []*feed.Event
	var body *coding.Body
	for _, e := range events {
		values, err := n.keys.space.Type.ReadEvent(e.json())
		if err != nil {
			n.ledger.fault("the workload made a bad event: %v", err)
			return
		}
		prepared := s.writer.Prepare(values)
		var next *feed.Event
		if feed.IsLarge(e.json(), payload) {
			next, body = s.writer.Seal(prepared, e.json(), nil, n.now()), n.encode(payload)
			next.Manifest, next.Ciphertext = body.Manifest(), body.Manifest().Encoded
		} else {
			next = s.writer.Seal(prepared, e.json(), payload, n.now())
		}
		sealed = append(sealed, next)
		n.enter(&published{event: e, stream: s, seq: next.Seq, at: n.clock, calm: calm})
	}
	n.step(m, func() {
		if !m.Router.Publish(s.feed, s.writer.Sign(after, sealed, false), body) {
			n.ledger.fault("feed %v refuses the batch after %d", s, after)
		}
	})
}

// encode makes a large event's pieces. Real ones depend on the feed's
// secret randomness, and a run with them would not replay.
func (n *network) encode(ciphertext []byte) *coding.Body {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], n.chance.Uint64())
	_, _ = rand.NewChaCha8(seed).Read(ciphertext) // it cannot fail
	var key []byte
	if n.coding.Permute {
		key = seed[:]
	}
	return coding.Encode(ciphertext, seed, n.coding.Redundancy, key)
}
