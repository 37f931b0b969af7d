package sim

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
)

// quickStories is where the slow test goes on.
const quickStories = 8

var (
	stories    = flag.Uint64("stories", quickStories, "how many random stories to play")
	firstStory = flag.Uint64("story", 0, "the number of the first")
)

const (
	// actTime is how long things go wrong in a story.
	actTime = 30 * time.Second
	// shortEpoch turns once or twice in that time.
	shortEpoch = 20 * time.Second
	// endTime outlasts the lapse of a crashed publisher's record, all patience after, and two of the longest pauses
	// before an open hole is tried again.
	endTime = 15 * time.Minute
	// In every so many stories, half of the subscribers sit in the grant tree. Their grants name a few symbols.
	grantsEvery, grantedSymbols = 4, 2
)

// A story is a small network to which random things happen.
type story struct {
	*network
	log []string
	// parted is set during a partition, and large if some events are.
	parted, large bool
}

func (s *story) say(format string, args ...any) {
	s.log = append(s.log, fmt.Sprintf("%v: ", s.clock)+fmt.Sprintf(format, args...))
}

func (s *story) oneIn(n int) bool { return s.random.IntN(n) == 0 }

func (s *story) upTo(d time.Duration) time.Duration { return time.Duration(s.random.Int64N(int64(d))) }

func pick[T any](random *rand.Rand, from []T, fits func(T) bool) (chosen T, found bool) {
	from = slices.DeleteFunc(slices.Clone(from), func(v T) bool { return !fits(v) })
	if len(from) == 0 {
		return chosen, false
	}
	return from[random.IntN(len(from))], true
}

func play(number uint64, keys *keyCache) *story {
	random := rand.New(rand.NewPCG(number, 3))
	forms := []dissemination.Form{dissemination.Pull, dissemination.Pull, dissemination.Pull, dissemination.Push, dissemination.Push, dissemination.PushPull, dissemination.PushPull, dissemination.Off}
	options := Options{
		Seed:     number,
		Mode:     modes[random.IntN(len(modes))],
		Degree:   1 + random.IntN(3),
		Latency:  time.Duration(1+random.IntN(60)) * time.Millisecond,
		Loss:     []float64{0, 0.02, 0.1, 0.2}[random.IntN(4)],
		Burst:    float64(1 + random.IntN(4)),
		Recovery: dissemination.Recovery{Form: forms[random.IntN(len(forms))], FanIn: random.IntN(3), FanOut: random.IntN(3)},
	}
	if random.IntN(4) == 0 {
		options.Recovery.Weigh = weighUniformly
	}
	options.coding = feed.Coding{Redundancy: float64(random.IntN(2)) / 4, Permute: random.IntN(4) == 0}
	options.Uneven = options.Loss < 0.1 && random.IntN(2) == 0
	s := &story{network: newNetwork(options, keys, func() bool { return false })}
	if number%grantsEvery == grantsEvery-1 {
		s.patterns = keys.granted
	}
	s.large, s.directory.pace = s.oneIn(4), s.upTo(3*time.Second)
	if s.oneIn(2) {
		// The story starts at a random point of an epoch.
		s.keyServer.calendar.Length, s.clock = shortEpoch, s.upTo(shortEpoch).Truncate(resolution)
	}
	s.say("%s, degree %d, latency %v, loss %+v, %+v, epochs of %v", s.Mode, s.Degree, s.Latency, s.loss(), s.Recovery, s.keyServer.calendar.Length)
	s.watchKin()

	for range s.random.IntN(5) / 2 {
		s.say("relay %d starts", s.addRelay(s.newID()).index)
	}
	s.startPublisher()
	for range 3 + s.random.IntN(8) {
		s.later(s.upTo(3*time.Second), s.join)
	}
	acts := []func(){
		s.join, s.join, s.kill, s.kill, s.changeInterest, s.partition, s.startPublisher, s.endPublisher, s.visit, s.dawdle, s.bounceRelay,
		s.stopKeyServer, s.revoke, s.fillDisk, s.cron,
	}
	for range 2 + s.random.IntN(14) {
		s.later(s.upTo(actTime), acts[s.random.IntN(len(acts))])
	}
	for range 20 + s.random.IntN(100) {
		s.later(s.upTo(actTime), func() {
			if m, found := pick(s.random, s.publishers, s.publishing); found {
				s.emit(m)
			}
		})
	}
	s.pass(actTime + 25*time.Second)
	s.deliver(endTime)
	s.pass(5 * time.Second)
	s.ledger.problems = append(s.ledger.problems, s.missing()...)
	for _, sub := range s.subscriptions {
		if sub.live() && !sub.core.Ready() && s.Loss == 0 {
			s.ledger.fault("member %d is not ready", sub.holder.index)
		}
	}
	return s
}

