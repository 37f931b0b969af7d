package keyserver

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// levelsOpened returns a bit for each level of alerts that some keys open.
func levelsOpened(space *credentials.Space, keys *wire.ReaderKeys) (levels uint8) {
	for level := range 8 {
		values, _ := space.Type.ReadEvent(fmt.Appendf(nil, `{"level": %d}`, level))
		holds := func(k *wire.CredentialKey) bool {
			return strings.HasPrefix(space.Leaf(0, values).Path, string(k.GetPath()))
		}
		if slices.ContainsFunc(keys.GetClauses(), func(c *wire.ClauseKey) bool {
			return len(c.GetTerms()) == 0 || slices.ContainsFunc(c.GetTerms()[0].GetCredentials(), holds)
		}) {
			levels |= 1 << level
		}
	}
	return levels
}

// A chronicle changes at random what alice may read, and keeps its own record of what held when. It is the oracle for
// past keys, so it takes no date from the key server.
type chronicle struct {
	*fixture
	random *rand.Rand
	// allowed has a bit for each level that alice may read now, and held has those that she might at some time in an epoch.
	allowed uint8
	held    map[credentials.Epoch]uint8
	// began has when each generation was made, and announced when members could first hear of it.
	began, announced []time.Time
	// since is the earliest time that --since has named, or zero.
	since     time.Time
	withSince bool
}

// observe records the state after a change.
func (c *chronicle) observe() {
	for len(c.began) <= int(c.inForce()) {
		c.began, c.announced = append(c.began, c.now()), append(c.announced, c.now())
	}
	c.allowed = 0
	for level := range 8 {
		explanation, err := c.admin.Explain("alice", "alerts", fmt.Appendf(nil, `{"level": %d}`, level))
		check(c.T, err)
		if explanation.Past != nil {
			c.allowed |= 1 << level
		}
	}
	c.held[credentials.Epoch{Slot: c.slot(), Generation: c.inForce()}] |= c.allowed
}

// wait lets some time pass. It often ends close to the turn of an epoch, or right on it.
func (c *chronicle) wait() {
	first := c.slot()
	c.advance([]time.Duration{
		0, time.Duration(c.random.IntN(200)) * time.Minute,
		c.server.current().calendar.End(first).Sub(c.now()) + time.Duration(c.random.IntN(2)-1)*time.Second,
	}[c.random.IntN(3)].Abs())
	for slot := first; slot <= c.slot(); slot++ {
		c.held[credentials.Epoch{Slot: slot, Generation: uint32(len(c.began) - 1)}] |= c.allowed
	}
}

// change makes one change that bears on what alice may read.
func (c *chronicle) change() {
	bounds := []string{">= 4", "< 4", ">= 6", "< 2", ">= 1"}
	g := subscribe("alerts: level " + bounds[c.random.IntN(len(bounds))])
	g.Replace = c.random.IntN(2) == 0
	if c.withSince && c.random.IntN(3) == 0 {
		g.Since = c.now().Add(-time.Duration(1+c.random.IntN(300)) * time.Minute)
		if c.since.IsZero() || g.Since.Before(c.since) {
			c.since = g.Since
		}
	}
	switch c.random.IntN(6) {
	case 0:
		check(c.T, c.admin.Rotate())
	case 1:
		check(c.T, c.admin.GrantIf(`role = "a"`, g))
	case 2:
		check(c.T, c.admin.SetAttributes("alice", inRole([]string{"a", "b"}[c.random.IntN(2)]).Attributes))
	default:
		check(c.T, c.admin.Grant("alice", g))
	}
	c.observe()
}

// changeWhileStopped makes a rotation and a change, and then dates them as a primary does when it starts.
func (c *chronicle) changeWhileStopped() {
	check(c.T, c.admin.Rotate())
	c.observe()
	first := c.inForce()
	c.wait()
	c.change()
	c.wait()
	check(c.T, c.admin.folder.DB.Change(c.now(), func(_ store.Tx, s *policy.Settings) error {
		s.NoteUnannounced(first)
		s.Start(c.now())
		return nil
	}))
	for generation := int(first); generation < len(c.announced); generation++ {
		c.announced[generation] = c.now()
	}
}

