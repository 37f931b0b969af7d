package keyserver

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

const testPolicy = `
[members.alice]
attrs = { org = "acme", role = ["analyst"], level = 3 }
subscribe = ["quakes: mag >= 4.5", { grant = "alerts", since = "all", until = 2031-06-30 }]

[members."hub/1"]
relay = true

[members.it]
admin = true
scope = 'org="acme"'

[[rules]]
if = 'role = "analyst"'
subscribe = ["quakes: net = $org"]
`

// applyPolicy applies a file, and checks that doing so again changes nothing.
func (f *fixture) applyPolicy(source string, options ApplyOptions) Plan {
	f.Helper()
	options.Invites = cmp.Or(options.Invites, f.TempDir())
	before, dryRun := f.snapshot(), options
	dryRun.DryRun = true
	planned, err := f.admin.Apply(source, dryRun)
	if err != nil || f.snapshot() != before {
		f.Fatalf("a dry run has changed the network, or failed: %v\n%s", err, source)
	}
	generation := f.inForce()
	plan, err := f.admin.Apply(source, options)
	check(f.T, err)
	if len(plan.Changes) != len(planned.Changes) || f.inForce()-generation != map[bool]uint32{true: 1}[planned.Rotates] {
		f.Fatalf("planned %+v, did %+v and rotated %d times", planned, plan, f.inForce()-generation)
	}
	f.wantUnchangedBy(source, options)
	return plan
}

func (f *fixture) wantUnchangedBy(source string, options ApplyOptions) Plan {
	f.Helper()
	before := f.snapshot()
	plan, err := f.admin.Apply(source, options)
	if err != nil || len(plan.Changes) > 0 || plan.Rotates || f.snapshot() != before {
		f.Fatalf("got %+v, %v from\n%s", plan, err, source)
	}
	return plan
}

// joinWith enrols a device with the invite in a file.
func (f *fixture) joinWith(path string) *device {
	f.Helper()
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		f.Fatalf("%s is not private: %v", path, err)
	}
	d := f.device()
	must(d.Membership(f.Context(), must(client.ParseInvite(string(must(os.ReadFile(path))))).Secret))
	return d
}

func TestApplyInvitesChangesAndPrunes(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		_, err := f.admin.Apply(testPolicy, ApplyOptions{})
		wantError(t, err, ErrInvalid, "--invites")
		invites := filepath.Join(t.TempDir(), "new")
		if plan := f.applyPolicy(testPolicy, ApplyOptions{Invites: invites}); len(plan.Invited) != 3 || plan.Rotates {
			t.Errorf("got %+v", plan)
		}
		alice := f.joinWith(filepath.Join(invites, "alice.invite"))
		f.joinWith(filepath.Join(invites, "hub%2F1.invite"))
		want := []string{"quakes: mag >= 4.5", "alerts", `quakes: net = "acme"`}
		if got := must(alice.Membership(t.Context(), nil)).GetSubscribeGrants(); !slices.Equal(got, want) {
			t.Errorf("alice may read %q", got)
		}

		// A narrower grant keeps the start of the wider one, and a rule that the file lacks stays until it is pruned.
		held := f.membersByName()["alice"].Grants
		since := held[0].Since
		if !held[1].Until.Equal(time.Date(2031, time.June, 30, 0, 0, 0, 0, time.UTC)) || !held[1].ReadsFrom.Equal(SinceAll) {
			t.Errorf("alice has %+v", held)
		}
		f.advance(time.Minute)
		f.member("bob", subscribe("alerts"))
		narrower := strings.NewReplacer("4.5", "6", `since = "all", `, "", "$org", `\"ak\"`).Replace(testPolicy)
		if plan := f.applyPolicy(narrower, ApplyOptions{}); !plan.Rotates || len(plan.Unlisted) != 2 || len(must(f.admin.Rules())) != 2 {
			t.Errorf("got %+v", plan)
		}
		if g := f.membersByName()["alice"].Grants; len(g) != 2 || !g[0].ReadsFrom.IsZero() || g[1].Filter != "mag >= 6" || !g[1].Since.Equal(since) {
			t.Errorf("alice has %+v", g)
		}
		if plan := f.applyPolicy(narrower, ApplyOptions{Prune: true}); len(plan.Changes) != 2 || f.membersByName()["bob"].Revoked.IsZero() {
			t.Errorf("got %+v", plan)
		}

		// A file that is behind brings back neither a revoked member nor, unasked, an invite.
		check(t, f.admin.Revoke("alice"))
		f.advance(DefaultInviteLife)
		if plan := f.wantUnchangedBy(narrower, ApplyOptions{Invites: invites}); len(plan.Notes) != 2 {
			t.Errorf("got %+v", plan)
		}
		f.applyPolicy(narrower, ApplyOptions{Invites: invites, Reinvite: true})
		wantError(t, RemoteAdmin(f.joinWith(filepath.Join(invites, "it.invite"))).Rotate(), ErrDenied, `scope is org = "acme"`)
	})
}

func TestApplyWidensARunningSubscriptionAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		g := having("role=x")
		g.Subscribe = []string{"quakes: mag > 4"}
		f.run(Config{}).member("alice", g)
		source := must(f.admin.Export())
		if plan := f.applyPolicy(source+"[[rules]]\nif = 'role = \"x\"'\nsubscribe = 'quakes'", ApplyOptions{}); !plan.Rotates {
			t.Errorf("got %+v", plan)
		}
	})
}

func TestAMistakeIsNamedByLineAndNothingIsApplied(t *testing.T) {
	t.Parallel()
	f := newFixture(t).run(Config{})
	f.member("joined", Grants{})
	many := func(count int, format string) (text string) {
		for i := range count {
			text += fmt.Sprintf(format, i)
		}
		return text
	}
	before, invites := f.snapshot(), t.TempDir()
	// Each mistake is on the line that ends in #.
	for source, words := range map[string]string{
		"[members.a]\nsubscribe = [\n 'alerts',\n 'quakes: mog > 1', #\n]":                    `did you mean "mag"`,
		"[members.a]\nsubscribes = ['alerts'] #":                                              `did you mean "subscribe"`,
		"[members.a]\n[members.a] #":                                                          "already",
		"[members.a]\nrelay = 'yes' #":                                                        "true or false",
		"[members.a]\nrelay = #":                                                              "",
		"[members.a.example] #":                                                               "scope. A name with a dot needs quotes",
		"[members.a.admins] #":                                                                `"admin"? A name with a dot needs quotes`,
		"[members.joined]\nadmin = true #":                                                    "invite NAME --replace --admin",
		"[members]\nb = {}\n'a@b' = {} #":                                                     "holds an @",
		"[members.a]\n[members.a.attrs]\norg = 'x'\nversion = 1.10 #":                         "in quotes",
		"[members.a]\nattrs.org = ['x',\n ''] #":                                              "no value",
		"[members.a]\nscope = 'org = \"a\"' #":                                                "admin = true",
		"[members.a]\nadmin = true\nscope = '' #":                                             "empty",
		"[members.a]\nsubscribe = 'alerts'\nuntil = '90d' #":                                  "a date",
		"[members.a]\nsubscribe = 'alerts'\nuntil = 12:00:00 #":                               "a date",
		"[members.a]\nuntil = 2040-01-01 #":                                                   "does not end a membership",
		"[members.a]\nsubscribe = [{ grant = 'alerts', since = 2999-01-01 }] #":               "yet to come",
		"[members.a]\npublish = [{ grant = 'alerts', since = 'all' }] #":                      "only a grant to subscribe",
		"[members.a]\nsubscribe = 'quakes: net = $org' #":                                     "$",
		"[members.a]\nsubscribe = ['alerts',\n { grant = 'alerts', since = 'all' }] #":        "twice",
		"[members.joined] #\nrelay = true":                                                    "only an invite",
		"[[rules]]\nif = 'a = 1'\nsubscribe = 'alerts'\n[[rules]]\nif = 'a =' #":              "condition",
		"[[rules]]\nif = 'a = 1'\nsubscribe = 'alerts'\n[[rules]] #\nsubscribe = 'alerts'":    "no condition",
		"[[rules]]\nif = 'a = 1'\nsubscribe = 'alerts'\npartners = ['acme'] #":                "no partner",
		"[rules] #\nif = 'a = 1'":                                                             "double brackets",
		"[members.a] #\nsubscribe = [" + many(65, "'alerts: level != %d', ") + "]":            "limits are 64",
		many(64, "[members.r%02d]\nrelay = true\n") + "[members.z]\nrelay = true #":           "64 relays",
		"[[rules]] #\nif = 'a = 1'\npublish = [" + many(257, "'alerts: level != %d', ") + "]": "limits are 256",
	} {
		source = "[members.sound]\nsubscribe = ['quakes']\n" + source
		_, err := f.admin.Apply(source, ApplyOptions{Invites: invites, Prune: true})
		wantError(t, err, ErrInvalid, words)
		wantError(t, err, ErrInvalid, fmt.Sprintf("line %d:", 1+strings.Count(source[:strings.Index(source, "#")], "\n")))
	}
	for source, words := range map[string]string{
		"# nothing\n": "empty", "version = 2\nmembres = 1": "line 1: this hedgerow reads version 1", strings.Repeat("\n", MaxPolicyBytes+1): "16 MiB",
	} {
		_, err := f.admin.Apply(source, ApplyOptions{Prune: true})
		wantError(t, err, ErrInvalid, words)
	}
	other := filepath.Join(invites, "b.invite")
	check(t, os.WriteFile(other, []byte(must(newFixture(t).admin.Invite("b", Grants{}, 0))), 0o600))
	_, err := f.admin.Apply("[members.a]\n[members.b]", ApplyOptions{Invites: invites})
	wantError(t, err, ErrInvalid, other)
	if f.snapshot() != before || len(must(os.ReadDir(invites))) != 1 {
		t.Error("something was applied, or an invite left behind")
	}
}

