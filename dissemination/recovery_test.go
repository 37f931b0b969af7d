package dissemination

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/timing"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/faults"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// cut loses the events that one member sends another, pulled ones too.
func cut(a, b *member) func(from, to *member, m feed.Message) bool {
	return func(from, to *member, m feed.Message) bool { return from == a && to == b && m.Frame.GetData() != nil }
}

func TestAnyFrameMayBeLost(t *testing.T) {
	for _, mode := range []Mode{Multicredential, Flood, Aggregate} {
		for seed, form := range []Form{Pull, Push, PushPull} {
			t.Run(fmt.Sprint(mode, " ", form), func(t *testing.T) {
				w, random := newWorld(t, mode), rand.New(rand.NewPCG(uint64(seed), 1))
				w.gossip.Form = form
				channel := faults.Loss{Rate: 0.3, Burst: 4}.NewChannel(random)
				w.loses = func(_, _ *member, _ feed.Message) bool { return channel.Drop() }
				root := w.seat("root", w.publisher, nil)
				inner := w.seat("inner", root, w.wantingY())
				leaf := w.seat("leaf", inner, w.wantingY(w.token(w.epoch, 1, "0")))
				leaf.befriend(root)
				w.pass(20 * time.Second)

				var all, some []uint64
				for i := range 100 {
					x, y := random.IntN(2), random.IntN(2)
					if seq := w.publish(x, y, 1); x == 0 {
						all = append(all, seq)
						if y == 0 {
							some = append(some, seq)
						}
					}
					if i%10 == 0 {
						w.pass(tick)
					}
				}
				flush := w.publisher.StartFlush(testType)
				w.pass(recovery.GapPatience + recovery.LagPatience + time.Second)
				w.wantDelivered(inner, all...)
				w.wantDelivered(leaf, some...)
				if state := w.publisher.Flushed(flush); !state.Done || state.Roots != 1 || leaf.Stats().Recovered == 0 {
					t.Errorf("flushed %+v, and recovered %d events", state, leaf.Stats().Recovered)
				}
			})
		}
	}
}

func TestTheLastEventIsRecoveredThoughNothingFollowsIt(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	child := w.seat("child", root, w.wantingY())
	w.loses = cut(root, child)
	last := w.publish(0, 0, 1)
	w.loses = nil
	w.pass(time.Second)
	w.wantDelivered(child, last)
}

func TestWithoutRecoveryALossIsAGap(t *testing.T) {
	w := newWorld(t, Multicredential)
	w.gossip.Form = Off
	root := w.seat("root", w.publisher, w.wantingY())
	w.loses = cut(w.publisher, root)
	lost := w.publish(0, 0, 1)
	w.loses = nil
	if last := w.publish(0, 0, 1); !slices.Equal(root.delivered, []uint64{last}) || !slices.Equal(root.gaps, [][2]uint64{{lost, lost}}) {
		t.Errorf("delivered %v with gaps %v", root.delivered, root.gaps)
	}
}

// siblings returns two children of a root, of which the first knows the second.
func siblings(t *testing.T, form Form) (w *world, root, child, sibling *member) {
	w = newWorld(t, Multicredential)
	w.gossip.Form = form
	root = w.seat("root", w.publisher, nil)
	child, sibling = w.seat("child", root, w.wantingY()), w.seat("sibling", root, nil)
	child.befriend(sibling)
	w.pass(2 * timing.SweepInterval)
	return w, root, child, sibling
}

func TestAnotherSeatGivesWhatAParentWithholds(t *testing.T) {
	for form, within := range map[Form]time.Duration{Pull: recovery.LagPatience + 5*time.Second, PushPull: 3 * time.Second, Push: 0} {
		t.Run(string(form), func(t *testing.T) {
			w, root, child, _ := siblings(t, form)
			w.loses = func(from, to *member, m feed.Message) bool {
				return cut(root, child)(from, to, m) || (from == child && to == w.publisher)
			}
			last := w.publish(0, 0, 1)
			if form == Pull {
				child.NoteFeed(w.writer.Feed(), FeedState{Last: last})
			}
			w.pass(within)
			w.wantDelivered(child, last)
		})
	}
}

func TestADigestFindsWhatAParentLeftOut(t *testing.T) {
	w, root, child, _ := siblings(t, Pull)
	first := w.publish(0, 0, 1)
	w.loses = func(from, to *member, m feed.Message) bool {
		if cut(root, child)(from, to, m) {
			m.Batches[0] = m.Batches[0].Head()
		}
		return false
	}
	omitted := w.publish(0, 0, 1)
	w.loses = nil
	last := w.publish(0, 0, 1)
	w.wantDelivered(child, first, last)
	w.pass(4 * recovery.DigestInterval)
	w.wantDelivered(child, first, last, omitted)
	if child.Stats().Omitted != 1 {
		t.Errorf("%d events are counted as omitted", child.Stats().Omitted)
	}
}

