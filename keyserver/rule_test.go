package keyserver

import (
	"fmt"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func TestAPartnerHasARulesPastOnlySinceTheRuleListsIt(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		b := newBorder(f, Trust{Attributes: []string{"role"}})
		first := b.atSlotStart()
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

		b.advance(time.Hour)
		grant("alerts: level >= 1", false, "acme")
		b.advance(time.Hour)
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
	})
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
				t.Errorf("got %+v", got)
			}
		})
	}
}
