package keyserver

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// listed returns the list that a publisher of quakes is sent, and its patterns' conditions.
func (f *fixture) listed(publisher *device) (*wire.PatternList, string) {
	f.Helper()
	response := publisher.ask(writerRequest())
	list, err := f.server.current().issuers.InForce.Authority().Patterns(response.GetPatterns())
	check(f.T, err)
	bulletin, err := f.server.current().issuers.InForce.Authority().Bulletin(response.GetBulletin())
	check(f.T, err)
	if named := max(1, bulletin.Lists["quakes"]); named != list.GetVersion() {
		f.Errorf("the bulletin names version %d, and the list is %d", named, list.GetVersion())
	}
	var conditions []string
	for _, p := range list.GetPatterns() {
		conditions = append(conditions, p.GetCondition())
	}
	return list, strings.Join(slices.Sorted(slices.Values(conditions)), "; ")
}

func (f *fixture) storedPatterns() []*credentials.Listed {
	f.Helper()
	stored, err := store.Read(f.admin.folder.DB, func(t store.Tx) ([]*credentials.Listed, error) { return t.Patterns("quakes") })
	check(f.T, err)
	return stored
}

func TestTheListCoversGrantsInvitesAndRulesAndShrinksOnlyAtARotation(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		sensor := f.member("sensor", Grants{Publish: []string{"quakes: mag > 0.1"}})
		f.member("alice", subscribe("quakes: mag > 1.1"))
		f.invite("bob", subscribe("quakes: mag > 2.1"))
		check(t, f.admin.GrantIf(`role = "nobody"`, subscribe("quakes: mag > 3.1", "quakes: net = $net and mag > 4.1")))
		check(t, f.admin.GrantIf(`role = "gauge"`, subscribe("quakes: mag > $least")))
		f.invite("carol", Grants{Attributes: Attributes{"role": {"gauge"}, "least": {"5.1"}}})
		first, conditions := f.listed(sensor)
		if want := "mag > 1.1; mag > 2.1; mag > 3.1; mag > 4.1; mag > 5.1"; conditions != want || first.GetGeneration() != 0 {
			t.Fatalf("generation %d lists %s, want %s", first.GetGeneration(), conditions, want)
		}

		f.invite("dave", subscribe("quakes: mag > 2.1", `quakes: net = "ak" and mag > 4.1`))
		check(t, f.admin.Grant("bob", Grants{Subscribe: []string{"quakes"}, Replace: true}))
		if same, _ := f.listed(sensor); same.GetVersion() != first.GetVersion() || len(same.GetPatterns()) != 5 {
			t.Errorf("grants with no new pattern have changed the list to %v", same)
		}

		// By now the invites have expired.
		f.advance(DefaultInviteLife + time.Hour)
		check(t, f.admin.Revoke("alice"))
		if _, conditions := f.listed(sensor); conditions != "mag > 3.1; mag > 4.1" || len(f.storedPatterns()) != 5 {
			t.Errorf("after a rotation it lists %s, and %d are stored", conditions, len(f.storedPatterns()))
		}
		time.Sleep(time.Minute) // A rotation counts from when the running key server has seen it.
		f.advance(8 * 24 * time.Hour)
		check(t, f.admin.Rotate())
		if stored := f.storedPatterns(); len(stored) != 2 {
			t.Errorf("%d are stored when no event is retained that was locked to the others", len(stored))
		}
	})
}

func TestAGrantThatWouldOutgrowALockIsRefusedByName(t *testing.T) {
	f := newFixture(t)
	// One edit serves for all, as thousands would take long.
	check(t, f.admin.apply(func(e *edit.Edit) error {
		for member := range credentials.MaxLockEntries / edit.MaxGrants {
			var request edit.Request
			for i := range edit.MaxGrants {
				if member+i > 0 {
					request.Subscribe = append(request.Subscribe, fmt.Sprintf("quakes: mag > 1.%02d%02d", member, i))
				}
			}
			if err := e.Invite(fmt.Sprint("member-", member), request, []byte{byte(member)}, time.Hour); err != nil {
				return err
			}
		}
		return nil
	}))
	_, err := f.admin.Invite("late", subscribe("quakes: mag > 7.7"), 0)
	wantError(t, err, ErrInvalid, `(subscribe quakes: mag > 7.7) of "late" does not fit`)
	wantError(t, f.admin.GrantIf(`role = "a"`, subscribe("quakes: mag > 7.7")), ErrInvalid, "the most that a lock holds")
	if stored := f.storedPatterns(); len(stored) != credentials.MaxLockEntries-1 {
		t.Errorf("%d patterns are stored", len(stored))
	}

	f.invite("late", subscribe("quakes: mag > 1.0001"))
	check(t, f.admin.Revoke("member-5"))
	check(t, f.admin.Grant("late", subscribe("quakes: mag > 7.7")))
}