// A linkFunc is a link that a test interferes with.
type linkFunc func(command string, arguments []byte) ([]byte, error)

func (l linkFunc) Call(command string, arguments []byte) ([]byte, error) {
	return l(command, arguments)
}

// committingBy returns an Admin whose plans are made as usual, and which leaves it to commit to send what applies them.
func committingBy(admin *Admin, commit func(send func() ([]byte, error)) ([]byte, error)) *Admin {
	return RemoteAdmin(linkFunc(func(command string, arguments []byte) ([]byte, error) {
		send := func() ([]byte, error) { return admin.link.Call(command, arguments) }
		if bytes.Contains(arguments, []byte(`"DryRun":true`)) {
			return send()
		}
		return commit(send)
	}))
}

func wantFiles(t *testing.T, dir string, want ...string) {
	t.Helper()
	if got := convertAll(must(os.ReadDir(dir)), os.DirEntry.Name); !slices.Equal(got, want) {
		t.Errorf("the folder holds %q, want %q", got, want)
	}
}

func TestInvitesOfAPlanThatIsOutdatedAreWithdrawn(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		ops, invites := f.run(Config{}).administrator("ops", ""), t.TempDir()
		_, err := ops.Apply("[members.a]", ApplyOptions{Invites: invites, Prune: true})
		wantError(t, err, ErrInvalid, "would revoke the administrator")
		_, err = committingBy(ops, func(send func() ([]byte, error)) ([]byte, error) {
			f.invite("a", Grants{})
			return send()
		}).Apply("[members.a]\n[members.b]", ApplyOptions{Invites: invites})
		wantError(t, err, nil, "apply the file again")
		if len(f.membersByName()) != 2 {
			t.Error("something was applied")
		}
		wantFiles(t, invites)
	})
}