func TestDigestsThatAgreeBringNoEvents(t *testing.T) {
	w, _, child, _ := siblings(t, Pull)
	w.publish(0, 0, 1)
	w.publish(1, 0, 1)
	w.pass(4 * recovery.DigestInterval)
	if pulled := slices.ContainsFunc(child.data, func(m feed.Message) bool { return m.Frame.GetData().GetPull() != 0 }); pulled || child.Stats().Digests != 1 {
		t.Errorf("%d digests were sent, want 1; events came: %t", child.Stats().Digests, pulled)
	}
}

func TestOnePeersPullsAreLimited(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	w.publish(0, 0, 1)
	pull := &wire.Pull{Id: 1, Type: testType, Feed: w.writer.Feed().ID[:], Ranges: []*wire.Range{{Through: 1}}}
	m := feed.Message{Frame: &wire.Frame{Seat: uint64(theSeat), Body: &wire.Frame_Pull{Pull: pull}}}
	for range recovery.PullBurst + 10 {
		root.Receive("greedy", m)
	}
	root.Receive("modest", m)
	answers := map[string]int{}
	for _, action := range root.Drain() {
		if send, ok := action.(Send); ok {
			answers[string(send.To)]++
		}
	}
	w.wantDrops(root, drops.RateLimited, 10)
	if answers["greedy"] != recovery.PullBurst || answers["modest"] != 1 {
		t.Errorf("answers %v", answers)
	}
}

func TestAWatermarkThatEndsBeforeItStartsBreaksTheLink(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, w.wantingY())
	w.publish(0, 0, 1)
	m := eventlog.DataMessage(w.writer.Feed(), &wire.Data{Version: 1, After: 9}, root.data[0].Batches)
	m.Frame.Link, m.Frame.Number = root.up.ID, 99
	root.Receive(w.publisher.id, m)
	w.settle()
	if !slices.Contains(root.broken, root.up) || len(root.gaps) > 0 {
		t.Errorf("broke %v, with gaps %v", root.broken, root.gaps)
	}
}

func TestAFeedThatFallsSilentIsAPossibleGap(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, w.wantingY())
	last := w.publish(0, 0, 1)
	w.publisher.deaf = true
	for range 10 {
		root.Synced(w.now, w.network.Calendar)
		w.pass(10 * time.Second)
	}
	if len(root.possible) != 1 || root.possible[0].First != last+1 || len(root.gaps) > 0 {
		t.Errorf("possible gaps %+v and gaps %v, want one from %d on", root.possible, root.gaps, last+1)
	}
}

func TestAClosedFeedLeavesNoDoubt(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, w.wantingY())
	last := w.publish(0, 0, 1)
	w.publisher.Publish(w.writer.Feed(), w.writer.Sign(last, nil, true), nil)
	w.settle()
	root.NoteFeed(w.writer.Feed(), FeedState{Last: last, Closed: true})
	for range 20 {
		root.Synced(w.now, w.network.Calendar)
		w.pass(time.Minute)
	}
	w.wantDelivered(root, last)
	copies, feeds, bytes := len(root.seats[theSeat].feeds.list), len(root.catalog.FeedsOf(w.publisher.id, testType)), root.Stats().LogBytes
	if copies+feeds+len(root.subscriber().lanes)+bytes > 0 {
		t.Errorf("%d copies, %d feeds and %d bytes are left", copies, feeds, bytes)
	}
}

// A publisher that is cut off from the directory may go on in a feed that nobody hears of.
func TestACloseThatNeverComesOnRecordIsAPossibleGap(t *testing.T) {
	for _, followed := range []bool{false, true} {
		w := newWorld(t, Multicredential)
		root := w.seat("root", w.publisher, w.wantingY())
		last, first := w.publish(0, 0, 1), w.writer.Feed()
		w.publisher.Publish(first, w.writer.Sign(last, nil, true), nil)
		w.settle()
		want := 1
		if followed {
			next := *w.network.Member("publisher").Writer(w.epoch, testType).Feed()
			next.Started = w.now.Add(time.Second)
			next.Previous, want = feed.Predecessor{ID: first.ID, Ended: w.now}, 0
			root.NoteFeed(&next, FeedState{Closed: true})
		}
		for range 10 {
			root.Synced(w.now, w.network.Calendar)
			w.pass(10 * time.Second)
		}
		if len(root.possible) != want || (want > 0 && root.possible[0].First != last+1) || len(root.gaps)+len(root.subscriber().lanes) > 0 {
			t.Errorf("followed %t: possible gaps %+v and gaps %v, want %d possible and the feed done", followed, root.possible, root.gaps, want)
		}
	}
}

