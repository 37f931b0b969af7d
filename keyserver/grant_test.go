package keyserver

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/current"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
)

func (f *fixture) inForce() uint32 {
	f.Helper()
	last, err := f.admin.LastRotation()
	check(f.T, err)
	return last.Generation
}

func alertsRequest(generation uint32, slots ...uint64) *wire.KeyRequest {
	req := readerRequest("", slots...)
	req.GetReader().Type = "alerts"
	for _, epoch := range req.GetReader().GetEpochs() {
		epoch.Generation = generation
	}
	return req
}

// readable returns the slots, of those asked, for which a device gets keys.
func (d *device) readable(generation uint32, slots ...uint64) (got []uint64) {
	d.t.Helper()
	resp := d.ask(alertsRequest(generation, slots...))
	if resp.GetRefusal() != nil {
		d.t.Fatal(resp.GetRefusal())
	}
	for _, keys := range resp.GetReaders() {
		got = append(got, keys.GetEpoch().GetSlot())
	}
	return got
}

func wantSlots(t *testing.T, got []uint64, want ...uint64) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got keys for slots %v, want %v", got, want)
	}
}

func inRole(roles ...string) Grants { return Grants{Attributes: credentials.Attributes{"role": roles}} }

// atSlotStart moves the clock to a minute into the next epoch.
func (f *fixture) atSlotStart() uint64 {
	f.advance(f.server.current().calendar.End(f.slot()).Add(time.Minute).Sub(f.now()))
	return f.slot()
}

func TestKeysRotateExactlyWhenAChangeNeedsIt(t *testing.T) {
	f := newFixture(t).run(Config{})
	f.member("alice", inRole("a"))
	f.invite("absent", subscribe("quakes: mag >= 5"))
	grant := func(g Grants) func() error { return func() error { return f.admin.Grant("alice", g) } }
	rule := func(role string, g Grants) func() error {
		return func() error { return f.admin.GrantIf(fmt.Sprintf("role = %q", role), g) }
	}
	role := func(name string) func() error {
		return func() error { return f.admin.SetAttributes("alice", inRole(name).Attributes) }
	}
	until := func(d time.Duration) Grants { return Grants{Subscribe: []string{"alerts"}, Until: f.now().Add(d)} }
	for _, step := range []struct {
		name    string
		change  func() error
		rotates bool
	}{
		{"a first grant", grant(subscribe("quakes: mag >= 5")), false},
		{"the same again", grant(subscribe("quakes:mag>=5")), false},
		{"a grant to publish", grant(Grants{Publish: []string{"quakes"}}), false},
		{"another type", grant(until(2 * time.Hour)), false},
		{"an earlier end", grant(until(time.Hour)), true},
		{"a later end", grant(until(3 * time.Hour)), true},
		{"widening one who has not joined", func() error { return f.admin.Grant("absent", subscribe("quakes")) }, false},
		{"widening", grant(subscribe("quakes: mag >= 4")), true},
		{"a rule for others", rule("b", subscribe("quakes")), false},
		{"a rule that widens", rule("a", subscribe("quakes")), true},
		{"more within the whole type", grant(subscribe("quakes: mag >= 3")), false},
		{"replacing with less", grant(Grants{Subscribe: []string{"alerts"}, Replace: true}), true},
		{"replacing with more", grant(Grants{Subscribe: []string{"alerts"}, Publish: []string{"alerts"}, Replace: true}), false},
		{"replacing a rule", rule("a", Grants{Publish: []string{"quakes"}, Replace: true}), true},
		{"the same attributes", role("a"), false},
		{"other attributes", role("c"), true},
		{"ungranting", func() error { return f.admin.Ungrant("absent", 1) }, true},
	} {
		before := f.inForce()
		check(t, step.change())
		if rotated := f.inForce() != before; rotated != step.rotates {
			t.Errorf("%s: rotated is %v", step.name, rotated)
		}
	}
	rules, err := f.admin.Rules()
	if err != nil || len(rules) != 2 || rules[0].If != `role = "b"` || rules[1].Action != Publish {
		t.Errorf("the rules are %+v, %v", rules, err)
	}
}

