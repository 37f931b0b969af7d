package dissemination

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

const largeAttributes = `{"x":0,"y":0}`

// publishLarge publishes noise, and returns it.
func (w *world) publishLarge(size int, c feed.Coding) []byte {
	payload := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	prepared := w.writer.Prepare(w.network.Values(testType, largeAttributes))
	e, body := w.writer.Reserve(prepared, w.now).Seal([]byte(largeAttributes), payload, c)
	w.publisher.Publish(w.writer.Feed(), w.writer.Sign(e.Seq-1, []*feed.Event{e}, false), body)
	w.settle()
	return payload
}

// wantLarge checks that a member's consumer got one large event, with this payload.
func (w *world) wantLarge(m *member, payload []byte) {
	w.t.Helper()
	if len(m.large) != 1 {
		w.t.Fatalf("%d large events were delivered, with gaps %v", len(m.large), m.gaps)
	}
	keys := w.network.Member("reader").ReaderKeys(w.epoch, testType, "")
	reader, err := feed.NewReader(w.network.Space(testType), keys, w.secrets)
	if err != nil {
		w.t.Fatal(err)
	}
	via := credentials.Credential{Dimension: int(keys.GetSeats()[0].GetDimension())}
	opened, err := reader.OpenLarge(w.writer.Feed(), m.large[0].Event, m.large[0].Body, via)
	if err != nil || !bytes.Equal(opened.Payload, payload) {
		w.t.Fatalf("the large event is not what was published; error %v", err)
	}
}

// isPushed reports whether a message is one of the first pieces of a
// generation, sent unasked.
func isPushed(m feed.Message, first uint32) bool {
	p := m.Frame.GetPiece()
	return p != nil && p.GetPull() == 0 && p.GetIndex() < first
}

func TestLostPiecesAreMadeUpForOrRecovered(t *testing.T) {
	for _, permute := range []bool{false, true} {
		for lost, pulls := range map[uint32]bool{2: false, 9: true} {
			t.Run(fmt.Sprintf("permute %t, %d lost", permute, lost), func(t *testing.T) {
				w := newWorld(t, Multicredential)
				root := w.seat("root", w.publisher, nil)
				child := w.seat("child", root, w.wantingY())
				grandchild := w.seat("grandchild", child, w.wantingY())
				root.befriend(w.publisher)
				root.nearby[0].Seat = 0
				w.loses = func(_, to *member, m feed.Message) bool { return to == root && isPushed(m, lost) }

				// Two generations, with 3 redundant pieces each.
				payload := w.publishLarge(2<<20-100, feed.Coding{Redundancy: 0.1, Permute: permute})
				w.publish(0, 0, 1)
				w.pass(3 * time.Second)
				for _, m := range []*member{child, grandchild} {
					w.wantDelivered(m, 1, 2)
					w.wantLarge(m, payload)
				}
				if requests := root.Stats().Requests; (requests > 0) != pulls {
					t.Errorf("the root made %d requests", requests)
				}
			})
		}
	}
}

func TestACorruptRecodedPieceReachesNoConsumerAndItsSenderIsShunned(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	liar, child := w.seat("liar", root, w.wantingY()), w.seat("child", root, w.wantingY())
	grandchild := w.seat("grandchild", child, w.wantingY())
	child.befriend(liar)
	corrupted := 0
	w.loses = func(from, to *member, m feed.Message) bool {
		if p := m.Frame.GetPiece(); from == liar && len(p.GetCoefficients()) > 0 && corrupted == 0 {
			p.Symbols[100]++
			corrupted++
		} else if from == liar && p != nil && len(p.GetCoefficients()) == 0 {
			// The piece that gives the liar away is then the honest parent's.
			return true
		}
		// Until then the parent, which is asked first, hears no pull.
		return to == child && isPushed(m, 4) || to == root && m.Frame.GetPull() != nil && corrupted == 0
	}
	payload := w.publishLarge(512<<10, feed.Coding{})
	w.pass(5 * time.Second)
	for _, m := range []*member{child, grandchild} {
		w.wantDelivered(m, 1)
		w.wantLarge(m, payload)
	}
	if corrupted != 1 || !slices.Equal(child.shunned, []peer.ID{liar.id}) || len(grandchild.shunned) > 0 {
		t.Errorf("after %d corrupt pieces the child shuns %v, and the grandchild %v", corrupted, child.shunned, grandchild.shunned)
	}
	w.wantDrops(child, drops.Forged, 1)
}

func TestAnotherPublishersSmallEventOvertakesPieces(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	child := w.seat("child", root, w.wantingY())
	sensor := w.add("sensor")
	writer := w.network.Member("sensor").Writer(w.epoch, testType)
	sensor.OpenFeed(writer.Feed())
	up, down := root.up, root.down
	up.Peer, up.ID, down.ID = sensor.id, 2, 2
	root.AddLink(up, theSeat, testType, true)
	sensor.AddLink(down, 0, testType, false)
	w.settle()

	// The child is slow, so the pieces take all the window that they may.
	child.deaf = true
	payload := w.publishLarge(4<<20, feed.Coding{})
	e := writer.Seal(writer.Prepare(w.network.Values(testType, largeAttributes)), nil, []byte(largeAttributes), w.now)
	sensor.Publish(writer.Feed(), writer.Sign(0, []*feed.Event{e}, false), nil)
	w.settle()
	ahead := slices.IndexFunc(child.inbox, func(l envelope) bool { return l.message.Feed != nil && l.message.Feed.ID == writer.Feed().ID })
	if ahead < 2 || ahead > 20 {
		t.Fatalf("the small event follows %d frames, want a few of the 129 pieces", ahead)
	}

	child.deaf = false
	w.loses = func(_, to *member, m feed.Message) bool {
		if to == child && m.Frame.GetPiece() != nil && len(child.delivered) == 0 {
			t.Fatal("the child took more pieces before it delivered the small event")
		}
		return false
	}
	w.pass(time.Second)
	w.wantLarge(child, payload)
}