func TestPastKeysAgreeWithWhatWasHeldAndWithReadableFrom(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fixture) {
				// Another member's grant keeps the patterns of all of alice's in force, so only her grants decide here.
				check(t, f.admin.GrantIf(`role = "nobody"`, subscribe("alerts: level >= 1", "alerts: level < 2")))
				f.run(Config{}).advance(24 * time.Hour)
				f.stopClock()
				alice := f.member("alice", subscribe("alerts: level >= 6"))
				c := &chronicle{
					fixture: f, random: rand.New(rand.NewPCG(seed, 7)), withSince: seed%2 == 0,
					held: map[credentials.Epoch]uint8{}, began: []time.Time{{}}, announced: []time.Time{{}},
				}
				c.observe()
				for range 2 + c.random.IntN(9) {
					c.wait()
					if c.random.IntN(5) == 0 {
						c.changeWhileStopped()
					} else {
						c.change()
					}
				}
				c.checkKeys(alice)
			})
		})
	}
}

func earlier(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }
func later(a, b time.Time) time.Time   { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }

// checkKeys asks for the keys of every retained epoch in which alerts can have been sealed. It compares them with the
// record, and with what each says about how far back they reach.
func (c *chronicle) checkKeys(d *device) {
	p, err := c.server.current().cache.Refresh()
	check(c.T, err)
	calendar, space, oldest := c.server.current().calendar, p.Spaces["alerts"], c.now().Add(-12*time.Hour)
	ask := func(slot uint64, generation uint32) *wire.ReaderKeys {
		resp := d.ask(alertsRequest(generation, slot))
		if resp.GetRefusal() != nil {
			c.Fatal(resp.GetRefusal())
		}
		return append(resp.GetReaders(), nil)[0]
	}
	present := ask(c.slot(), p.Generation())

	var all time.Time
	some := c.now()
	for generation := range p.Generation() + 1 {
		voided, heard := calendar.End(c.slot()), calendar.End(c.slot())
		if generation < p.Generation() {
			voided, heard = c.began[generation+1], c.announced[generation+1]
		}
		var previous *wire.ReaderKeys
		for slot := calendar.Slot(oldest); slot <= c.slot(); slot++ {
			start, end := later(calendar.Start(slot), c.began[generation]), earlier(calendar.End(slot), heard)
			if !end.After(oldest) || !end.After(start) {
				continue
			}
			keys := ask(slot, generation)
			opened, held := levelsOpened(space, keys), c.held[credentials.Epoch{Slot: slot, Generation: generation}]
			if !calendar.Start(slot).Before(voided) {
				// Only publishers that had yet to hear of the rotation used this epoch.
				held |= c.held[credentials.Epoch{Slot: calendar.Slot(voided.Add(-time.Nanosecond)), Generation: generation}]
				if previous != nil && opened != levelsOpened(space, previous) {
					c.Errorf("slot %d of generation %d does not go with the one before", slot, generation)
				}
			}
			previous = keys
			if bySince := !c.since.IsZero() && c.since.Before(earlier(end, voided)); opened&^held != 0 && !bySince {
				c.Errorf("slot %d of generation %d opens the levels %08b, and %08b were held", slot, generation, opened, held)
			}
			if opened != levelsOpened(space, present) {
				all = later(all, end)
			}
			if keys == nil {
				continue
			}
			some = earlier(some, start)
			if keys.GetReadableFrom() != present.GetReadableFrom() || keys.GetFirstReadable() != present.GetFirstReadable() {
				c.Errorf("the keys of slot %d say something else than the present ones", slot)
			}
		}
	}
	if !some.After(oldest) {
		some = time.Time{}
	}
	if got, want := present.GetReadableFrom(), max(0, all.UnixMilli()); got != want {
		c.Errorf("readable_from is %d, and all is issued from %d on", got, want)
	}
	if got, want := present.GetFirstReadable(), max(0, some.UnixMilli()); got != want {
		c.Errorf("first_readable is %d, and some is issued from %d on", got, want)
	}
}
