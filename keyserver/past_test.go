package keyserver

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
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
		within := func(i int) time.Time { return f.server.current().calendar.Start(slots[i]).Add(30 * time.Minute) }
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
		check(t, f.admin.GrantIf(`role = "investigator"`, subscribeSince(f.server.current().calendar.Start(slots[1]), "alerts")))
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
		check(t, f.admin.GrantIf(`role = "b"`, subscribe("alerts: level >= 4")))
		slots := f.run(Config{}).threeHoursOn()
		start := f.server.current().calendar.Start
		f.member("o'neill", Grants{Subscribe: []string{"alerts: level >= 4"}, Until: start(slots[3] + 1)})
		f.member("by rule", inRole("a"))
		f.member("opened", subscribeSince(start(slots[1]), "alerts"))
		f.member("all", subscribeSince(SinceAll, "alerts"))
		f.member("denied", Grants{})
		novel := f.now().Truncate(time.Millisecond)
		f.member("novel", subscribeSince(SinceAll, "alerts: level >= 5 and level != 7"))
		for name, want := range map[string]Past{
			"o'neill": {start(slots[3]), []string{"when it was made", "whole of its epoch"}, `hedgerow keyserver grant ` +
				`'o'\''neill' --subscribe 'alerts: level >= 4' --until 2030-01-01T05:00:00Z --since DATE`},
			"by rule": {start(slots[3]), []string{"when the member joined", "whole of its epoch"},
				"hedgerow keyserver grant 'by rule' --subscribe alerts --since DATE"},
			"opened": {start(slots[1]), []string{"given with --since"},
				"hedgerow keyserver grant opened --subscribe alerts --since DATE"},
			"all":   {Reasons: []string{"since all", "retained for 12h"}},
			"novel": {From: novel, Reasons: []string{"given with --since", "locked to its condition only since"}},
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
		f.advance(f.server.current().calendar.End(slot).Sub(f.now()) - time.Second)
		check(t, f.admin.Grant("alice", Grants{Subscribe: []string{"alerts"}, Replace: true}))
		wantSlots(t, alice.readable(0, slot, slot+1), slot, slot+1)
	})
}

// A publisher that is cut off does not hear of a rotation, and goes on with the keys that it has fetched ahead.
func TestAVoidedGenerationOpensInLaterEpochsToTheGrantsOfThatTime(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		slot := f.run(Config{}).atSlotStart()
		founder := f.member("founder", subscribe("alerts"))
		absent := f.member("absent", subscribe("alerts"))
		f.advance(time.Minute)
		check(t, f.admin.Grant("absent", Grants{Publish: []string{"alerts"}, Replace: true}))
		f.advance(time.Minute)
		f.advance(2 * time.Hour)
		check(t, f.admin.Grant("absent", subscribe("alerts")))
		newcomer := f.member("newcomer", subscribe("alerts"))

		// Nobody gets them ahead of their time.
		wantSlots(t, founder.readable(0, slot, slot+1, slot+2, slot+3), slot, slot+1, slot+2)
		wantSlots(t, absent.readable(0, slot, slot+1, slot+2), slot, slot+2)
		wantSlots(t, newcomer.readable(0, slot, slot+1, slot+2), slot+2)
	})
}

func TestALostGrantOpensNothingOfTheGenerationThatItsLossBegan(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		slot := f.run(Config{}).atSlotStart()
		removed := f.member("removed", subscribe("alerts"))
		expired := f.member("expired", Grants{Subscribe: []string{"alerts"}, Until: f.now().Add(10 * time.Minute)})
		f.advance(time.Minute)
		check(t, f.admin.Grant("removed", Grants{Publish: []string{"alerts"}, Replace: true}))
		f.advance(20 * time.Minute)
		f.advance(time.Hour)
		check(t, f.admin.Grant("removed", subscribe("alerts")))
		check(t, f.admin.Grant("expired", subscribe("alerts")))
		wantSlots(t, removed.readable(0, slot), slot)
		wantSlots(t, removed.readable(1, slot))
		wantSlots(t, expired.readable(1, slot), slot)
		wantSlots(t, expired.readable(2, slot, slot+1), slot+1)
	})
}

func TestAGrantThatExpiresWhileThePrimaryIsStoppedIsLostAtItsEnd(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		slot := f.run(Config{}).atSlotStart()
		alice := f.member("alice", Grants{Subscribe: []string{"alerts"}, Until: f.now().Add(time.Minute)})
		check(t, f.server.Close())
		f.advance(2 * time.Hour)
		check(t, f.admin.Grant("alice", subscribe("alerts")))
		f.run(Config{})
		wantSlots(t, alice.readable(0, slot, slot+1, slot+2), slot)
	})
}

