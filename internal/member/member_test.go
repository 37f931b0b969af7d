package member

import (
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	libp2p "github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

const (
	testType   = "events"
	testSchema = `[types.events.attributes]
x = { type = "integer", min = 0, max = 7, use = "route" }
y = { type = "integer", min = 0, max = 1, use = "route" }
`
)

// A world runs peers in virtual time. Frames arrive at once, in order, and
// verified. Its first member publishes.
type world struct {
	t       *testing.T
	network *fixture.Network
	space   *credentials.Space
	mode    dissemination.Mode
	now     time.Time
	epoch   credentials.Epoch
	view    View
	secrets *feed.Secrets
	decoder *feed.Decoder
	writer  *feed.Writer
	members []*member
	// sent has the frames that the peers themselves sent.
	sent  []sentFrame
	loses func() bool
}

type member struct {
	*Member
	statement *cert.Member
	delivered map[uint64]bool
}

type sentFrame struct {
	from, to *member
	frame    *wire.Frame
}

func newWorld(t *testing.T, mode dissemination.Mode) *world {
	w := &world{t: t, network: fixture.New(t, testSchema), mode: mode, now: time.Date(2030, 1, 1, 0, 1, 0, 0, time.UTC)}
	w.space, w.epoch = w.network.Space(testType), w.network.Epoch(w.now)
	w.secrets, w.decoder = feed.NewSecrets(), feed.NewVerifier(w.network.Authority).NewDecoder()
	w.writer = w.network.Member("publisher").Writer(w.epoch, testType)
	publisher := w.add("publisher")
	publisher.Publisher(testType).Switch(w.writer.Feed(), time.Hour, w.now)
	publisher.Publisher(testType).Recorded()
	return w
}

func (w *world) add(name string) *member {
	id := w.network.Member(name).Peer
	m := &member{statement: &cert.Member{Peer: id, SeatTypes: []string{testType}, PublishTypes: []string{testType}}, delivered: map[uint64]bool{}, Member: New(Config{
		Self:      id,
		ContactOf: func(libp2p.ID) []byte { return nil },
		Degree:    1,
		Mode:      w.mode,
		View:      &w.view,
		Seed:      sha256.Sum256([]byte(name)),
		Drops:     &drops.Counter{},
	}, w.now)}
	w.members = append(w.members, m)
	return m
}

func (w *world) subscribe(name, filter string) {
	w.t.Helper()
	m := w.add(name)
	s := NewSubscription(Options{})
	s.AddKeys(w.space, []*wire.ReaderKeys{w.network.Member(name).ReaderKeys(w.epoch, testType, filter)})
	if err := m.Subscribe(s, w.space); err != nil {
		w.t.Fatal(err)
	}
	w.settle()
	if !s.Ready() {
		w.t.Fatalf("%s is not ready", name)
	}
}

func (w *world) publish(x, y int) {
	values := w.network.Values(testType, fmt.Sprintf(`{"x":%d,"y":%d}`, x, y))
	e := w.writer.Seal(w.writer.Prepare(values), nil, nil, w.now)
	w.members[0].Publisher(testType).Publish(w.writer.Sign(e.Seq-1, []*feed.Event{e}, false), nil)
}

func (w *world) tick() {
	w.now = w.now.Add(overlay.TickInterval)
	for _, m := range w.members {
		m.SetTime(w.now)
		m.Tick(Schedule{Calendar: credentials.Calendar{Length: time.Hour}, Prefetch: 1}, time.Time{})
	}
}

func (w *world) settle() {
	for rounds, busy := 0, true; busy; rounds++ {
		busy = false
		if rounds > 1000 {
			w.t.Fatal("the peers never fall quiet")
		}
		for _, m := range w.members {
			out := m.Drain()
			busy = busy || len(out.Sends)+len(out.Announces)+len(out.Derives)+len(out.Notices) > 0
			w.perform(m, out)
		}
	}
}

func (w *world) perform(m *member, out Output) {
	for _, send := range out.Sends {
		i := slices.IndexFunc(w.members, func(to *member) bool { return to.self == send.To })
		if i < 0 {
			m.PeerDown(send.To)
			continue
		}
		l := sentFrame{m, w.members[i], feed.NewEncoder().Encode(send.Message)}
		if w.loses != nil && w.loses() {
			continue
		}
		if err := w.deliver(l); err != nil {
			w.t.Fatalf("a peer sent a frame that its neighbour refuses: %v", err)
		}
		w.sent = append(w.sent, l)
	}
	for _, a := range out.Announces {
		record := &directory.Record{Author: m.statement, Root: &overlay.Root{Peer: m.self, Slot: a.Record.GetSlot(), Request: a.Record.GetRequest()}}
		w.view.Put(record)
		m.Announced(a, false)
		for _, other := range w.members {
			other.Record(record)
		}
	}
	if out.Write {
		for more := true; more; {
			write := m.Storage().BeginWrite()
			more = m.Storage().EndWrite(write, make([]dissemination.Range, len(write.Stores)), nil)
		}
	}
	for _, f := range out.Fetches {
		m.Storage().Fetched(f, dissemination.Fetched{})
	}
	for _, d := range out.Derives {
		var secrets []*tag.Secret
		for _, token := range d.Tokens {
			if secret, err := w.secrets.Get(d.Feed, []byte(token)); err == nil {
				secrets = append(secrets, secret)
			}
		}
		m.Derived(d, secrets)
	}
	for _, notice := range out.Notices {
		w.consume(m, notice)
	}
}

// deliver lets the member settle after each frame, as a node does.
func (w *world) deliver(l sentFrame) error {
	message, err := w.decoder.Decode(l.frame)
	if err == nil {
		l.to.Receive(l.from.statement, message)
		l.to.settle()
	}
	return err
}

func (w *world) consume(m *member, notice Notice) {
	for _, e := range notice.Events {
		if m.delivered[e.Seq] {
			w.t.Fatalf("event %d was delivered twice", e.Seq)
		}
		m.delivered[e.Seq] = true
	}
	if notice.Events != nil {
		m.Consumed(notice.credit)
	}
}

func TestOnlyAMemberThatMayHoldSeatsCanSolicit(t *testing.T) {
	w := newWorld(t, dissemination.Multicredential)
	publisher := w.members[0]
	solicit := feed.Message{Frame: &wire.Frame{Body: &wire.Frame_Solicit{Solicit: &wire.Solicit{Type: testType, Root: 1}}}}
	publisher.Receive(&cert.Member{Peer: "other"}, solicit)
	if sends := publisher.Drain().Sends; len(sends) > 0 || publisher.drops.Snapshot()[drops.NotPermitted.Error()] != 1 {
		t.Errorf("sent %v and dropped %v", sends, publisher.drops.Snapshot())
	}
}

func TestOnlyAPublisherCanOfferFeeds(t *testing.T) {
	m := newWorld(t, dissemination.Multicredential).members[0]
	offer := feed.Message{Frame: &wire.Frame{Link: 1, Body: &wire.Frame_Offer{Offer: &wire.Offer{Type: testType, Publisher: true}}}}
	m.Receive(&cert.Member{Peer: "other", SeatTypes: []string{testType}}, offer)
	if sends := m.Drain().Sends; len(sends) > 0 || m.drops.Snapshot()[drops.NotPermitted.Error()] != 1 {
		t.Errorf("sent %v and dropped %v", sends, m.drops.Snapshot())
	}
}

func TestAMemberWithoutSeatsCanListOnlyItsOwnFeeds(t *testing.T) {
	for list, want := range map[*wire.List]bool{
		{Type: testType, Publisher: []byte("self")}:               true,
		{Type: testType, Publisher: []byte("other")}:              false,
		{Type: testType, Publisher: []byte("self"), Newest: true}: false,
	} {
		if got := permitted(&cert.Member{Peer: "self"}, feed.Message{Frame: &wire.Frame{Body: &wire.Frame_List{List: list}}}); got != want {
			t.Errorf("%v is permitted: %v", list, got)
		}
	}
}

var modes = []dissemination.Mode{dissemination.Multicredential, dissemination.Flood, dissemination.Aggregate}

func TestRandomFramesNeverPanicOrDeliverTwice(t *testing.T) {
	for seed, mode := range slices.Repeat(modes, 2) {
		t.Run(fmt.Sprint(mode, seed), func(t *testing.T) {
			if w := underRandomFrames(t, mode, uint64(seed)); len(w.members[1].delivered) == 0 {
				t.Error("nothing was delivered, so the links were not live")
			}
		})
	}
}

// Bytes at random would name no live link, so this varies the seed.
func FuzzFramesBetweenPeers(f *testing.F) {
	f.Fuzz(func(t *testing.T, seed uint64) { underRandomFrames(t, modes[seed%uint64(len(modes))], seed) })
}

func underRandomFrames(t *testing.T, mode dissemination.Mode, seed uint64) *world {
	w := newWorld(t, mode)
	for i, filter := range []string{"x < 4", "x = 1", "x < 2", "x < 4", "x < 2", "x = 1 and y = 0"} {
		w.subscribe(fmt.Sprint("member", i), filter)
	}
	f := &fuzzer{Rand: rand.New(rand.NewPCG(seed, 0)), world: w}
	w.loses = func() bool { return f.IntN(10) == 0 }
	for step := range 3000 {
		switch step % 20 {
		case 0:
			w.publish(f.IntN(3), f.IntN(2))
		case 10:
			w.tick()
		default:
			_ = w.deliver(f.sentFrame()) // a node drops what its decoder refuses
		}
		w.settle()
	}
	return w
}

// A fuzzer makes frames from those that were really sent, so that they name
// live links, seats, requests and feeds.
type fuzzer struct {
	*rand.Rand
	world *world
	// byKind sorts the frames seen so far, or nearly all would be heartbeats.
	byKind [32][]sentFrame
}

func (f *fuzzer) sentFrame() sentFrame {
	for _, l := range f.world.sent {
		m := l.frame.ProtoReflect()
		kind := m.WhichOneof(m.Descriptor().Oneofs().Get(0)).Number()
		f.byKind[kind] = append(f.byKind[kind], l)
	}
	f.world.sent = nil
	l := f.recent()
	l.frame = proto.CloneOf(l.frame)
	switch f.IntN(6) {
	case 0: // on another link
		l.frame.Body = proto.CloneOf(f.recent().frame).GetBody()
	case 1:
		l.from = f.recent().from
	}
	for range f.IntN(3) {
		f.mutate(l.frame.ProtoReflect())
	}
	return l
}

func (f *fuzzer) recent() sentFrame {
	for {
		if seen := f.byKind[f.IntN(len(f.byKind))]; len(seen) > 0 {
			return seen[len(seen)-1-f.IntN(min(len(seen), 8))]
		}
	}
}

// mutate clears or sets one field, at any depth.
func (f *fuzzer) mutate(m protoreflect.Message) {
	fields := m.Descriptor().Fields()
	if fields.Len() == 0 {
		return
	}
	field := fields.Get(f.IntN(fields.Len()))
	if body := field.ContainingOneof(); body != nil && m.WhichOneof(body) != nil && f.IntN(4) > 0 {
		field = m.WhichOneof(body)
	}
	switch {
	case f.IntN(8) == 0:
		m.Clear(field)
	case field.IsList() && field.Message() != nil:
		list := m.Mutable(field).List()
		if list.Len() == 0 || f.IntN(2) == 0 {
			list.AppendMutable()
		}
		f.mutate(list.Get(f.IntN(list.Len())).Message())
	case field.IsList():
		m.Mutable(field).List().Append(f.value(field.Kind()))
	case field.Message() != nil:
		f.mutate(m.Mutable(field).Message())
	default:
		m.Set(field, f.value(field.Kind()))
	}
}

func (f *fuzzer) value(kind protoreflect.Kind) protoreflect.Value {
	other := f.recent()
	n := []uint64{0, 1, f.Uint64N(200), math.MaxUint64, f.Uint64(), other.frame.GetSeat(), other.frame.GetLink()}[f.IntN(7)]
	switch kind {
	case protoreflect.BoolKind:
		return protoreflect.ValueOfBool(f.IntN(2) == 0)
	case protoreflect.EnumKind:
		return protoreflect.ValueOfEnum(protoreflect.EnumNumber(n % 4))
	case protoreflect.Uint32Kind:
		return protoreflect.ValueOfUint32(uint32(n))
	case protoreflect.Int64Kind:
		return protoreflect.ValueOfInt64(int64(n))
	case protoreflect.StringKind:
		return protoreflect.ValueOfString([]string{"", testType, "other"}[f.IntN(3)])
	case protoreflect.BytesKind:
		return protoreflect.ValueOfBytes([][]byte{{}, make([]byte, n%100), []byte(other.to.self), f.world.writer.Feed().ID[:]}[f.IntN(4)])
	default:
		return protoreflect.ValueOfUint64(n)
	}
}