func (s *story) hasGrants() bool { return s.patterns == s.keys.granted }

// Values and bounds come from a few, so that stories share their curve work.
func (s *story) drawWant() want {
	coarse := func(cells, parts int) *span {
		drawn := drawSpan(s.random, parts)
		return &span{drawn.low * cells / parts, (drawn.high+1)*cells/parts - 1}
	}
	if s.hasGrants() && s.oneIn(2) {
		return drawGrant(s.random, 1+s.random.IntN(grantedSymbols))
	}
	switch s.random.IntN(6) {
	case 0, 1:
		return want{x: &span{0, xCells/2 - 1}}
	case 2:
		return want{x: coarse(xCells, 4), y: coarse(yCells, 4)}
	default:
		return want{x: coarse(xCells, 8)}
	}
}

// publishing reports whether a node would take an event from its user now.
func (s *story) publishing(m *host) bool {
	if m.dead {
		return false
	}
	s.tendPublisher(m)
	src := m.source
	return src.linked && !src.current.closed && !src.Congested() && !m.Storage().Blocked()
}

func (s *story) emit(m *host) {
	events, size := make([]event, 1+s.random.IntN(4)/3*s.random.IntN(6)), 0
	for i := range events {
		events[i] = event{x: s.random.IntN(8) * xCells / 8, y: s.random.IntN(4) * yCells / 4, symbol: 1}
		if s.hasGrants() {
			events[i].symbol += s.random.IntN(grantedSymbols)
		}
	}
	if s.large && s.oneIn(16) {
		events, size = events[:1], 130<<10
	}
	s.publish(m, events, size, false)
}

func (s *story) join() { s.newSubscription(s.addMember(s.newID(), false)) }

func (s *story) newSubscription(m *host) {
	sub := &subscription{wants: []want{s.drawWant()}, options: member.Options{Ordered: s.oneIn(4)}, durable: s.oneIn(3)}
	if s.oneIn(5) {
		sub.options.Since = start.Add(s.upTo(s.clock + 1))
	}
	for s.keyServer.calendar.Length == shortEpoch && len(sub.wants) < 4 && s.oneIn(6) {
		sub.wants = append(sub.wants, s.drawWant())
	}
	var filters []string
	for _, w := range sub.wants {
		text := w.filter()
		if w.granted {
			text = "all that is granted: " + text
		}
		filters = append(filters, text)
	}
	s.say("member %d subscribes to %q, ordered %t, durable %t, since %v", m.index, filters, sub.options.Ordered, sub.durable, max(sub.options.Since.Sub(start), -1))
	s.subscribe(m, sub)
}

func (s *story) end(m *host) {
	if s.oneIn(2) {
		s.say("member %d goes silent", m.index)
		m.dead = true
	} else {
		s.say("member %d is killed", m.index)
		s.stop(m)
	}
}

// kill ends a subscriber, which comes back if it has a durable subscription.
func (s *story) kill() {
	victim, found := pick(s.random, s.subscriptions, (*subscription).live)
	if !found {
		return
	}
	m := victim.holder
	durable := slices.DeleteFunc(slices.Clone(m.subscriptions), func(sub *subscription) bool {
		return !sub.live() || !sub.durable || !sub.begun
	})
	s.end(m)
	if len(durable) == 0 {
		return
	}
	s.later(time.Second+s.upTo(15*time.Second), func() {
		next := s.addMember(m.statement.Peer, false)
		s.say("member %d resumes as %d", m.index, next.index)
		for _, sub := range durable {
			s.seat(next, sub)
		}
	})
}

func (s *story) changeInterest() {
	sub, found := pick(s.random, s.subscriptions, (*subscription).live)
	if found && s.oneIn(2) {
		s.say("member %d ends subscription %d", sub.holder.index, sub.core.ID)
		s.unsubscribe(sub)
	}
	if found && !s.oneIn(4) && s.directory.reaches(sub.holder) {
		s.newSubscription(sub.holder)
	}
}

// dawdle keeps a user from reading for a while.
func (s *story) dawdle() {
	if sub, found := pick(s.random, s.subscriptions, (*subscription).live); found {
		s.say("member %d stops reading subscription %d", sub.holder.index, sub.core.ID)
		sub.busy = true
		s.later(s.upTo(15*time.Second), func() {
			sub.busy = false
			s.consume(sub)
		})
	}
}

