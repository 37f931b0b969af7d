package overlay

import (
	"crypto/sha256"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/join"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const testSchema = `[types.events.attributes]
x = { type = "integer", min = 0, max = 15, use = "route" }
`

var testTree = Tree{Type: "events"}

// A world runs overlays in virtual time, and is their directory. Frames arrive
// at once and in order.
type world struct {
	t       *testing.T
	network *fixture.Network
	degree  int
	now     time.Time
	members []*member
	roots   []*Root
	sent    []letter
}

type letter struct {
	from peer.ID
	Send
}

type member struct {
	*Overlay
	seat *seat
	// mute members neither tick nor hear. Starved ones are never fed.
	mute, starved bool
}

func newWorld(t *testing.T, degree int) *world {
	return &world{t: t, network: fixture.New(t, testSchema), degree: degree, now: time.Date(2030, 1, 1, 0, 1, 0, 0, time.UTC)}
}

func (w *world) Roots(Tree) iter.Seq[*Root]         { return slices.Values(w.roots) }
func (w *world) RootsOfType(string) iter.Seq[*Root] { return slices.Values(w.roots) }
func (w *world) Publishers(string, time.Time) iter.Seq2[peer.ID, []byte] {
	return func(func(peer.ID, []byte) bool) {}
}

func (w *world) add(id peer.ID) *member {
	m := &member{Overlay: New(Config{
		Self:      id,
		ContactOf: func(peer.ID) []byte { return nil },
		Degree:    w.degree,
		Directory: w,
		Seed:      sha256.Sum256([]byte(id)),
		Drops:     &drops.Counter{},
	}, w.now)}
	w.members = append(w.members, m)
	return m
}

func (w *world) keys(id peer.ID, path string) Keys {
	w.t.Helper()
	space, epoch := w.network.Space(testTree.Type), w.network.Epoch(w.now)
	keys, err := join.NewKeys(w.network.Issuer.Seat(space, epoch, id, credentials.Credential{Path: path}), space.Levels(0))
	if err != nil {
		w.t.Fatal(err)
	}
	return Keys{epoch: keys}
}

// search adds a member whose first frames have yet to go.
func (w *world) search(id peer.ID, path string) *member {
	m := w.add(id)
	m.seat = m.seatByID[m.Join(testTree, w.keys(id, path))]
	return m
}

func (w *world) join(id peer.ID, path string) *member {
	m := w.search(id, path)
	w.settle()
	return m
}

func (w *world) settle() {
	for busy := true; busy; {
		busy = false
		for _, m := range w.members {
			for _, action := range m.Drain() {
				busy = true
				w.perform(m, action)
			}
		}
	}
}

func (w *world) perform(m *member, action Action) {
	switch a := action.(type) {
	case Send:
		w.sent = append(w.sent, letter{m.Self, a})
		for _, to := range w.members {
			if to.Self == a.To && !to.mute {
				to.Receive(m.Self, a.Frame)
			}
		}
	case Announce:
		w.roots = slices.DeleteFunc(w.roots, func(root *Root) bool { return root.Peer == m.Self })
		if request := a.Record.GetRequest(); request != nil {
			root := &Root{Peer: m.Self, Request: request}
			w.roots = append(w.roots, root)
			m.Announced(a.Record, false)
			for _, other := range w.members {
				other.RootAnnounced(root)
			}
		}
	case Linked:
		if a.End.Up && !m.starved {
			m.Fed(a.End)
		}
	case Retire:
		m.Drop(a.End)
	}
}

func (w *world) pass(d time.Duration) {
	for until := w.now.Add(d); w.now.Before(until); w.settle() {
		w.now = w.now.Add(TickInterval)
		for _, m := range w.members {
			m.SetTime(w.now)
			if !m.mute {
				m.Tick()
			}
		}
	}
}

func (w *world) wantParent(child, parent *member) {
	w.t.Helper()
	place := child.Place(child.seat.id)
	if place.Parent.Seat != parent.seat.id || !place.Ready {
		w.t.Fatalf("%s is below %q (ready: %v), want ready below %s", string(child.Self), string(place.Parent.End.Peer), place.Ready, string(parent.Self))
	}
	if want := append(slices.Clone(parent.seat.path), uint64(child.seat.id)); !slices.Equal(place.Path, want) {
		w.t.Fatalf("%s has the path %x, want %x", string(child.Self), place.Path, want)
	}
}

// passed reports whether one member sent another the request of a third.
func (w *world) passed(from, to, author *member) bool {
	return slices.ContainsFunc(w.sent, func(l letter) bool {
		return l.from == from.Self && l.To == to.Self && peer.ID(l.Frame.GetProbe().GetRequest().GetPeer()) == author.Self
	})
}

func (w *world) wantDrops(m *member, reason drops.Reason, want int) {
	w.t.Helper()
	if got := m.Drops.Snapshot()[reason.Error()]; got != uint64(want) {
		w.t.Errorf("%d drops as %v, want %d", got, reason, want)
	}
}

// arriving addresses a frame so that it arrives at an end.
func arriving(end link.End, frame *wire.Frame) *wire.Frame {
	frame.Link, frame.Upward = end.ID, !end.Up
	return frame
}

func probeFor(s *seat, request *wire.Request) *wire.Frame {
	frame := probeFrame(&wire.Probe{Request: request, Entry: uint64(s.id)})
	frame.Seat = uint64(s.id)
	return frame
}

func offerFor(s *seat, end link.End, offer *wire.Offer) *wire.Frame {
	offer.Type = testTree.Type
	return arriving(end, &wire.Frame{Seat: uint64(s.id), Body: &wire.Frame_Offer{Offer: offer}})
}

func attachAt(end link.End) *wire.Frame {
	return arriving(end, &wire.Frame{Body: &wire.Frame_Attach{Attach: &wire.Attach{}}})
}

func solicitFor(root uint64) *wire.Frame {
	return &wire.Frame{Body: &wire.Frame_Solicit{Solicit: &wire.Solicit{Type: testTree.Type, Root: root}}}
}

// sends takes a member's actions, and returns the frames among them.
func (m *member) sends() (frames []*wire.Frame) {
	for _, action := range m.Drain() {
		if send, ok := action.(Send); ok {
			frames = append(frames, send.Frame)
		}
	}
	return frames
}