func TestLockingNamesTheValuesThatPublishersSee(t *testing.T) {
	f := newFixture(t)
	_, err := f.admin.ChangeSchema(strings.Replace(testSchema, "net = ", `id = { type = "string", use = "filter" }`+"\nnet = ", 1))
	check(t, err)
	for grant, want := range map[string][]string{
		`quakes`: nil, `quakes: net = "ak" and mag > 1`: nil, `quakes: net = $net and mag > 1`: nil,
		`quakes: id = "x" and net = "ak"`: {"id"}, `quakes: id starts_with $site`: {"id"},
	} {
		check(t, f.admin.GrantIf(`role = "a"`, subscribe(grant)))
		if locking, err := f.admin.Locking(grant); err != nil || !slices.Equal(locking.Written, want) {
			t.Errorf("%s: got %v, %v, want %v", grant, locking.Written, err, want)
		}
	}
}

// pastKeys returns a member's keys for all quakes in the present slot of a generation.
func (f *fixture) pastKeys(d *device, generation uint32) *wire.ReaderKeys {
	f.Helper()
	keys, err := d.Reader(f.Context(), "quakes", "", 1, []credentials.Epoch{{Slot: f.slot(), Generation: generation}})
	check(f.T, err)
	return append(keys, nil)[0]
}

func TestAGrantOpensNothingThatWasReadFromAnotherField(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		f.member("alice", subscribe(`quakes: net = "ak"`))
		f.advance(time.Minute)
		check(t, f.admin.Revoke("alice"))
		_, err := f.admin.ChangeSchema(strings.Replace(testSchema, `net = { `, `net = { field = "network", `, 1))
		check(t, err)
		bob := f.member("bob", Grants{Subscribe: []string{`quakes: net = "ak"`}, Since: SinceAll})
		if keys := f.pastKeys(bob, 0); len(keys.GetReadingKeys())+len(keys.GetSeats()) > 0 || keys.GetListedFrom() == 0 {
			t.Errorf("got the keys %v", keys)
		}
	})
}

func TestAFilterThatAChangeOfSchemaPutsOverTheLimitsGoesOn(t *testing.T) {
	f := newFixture(t).run(Config{})
	alice := f.member("alice", subscribe("quakes"))
	var values []string
	for i := range credentials.MaxCredentials + 1 {
		values = append(values, fmt.Sprint(i*2))
	}
	_, err := f.admin.ChangeSchema(strings.Replace(testSchema, "max = 10,", "max = 2000,", 1))
	check(t, err)
	keys, err := alice.Reader(t.Context(), "quakes", "mag in ("+strings.Join(values, ",")+")", 1,
		[]credentials.Epoch{{Slot: f.slot(), Generation: 1}})
	if err != nil || len(keys) != 1 || len(keys[0].GetSeats()) != 1 || keys[0].GetNarrowedTo() != "" {
		t.Errorf("got %v, %v", keys, err)
	}
}

func TestAForcedRestoreKeepsThePatternsThatCameAfterTheBackup(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		file := filepath.Join(t.TempDir(), "backup")
		check(t, f.admin.Backup(file))
		f.invite("alice", subscribe("quakes: mag > 1.1"))
		f.advance(time.Minute)
		_, err := Restore(f.dir, file, RestoreOptions{Force: true})
		check(t, err)
		f.openAdmin()
		f.run(Config{})
		alice := f.member("alice", Grants{Subscribe: []string{"quakes: mag > 1.1"}, Since: SinceAll})
		if keys := f.pastKeys(alice, 0); len(keys.GetReadingKeys()) != 1 {
			t.Errorf("got the keys %v", keys)
		}
	})
}