func TestRunsThatOverlapLeaveEachOthersInvitesAlone(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		ops, options := f.run(Config{}).administrator("ops", ""), ApplyOptions{Invites: t.TempDir()}
		// The other run comes while this one has written its invites, and they are not yet valid.
		must(committingBy(ops, func(send func() ([]byte, error)) ([]byte, error) {
			_, err := f.admin.Apply("[members.a]", options)
			wantError(t, err, nil, "another apply is writing invites")
			return send()
		}).Apply("[members.a]", options))
		f.joinWith(filepath.Join(options.Invites, "a.invite"))

		// The other run is over before this one, which has made a plan, gets to the folder.
		other := sync.OnceFunc(func() { must(f.admin.Apply("[members.b]", options)) })
		plan, err := RemoteAdmin(linkFunc(func(command string, arguments []byte) ([]byte, error) {
			defer other()
			return ops.link.Call(command, arguments)
		})).Apply("[members.b]", options)
		if err != nil || len(plan.Changes) > 0 {
			t.Errorf("got %+v, %v", plan, err)
		}
		f.joinWith(filepath.Join(options.Invites, "b.invite"))
		wantFiles(t, options.Invites, "a.invite", "b.invite")
	})
}

func TestInvitesStayIfTheyMayHaveBecomeValid(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		ops, invites := f.run(Config{}).administrator("ops", ""), t.TempDir()
		for name, failure := range map[string]error{
			"lost":       errors.Join(client.ErrUnreachable, client.ErrNoAnswer),
			"failed":     errors.Join(client.ErrUnreachable, client.ErrFailed),
			"unreadable": nil,
		} {
			_, err := committingBy(ops, func(send func() ([]byte, error)) ([]byte, error) {
				return must(send())[:1], failure
			}).Apply("[members."+name+"]", ApplyOptions{Invites: invites})
			wantError(t, err, failure, "the invites stay in "+invites)
			f.joinWith(filepath.Join(invites, name+".invite"))
		}
	})
}

func TestTheInvitesFolderIsMadeOnlyForInvitesAndIsTidied(t *testing.T) {
	t.Parallel()
	f, invites := newFixture(t), filepath.Join(t.TempDir(), "new")
	must(f.admin.Apply("[members.a]", ApplyOptions{Invites: invites, DryRun: true}))
	must(f.admin.Apply("[[rules]]\nif = 'a = 1'\nsubscribe = 'alerts'", ApplyOptions{Invites: invites}))
	check(t, os.Mkdir(invites, 0o700))
	for _, name := range []string{".apply.lock", ".gone.invite." + strings.Repeat("A7", 13), ".a.invite.swp"} {
		check(t, os.WriteFile(filepath.Join(invites, name), nil, 0o600))
	}
	must(f.admin.Apply("[members.a]", ApplyOptions{Invites: invites}))
	wantFiles(t, invites, ".a.invite.swp", "a.invite")
}

func TestAFileWithoutMembersPrunesNobody(t *testing.T) {
	t.Parallel()
	f, prune := newFixture(t), ApplyOptions{Prune: true}
	f.wantUnchangedBy("version = 1", prune)
	f.invite("a", Grants{})
	for _, source := range []string{"version = 1", "[members]", "[[rules]]\nif = 'a = 1'\nsubscribe = 'alerts'"} {
		_, err := f.admin.Apply(source, prune)
		wantError(t, err, ErrInvalid, "lists no member")
	}
	f.wantUnchangedBy(`version = "1"`, ApplyOptions{})
}