func TestGrantEndsAtItsDate(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		slot := f.atSlotStart()
		timed := Grants{Subscribe: []string{"alerts"}, Until: f.now().Add(time.Minute)}
		own, ruled := f.member("own", timed), f.member("ruled", inRole("a"))
		timed.Until = timed.Until.Add(time.Minute)
		check(t, f.admin.GrantIf(`role = "a"`, timed))
		wantSlots(t, own.readable(0, slot, slot+1), slot)
		wantSlots(t, ruled.readable(0, slot, slot+1), slot)

		for i, d := range []*device{own, ruled} {
			if i == 1 {
				check(t, f.server.Close()) // This one passes while the server is down.
			}
			f.advance(time.Minute)
			if i == 1 {
				f.run(Config{})
			}
			wantRefusal(t, d.ask(alertsRequest(0, slot)), wire.KeyRefusal_DENIED, "no grant")
			f.advance(2 * current.PollInterval)
			if f.inForce() != uint32(i+1) {
				t.Fatalf("after %d expiries the generation is %d", i+1, f.inForce())
			}
		}
		if settings, err := f.admin.folder.DB.Settings(); err != nil || len(settings.Rules) > 0 || !settings.NextExpiry.IsZero() {
			t.Errorf("the settings are %+v, %v", settings, err)
		}
	})
}

func TestRuleGivesPastKeysOnlySinceAllOfItHeld(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		first := f.atSlotStart()
		early, promoted := f.member("early", inRole("a")), f.member("promoted", inRole("b"))
		late, lateInvite := f.device(), f.invite("late", inRole("a"))
		f.advance(time.Hour)
		check(t, f.admin.GrantIf(`role = "a"`, subscribe("alerts")))
		wantRefusal(t, promoted.ask(alertsRequest(0, first+1)), wire.KeyRefusal_DENIED, "no grant")
		f.advance(time.Hour)
		late.ask(joinRequest(lateInvite.Secret))
		f.advance(time.Hour)
		check(t, f.admin.SetAttributes("promoted", inRole("a").Attributes))
		check(t, f.admin.SetAttributes("early", inRole("a", "b").Attributes))

		all := []uint64{first, first + 1, first + 2, first + 3}
		wantSlots(t, early.readable(0, all...), all[1:]...)
		wantSlots(t, late.readable(0, all...), all[2:]...)
		wantSlots(t, promoted.readable(0, all...))
		wantSlots(t, promoted.readable(2, first+3), first+3)
	})
}

func TestRulesAndAttributesAreBounded(t *testing.T) {
	f := newFixture(t)
	var many []string
	for i := range edit.MaxRules + 1 {
		many = append(many, fmt.Sprintf(`quakes: net = "%d"`, i))
	}
	wantError(t, f.admin.GrantIf(`role = "a"`, subscribe(many...)), ErrInvalid, "257 rules")
	for _, g := range []Grants{inRole(many...), inRole(strings.Repeat("x", 999)), {Attributes: credentials.Attributes{"a=b": {"c"}}}} {
		_, err := f.admin.Invite("alice", g, 0)
		wantError(t, err, ErrInvalid, "")
	}
}