func (s *story) partition() {
	if s.parted {
		return
	}
	var far []int
	for _, m := range s.members {
		if s.oneIn(3) {
			s.move(m, 1)
			far = append(far, m.index)
		}
	}
	s.parted, s.directory.cut = true, s.oneIn(2)
	s.say("members %v are cut off; from the directory too: %t", far, s.directory.cut)
	if s.oneIn(2) {
		s.visit()
	}
	s.later(s.upTo(20*time.Second), func() {
		s.say("the partition heals")
		for _, m := range s.members {
			s.move(m, 0)
		}
		s.parted = false
	})
}

func (s *story) bounceRelay() {
	if m, found := pick(s.random, s.members, func(m *host) bool { return m.statement.Relay && !m.dead }); found {
		s.end(m)
		if !s.oneIn(4) {
			s.later(time.Second+s.upTo(15*time.Second), func() { s.say("relay %d is back as %d", m.index, s.addRelay(m.statement.Peer).index) })
		}
	}
}

// stopKeyServer has members do without new keys, perhaps until theirs run out.
func (s *story) stopKeyServer() {
	if s.keyServer.down {
		return
	}
	s.say("the key server stops")
	s.keyServer.down = true
	s.later(s.upTo(2*shortEpoch), func() {
		s.say("the key server is back")
		s.keyServer.down = false
	})
}

// revoke shuts a subscriber out, which voids everybody's keys.
func (s *story) revoke() {
	victim, found := pick(s.random, s.subscriptions, (*subscription).live)
	last := s.keyServer.bulletin
	if !found || s.keyServer.down || len(last.Rotations) == 2 {
		return
	}
	s.say("member %d is revoked", victim.holder.index)
	victim.holder.dead = true
	next := &cert.Bulletin{
		Revision:  last.Revision + 1,
		Rotations: append(slices.Clone(last.Rotations), cert.Rotation{Generation: last.Rotations.Generation() + 1, At: s.now()}),
		Relays:    last.Relays,
		Revoked:   map[libp2p.ID]time.Time{victim.holder.statement.Peer: s.now()},
	}
	maps.Copy(next.Revoked, last.Revoked)
	s.keyServer.bulletin = next
	s.directory.view.Revoke(next.Revoked)
}

// fillDisk has the writes of a publisher or relay fail for a while.
func (s *story) fillDisk() {
	stores := func(m *host) bool { return !m.dead && (m.source != nil || m.statement.Relay) }
	if m, found := pick(s.random, s.members, stores); found {
		s.say("the disk of member %d is full", m.index)
		m.diskFull = true
		s.later(s.upTo(15*time.Second), func() {
			s.say("the disk of member %d has room", m.index)
			m.diskFull = false
			s.step(m, func() { m.Storage().Sync() }) // A node does this for the next event or flush.
		})
	}
}

// await runs then once done holds or time is up, unless the member has died.
func (s *story) await(m *host, limit time.Duration, done func() bool, then func()) {
	switch {
	case m.dead:
	case limit <= 0 || done():
		then()
	default:
		s.later(20*time.Millisecond, func() { s.await(m, limit-20*time.Millisecond, done, then) })
	}
}

func (s *story) startPublisher() { s.bringPublisher(func(*host) {}) }

// bringPublisher starts a new publisher, or one that has been here before.
func (s *story) bringPublisher(then func(*host)) {
	id := s.newID()
	if m, found := pick(s.random, s.publishers, func(m *host) bool { return m.dead && s.byID[m.statement.Peer] == m }); found && s.oneIn(2) {
		id = m.statement.Peer
		s.say("publisher %d comes back", m.index)
	}
	s.runPublisher(id, then)
}

func (s *story) runPublisher(id libp2p.ID, then func(*host)) {
	m := s.addPublisher(id)
	s.say("publisher %d starts", m.index)
	s.later(gossipHops*s.Latency, func() {
		s.link(m)
		s.await(m, time.Minute, m.source.Linked, func() {
			m.source.linked = true
			then(m)
		})
	})
}

// visit has a publisher come, publish a little and go.
func (s *story) visit() {
	s.bringPublisher(func(m *host) {
		for range 1 + s.random.IntN(4) {
			if s.publishing(m) {
				s.emit(m)
			}
		}
		s.dismiss(m)
	})
}