func TestAPatternThatIsListedBeforeAnybodyHasJoinedCoversAllThePast(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		f.advance(time.Minute)
		for _, grant := range []string{"quakes: mag > 1.1", "quakes: mag > 2.1"} {
			first := len(f.storedPatterns()) == 0
			if keys := f.pastKeys(f.member(grant, subscribe(grant)), 0); (keys.GetListedFrom() == 0) != first {
				t.Errorf("%s is listed from %d", grant, keys.GetListedFrom())
			}
		}
	})
}

func TestALostGrantThatIsCoveredOnlyUnderThePresentSchemaOpensNoMoreThanIsGranted(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		alice := f.member("alice", subscribe("quakes: mag > 4.2"))
		f.advance(time.Minute)
		check(t, f.admin.Grant("alice", Grants{Subscribe: []string{"quakes: mag >= 5"}, Replace: true}))
		f.advance(time.Minute)
		_, err := f.admin.ChangeSchema(strings.NewReplacer(`"number"`, `"integer"`, "0.5", "1").Replace(testSchema))
		check(t, err)
		// The two are now the same, but events of the first generation may lie between them.
		if keys := f.pastKeys(alice, 0); len(keys.GetReadingKeys()) > 0 {
			t.Errorf("got the keys %v", keys)
		}
	})
}

func TestAPastThatTakesTooManyAlternativesDoesNotLookUngranted(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		var first, second []string
		for i := range 17 {
			first = append(first, fmt.Sprintf("quakes: mag between 1.%02d and 5.%02[1]d", i))
			second = append(second, fmt.Sprintf("quakes: mag between 2.%02d and 6.%02[1]d", i))
		}
		alice := f.member("alice", subscribe(first...))
		f.advance(time.Minute)
		check(t, f.admin.Grant("alice", Grants{Subscribe: second, Replace: true}))
		f.advance(time.Minute)
		replaced := f.now().Add(-time.Minute).UnixMilli()
		if keys := f.pastKeys(alice, 0); keys.GetListVersion() != math.MaxUint64 || keys.GetFirstReadable() >= replaced {
			t.Errorf("got %v, want keys which say that the past was granted and cannot be opened", keys)
		}
	})
}

func TestARestoreOverAnOlderStateDoesNotMakeUpWhenPatternsWereInForce(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		const dropped, added = "quakes: mag > 1.1", "quakes: mag > 2.1"
		older, newer := filepath.Join(t.TempDir(), "older"), filepath.Join(t.TempDir(), "newer")
		f.invite("alice", subscribe(dropped))
		check(t, f.admin.Backup(older))
		check(t, f.admin.Grant("alice", Grants{Subscribe: []string{added}, Replace: true}))
		check(t, f.admin.Rotate())
		check(t, f.admin.Backup(newer))
		// The older backup is restored by mistake, in a new folder, and its list then outgrows the newer one's version.
		f.advance(time.Minute)
		f.dir = filepath.Join(t.TempDir(), "restored")
		_, err := Restore(f.dir, older, RestoreOptions{})
		check(t, err)
		f.openAdmin()
		f.invite("bob", subscribe("quakes: mag > 3.1"))
		mistaken := slices.MaxFunc(f.storedPatterns(), func(a, b *credentials.Listed) int { return int(a.From) - int(b.From) }).From
		f.advance(time.Minute)
		_, err = Restore(f.dir, newer, RestoreOptions{Force: true})
		check(t, err)
		f.openAdmin()
		f.run(Config{})
		for grant, lacking := range map[string]uint32{dropped: 1, added: mistaken} {
			reader := f.member(grant, Grants{Subscribe: []string{grant}, Since: SinceAll})
			if keys := f.pastKeys(reader, lacking); keys.GetListVersion() != math.MaxUint64 {
				t.Errorf("%s had no pattern in generation %d, but its keys name list %d", grant, lacking, keys.GetListVersion())
			}
		}
	})
}
