package keyserver

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

func subscribeSince(since time.Time, grants ...string) Grants {
	return Grants{Subscribe: grants, Since: since}
}

// threeHoursOn lets three epochs pass, and returns the slots of those and of the present one.
func (f *fixture) threeHoursOn() []uint64 {
	first := f.atSlotStart()
	f.advance(3 * time.Hour)
	return []uint64{first, first + 1, first + 2, first + 3}
}

func TestSinceOpensThePastFromTheStartOfItsEpoch(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		slots := f.run(Config{}).threeHoursOn()
		within := func(i int) time.Time { return f.server.calendar.Start(slots[i]).Add(30 * time.Minute) }
		alice := f.member("alice", subscribeSince(within(2), "alerts"))
		wantSlots(t, alice.readable(0, slots...), slots[2:]...)
		for _, step := range []struct {
			grants Grants
			first  int
		}{
			{subscribeSince(within(1), "alerts"), 1},
			{subscribe("alerts"), 1},
			{subscribeSince(SinceAll, "alerts"), 0},
			{subscribeSince(within(2), "alerts"), 2},
		} {
			check(t, f.admin.Grant("alice", step.grants))
			wantSlots(t, alice.readable(0, slots...), slots[step.first:]...)
		}
		if f.inForce() != 0 {
			t.Error("moving a grant's start rotated the keys")
		}

		check(t, f.admin.Grant("alice", Grants{Subscribe: []string{"alerts: level >= 4"}, Replace: true}))
		wantSlots(t, alice.readable(0, slots...), slots[2:]...)

		// A rotation begins an epoch too.
		f.advance(time.Minute)
		bob := f.member("bob", subscribeSince(f.now().Add(-time.Second), "alerts"))
		wantSlots(t, bob.readable(0, slots...))
		wantSlots(t, bob.readable(1, slots[3]), slots[3])
	})
}

func TestSinceIsOnlyForThePastOfGrantsToSubscribe(t *testing.T) {
	f := newFixture(t)
	f.invite("alice", Grants{})
	for words, g := range map[string]Grants{
		"give it with --subscribe": {Publish: []string{"alerts"}, Since: SinceAll},
		"there is none":            {Since: SinceAll},
		"has yet to come":          subscribeSince(time.Now().Add(time.Minute), "alerts"),
	} {
		_, err := f.admin.Invite("bob", g, 0)
		wantError(t, err, ErrInvalid, words)
		wantError(t, f.admin.Grant("alice", g), ErrInvalid, words)
		wantError(t, f.admin.GrantIf(`role = "a"`, g), ErrInvalid, words)
	}
}

func TestARulesPastIsOpenToWhoeverComesToHoldIt(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		slots := f.run(Config{}).threeHoursOn()
		check(t, f.admin.GrantIf(`role = "investigator"`, subscribeSince(f.server.calendar.Start(slots[1]), "alerts")))
		appointed := f.member("appointed", inRole("investigator"))
		wantSlots(t, appointed.readable(0, slots...), slots[1:]...)

		for i, want := range []credentials.Attributes{nil, inRole("investigator").Attributes} {
			key := appointed.askAttributes(credentials.Epoch{Slot: slots[i]}).GetAttributeKeys()[0]
			if got := credentials.AttributesFrom(key.GetAttributes()); !reflect.DeepEqual(got, want) {
				t.Errorf("the attribute key of epoch %d has %v, want %v", i, got, want)
			}
		}
	})
}

