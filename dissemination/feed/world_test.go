package feed_test

import (
	"errors"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	vitals       = "vitals"
	vitalsSchema = `
[types.vitals.attributes]
ward  = { type = "string" }
pulse = { type = "integer", min = 0, max = 255, step = 16 }
bed   = { type = "string", match = ["prefix"], separator = "/", depth = 3, use = "route" }
note  = { type = "string", use = "filter" }
`
	icuEvent       = `{"ward":"intensive-care","pulse":131,"bed":"north-wing/room-seven","note":"irregular rhythm"}`
	maternityEvent = `{"ward":"maternity","pulse":70}`
	icuOnly        = `ward = "intensive-care"`
)

var now = time.Date(2030, 1, 1, 12, 30, 0, 0, time.UTC)

// A world is a network with one type, vitals, and one publisher of it.
type world struct {
	*fixture.Network
	t      testing.TB
	epoch  credentials.Epoch
	space  *credentials.Space
	writer *feed.Writer
	feed   *feed.Feed
	// secrets saves the tests that try every key on every event most of their pairings.
	secrets *feed.Secrets
}

func newWorld(t testing.TB, grants ...string) *world { return worldOf(t, vitalsSchema, grants...) }

func worldOf(t testing.TB, schemaTOML string, grants ...string) *world {
	t.Helper()
	n := fixture.New(t, schemaTOML)
	w := &world{Network: n, t: t, epoch: n.Epoch(now), space: n.Space(vitals), secrets: feed.NewSecrets()}
	w.writer = n.Member("monitor").Writer(w.epoch, vitals, grants...)
	w.feed = w.writer.Feed()
	return w
}

// granting lists the patterns of some grants to subscribe, and starts a feed under that list.
func (w *world) granting(grants ...string) *world {
	w.t.Helper()
	w.Grant(vitals, grants...)
	w.writer = w.Member("monitor").Writer(w.epoch, vitals)
	w.feed = w.writer.Feed()
	return w
}

func (w *world) seal(event string) *feed.Event {
	return w.writer.Seal(w.writer.Prepare(w.Values(vitals, event)), nil, []byte(event), now)
}

func (w *world) batch(events ...string) *feed.Batch {
	sealed := make([]*feed.Event, len(events))
	for i, event := range events {
		sealed[i] = w.seal(event)
	}
	return w.writer.Sign(sealed[0].Seq-1, sealed, false)
}

// A subscriber has a Reader and the seats that events come by.
type subscriber struct {
	*feed.Reader
	keys  *wire.ReaderKeys
	seats []credentials.Credential
}

func (w *world) subscriber(filter string, grants ...string) *subscriber {
	w.t.Helper()
	return w.subscriberWith(w.Member("nurse").ReaderKeys(w.epoch, vitals, filter, grants...))
}

func (w *world) subscriberWith(keys *wire.ReaderKeys) *subscriber {
	w.t.Helper()
	reader, err := feed.NewReader(w.space, keys, feed.NewSecrets())
	check(w.t, err)
	s := &subscriber{Reader: reader, keys: keys}
	for _, seat := range keys.GetSeats() {
		s.seats = append(s.seats, credentials.Credential{Dimension: int(seat.GetDimension()), Path: string(seat.GetPath())})
	}
	return s
}

// receive offers an event at every seat, as flooding parents would.
func (s *subscriber) receive(f *feed.Feed, e *feed.Event) (delivered []*feed.Opened, err error) {
	for _, seat := range s.seats {
		opened, err := s.Open(f, e, seat)
		switch {
		case err == nil:
			delivered = append(delivered, opened)
		case !errors.Is(err, feed.ErrNotMine):
			return delivered, err
		}
	}
	return delivered, nil
}

// A hop is one direction of a stream.
type hop struct {
	t        testing.TB
	verifier *feed.Verifier
	encoder  *feed.Encoder
	decoder  *feed.Decoder
}

// hop returns a stream to a new node, on which the world's feed is open.
func (w *world) hop() *hop {
	w.t.Helper()
	verifier := feed.NewVerifier(w.Authority)
	h := &hop{w.t, verifier, feed.NewEncoder(), verifier.NewDecoder()}
	h.pass(feedOpen(w.feed))
	return h
}

// encode returns a frame as it arrives, sharing no memory with the sender.
func (h *hop) encode(m feed.Message) *wire.Frame {
	h.t.Helper()
	var frame wire.Frame
	check(h.t, wire.Unmarshal(wire.Marshal(h.encoder.Encode(m)), &frame))
	return &frame
}

func (h *hop) send(m feed.Message) (feed.Message, error) {
	h.t.Helper()
	return h.decoder.Decode(h.encode(m))
}

func (h *hop) pass(m feed.Message) feed.Message {
	h.t.Helper()
	received, err := h.send(m)
	check(h.t, err)
	return received
}

func feedOpen(f *feed.Feed, head ...*feed.Batch) feed.Message {
	return feed.Message{Frame: &wire.Frame{Body: &wire.Frame_FeedOpen{}}, Feed: f, Batches: head}
}

func data(f *feed.Feed, batches ...*feed.Batch) feed.Message {
	watermark := &wire.Data{After: batches[0].After, Through: batches[len(batches)-1].Last()}
	return feed.Message{Frame: &wire.Frame{Body: &wire.Frame_Data{Data: watermark}}, Feed: f, Batches: batches}
}

func check(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("error = %v, want %v", got, want)
	}
}
