package keyserver

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
)

// A territory is a scope, and the same in Go to judge it by: the combinations of attributes that lie within it.
type territory struct {
	scope  string
	within []string
}

var territories = []territory{
	{`org = "a"`, []string{"org=a"}},
	{`org = "a" and role in ("x", "y")`, []string{"org=a role=x", "org=a role=y"}},
	{`org = "a" and role = "x" or org = "b" and role = "y"`, []string{"org=a role=x", "org=b role=y"}},
	{`org = "a" or role = "x"`, []string{"org=a", "role=x", "org=a role=x"}},
	{`org != "a"`, []string{"org=b"}},
}

func (tr territory) has(m Member) bool {
	return slices.ContainsFunc(tr.within, func(combination string) bool {
		return !slices.ContainsFunc(strings.Fields(combination), func(pair string) bool {
			name, value, _ := strings.Cut(pair, "=")
			return !slices.Contains(m.Attributes[name], value)
		})
	})
}

// holdsWholly reports whether every way of taking one value of each attribute is within the territory.
func (tr territory) holdsWholly(attributes Attributes) bool {
	combinations := []string{""}
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		var longer []string
		for _, start := range combinations {
			for _, value := range attributes[name] {
				longer = append(longer, strings.TrimSpace(start+" "+name+"="+value))
			}
		}
		combinations = longer
	}
	return !slices.ContainsFunc(combinations, func(c string) bool { return !slices.Contains(tr.within, c) })
}

// A dice draws the parts of random commands.
type dice struct{ *rand.Rand }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) name() string { return fmt.Sprint("m", d.IntN(14)) }

func (d dice) attributes() Attributes {
	return having(slices.Concat(
		pick(d, nil, []string{"org=a"}, []string{"org=a"}, []string{"org=b"}, []string{"org=a", "org=b"}),
		pick(d, nil, nil, []string{"role=x"}, []string{"role=y"}, []string{"role=x", "role=y"}, []string{"role=z"}),
		pick(d, nil, nil, nil, nil, nil, []string{"clearance=top"}),
	)...).Attributes
}

func (d dice) grants() Grants {
	g := pick(d, Grants{}, Grants{}, Grants{}, Grants{}, Grants{}, Grants{}, subscribe("alerts"), Grants{Publish: []string{"quakes"}},
		Grants{Relay: true}, Grants{Observer: true}, Grants{Admin: true}, Grants{Admin: true, Scope: `org = "b"`})
	g.Attributes = d.attributes()
	return g
}

// entry returns a member's table in a policy file.
func (d dice) entry(name string) string {
	var attributes []string
	for name, values := range d.attributes() {
		attributes = append(attributes, fmt.Sprintf(`%s = ["%s"]`, name, strings.Join(values, `", "`)))
	}
	return fmt.Sprintf("[members.%s]\nattrs = { %s }\n%s\n", name, strings.Join(attributes, ", "),
		pick(d, "", "", "", "", "", `subscribe = ["alerts"]`, "admin = true", "relay = true", "[[rules]]\nif = 'org = \"a\"'\nsubscribe = 'alerts'"))
}

// command runs a random one, and returns its words.
func (d dice) command(t *testing.T, admin *Admin) (string, error) {
	name, g := d.name(), d.grants()
	switch d.IntN(12) {
	case 0, 1, 2, 3, 4:
		if g.Replace = d.IntN(2) == 0; g.Replace && d.IntN(2) == 0 {
			g = Grants{Replace: true}
		}
		_, err := admin.Invite(name, g, 0)
		return fmt.Sprintf("invite %s %+v", name, g), err
	case 5, 6, 7:
		if d.IntN(4) == 0 {
			g.Attributes = Attributes{pick(d, "org", "role", "clearance"): nil}
		}
		return fmt.Sprint("attr ", name, g.Attributes), admin.SetAttributes(name, g.Attributes)
	case 8:
		return "revoke " + name, admin.Revoke(name)
	case 9:
		return "grant " + name, pick(d, admin.Grant, admin.GrantIf)(pick(d, name, `org = "a"`), subscribe("alerts"))
	}
	source, options := d.entry(name), ApplyOptions{Prune: d.IntN(6) == 0, Reinvite: true, Invites: t.TempDir()}
	_, err := admin.Apply(source, options)
	return fmt.Sprintf("apply %+v\n%s", options, source), err
}

