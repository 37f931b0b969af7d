package keyserver

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/test"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// record stores members in one transaction. They have joined, unless describe says otherwise.
func (f *fixture) record(count int, describe func(int, *policy.Member) Attributes) {
	f.Helper()
	id := test.RandPeerIDFatal(f.T)
	check(f.T, f.admin.folder.DB.Change(f.now(), func(t store.Tx, _ *policy.Settings) error {
		for i := range count {
			m := &policy.Member{Name: fmt.Sprintf("m%05d", i), Peer: id, Joined: f.now()}
			if err := m.SetAttributes(describe(i, m), f.now()); err != nil {
				return err
			}
			if err := t.PutMember(m); err != nil {
				return err
			}
		}
		return nil
	}))
}

func readerIDs(readers []Reader) map[string][]uint64 {
	ids := map[string][]uint64{}
	for _, r := range readers {
		for _, g := range r.Grants {
			ids[r.Name] = append(ids[r.Name], g.ID)
		}
	}
	return ids
}

func TestWhoMayReadAgreesWithExplainingEachMember(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		token, err := f.neighbour().admin.PartnerToken()
		check(t, err)
		check(t, f.admin.AddPartner("acme", token, Trust{Attributes: []string{"role", "net"}}))
		for condition, g := range map[string]Grants{
			`role = "a"`: {Subscribe: []string{ownNet, "alerts"}, Partners: []string{"acme"}},
			`role = "b"`: {Subscribe: []string{`quakes: mag >= $mag or net = "hv"`, "quakes: mag >= 7"}},
			`role = "c"`: {Subscribe: []string{"quakes"}, Until: f.now().Add(time.Minute)},
			`net = "ak"`: {Subscribe: []string{"quakes: mag < 3"}, Publish: []string{"quakes"}},
		} {
			check(t, f.admin.GrantIf(condition, g))
		}
		random := rand.New(rand.NewPCG(1, 2))
		some := func(values ...string) []string {
			return slices.DeleteFunc(values, func(string) bool { return random.IntN(2) == 0 })
		}
		f.record(60, func(i int, m *policy.Member) Attributes {
			for j, filter := range some(`net = "ci"`, "mag >= 5") {
				m.Grants = append(m.Grants, policy.Grant{ID: uint64(100 + j), Action: policy.Subscribe, Type: "quakes", Filter: filter})
			}
			switch i % 8 {
			case 0:
				m.Revoked = f.now()
			case 1:
				m.Peer, m.InviteExpires = "", f.now().Add(24*time.Hour)
			case 2:
				m.Peer, m.InviteExpires = "", f.now()
			case 3:
				m.Partner, m.Grants = "acme", nil
			}
			return Attributes{"role": some("a", "b", "c"), "net": some("ak", "ci"), "mag": some("2", "4", "high")}
		})
		f.advance(time.Hour)
		members, err := f.admin.Members()
		check(t, err)
		for _, event := range []string{`{}`, `{"net": "hv"}`, `{"net": "ak", "mag": 2}`, `{"net": "ci", "mag": 4}`, `{"mag": 8}`} {
			who, err := f.admin.ExplainWho("quakes", []byte(event))
			check(t, err)
			if len(who.Members) == 0 != (event == `{}`) {
				t.Errorf("%s has %d readers", event, len(who.Members))
			}
			listed := map[Status]map[string][]uint64{Joined: readerIDs(who.Members), Invited: readerIDs(who.Invited)}
			for _, m := range members {
				e, err := f.admin.Explain(m.Name, "quakes", []byte(event))
				check(t, err)
				var covering []uint64
				for _, reason := range e.Subscribe.Reasons {
					var kind string
					var id uint64
					if _, err := fmt.Sscan(reason, &kind, &id); err == nil && strings.Contains(reason, ") covers it") {
						covering = append(covering, id)
					}
				}
				for status, ids := range listed {
					if got := ids[m.Name]; status == m.Status(f.now()) && !slices.Equal(got, covering) ||
						status != m.Status(f.now()) && got != nil {
						t.Errorf("%s: %s is listed as %s with %v, and explained as %+v", event, m.Name, status, got, e.Subscribe)
					}
				}
			}
		}
	})
}

func TestWhoMayReadNamesPartnersWhoseMembersCouldCome(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for name, trusted := range map[string][]string{"acme": {"role", "net"}, "uni": {"role"}} {
		token, err := newFixture(t).admin.PartnerToken()
		check(t, err)
		check(t, f.admin.AddPartner(name, token, Trust{Attributes: trusted}))
	}
	check(t, f.admin.GrantIf(operators, Grants{
		Subscribe: []string{ownNet + " and mag >= 5", "quakes: net = $partner"}, Partners: []string{"acme", "uni"},
	}))
	check(t, f.admin.GrantIf(`role = "own"`, subscribe("quakes")))
	for event, want := range map[string]string{
		`{"net": "ak", "mag": 6}`:  "map[acme:[1]]",
		`{"net": "uni", "mag": 6}`: "map[acme:[1] uni:[2]]",
		`{"net": "ak", "mag": 4}`:  "map[]",
		`{"mag": 6}`:               "map[]",
	} {
		who, err := f.admin.ExplainWho("quakes", []byte(event))
		check(t, err)
		if got := fmt.Sprint(readerIDs(who.Partners)); got != want {
			t.Errorf("%s: got %s, want %s", event, got, want)
		}
	}
}

func TestOneRuleServesTenThousandMembers(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.record(10_000, func(i int, _ *policy.Member) Attributes { return operatorOf(fmt.Sprint("net-", i)).Attributes })
	check(t, f.admin.GrantIf(operators, subscribe(ownNet)))
	who, err := f.admin.ExplainWho("quakes", []byte(`{"net": "net-7345"}`))
	check(t, err)
	if len(who.Members) != 1 || who.Members[0].Name != "m07345" || who.Members[0].Grants[0].Filter != `net = "net-7345"` {
		t.Errorf("got %+v", who)
	}
}