func TestAFileGivesPowersOnlyWithAnInvite(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		must(f.run(Config{}).administrator("it", `org = "a"`).Invite("officer", having("org=a"), 0))
		const officer = "[members.officer]\nadmin = true"
		_, err := f.admin.Apply(officer, ApplyOptions{})
		wantError(t, err, ErrInvalid, "line 2:")

		const old = `org in ("a", "b") and role != "boss" or team = 3`
		f.administrator("scoped", old)
		f.administrator("full", "")
		for scope, narrows := range map[string]bool{
			old:                            true,
			`team = 3`:                     true,
			`role = "x" and org = "a"`:     true,
			`org = "b" and role != "boss"`: true,
			`team = 3 or org = "a" and role in ("x", "y")`: true,
			``:                                    false,
			`org = "a"`:                           false,
			`org = "c" and role = "x"`:            false,
			`org != "a" and role = "x"`:           false,
			`org = "a" and role in ("x", "boss")`: false,
			`team = 3 or team = 4`:                false,
			// These have fewer members, but can give an attribute that the old scope cannot, or not in that company.
			`team = 3 and clearance = "top"`: false,
			`team = 3 and role = "boss"`:     false,
			`team = 3 and org = "a"`:         false,
		} {
			source := "[members.scoped]\nadmin = true\n"
			if scope != "" {
				source += "scope = '" + scope + "'"
			}
			_, err := f.admin.Apply(source, ApplyOptions{DryRun: true})
			if narrows != (err == nil) || err != nil && !strings.Contains(err.Error(), "--replace --admin") {
				t.Errorf("%s: got %v", scope, err)
			}
		}
		f.applyPolicy("[members.scoped]\n[members.full]\nadmin = true\nscope = 'org = \"c\"'", ApplyOptions{})

		// Nobody can use an invite that has expired.
		f.advance(DefaultInviteLife)
		f.applyPolicy(officer, ApplyOptions{Reinvite: true})
	})
}

// randomGrants returns some with the dates and spellings that are hardest to write down.
func (d dice) randomGrants(now time.Time, rule bool) Grants {
	texts := []string{"alerts", "alerts:level>=3", "quakes", "quakes: mag between 1 and 4.25", `quakes: net in ("a'b", "c\"d\\", "é\t#]")`}
	if rule {
		texts = append(texts, "quakes: net = $org")
	}
	g := Grants{
		Subscribe: []string{pick(d, texts...), pick(d, texts...)}, Publish: pick(d, nil, texts[1:2]), Replace: d.IntN(4) == 0,
		Since: pick(d, time.Time{}, time.Time{}, SinceAll, now, now.Add(-90*time.Minute)),
		Until: pick(d, time.Time{}, time.Time{}, now.Add(time.Hour+time.Nanosecond), now.Add(1000*time.Hour)),
	}
	if rule {
		g.Partners = pick(d, nil, []string{"acme"})
	}
	return g
}

func TestApplyingWhatWasExportedChangesNothing(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fixture) {
				d, twin := dice{rand.New(rand.NewPCG(seed, 15))}, f.neighbour()
				b := newBorder(f, Trust{Attributes: []string{"role"}})
				visitor := b.traveller("guest", Grants{})
				visitor.read(visitor.passport())
				check(t, twin.admin.AddPartner("acme", must(b.home.admin.PartnerToken()), Trust{}))
				names := []string{"a.b", `"q'`, "Zoë K", "7", "x y", "../up"}
				for step := range 60 {
					// Many of these are refused, which does no harm.
					switch name := pick(d, names...); d.IntN(8) {
					case 0, 1:
						g := d.grants()
						g.Replace = d.IntN(2) == 0
						if token, err := f.admin.Invite(name, g, time.Hour); err == nil && d.IntN(2) == 0 {
							must(f.device().Membership(t.Context(), must(client.ParseInvite(token)).Secret))
						}
					case 2, 3:
						_ = f.admin.Grant(name, d.randomGrants(f.now(), false))
					case 4:
						_ = f.admin.GrantIf(pick(d, `role="x"`, `org != "it's" or partner = "acme"`), d.randomGrants(f.now(), true))
					case 5:
						_ = f.admin.SetAttributes(name, Attributes{"org": {pick(d, "true", "007", `a\b"'`), "1.10"}})
					case 6:
						_ = pick(d, f.admin.Revoke, func(string) error { return f.admin.Rotate() })(name)
					case 7:
						f.advance(40 * time.Minute)
					}
					exported := must(f.admin.Export())
					if plan := f.wantUnchangedBy(exported, ApplyOptions{Prune: true}); len(plan.Unlisted) > 0 {
						t.Fatalf("%+v are missing from\n%s", plan.Unlisted, exported)
					}
					if step%20 < 19 {
						continue
					}
					// The file is also complete: it gives another network the same members, grants and rules.
					twin.dir = filepath.Join(t.TempDir(), "twin")
					check(t, twin.create().admin.AddPartner("acme", must(b.home.admin.PartnerToken()), Trust{}))
					twin.applyPolicy(exported, ApplyOptions{})
					if got, want := twin.describe(), f.describe(); !slices.Equal(got, want) {
						t.Fatalf("from\n%s\ncame %q, want %q", exported, got, want)
					}
				}
			})
		})
	}
}