func TestARulesPastIsOpenedToNoPartnerUnasked(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	token, err := newFixture(t).admin.PartnerToken()
	check(t, err)
	check(t, f.admin.AddPartner("acme", token, Trust{Attributes: []string{"role"}}))
	acme, narrower := []string{"acme"}, []string{"alerts: level >= 4"}
	for name, tc := range map[string]struct {
		held, asked   Grants
		refused, open bool
	}{
		"a new partner": {
			held: Grants{Since: SinceAll}, asked: Grants{Partners: acme}, refused: true, open: true,
		},
		"a new partner, replacing": {
			held: Grants{Since: SinceAll}, asked: Grants{Partners: acme, Replace: true}, refused: true, open: true,
		},
		"a new partner, with the past": {
			held: Grants{Since: SinceAll}, asked: Grants{Partners: acme, Since: SinceAll}, open: true,
		},
		"an unnamed partner": {
			held: Grants{Partners: acme}, asked: Grants{Since: SinceAll}, refused: true,
		},
		"a named partner": {
			held: Grants{Partners: acme}, asked: Grants{Partners: acme, Since: SinceAll}, open: true,
		},
		"narrower": {
			held: Grants{Since: SinceAll}, asked: Grants{Subscribe: narrower, Replace: true}, open: true,
		},
		"narrower, for a new partner": {
			held: Grants{Since: SinceAll}, asked: Grants{Subscribe: narrower, Partners: acme, Replace: true},
		},
	} {
		condition := fmt.Sprintf("role = %q", name)
		tc.held.Subscribe = []string{"alerts"}
		if tc.asked.Subscribe == nil {
			tc.asked.Subscribe = tc.held.Subscribe
		}
		check(t, f.admin.GrantIf(condition, tc.held))
		if err := f.admin.GrantIf(condition, tc.asked); tc.refused {
			wantError(t, err, ErrInvalid, `and partner = "acme"`)
		} else {
			check(t, err)
		}
		rules, err := f.admin.Rules()
		check(t, err)
		if got := rules[len(rules)-1]; got.ReadsFrom.IsZero() == tc.open {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestAReplacementDeviceKeepsThePastOfItsRules(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		check(t, f.admin.GrantIf(`role = "a"`, subscribe("alerts")))
		first := f.run(Config{}).atSlotStart()
		f.member("alice", inRole("a"))
		for range 2 {
			f.advance(time.Hour)
			wantSlots(t, f.member("alice", Grants{Replace: true}).readable(0, first-1, first), first)
		}
	})
}

func TestNoCountOfLostGrantsOrRotationsCutsThePast(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		first := f.run(Config{}).atSlotStart()
		alice := f.member("alice", subscribe("alerts: level >= 3"))
		f.advance(time.Hour)
		replace := func(grant string) {
			check(t, f.admin.Grant("alice", Grants{Subscribe: []string{grant}, Replace: true}))
		}
		for i := range 20 {
			replace(fmt.Sprintf(`quakes: net = "%d"`, i))
		}
		replace("alerts")
		check(t, f.admin.folder.DB.Change(f.now(), func(_ store.Tx, s *policy.Settings) error {
			for range 4100 {
				s.Rotate(f.now())
			}
			return nil
		}))
		wantSlots(t, alice.readable(0, first-1, first), first)

		f.advance(13 * time.Hour)
		replace("quakes")
		members, err := f.admin.Members()
		check(t, err)
		if lost := members[0].Lost; len(lost) != 21 || lost[0].Type != "quakes" {
			t.Errorf("%d lost grants are kept, from %v on", len(lost), lost[0])
		}
	})
}

func TestExplainSaysHowFarBackAMemberReadsAndHowToOpenMore(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		check(t, f.admin.GrantIf(`role = "a"`, subscribe("alerts")))
		slots := f.run(Config{}).threeHoursOn()
		start := f.server.calendar.Start
		f.member("o'neill", Grants{Subscribe: []string{"alerts: level >= 4"}, Until: start(slots[3] + 1)})
		f.member("by rule", inRole("a"))
		f.member("opened", subscribeSince(start(slots[1]), "alerts"))
		f.member("all", subscribeSince(SinceAll, "alerts"))
		f.member("denied", Grants{})
		for name, want := range map[string]Past{
			"o'neill": {start(slots[3]), []string{"when it was made", "whole of its epoch"}, `hedgerow keyserver grant ` +
				`'o'\''neill' --subscribe 'alerts: level >= 4' --until 2030-01-01T05:00:00Z --since DATE`},
			"by rule": {start(slots[3]), []string{"when the member joined", "whole of its epoch"},
				"hedgerow keyserver grant 'by rule' --subscribe alerts --since DATE"},
			"opened": {start(slots[1]), []string{"given with --since"},
				"hedgerow keyserver grant opened --subscribe alerts --since DATE"},
			"all": {Reasons: []string{"since all", "retained for 12h"}},
		} {
			explanation, err := f.admin.Explain(name, "alerts", []byte(`{"level": 5}`))
			check(t, err)
			got := explanation.Past
			if !got.From.Equal(want.From) || got.Command != want.Command ||
				!slices.EqualFunc(got.Reasons, want.Reasons, strings.Contains) {
				t.Errorf("%s: got %+v", name, got)
			}
		}
		if explanation, err := f.admin.Explain("denied", "alerts", []byte(`{}`)); err != nil || explanation.Past != nil {
			t.Errorf("got %+v, %v", explanation, err)
		}
	})
}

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

