package keyserver

import (
	"fmt"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func TestWhichPartnersAConditionReaches(t *testing.T) {
	for _, tc := range []struct {
		condition, listed string
		// want has the networks whose member with role=x and site=y holds the rule, with "-" for this one.
		want string
	}{
		{`role = "x"`, "", "-"},
		{`role = "x"`, "b", "-b"},
		{`role = "z"`, "b", ""},
		{`partner = "a"`, "b", "a"},
		{`role = "x" or partner = "a"`, "", "-a"},
		{`role = "x" and partner in ("a", "b")`, "", "ab"},
		{`role = "x" and (site = "y" or partner = "a")`, "", "-a"},
		{`role = "x" or role = "z" and partner = "a"`, "", "-"},
		{`partner != "a"`, "", "b"},
	} {
		g := Grant{If: tc.condition}
		if tc.listed != "" {
			g.Partners = map[string]time.Time{tc.listed: {}}
		}
		r, err := parseRule(g)
		check(t, err)
		got, asserted := "", Attributes{"role": {"x"}, "site": {"y"}}
		if _, held := r.heldSince(&Member{Attributes: asserted}); held {
			got += "-"
		}
		for _, name := range []string{"a", "b"} {
			p := Partner{Name: name, Trust: Trust{Attributes: []string{"role", "site"}}}
			if _, held := r.heldSince(&Member{Partner: name, Attributes: p.admitted(asserted)}); held {
				got += name
				if !r.reaches(p) {
					t.Errorf("%s is held by a member of %s, but is not said to reach it", tc.condition, name)
				}
			}
		}
		if got != tc.want {
			t.Errorf("%s, listing %q, is held in %q, want %q", tc.condition, tc.listed, got, tc.want)
		}
	}
}

func TestAPartnerHasARulesPastOnlySinceTheRuleListsIt(t *testing.T) {
	b := newBorder(t, Trust{Attributes: []string{"role"}})
	first := b.atSlotStart()
	b.pass(0)
	own, guest := b.member("own", inRole("nurse")), b.traveller("guest", Grants{})
	guest.reads(guest.passport())
	grant := func(text string, replace bool, partners ...string) {
		t.Helper()
		check(t, b.admin.GrantIf(`role = "nurse"`, Grants{Subscribe: []string{text}, Partners: partners, Replace: replace}))
	}
	ask := func() *wire.KeyResponse {
		req := alertsRequest(0, first, first+1, first+2)
		req.Passport = guest.passport()
		return guest.abroad.ask(req)
	}
	guestReads := func(want ...uint64) {
		t.Helper()
		var got []uint64
		for _, keys := range ask().GetReaders() {
			got = append(got, keys.GetEpoch().GetSlot())
		}
		wantSlots(t, got, want...)
	}
	grant("alerts: level >= 1", false)
	wantRefusal(t, ask(), wire.KeyRefusal_DENIED, "no grant")

	b.pass(time.Hour)
	grant("alerts: level >= 1", false, "acme")
	b.pass(time.Hour)
	grant("alerts: level >= 1", false) // A rule that is granted again keeps its partners.
	guestReads(first+1, first+2)
	if b.inForce() != 0 {
		t.Error("listing a partner rotated the keys, though it widened no subscription")
	}

	grant("alerts: level >= 3", true, "acme")
	guestReads(first+1, first+2)
	wantSlots(t, own.readable(0, first, first+1), first, first+1)

	before := b.inForce()
	grant("alerts: level >= 3", true)
	wantRefusal(t, ask(), wire.KeyRefusal_DENIED, "no grant")
	if b.inForce() == before {
		t.Error("the partner's members lost a rule and keep their keys")
	}
}

func TestAChangeStoresTheVersionThatTheFirstReleaseRefuses(t *testing.T) {
	f := newFixture(t)
	check(t, f.admin.state.change(f.now(), func(_ transaction, s *settings) error { s.Version = 1; return nil }))
	check(t, f.admin.Rotate())
	check(t, f.admin.state.store.view(func(tx transaction) error {
		stored, err := get[settings](tx, settingsBucket, settingsKey)
		if err == nil && stored.Version != 2 {
			t.Errorf("the state is stored as version %d", stored.Version)
		}
		return err
	}))
}

func TestGrantingARuleAgainMovesItsEndForNobodyUnasked(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, name := range []string{"acme", "uni"} {
		token, err := newFixture(t).admin.PartnerToken()
		check(t, err)
		check(t, f.admin.AddPartner(name, token, Trust{Attributes: []string{"role"}}))
	}
	soon, later := f.now().Add(time.Hour), f.now().Add(2*time.Hour)
	acme, uni, both := []string{"acme"}, []string{"uni"}, []string{"acme", "uni"}
	for name, tc := range map[string]struct {
		held, asked Grants
		refused     bool
	}{
		"no end, without partners":       {Grants{Until: soon}, Grants{}, false},
		"no end, for a named partner":    {Grants{Until: soon, Partners: acme}, Grants{Partners: acme}, false},
		"no end, for an unnamed partner": {Grants{Until: soon, Partners: acme}, Grants{}, true},
		"later, for one of two partners": {Grants{Until: soon, Partners: both}, Grants{Until: later, Partners: uni}, true},
		"sooner, for an unnamed partner": {Grants{Until: later, Partners: acme}, Grants{Until: soon}, false},
		"a new partner and an end":       {Grants{}, Grants{Until: soon, Partners: acme}, true},
		"a new partner and no end":       {Grants{Until: soon}, Grants{Partners: acme}, true},
		"a new partner and the same end": {Grants{Until: soon, Partners: uni}, Grants{Until: soon, Partners: acme}, false},
		"a new partner, replacing":       {Grants{}, Grants{Until: soon, Partners: acme, Replace: true}, false},
		"no end, replacing":              {Grants{Until: soon, Partners: acme}, Grants{Replace: true}, false},
	} {
		t.Run(name, func(t *testing.T) {
			condition := fmt.Sprintf("role = %q", name)
			tc.held.Subscribe, tc.asked.Subscribe = []string{"quakes"}, []string{"quakes"}
			check(t, f.admin.GrantIf(condition, tc.held))
			err, want := f.admin.GrantIf(condition, tc.asked), tc.asked.Until
			if tc.refused {
				wantError(t, err, ErrInvalid, `and partner = "acme"`)
				want = tc.held.Until
			} else {
				check(t, err)
			}
			rules, err := f.admin.Rules()
			check(t, err)
			if got := rules[len(rules)-1]; !got.Until.Equal(want) {
				t.Errorf("got %s", got.label())
			}
		})
	}
}
