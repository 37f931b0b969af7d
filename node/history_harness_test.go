package node_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

const (
	// outOfMemory is how long it takes for events to leave the memory of a relay, so that only its disk has them.
	outOfMemory = 130 * time.Second
	// gapDeadline is how soon a subscriber hears of events that nobody supplies, and delivery goes on.
	gapDeadline = 25 * time.Second
)

// A past is a site with a publisher that runs now and then, a durable subscriber that is away, and perhaps a relay.
type past struct {
	*site
	// bob publishes, and alice subscribes to interest.
	bob, alice node.Config
	pub        *source
	interest   interest
	options    []node.SubscribeOption

	hub node.Config
	// relay is nil while none runs.
	relay *node.Node
}

// pastWithRelay has a relay running, and a subscriber to everything.
func (s *site) pastWithRelay(options ...node.SubscribeOption) *past {
	s.t.Helper()
	hub := s.invite("hub", testnet.Relay())
	relay := s.open(hub)
	p := s.pastOf(everything, options...)
	p.hub, p.relay = hub, relay
	return p
}

func (s *site) pastOf(in interest, options ...node.SubscribeOption) *past {
	s.t.Helper()
	p := &past{
		site: s, bob: s.enrolled("bob", testnet.Publish(readings, "notes")), alice: s.invite("alice", mayRead),
		pub: newSource(s.t, nil), interest: in, options: append(options, node.Durable("d")),
	}
	p.resume().leave()
	return p
}

// run starts the publisher, does something and stops it, as a cron job does. If a relay runs, it must confirm.
func (p *past) run(publish func()) {
	p.t.Helper()
	n, err := node.Open(limited(p.t), p.bob)
	check(p.t, err)
	defer func() { check(p.t, n.Close()) }()
	p.pub.node = n
	publish()
	if p.relay != nil {
		p.pub.store()
	} else {
		check(p.t, n.Flush(limited(p.t)))
	}
}

// runs has the publisher run a number of times, a second apart, with so many readings each time.
func (p *past) runs(count, each int) {
	p.t.Helper()
	for range count {
		p.run(func() {
			for range each {
				p.pub.send(0, "east")
			}
		})
		time.Sleep(time.Second)
	}
}

func (p *past) startRelay() {
	p.t.Helper()
	p.relay = p.open(p.hub)
}

func (p *past) stopRelay() {
	p.t.Helper()
	check(p.t, p.relay.Close())
	p.relay = nil
}

func (p *past) killRelay() {
	p.t.Helper()
	check(p.t, p.relay.Abort())
	p.relay = nil
}

// stopAll stops the relay and the key server.
func (p *past) stopAll() {
	p.t.Helper()
	p.stopRelay()
	p.stop()
}

func (p *past) backUp() (file string) {
	p.t.Helper()
	file = filepath.Join(p.t.TempDir(), "backup")
	check(p.t, p.Backup(file))
	return file
}

// restore starts a key server from a backup, in a new folder.
func (p *past) restore(file string) {
	p.t.Helper()
	p.dir = p.t.TempDir()
	_, err := keyserver.Restore(p.dir, file, keyserver.RestoreOptions{})
	check(p.t, err)
	p.start()
}

// loseHeads deletes the file in which the key server, which must have stopped, keeps its records of feeds.
func (p *past) loseHeads() {
	p.t.Helper()
	check(p.t, os.Remove(filepath.Join(p.dir, "feeds.log")))
}

// A visit is one run of the durable subscriber, and all that it has been told.
type visit struct {
	t    *testing.T
	node *node.Node
	done chan struct{}

	mu   sync.Mutex
	told told
}

type told struct {
	// events has all that came, and late those of them that were marked so.
	events, late []reading
	gaps         []*node.GapError
	// backlogs has, for each end of a backlog, how many events had come by then.
	backlogs []int
}

func (t told) String() string {
	return fmt.Sprintf("%d events, %d of them late, the gaps %v and caught up after %v",
		len(t.events), len(t.late), t.gaps, t.backlogs)
}

func (p *past) resume() *visit {
	p.t.Helper()
	v := &visit{t: p.t, node: p.open(p.alice), done: make(chan struct{})}
	sub := subscribe(p.t, v.node, p.interest, append(slices.Clone(p.options), node.OnCaughtUp(v.noteCaughtUp))...)
	p.t.Cleanup(func() { <-v.done })
	go func() {
		defer close(v.done)
		for event, err := range sub.Events(p.t.Context()) {
			v.note(event, err)
		}
	}()
	return v
}

func (v *visit) noteCaughtUp() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.told.backlogs = append(v.told.backlogs, len(v.told.events))
}

func (v *visit) note(event node.Event, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if gap, isGap := errors.AsType[*node.GapError](err); isGap {
		v.told.gaps = append(v.told.gaps, gap)
		return
	}
	var r reading
	if err == nil {
		err = json.Unmarshal(event.Payload, &r)
	}
	if err != nil {
		if !errors.Is(err, node.ErrClosed) && v.t.Context().Err() == nil {
			v.t.Errorf("the subscription gave %v", err)
		}
		return
	}
	v.told.events = append(v.told.events, r)
	if event.Late {
		v.told.late = append(v.told.late, r)
	}
}

func (v *visit) soFar() told {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.told
}

func (v *visit) leave() {
	v.t.Helper()
	check(v.t, v.node.Close())
	<-v.done
}

// await returns what the subscriber has been told, as soon as that meets a condition.
func (v *visit) await(what string, holds func(told) bool) (t told) {
	v.t.Helper()
	eventually(v.t, func() error {
		t = v.soFar()
		if !holds(t) {
			return fmt.Errorf("waited for %s, and have %v", what, t)
		}
		return nil
	})
	return t
}

// gets checks that just these readings come, once each and in any order, and that no other follows in the time that a
// gap would take. It returns all that the subscriber was told.
func (v *visit) gets(want []reading) told {
	v.t.Helper()
	v.await(fmt.Sprint(len(want), " events"), func(t told) bool { return len(t.events) >= len(want) })
	time.Sleep(gapDeadline)
	t := v.soFar()
	if !slices.Equal(slices.SortedFunc(slices.Values(t.events), byNumber), want) {
		v.t.Fatalf("want each of %d events once, and have %v: %v", len(want), t, t.events)
	}
	return t
}

// catchesUpOn checks that just these readings come, in order and with no gap, and then the end of the backlog.
func (v *visit) catchesUpOn(want []reading) {
	v.t.Helper()
	t := v.gets(want)
	if !slices.Equal(t.events, want) || len(t.gaps)+len(t.late) > 0 || !slices.Equal(t.backlogs, []int{len(want)}) {
		v.t.Fatalf("want %d events in order and then the end of the backlog, and have %v", len(want), t)
	}
}

// hearsOfAGap returns the only gap so far, which must come within the deadline.
func (v *visit) hearsOfAGap() *node.GapError {
	v.t.Helper()
	began := time.Now()
	t := v.await("a gap", func(t told) bool { return len(t.gaps) > 0 })
	if took := time.Since(began); len(t.gaps) != 1 || took > gapDeadline {
		v.t.Fatalf("want one gap within %v, and have %v after %v", gapDeadline, t, took)
	}
	return t.gaps[0]
}
