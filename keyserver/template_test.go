package keyserver

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	operators = `role = "operator"`
	ownNet    = `quakes: net = $net`
)

func operatorOf(nets ...string) Grants {
	return Grants{Attributes: Attributes{"role": {"operator"}, "net": nets}}
}

// quakeSlots returns the slots, of those asked, in which a device gets keys for a filter.
func (d *device) quakeSlots(filter string, generation uint32, slots ...uint64) (got []uint64) {
	req := readerRequest(filter, slots...)
	for _, epoch := range req.GetReader().GetEpochs() {
		epoch.Generation = generation
	}
	for _, keys := range d.ask(req).GetReaders() {
		got = append(got, keys.GetEpoch().GetSlot())
	}
	return got
}

func TestARuleGivesEachMemberItsOwnValues(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		check(t, f.admin.GrantIf(operators, Grants{Subscribe: []string{ownNet}, Publish: []string{ownNet}}))
		for i, tc := range []struct {
			nets []string
			want string
		}{
			{[]string{"ak"}, `quakes: net = "ak"`},
			{[]string{"hv", "ak"}, `quakes: net in ("ak", "hv")`},
			{[]string{`a" or net = "ci`}, `quakes: net = "a\" or net = \"ci"`},
			{[]string{"$role"}, `quakes: net = "$role"`},
			{[]string{"e\u0301\\"}, "quakes: net = \"\u00e9\\\\\""},
		} {
			d := f.member(fmt.Sprint("m", i), operatorOf(tc.nets...))
			membership, want := d.ask(joinRequest(nil)).GetMembership(), []string{tc.want}
			if !slices.Equal(membership.GetSubscribeGrants(), want) || !slices.Equal(membership.GetPublishGrants(), want) {
				t.Errorf("%q gives %q and %q", tc.nets, membership.GetSubscribeGrants(), membership.GetPublishGrants())
			}
			wantSlots(t, d.quakeSlots("", 0, f.slot()), f.slot())
			wantRefusal(t, d.ask(readerRequest(`net = "ci"`, f.slot())), wire.KeyRefusal_DENIED, "")
		}
		without := f.member("without", inRole("operator"))
		wantRefusal(t, without.ask(readerRequest("", f.slot())), wire.KeyRefusal_DENIED, "nothing, as it has no net")
		wantRefusal(t, without.ask(writerRequest(f.slot())), wire.KeyRefusal_DENIED, "no grant")
	})
}

func TestGainingAValueKeepsTheOldPastAndOpensNoMore(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		check(t, f.admin.GrantIf(operators, subscribe(ownNet)))
		alice := f.member("alice", operatorOf("ak"))
		joined := f.now()
		slots := f.threeHoursOn()
		check(t, f.admin.SetAttributes("alice", Attributes{"net": {"ak", "ci"}}))
		wantSlots(t, alice.quakeSlots(`net = "ak"`, 0, slots...), slots...)
		wantSlots(t, alice.quakeSlots(`net = "ci"`, 0, slots...))
		wantSlots(t, alice.quakeSlots(`net = "ci"`, 1, slots[3]), slots[3])
		for net, opensPast := range map[string]bool{"ak": true, "ci": false} {
			e, err := f.admin.Explain("alice", "quakes", fmt.Appendf(nil, `{"net": %q}`, net))
			check(t, err)
			if e.Past == nil || e.Past.From.After(joined) == opensPast {
				t.Errorf("the past of %s is %+v", net, e.Past)
			}
		}

		check(t, f.admin.GrantIf(operators, subscribeSince(SinceAll, ownNet)))
		wantSlots(t, alice.quakeSlots(`net = "ci"`, 0, slots...), slots...)
		if f.inForce() != 1 {
			t.Error("opening the past rotated the keys")
		}
		check(t, f.admin.GrantIf(operators, subscribe("quakes: mag >= $mag")))
		if f.inForce() != 1 {
			t.Error("a rule that gives nobody anything rotated the keys")
		}
		check(t, f.admin.GrantIf(operators, subscribe("quakes: net = $role")))
		if f.inForce() != 2 {
			t.Error("a rule that widens a subscription did not rotate the keys")
		}
	})
}