func (f *fixture) membersByName() map[string]Member {
	byName := map[string]Member{}
	for _, m := range must(f.admin.Members()) {
		byName[m.Name] = m
	}
	return byName
}

// judge returns what is wrong with a scoped administrator's change to one member. before is zero for a new name.
func (tr territory) judge(before, after Member) string {
	named, others := Attributes{}, Attributes{}
	for name, values := range after.Attributes {
		if strings.Contains(tr.scope, name) {
			named[name] = values
		} else {
			others[name] = values
		}
	}
	hadOthers := maps.Clone(before.Attributes)
	maps.DeleteFunc(hadOthers, func(name string, _ []string) bool { return strings.Contains(tr.scope, name) })
	invited, privileged := !after.InviteExpires.Equal(before.InviteExpires), len(after.Grants) > 0 || after.Relay || after.Observer || after.Admin
	switch {
	case before.Name != "" && (!tr.has(before) || before.Admin):
		return "it has touched a member that is not its own"
	case !tr.has(after):
		return "the member has left the scope"
	case fmt.Sprint(before.Grants, before.Relay, before.Observer, before.Admin, before.Scope) !=
		fmt.Sprint(after.Grants, after.Relay, after.Observer, after.Admin, after.Scope):
		return "it has changed grants or roles"
	case !maps.EqualFunc(others, hadOthers, slices.Equal):
		return "it has changed an attribute that the scope does not name"
	case invited && (privileged || len(others) > 0):
		return "it holds an invite to more than the rules give within the scope"
	case invited && len(after.Lost) > 0:
		return "it holds an invite to the past of grants that it could not have given"
	case (invited || !reflect.DeepEqual(before.Attributes, after.Attributes)) && !tr.holdsWholly(named):
		return "it has given values that are not within the scope"
	}
	return ""
}

func TestNoCommandsOfAScopedAdministratorReachBeyondItsScope(t *testing.T) {
	for seed, tr := range territories {
		t.Run(tr.scope, func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fixture) {
				d := dice{rand.New(rand.NewPCG(uint64(seed), 15))}
				scoped := f.run(Config{}).administrator("scoped", tr.scope)
				check(t, f.admin.GrantIf(`role = "x"`, subscribe("quakes: net = $org")))
				check(t, f.admin.GrantIf(`clearance = "top"`, subscribe("quakes")))
				changes, refusals := 0, 0
				for step := range 250 {
					// The operator is at work too, so that the administrator meets members of every kind.
					if step%5 == 0 {
						_, _ = f.admin.Invite(d.name(), Grants{Replace: true}, pick(d, 0, time.Millisecond))
						_, _ = f.admin.Invite(d.name(), d.grants(), pick(d, 0, 0, time.Millisecond))
						if name := d.name(); f.admin.Grant(name, subscribe("quakes: mag > 8")) == nil {
							grants := f.membersByName()[name].Grants
							check(t, f.admin.Ungrant(name, grants[len(grants)-1].ID))
						}
					}
					time.Sleep(10 * time.Millisecond)
					before, rules := f.membersByName(), must(f.admin.Rules())
					words, err := d.command(t, scoped)
					if errors.Is(err, ErrDenied) {
						refusals++
					} else if err != nil && !errors.Is(err, ErrInvalid) {
						t.Fatalf("%s: %v", words, err)
					}
					after := f.membersByName()
					if !reflect.DeepEqual(rules, must(f.admin.Rules())) || len(after) < len(before) {
						t.Fatalf("%s: the rules have changed, or a member is gone", words)
					}
					for name, m := range after {
						if reflect.DeepEqual(before[name], m) {
							continue
						}
						if wrong := tr.judge(before[name], m); wrong != "" || err != nil {
							t.Fatalf("%s (%v): %s\nfrom %+v\nto   %+v", words, err, wrong, before[name], m)
						}
						changes++
					}
				}
				all := must(f.admin.Members())
				own := slices.DeleteFunc(slices.Clone(all), func(m Member) bool { return !tr.has(m) })
				if listed := must(scoped.Members()); len(listed) != len(own) || len(own) == len(all) || len(must(scoped.HeldRules())) > len(own) {
					t.Errorf("it lists %d members, and %d of %d are its own", len(listed), len(own), len(all))
				}
				if changes < 5 || refusals < 50 {
					t.Errorf("only %d changes and %d refusals were judged", changes, refusals)
				}
			})
		})
	}
}