func TestRevokedAndReplacedDevicesAreToldWhy(t *testing.T) {
	f := newFixture(t).run(Config{})
	gone := f.member("gone", subscribe("alerts"))
	lost := f.member("alice", Grants{Subscribe: []string{"alerts"}, Attributes: inRole("a").Attributes})
	check(t, f.admin.Revoke("gone"))
	unused, next := f.invite("alice", Grants{Replace: true}), f.device()
	invite := f.invite("alice", Grants{Replace: true})
	if got := f.inForce(); got != 2 {
		t.Errorf("two devices were revoked, and the generation is %d", got)
	}
	for range 2 {
		wantRefusal(t, gone.ask(readerRequest("", f.slot())), wire.KeyRefusal_DENIED, `("gone") was revoked at`)
		wantRefusal(t, lost.ask(joinRequest(invite.Secret)), wire.KeyRefusal_DENIED, "given to a new invite")
		check(t, f.server.Close())
		f.run(Config{})
	}
	if got := f.server.Status().Members; got != 0 {
		t.Errorf("%d members are counted", got)
	}
	if revoked := f.server.current().cache.Policy().Bulletin.Revoked; len(revoked) != 2 || revoked[lost.host.ID()].IsZero() {
		t.Errorf("the bulletin shuts out %v", revoked)
	}
	wantRefusal(t, next.ask(joinRequest(unused.Secret)), wire.KeyRefusal_DENIED, "does not know")
	got := next.ask(joinRequest(invite.Secret)).GetMembership()
	statement, err := f.server.current().issuers.InForce.Authority().Member(got.GetStatement(), f.now())
	check(t, err)
	if !slices.Equal(got.GetSubscribeGrants(), []string{"alerts"}) || !slices.Equal(statement.Attributes["role"], []string{"a"}) {
		t.Errorf("the new device has %v and %v", got.GetSubscribeGrants(), statement.Attributes)
	}

	wantError(t, f.admin.Grant("gone", subscribe("quakes")), ErrInvalid, "--replace")
	back := f.member("gone", Grants{Subscribe: []string{"quakes"}, Replace: true})
	if got := back.ask(joinRequest(nil)).GetMembership().GetSubscribeGrants(); !slices.Equal(got, []string{"quakes"}) {
		t.Errorf("new grants were given, and it has %v", got)
	}
}

func TestExplainAgreesWithTheGrants(t *testing.T) {
	f := newFixture(t).run(Config{})
	f.member("alice", Grants{Publish: []string{`quakes: mag >= 5 and net = "ak" or net = "ci"`}})
	f.invite("bob", Grants{Publish: []string{"quakes"}})
	for _, tc := range []struct {
		name, event, words string
		allowed            bool
	}{
		{"alice", `{"mag": 5, "net": "ak"}`, "grant 1 (publish", true},
		{"alice", `{"net": "ak"}`, `cover it: mag >= 5 fails, as mag is missing; net = "ci" fails, as net is "ak"`, false},
		{"bob", `{}`, "has not joined", false},
	} {
		got, err := f.admin.Explain(tc.name, "quakes", []byte(tc.event))
		check(t, err)
		if got.Subscribe.Allowed || got.Publish.Allowed != tc.allowed || !strings.Contains(got.Publish.Reasons[0], tc.words) {
			t.Errorf("%s and %s: got %+v", tc.name, tc.event, got)
		}
	}
}

func TestAGrantKeepsThePastThatItSharesWithTheOneItReplaces(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		first := f.atSlotStart()
		alice := f.member("alice", subscribe("alerts: level >= 3"))
		f.advance(2 * time.Hour)
		check(t, f.admin.Grant("alice", Grants{Subscribe: []string{"alerts: level >= 5"}, Replace: true}))
		wantSlots(t, alice.readable(0, first-1, first, first+1), first, first+1)
		check(t, f.admin.Grant("alice", Grants{Subscribe: []string{"alerts: level >= 4"}, Replace: true}))
		wantSlots(t, alice.readable(0, first-1, first, first+1), first, first+1)
		check(t, f.admin.Grant("alice", Grants{Subscribe: []string{"alerts"}, Replace: true}))
		if keys := alice.ask(&wire.KeyRequest{Ask: &wire.KeyRequest_Reader{Reader: &wire.ReaderRequest{
			Type: "alerts", Filter: "level < 3", Epochs: wireEpochs([]uint64{first}),
		}}}); keys.GetRefusal() != nil || len(keys.GetReaders()) > 0 {
			t.Errorf("what was not granted then gave %v", keys)
		}
		check(t, f.admin.Grant("alice", Grants{Subscribe: []string{"alerts: level < 3"}, Replace: true}))
		wantSlots(t, alice.readable(0, first, first+1))
	})
}