func TestARuleKeepsTheStartOfOneThatCoversItForAllValues(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		for i, tc := range []struct {
			old, next string
			keeps     bool
		}{
			{`quakes`, ownNet, true},
			{`quakes: mag >= 3`, ownNet + ` and mag >= 5`, true},
			{ownNet, ownNet + ` and mag >= 5`, true},
			{`quakes: net in ($net, "ak")`, ownNet, true},
			{`quakes: mag >= 3`, ownNet, false},
			{`quakes: net in ("x", "yy")`, ownNet, false},
			{ownNet, `quakes: net = $other`, false},
			{ownNet, `quakes: net = "x"`, false},
			{ownNet, ownNet + ` or mag >= 5`, false},
			{ownNet + ` or mag >= 5`, `quakes: mag >= 5`, false},
			{`quakes: mag >= $m`, `quakes: mag < $m`, false},
		} {
			condition, start := fmt.Sprintf("team = %d", i), f.now()
			check(t, f.admin.GrantIf(condition, subscribe(tc.old)))
			f.advance(time.Hour)
			check(t, f.admin.GrantIf(condition, Grants{Subscribe: []string{tc.next}, Replace: true}))
			rules, err := f.admin.Rules()
			check(t, err)
			if got := rules[i]; got.String() != tc.next || got.Since.Equal(start) != tc.keeps {
				t.Errorf("in place of %s, made at %s: got %+v", tc.old, start, got)
			}
		}
	})
}

func TestOnlyARulesGrantMayHaveVariables(t *testing.T) {
	f := newFixture(t)
	f.invite("alice", Grants{})
	const words = "only in what a rule grants"
	_, err := f.admin.Invite("bob", subscribe(ownNet), 0)
	wantError(t, err, ErrInvalid, words)
	wantError(t, f.admin.Grant("alice", subscribe(ownNet)), ErrInvalid, words)
	wantError(t, f.admin.GrantIf(`role = $role`, subscribe("quakes")), ErrInvalid, words)
	wantError(t, f.admin.GrantIf(operators, subscribe("quakes: net = ")), ErrInvalid, "single quotes")
	wantError(t, f.admin.GrantIf(operators, subscribe(ownNet+" and mag >= 5 and mag < 3")), ErrInvalid, "one value for each $")
}

func longValues(count int) (values []string) {
	for i := range count {
		values = append(values, fmt.Sprintf("%03d", i)+strings.Repeat(`"`, 125))
	}
	return values
}

func TestValuesThatPutAGrantOverALimitAreRefusedByName(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		const words = `rule 1 (if role = "operator" then subscribe quakes: net = $net) cannot be filled in with the values of "big"`
		f.invite("big", operatorOf(longValues(20)...))
		wantError(t, f.admin.GrantIf(operators, subscribe(ownNet)), ErrInvalid, words)
		check(t, f.admin.SetAttributes("big", Attributes{"net": {"ak"}}))
		check(t, f.admin.GrantIf(operators, subscribe(ownNet)))
		wantError(t, f.admin.SetAttributes("big", Attributes{"net": longValues(20)}), ErrInvalid, words)
		_, err := f.admin.Invite("other", operatorOf(longValues(20)...), 0)
		wantError(t, err, ErrInvalid, `the values of "other"`)

		// Each of these fits, but not all of them in one advertisement.
		check(t, f.admin.SetAttributes("big", Attributes{"net": longValues(15)}))
		var many Grants
		for mag := range 7 {
			many.Publish = append(many.Publish, fmt.Sprintf("%s and mag >= %d", ownNet, mag))
		}
		wantError(t, f.admin.GrantIf(operators, many), ErrInvalid, `the rules would give "big" 8 grants`)
	})
}

func TestOnlyTrustedAttributesFillInARuleForAPartner(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		b := newBorder(f, Trust{Attributes: []string{"role"}})
		check(t, b.admin.GrantIf(`role = "nurse"`, Grants{
			Subscribe: []string{"quakes: net = $ward", "quakes: net = $partner"}, Partners: []string{"acme"}, Replace: true,
		}))
		guest := b.traveller("guest", Grants{})
		join := func() *wire.KeyResponse {
			req := joinRequest(nil)
			req.Passport = guest.passport()
			return guest.abroad.ask(req)
		}
		holds := func(want ...string) {
			t.Helper()
			reaching, err := b.admin.PartnerRules("acme")
			check(t, err)
			if got := join().GetMembership().GetSubscribeGrants(); !slices.Equal(got, want) || len(reaching) != len(want) {
				t.Errorf("got %q by %d rules, want %q", got, len(reaching), want)
			}
		}
		holds(`quakes: net = "acme"`)
		check(t, b.trust(Trust{Attributes: []string{"role", "ward"}}))
		b.advance(2 * time.Hour)
		holds(`quakes: net = "icu"`, `quakes: net = "acme"`)
		e, err := b.admin.Explain("guest@acme", "quakes", []byte(`{"net": "icu"}`))
		check(t, err)
		b.advance(time.Second)
		if e.Past == nil || !strings.Contains(e.Past.Command, "--subscribe 'quakes: net = $ward'") {
			t.Errorf("got %+v", e.Past)
		}

		check(t, b.home.admin.SetAttributes("guest", Attributes{"ward": longValues(20)}))
		wantRefusal(t, join(), wire.KeyRefusal_DENIED, `the values of "guest@acme"`)
	})
}