func TestAnAirlineManagesItsOwnStaff(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		airline := f.run(Config{}).administrator("it", `org = "ak" and role in ("pilot", "crew")`)
		check(t, f.admin.GrantIf(`role = "pilot"`, subscribe("quakes: net = $org")))
		check(t, f.admin.GrantIf(`org = "rival"`, subscribe("alerts")))
		f.invite("rival", having("org=rival", "role=pilot"))
		must(airline.Invite("ann", having("org=ak", "role=crew"), 0))
		check(t, airline.SetAttributes("ann", Attributes{"role": {"pilot", "crew"}}))
		must(airline.Invite("ann", Grants{Replace: true}, 0))
		if held := must(airline.HeldRules()); len(held) != 1 || held["ann"][0].Filter != `net = "ak"` || len(must(airline.Rules())) != 1 {
			t.Errorf("the airline sees %v and %v", held, must(airline.Rules()))
		}
		exported := must(airline.Export())
		if plan := must(airline.Apply(exported, ApplyOptions{Prune: true})); len(plan.Changes) > 0 || strings.Contains(exported, "rival") {
			t.Errorf("applying\n%s gave %+v", exported, plan)
		}
		// A name that is another's is refused in the same words as one that nobody has.
		wantError(t, airline.Revoke("rival"), ErrDenied, `"rival" is not one of its members`)
		wantError(t, airline.Revoke("rivel"), ErrDenied, `"rivel" is not one of its members`)
		_, err := airline.Apply(exported+"subscribe = 'alerts'\n", ApplyOptions{})
		wantError(t, err, ErrDenied, "line 4")
		check(t, airline.Revoke("ann"))
	})
}

func TestAScopedInviteHasOnlyThePastThatRulesWithinTheScopeGave(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		scoped, first := f.run(Config{}).administrator("it", `org = "a"`), f.atSlotStart()
		check(t, f.admin.GrantIf(`clearance = "top"`, subscribe("alerts")))
		g := having("org=a", "clearance=top")
		g.Subscribe = []string{"alerts"}
		f.member("bob", g)
		f.invite("late", g)
		f.advance(time.Hour)
		must(f.admin.Apply("members.bob.attrs.org = 'a'\nmembers.late.attrs.org = 'a'", ApplyOptions{}))
		f.advance(time.Hour)
		check(t, f.admin.GrantIf(`org = "a"`, subscribe("alerts")))
		f.advance(time.Hour)
		replace := func(admin *Admin) (before, after []uint64) {
			d := f.device()
			must(d.Membership(t.Context(), must(client.ParseInvite(must(admin.Invite("bob", Grants{Replace: true}, 0)))).Secret))
			return d.readable(0, first), d.readable(1, first+1, first+2)
		}
		before, after := replace(f.admin)
		wantSlots(t, slices.Concat(before, after), first, first+2)
		before, after = replace(scoped)
		wantSlots(t, slices.Concat(before, after), first+2)

		f.advance(DefaultInviteLife)
		must(scoped.Apply("members.late.attrs.org = 'a'", ApplyOptions{Reinvite: true, Invites: t.TempDir()}))
		if lost := f.membersByName()["late"].Lost; len(lost) > 0 {
			t.Errorf("an invite from a file opens the past of %v", lost)
		}
	})
}

func TestAScopedAdministratorCanNeitherFloodTheLogNorRotateWithoutEnd(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		d := f.run(Config{}).member("it", Grants{Admin: true, Scope: `org = "a"`})
		scoped, limits := RemoteAdmin(d), f.server.current().limits
		must(scoped.Invite("ann", having("org=a"), 0))
		for range admission.ScopedRotationBurst {
			check(t, limits.AdmitScoped(d.host.ID(), 0, true))
		}
		wantError(t, scoped.Revoke("ann"), nil, "too many changes")
		f.advance(10 * time.Second)
		check(t, scoped.Revoke("ann"))

		wantError(t, limits.AdmitScoped(d.host.ID(), admission.ScopedChangeBurst+1, false), nil, "at once")
		check(t, limits.AdmitScoped(d.host.ID(), admission.ScopedChangeBurst-4, false))
		_, err := scoped.Apply("members.a.attrs.org = 'a'\nmembers.b.attrs.org = 'a'", ApplyOptions{Invites: t.TempDir()})
		wantError(t, err, nil, "too many changes")
	})
}