// describe lists who may do what. It leaves out how far the past is open, which goes by each network's own epochs.
func (f *fixture) describe() (lines []string) {
	grants := func(holder string, grants []Grant) {
		for _, g := range grants {
			if g.Until.IsZero() || g.Until.After(f.now()) {
				lines = append(lines, fmt.Sprint(holder, g.If, g.Action, g, g.Until.UnixNano(), g.ReadsFrom.IsZero(), len(g.Partners)))
			}
		}
	}
	grants("", must(f.admin.Rules()))
	for _, m := range must(f.admin.Members()) {
		if m.Revoked.IsZero() && m.Partner == "" {
			lines = append(lines, fmt.Sprint(m.Name, m.Attributes, m.Relay, m.Observer, m.Admin, m.Scope))
			grants(m.Name, m.Grants)
		}
	}
	slices.Sort(lines)
	return lines
}

// A file is refused whole, by line, or else gives a network that neither it nor the network's export changes.
func FuzzPolicyFile(f *testing.F) {
	f.Add(testPolicy)
	f.Add("version = 1\nmembers.a = { observer = true, publish = 'quakes', until = 2031-06-30T12:00:00+02:00 }")
	f.Add("rules = [{ if = 'a = \"b\"', subscribe = [{ grant = 'quakes: net = $a', since = 2001-01-01 }], partners = [] }]")
	f.Add("[[rules]]\n[rules.if]\n[[rules.x]]")
	f.Fuzz(func(t *testing.T, source string) {
		network, options := newFixture(t), ApplyOptions{Invites: t.TempDir(), Prune: true}
		before := network.snapshot()
		if _, err := network.admin.Apply(source, options); err != nil {
			if !errors.Is(err, ErrInvalid) || network.snapshot() != before {
				t.Fatalf("it has changed the network, or is not called a mistake: %v", err)
			}
			return
		}
		network.wantUnchangedBy(source, options)
		network.wantUnchangedBy(must(network.admin.Export()), options)
	})
}

// BenchmarkApply applies a file of new members, each with attributes, a grant and a rule, and writes their invites.
// The time for each member should not grow with their number. "again" applies the same file once more.
func BenchmarkApply(b *testing.B) {
	for _, count := range []int{2500, 10_000, 40_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			var source strings.Builder
			source.WriteString("[[rules]]\nif = 'role = \"analyst\"'\nsubscribe = ['quakes: net = $org']\n")
			for i := range count {
				fmt.Fprintf(&source, "[members.m%d]\nattrs = { org = 'o%d', role = 'analyst' }\nsubscribe = ['alerts: level >= %d']\n", i, i%500, i%8)
			}
			var first, again time.Duration
			for b.Loop() {
				dir := b.TempDir()
				if err := Init(dir, InitOptions{Schema: testSchema}); err != nil {
					b.Fatal(err)
				}
				admin, options := must(OpenAdmin(dir)), ApplyOptions{Invites: b.TempDir()}
				began := time.Now()
				invited := len(must(admin.Apply(source.String(), options)).Invited)
				applied := time.Now()
				if changes := len(must(admin.Apply(source.String(), options)).Changes); invited != count || changes > 0 {
					b.Fatalf("invited %d members, and then made %d changes", invited, changes)
				}
				first, again = first+applied.Sub(began), again+time.Since(applied)
			}
			b.ReportMetric(first.Seconds()/float64(b.N), "s/apply")
			b.ReportMetric(float64(first.Microseconds())/float64(b.N*count), "µs/member")
			b.ReportMetric(again.Seconds()/float64(b.N), "s/again")
		})
	}
}