// changeAtRandom makes one change that bears on what alice may read.
func (f *fixture) changeAtRandom(random *rand.Rand) {
	bounds := []string{">= 4", "< 4", ">= 6", "< 2", ">= 1"}
	g := subscribe("alerts: level " + bounds[random.IntN(len(bounds))])
	g.Replace = random.IntN(2) == 0
	if random.IntN(4) == 0 {
		g.Since = f.now().Add(-time.Duration(random.IntN(300)) * time.Minute)
	}
	switch random.IntN(6) {
	case 0:
		check(f.T, f.admin.Rotate())
	case 1:
		check(f.T, f.admin.GrantIf(`role = "a"`, g))
	case 2:
		check(f.T, f.admin.SetAttributes("alice", inRole([]string{"a", "b"}[random.IntN(2)]).Attributes))
	default:
		check(f.T, f.admin.Grant("alice", g))
	}
}

func TestReadableFromAgreesWithTheEpochsThatAreIssued(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fixture) {
				random := rand.New(rand.NewPCG(seed, 7))
				f.run(Config{}).advance(24 * time.Hour)
				f.stopClock()
				alice := f.member("alice", subscribe("alerts: level >= 6"))
				for range 2 + random.IntN(9) {
					// Many changes fall close to the turn of an epoch, or right on it.
					f.advance([]time.Duration{
						0, time.Duration(random.IntN(200)) * time.Minute,
						f.server.calendar.End(f.slot()).Sub(f.now()) + time.Duration(random.IntN(2)-1)*time.Second,
					}[random.IntN(3)].Abs())
					f.changeAtRandom(random)
				}
				f.checkReach(alice)
			})
		})
	}
}

// checkReach asks for the keys of every epoch of alerts that is retained, and compares them with what each says.
func (f *fixture) checkReach(d *device) {
	p, err := f.server.cache.Refresh()
	check(f.T, err)
	calendar, space, oldest := f.server.calendar, p.Spaces["alerts"], f.now().Add(-12*time.Hour)
	ask := func(slot uint64, generation uint32) *wire.ReaderKeys {
		resp := d.ask(alertsRequest(generation, slot))
		if resp.GetRefusal() != nil {
			f.Fatal(resp.GetRefusal())
		}
		return append(resp.GetReaders(), nil)[0]
	}
	present := ask(f.slot(), p.Generation())

	// This goes through the epochs in order, and moves each time to the end of any that falls short.
	var all, some time.Time
	anyIssued := false
	for generation := range p.Generation() + 1 {
		began, _ := p.Rotations.Voided(generation - 1)
		voided, isVoided := p.Rotations.Voided(generation)
		for slot := calendar.Slot(oldest); slot <= f.slot(); slot++ {
			end := calendar.End(slot)
			if isVoided && voided.Before(end) {
				end = voided
			}
			if !end.After(oldest) || !end.After(began) || !end.After(calendar.Start(slot)) {
				continue
			}
			keys := ask(slot, generation)
			if keys != nil && (keys.GetReadableFrom() != present.GetReadableFrom() ||
				keys.GetFirstReadable() != present.GetFirstReadable()) {
				f.Errorf("the keys of slot %d say something else than the present ones", slot)
			}
			if levelsOpened(space, keys) != levelsOpened(space, present) {
				all = end
			}
			anyIssued = anyIssued || keys != nil
			if !anyIssued {
				some = end
			}
		}
	}
	if got, want := present.GetReadableFrom(), max(0, all.UnixMilli()); got != want {
		f.Errorf("readable_from is %d, and all is issued from %d on", got, want)
	}
	if got, want := present.GetFirstReadable(), max(0, some.UnixMilli()); got != want {
		f.Errorf("first_readable is %d, and some is issued from %d on", got, want)
	}
}

func TestAPastThatHoldsNoEventsIsNotSaidToBeCut(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		founder := f.run(Config{}).member("founder", subscribe("alerts"))
		if keys := founder.ask(alertsRequest(0, f.slot())).GetReaders()[0]; keys.GetReadableFrom() != 0 {
			t.Errorf("a member of the network's first epoch reads from %d", keys.GetReadableFrom())
		}
	})
}

func TestAGrantThatIsWidenedAsAnEpochEndsKeepsTheEventsOfTheGrace(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		alice, slot := f.run(Config{}).member("alice", subscribe("alerts: level >= 4")), f.slot()
		f.advance(f.server.calendar.End(slot).Sub(f.now()) - time.Second)
		check(t, f.admin.Grant("alice", Grants{Subscribe: []string{"alerts"}, Replace: true}))
		wantSlots(t, alice.readable(0, slot, slot+1), slot, slot+1)
	})
}
