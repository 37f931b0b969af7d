package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// The first release wrote testdata/upgrade, and no later one can write it again. Its type has the access attributes
// mag and net and the route attribute felt. Beside the upgradeReaders it has a publisher and a relay, which both hold
// all the events. It went like this:
//
//	events 1 to 24    pair, plain, mixed and whole each read two, and stop
//	events 25 to 36   then the schema gains the access attribute depth, which starts the second generation
//	events 37 to 60   deep, which joined just before them, reads two and stops. Then the key server rotates
//	events 61 to 72
const savedUpgrade = "testdata/upgrade"

type upgradeNotes struct {
	Written time.Time `json:"written"`
	// Events is how many were published, and Read has the ids that each reader had finished with.
	Events int              `json:"events"`
	Read   map[string][]int `json:"read"`
}

// A tremor is an event of the saved network.
type tremor struct {
	ID    int    `json:"id"`
	Net   string `json:"net"`
	Mag   int    `json:"mag"`
	Felt  bool   `json:"felt"`
	Depth int    `json:"depth,omitempty"`
	// Restricted says that it is published for seismologists only.
	Restricted bool `json:"restricted,omitempty"`
}

// tremorOf gives the events that the first release published, and those that follow them.
func tremorOf(id int) tremor {
	e := tremor{ID: id, Net: []string{"ak", "ci", "us"}[id%3], Mag: id%4*2 + 1, Felt: id%7 < 4, Restricted: id%5 == 0}
	if id > 36 {
		e.Depth = 1 + id%11%3
	}
	return e
}

// An upgradeReader is a saved member with a durable name.
type upgradeReader struct {
	name, filter string
	seismologist bool
	// wants is its grants and its filter together.
	wants func(tremor) bool
}

var upgradeReaders = []upgradeReader{
	// Its grant is net = "ak" and mag >= 4.
	{"pair", "", true, func(e tremor) bool { return e.Net == "ak" && e.Mag >= 4 }},
	// A rule grants it net = "ci".
	{"plain", "", false, func(e tremor) bool { return e.Net == "ci" }},
	// It has the grant of pair, and the grant mag >= 6.
	{"mixed", "", true, func(e tremor) bool { return e.Net == "ak" && e.Mag >= 4 || e.Mag >= 6 }},
	// Its grant has no condition.
	{"whole", `net = "us" and mag > 2.5 or felt = true and mag < 2`, false,
		func(e tremor) bool { return e.Net == "us" && e.Mag > 2 || e.Felt && e.Mag < 2 }},
	// Its grant is depth >= 2 and mag >= 2.
	{"deep", "felt = true", true, func(e tremor) bool { return e.Depth >= 2 && e.Mag >= 2 && e.Felt }},
}

// An upgrade is this release at work on a copy of the saved network.
type upgrade struct {
	*site
	saved     upgradeNotes
	publisher *node.Node
	// published counts the events of both releases.
	published int
}

func withUpgrade(t *testing.T, test func(*upgrade)) {
	var saved upgradeNotes
	check(t, json.Unmarshal(must(os.ReadFile(savedUpgrade+"/notes.json")), &saved))
	simulate(t, savedUpgrade, saved.Written.Add(time.Minute), func(t *testing.T, s *site) {
		// Virtual time costs nothing, and there are many starts and stops to wait for.
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		s.ctx = ctx
		s.keyServer("keyserver", "")
		s.node("relay", "")
		test(&upgrade{site: s, saved: saved, publisher: s.node("publisher", ""), published: saved.Events})
	})
}

// publish sends an event for each pairing of a net with a cell of mag.
func (u *upgrade) publish() {
	for range 12 {
		u.published++
		e := tremorOf(u.published)
		var options []node.PublishOption
		if e.Restricted {
			options = append(options, node.Readers(`role = "seismologist"`))
		}
		check(u, u.publisher.Publish(u.ctx, quakes, node.Event{Payload: must(json.Marshal(e))}, options...))
	}
	check(u, u.publisher.Flush(u.ctx, node.RequireStored()))
}

// A comeback is a saved reader under this release.
type comeback struct {
	*upgrade
	upgradeReader
	member *node.Node
	sub    *node.Subscription
	// got has the ids that it has read under either release.
	got []int
}

func (u *upgrade) comeBack(r upgradeReader) *comeback {
	c := &comeback{upgrade: u, upgradeReader: r, got: slices.Clone(u.saved.Read[r.name])}
	c.start()
	u.Cleanup(c.stop)
	return c
}

func (c *comeback) start() {
	member, err := node.Open(c.ctx, node.Config{
		Dir: c.path(c.name), Listen: []string{c.listen}, Bootstrap: c.bootstrap[:1], Log: c.log(c.name), Env: c.env,
	})
	check(c, err)
	c.member = member
	c.sub, err = member.Subscribe(c.ctx, quakes, c.filter, node.Durable(durable))
	check(c, err)
}

func (c *comeback) stop() { check(c, c.member.Close()) }

// owed returns the ids of the events so far that the reader should have had, and has not.
func (c *comeback) owed() (ids []int) {
	for id := 1; id <= c.published; id++ {
		if e := tremorOf(id); c.wants(e) && (c.seismologist || !e.Restricted) && !slices.Contains(c.got, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// read takes one event, or reports that none has come for a while. It fails at a gap, and at an event that is not owed.
func (c *comeback) read() bool {
	ctx, cancel := context.WithTimeout(c.ctx, 30*time.Second)
	defer cancel()
	for event, err := range c.sub.Events(ctx) {
		if errors.Is(err, context.DeadlineExceeded) && c.ctx.Err() == nil {
			break
		}
		if err != nil {
			c.Fatalf("%s, after %v: %v", c.name, c.got, err)
		}
		var e tremor
		check(c, json.Unmarshal(event.Payload, &e))
		if e != tremorOf(e.ID) || !slices.Contains(c.owed(), e.ID) {
			c.Fatalf("%s got %s after %v, and is owed %v", c.name, event.Payload, c.got, c.owed())
		}
		c.got = append(c.got, e.ID)
		return true
	}
	return false
}

// catchUp reads all that is owed, and calls between after each event.
func (c *comeback) catchUp(between func(*comeback)) {
	for len(c.owed()) > 0 {
		if !c.read() {
			c.Fatalf("%s got %v, and never %v", c.name, c.got, c.owed())
		}
		between(c)
	}
}

func TestDurableReadersOfTheFirstReleaseGetTheirUnreadAndNewEventsOnce(t *testing.T) {
	readAcrossTheUpgrade(t, func(*comeback) {})
}

func TestSlowDurableReadersOfTheFirstReleaseMayStopAfterEachEvent(t *testing.T) {
	fixture.Slow(t, "a node to start for each event")
	readAcrossTheUpgrade(t, func(c *comeback) { c.stop(); c.start() })
}

func readAcrossTheUpgrade(t *testing.T, between func(*comeback)) {
	withUpgrade(t, func(u *upgrade) {
		u.publish()
		var readers []*comeback
		for _, r := range upgradeReaders {
			readers = append(readers, u.comeBack(r))
		}
		// The first of these rounds comes while the readers are behind, and the second once they are not.
		for range 2 {
			u.publish()
			for _, c := range readers {
				c.catchUp(between)
			}
		}
		for _, c := range readers {
			c.read() // Nothing is owed, so whatever comes fails the test.
		}
	})
}