// cron has one publisher run several times in a row, for an event or none each time.
func (s *story) cron() {
	id, runs := s.newID(), 2+s.random.IntN(8)
	var run func()
	run = func() {
		if former := s.byID[id]; former != nil && !former.dead {
			s.later(200*time.Millisecond, run)
			return
		}
		s.runPublisher(id, func(m *host) {
			if s.publishing(m) && !s.oneIn(5) {
				s.emit(m)
			}
			s.dismiss(m)
			runs--
			if runs > 0 && s.clock < actTime {
				s.later(s.upTo(time.Second), run)
			}
		})
	}
	run()
}

func (s *story) endPublisher() {
	if m, found := pick(s.random, s.publishers, s.publishing); found {
		s.dismiss(m)
	}
}

func (s *story) dismiss(m *host) {
	if s.oneIn(2) {
		s.end(m)
		return
	}
	s.say("publisher %d closes", m.index)
	m.source.done = true
	if !m.source.current.closed {
		s.closeFeed(m)
	}
	var mark member.Mark
	s.step(m, func() { mark = m.source.StartFlush() })
	flushed := func() bool {
		_, over := m.source.EndFlush(mark)
		return over
	}
	s.await(m, 10*time.Second, flushed, func() {
		s.say("publisher %d exits", m.index)
		s.stop(m)
	})
}

// In each story no event is missing without a gap, comes twice or out of order,
// and no gap hides an event that somebody in reach had.
func TestRandomStoriesLoseNothingInSilence(t *testing.T) { playStories(t, *firstStory, *stories) }

func TestSlowMoreStoriesLoseNothingInSilence(t *testing.T) {
	fixture.Slow(t, "some seconds of simulation")
	playStories(t, quickStories, 220-quickStories)
}

// In these a durable subscription resumes, and then gets the last events of a crashed feed whose successor it has read.
func TestEventsThatWereOvertakenBeforeAResumeAreLate(t *testing.T) {
	playStories(t, 2585, 1)
	playStories(t, 4050, 1)
}

func playStories(t *testing.T, first, count uint64) {
	keys := sharedKeys(t)
	var events, gaps, late int
	var recovered uint64
	for number := first; number < first+count; number++ {
		s := play(number, keys)
		if problems := s.ledger.problems; len(problems) > 0 {
			t.Errorf("%d problems; replay with -story %d -stories 1\n! %s\n%s", len(problems), number,
				strings.Join(problems[:min(len(problems), 4)], "\n! "), strings.Join(s.log, "\n"))
		}
		late += s.ledger.late
		events, gaps, recovered = events+int(s.ledger.latency.count), gaps+s.ledger.gaps, recovered+s.measure().Recovered
	}
	t.Logf("%d stories: %d deliveries, %d events recovered, %d gaps, %d late", count, events, recovered, gaps, late)
}

func TestAStoryReplays(t *testing.T) {
	keys := sharedKeys(t)
	for number := range uint64(2) {
		first, second := play(number, keys), play(number, keys)
		if a, b := first.measure(), second.measure(); !reflect.DeepEqual(a, b) || !slices.Equal(first.log, second.log) {
			t.Errorf("story %d gave\n%+v and\n%+v", number, a, b)
		}
	}
}

// stop ends a member's process. Unlike a machine that dies, that closes its connections.
func (n *network) stop(m *host) {
	m.dead = true
	for _, other := range n.members {
		if other.side == m.side {
			n.later(n.latency(m, other)+resolution, func() { n.hangUp(other, m) })
		}
	}
}

// watchKin notes, again and again, each seat's parent, grandparent and equal siblings.
func (n *network) watchKin() {
	s, before := n.survey(), n.ledger.kin
	n.ledger.kin = map[link.Seat]map[link.Seat]kinship{}
	for _, seat := range s.seats {
		parent := s.byID[seat.Parent.Seat]
		if parent == nil {
			continue
		}
		relatives := []*surveyed{parent, s.byID[parent.Parent.Seat]}
		for _, child := range parent.Children {
			if sibling := s.byID[child.Seat]; n.Mode != dissemination.Flood && sibling != nil && sibling.Credential == seat.Credential {
				relatives = append(relatives, sibling)
			}
		}
		kin := map[link.Seat]kinship{}
		for _, r := range relatives {
			if r == nil || r.ID == seat.ID {
				continue
			}
			kin[r.ID] = before[seat.ID][r.ID]
			if kin[r.ID].holder == nil {
				kin[r.ID] = kinship{r.holder, n.clock}
			}
		}
		n.ledger.kin[seat.ID] = kin
	}
	n.later(time.Second/2, n.watchKin)
}