func TestAFeedOfferedToOneSeatIsOwedAtAll(t *testing.T) {
	const orphan, orphansConsumer = theSeat + 1, theConsumer + 1
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, w.wantingY())
	token := w.token(w.epoch, 0, "1")
	root.AddSeat(orphan, testType, 0, Tokens{w.epoch: token})
	root.SetConsumer(orphansConsumer, orphan, Interests{w.epoch: {Token: token}}, Start{})
	root.SetReady(orphan, true)
	w.settle()
	w.openFeed(w.epoch)
	last := w.publish(1, 0, 1)
	w.pass(recovery.LagPatience + 3*time.Second)
	w.wantDelivered(root, last)
}

func TestAnUnheardOfPredecessorIsAPossibleGap(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, w.wantingY())
	later := *w.network.Member("brief").Writer(w.epoch, testType).Feed()
	later.Previous = feed.Predecessor{ID: feed.ID{1}, Ended: w.now}
	root.NoteFeed(&later, FeedState{Closed: true})
	w.pass(time.Second)
	root.Synced(w.now, w.network.Calendar)
	w.pass(time.Minute / 2)
	if len(root.possible) != 1 || root.possible[0].Publisher != "brief" {
		t.Errorf("possible gaps %+v, want one of brief", root.possible)
	}
}

func TestAConsumerResumesAtItsCheckpoint(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	child := w.seat("child", root, nil)
	w.publish(0, 0, 1)
	interests := Interests{w.epoch: w.wantingY()}
	child.SetConsumer(theConsumer, theSeat, interests, Start{Durable: true})
	w.settle()
	first := w.publish(0, 0, 1)
	w.pass(2 * timing.SweepInterval)
	child.RemoveConsumer(theConsumer, false)
	missed, _ := w.publish(0, 0, 1), w.publish(1, 0, 1)
	w.pass(tick)

	back := w.seat("back", root, nil)
	back.SetConsumer(theConsumer, theSeat, interests, Start{Resume: child.saved})
	last := w.publish(0, 0, 1)
	w.wantDelivered(child, first)
	w.wantDelivered(back, missed, last)

	// The records of what it missed may be gone by now.
	back.RemoveConsumer(theConsumer, false)
	back.Synced(w.now.Add(feed.RecordMargin+time.Minute), w.network.Calendar)
	back.SetConsumer(theConsumer, theSeat, interests, Start{Resume: child.saved})
	w.settle()
	if len(back.possible) != 1 {
		t.Errorf("possible gaps %+v after a long absence, want one", back.possible)
	}
}

// revokePublisher tells one member alone, so that the others go on forwarding.
func (w *world) revokePublisher(at *member) {
	at.ApplyBulletin(&cert.Bulletin{Revoked: map[peer.ID]time.Time{w.publisher.id: w.now.Add(-time.Millisecond)}})
}

func TestADigestsAnswerCannotExtendALapsedFeed(t *testing.T) {
	w, root, child, _ := siblings(t, Pull)
	events := []*feed.Event{w.seal(0, 0, 1), w.seal(0, 0, 1)}
	w.loses = func(from, to *member, m feed.Message) bool {
		if cut(root, child)(from, to, m) {
			m.Batches[0] = m.Batches[0].Head()
		}
		return false
	}
	w.publisher.Publish(w.writer.Feed(), w.writer.Sign(0, events[:1], false), nil)
	w.settle()
	w.revokePublisher(child)
	w.loses = func(_, to *member, m feed.Message) bool {
		if data := m.Frame.GetData(); to == child && data.GetPull() != 0 {
			m.Batches[0], data.Through = w.writer.Sign(0, events, false), 2
		}
		return false
	}
	w.pass(4 * recovery.DigestInterval)
	w.wantDelivered(child)
	w.wantDrops(child, drops.Expired, 1)
}

func TestAWatermarkOfADeclinedFeedCannotExtendItOnceLapsed(t *testing.T) {
	w := newWorld(t, Multicredential)
	m := w.subscribed("declining", w.publisher, w.wantingY(), fromNobody)
	last := w.publish(0, 0, 1)
	w.pass(2 * watermarkInterval)
	w.revokePublisher(m)
	w.publish(0, 0, 1)
	w.pass(2 * watermarkInterval)
	// The node's other seats take whatever lies below this number.
	if got := m.catalog.Get(w.writer.Feed().ID).Last; got != last {
		t.Errorf("the feed is known to reach %d, want %d", got, last)
	}
}

func TestALinkThatItsPublisherHasYetToHearOfCausesNoGap(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, w.wantingY())
	w.publisher.RemoveLink(root.down)
	last := w.publish(0, 0, 1)
	root.NoteFeed(w.writer.Feed(), FeedState{Last: last})
	w.pass(recovery.LagPatience + 2*catalog.OfferLag)
	if root.Stats().Requests == 0 {
		t.Fatal("the root did not ask on its link")
	}
	root.RemoveLink(root.up)
	w.pass(recovery.LackLife)
	w.wantDelivered(root, last)
}