func TestAGrantThatIsLostWithoutARotationOpensNothingOfThatEpoch(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		slot := f.run(Config{}).atSlotStart()
		invite, alice := f.invite("alice", subscribe("alerts")), f.device()
		f.advance(time.Hour)
		check(t, f.admin.Grant("alice", Grants{Publish: []string{"alerts"}, Replace: true}))
		f.advance(time.Hour)
		check(t, f.admin.Grant("alice", subscribe("alerts")))
		alice.ask(joinRequest(invite.Secret))
		wantSlots(t, alice.readable(0, slot, slot+1, slot+2), slot, slot+2)
	})
}

func TestWhatIsGivenAfterARotationOfAStoppedPrimaryOpensNothingBeforeIt(t *testing.T) {
	for name, rotate := range map[string]func(f *fixture, backup string){
		"rotate": func(f *fixture, _ string) { check(f.T, f.admin.Rotate()) },
		"restore": func(f *fixture, backup string) {
			f.dir = f.TempDir()
			_, err := Restore(f.dir, backup, RestoreOptions{})
			check(f.T, err)
			f.openAdmin()
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fixture) {
				slot, backup := f.run(Config{}).slot(), filepath.Join(t.TempDir(), "backup")
				alice := f.member("alice", subscribe("alerts"))
				check(t, f.admin.Backup(backup))
				check(t, f.server.Close())
				time.Sleep(time.Minute) // A restore does not go by the machine's clock, which advance steps.
				rotate(f, backup)
				f.advance(time.Minute)
				check(t, f.admin.SetAttributes("alice", inRole("a").Attributes))
				bob := f.invite("bob", subscribe("alerts"))
				carol := f.invite("carol", subscribeSince(f.now().Add(-time.Second), "alerts"))
				f.advance(time.Hour)
				f.run(Config{})

				wantSlots(t, alice.readable(0, slot, slot+1), slot, slot+1)
				if key := alice.askAttributes(credentials.Epoch{Slot: slot}).GetAttributeKeys()[0]; key.GetKey() != nil {
					t.Errorf("the attribute key of the time before has %v", key.GetAttributes())
				}
				for _, secret := range [][]byte{bob.Secret, carol.Secret} {
					d := f.device()
					d.ask(joinRequest(secret))
					wantSlots(t, d.readable(0, slot, slot+1))
					wantSlots(t, d.readable(f.inForce(), slot+1), slot+1)
				}
			})
		})
	}
}

func TestANameThatIsInvitedAgainDoesNotGainTheTimeForWhichItWasRevoked(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		check(t, f.admin.GrantIf(`role = "a"`, subscribe("alerts")))
		slot, again := f.run(Config{}).atSlotStart(), Grants{Replace: true}
		for name, g := range map[string]Grants{
			"own": subscribeSince(f.now(), "alerts"), "by rule": inRole("a"), "opened": subscribe("alerts"), "brief": inRole("a"),
		} {
			f.member(name, g)
		}
		f.advance(time.Minute)
		for _, name := range []string{"own", "by rule", "opened", "brief"} {
			check(t, f.admin.Revoke(name))
		}
		f.advance(time.Minute)
		wantSlots(t, f.member("brief", again).readable(0, slot), slot)

		f.advance(2 * time.Hour)
		own, byRule, generation := f.member("own", again), f.member("by rule", again), f.inForce()
		wantSlots(t, own.readable(0, slot), slot)
		for _, d := range []*device{own, byRule} {
			wantSlots(t, d.readable(generation, slot, slot+1, slot+2), slot+2)
			keys := d.ask(alertsRequest(generation, slot+2)).GetReaders()[0]
			if want := f.server.current().calendar.Start(slot + 2).UnixMilli(); keys.GetReadableFrom() != want {
				t.Errorf("readable_from is %d, want %d", keys.GetReadableFrom(), want)
			}
		}
		opened := f.member("opened", Grants{Subscribe: []string{"alerts"}, Since: SinceAll, Replace: true})
		wantSlots(t, opened.readable(generation, slot, slot+1), slot, slot+1)
	})
}

func TestAForcedRestoreKeepsTheTimeAtWhichANameWasRevoked(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		slot, backup := f.run(Config{}).slot(), filepath.Join(t.TempDir(), "backup")
		f.member("alice", subscribe("alerts"))
		check(t, f.admin.Backup(backup))
		time.Sleep(time.Minute)
		check(t, f.admin.Revoke("alice"))
		check(t, f.server.Close())
		time.Sleep(2 * time.Hour)
		_, err := Restore(f.dir, backup, RestoreOptions{Force: true})
		check(t, err)
		f.openAdmin()
		wantSlots(t, f.run(Config{}).member("alice", Grants{Replace: true}).readable(1, slot+1, slot+2))
	})
}
