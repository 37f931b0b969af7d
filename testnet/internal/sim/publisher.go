package sim

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A source is a member as a publisher: one feed after another.
type source struct {
	*member.Publisher
	renewal *renewal
	// current is its latest feed, which may be closed.
	current *stream
	// linked is set once it has first reached the roots, and done once it has closed its last feed.
	linked, done bool
}

// A stream is one feed, and all that was published in it.
type stream struct {
	feed      *feed.Feed
	writer    *feed.Writer
	publisher *host
	// slot counts that of its epoch from the start of the run.
	slot   int
	events []*published
	closed bool
	// previous is the feed before it in the publisher's life, if any.
	previous *stream
	// afterPause is set if that one was closed for lack of keys, so that its head promises no other.
	afterPause bool
	// recorded is when its head, or a later one of the same life, first reached the directory.
	recorded time.Duration
}

const never = time.Duration(math.MaxInt64)

func (s *stream) last() uint64 { return uint64(len(s.events)) }

// untraceable reports whether nothing on record hints at the feed. Delivery is promised only if something does.
func (s *stream) untraceable() bool {
	return s.recorded == never && (s.afterPause || s.previous != nil && s.previous.untraceable())
}

func (s *stream) String() string {
	return fmt.Sprintf("%.4s of member %d", s.feed.ID, s.publisher.index)
}

// addPublisher opens a feed and puts it on record. Call link next.
func (n *network) addPublisher(id libp2p.ID) *host {
	former := n.byID[id]
	m := n.addMember(id, false)
	m.source = &source{Publisher: m.Publisher(typeName), renewal: n.newRenewal()}
	n.publishers = append(n.publishers, m)
	if former != nil {
		n.step(m, func() { m.source.Resume(n.earlierRun(m, former.source.current), n.now()) })
	}
	n.takeWriterKeys(m, n.scheduleOf(m).Missing(credentials.Epoch{}, n.now()))
	n.changeFeed(m)
	return m
}

// earlierRun returns what a restarted publisher finds of its last feed.
func (n *network) earlierRun(m *host, last *stream) member.EarlierRun {
	stored := member.Head{Feed: last.feed, Over: true, End: feed.End{Time: n.now(), Abandoned: true}}
	if batches := m.disk[last.feed.ID]; len(batches) > 0 {
		final := batches[len(batches)-1]
		stored.Last, stored.Abandoned = final.Last(), !final.Final
	}
	return member.EarlierRun{Stored: stored, OnRecord: n.directory.headOf(m)}
}

func (n *network) link(m *host) { n.step(m, m.source.Recorded) }

func (n *network) takeWriterKeys(m *host, epochs []credentials.Epoch) {
	var keys []*wire.WriterKeys
	for _, epoch := range epochs {
		keys = append(keys, n.keys.writerKeys(epoch))
	}
	m.source.SetList(n.patterns.forPublisher(n.scheduleOf(m).Epoch(n.now()).Generation))
	m.source.Keys.Replace(keys, n.scheduleOf(m).Epoch(n.now()))
}

// tendPublisher renews a publisher's keys, and changes its feed at each epoch. One that had
// to stop for lack of keys goes on once it has them, as if an event were waiting.
func (n *network) tendPublisher(m *host) {
	src := m.source
	if src.done {
		return
	}
	n.renew(m, src.renewal, src.Keys.Horizon, func(epochs []credentials.Epoch) { n.takeWriterKeys(m, epochs) })
	stopped := src.current.closed
	if stopped || !n.scheduleOf(m).InForce(src.current.feed, n.now()) {
		n.changeFeed(m)
	}
	if stopped && !src.current.closed {
		src.current.afterPause = true
		n.later(gossipHops*n.Latency, func() { n.link(m) })
	}
}

// changeFeed makes the change that the publisher asks for, if any.
func (n *network) changeFeed(m *host) {
	keys, needed := m.source.NextChange(n.scheduleOf(m), n.now())
	switch {
	case !needed:
	case keys == nil:
		n.closeFeed(m)
	default:
		n.sendFinalBatch(m)
		next := n.newStream(m, keys)
		m.source.current = next
		n.step(m, func() { m.source.Switch(next.feed, retain, n.now()) })
	}
}

func (n *network) newStream(m *host, keys *wire.WriterKeys) *stream {
	epoch := credentials.EpochFrom(keys.GetEpoch())
	s := &stream{publisher: m, slot: n.slotOf(epoch), previous: m.source.current, recorded: never}
	var err error
	if s.writer, err = n.keys.writer(epoch, n.patterns, len(n.ledger.streams)%2); err != nil {
		panic(err) // The simulator made these keys itself.
	}
	// No signature is checked, so a copy of the header can be made into another feed's.
	f := *s.writer.Feed()
	f.ID = feed.ID{}
	binary.BigEndian.PutUint64(f.ID[:], n.chance.Uint64())
	f.Publisher, f.PublisherName = m.statement.Peer, m.statement.Peer.String()
	f.Previous, f.Started = m.source.NextHeader(n.now())
	f.Number, f.Ends = f.Previous.Number+1, n.keyServer.calendar.End(epoch.Slot)
	s.feed, n.ledger.streams[f.ID] = &f, s
	return s
}

func (n *network) sendFinalBatch(m *host) {
	if s := m.source.current; s != nil && !s.closed {
		s.closed = true
		n.step(m, func() { m.source.Publish(s.writer.Sign(s.last(), nil, true), nil) })
	}
}

func (n *network) closeFeed(m *host) {
	n.sendFinalBatch(m)
	n.step(m, func() { m.source.Close() })
}

// publish sends events as one batch. A large one must come alone.
func (n *network) publish(m *host, events []event, size int, calm bool) {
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
		m.source.Publish(s.writer.Sign(after, sealed, false), body)
		if m.source.Lost() > 0 {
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
