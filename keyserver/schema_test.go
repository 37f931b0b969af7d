package keyserver

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	netLine = `net = { type = "string" }`
	// richSchema adds to alerts.
	richSchema = testSchema + `
site = { type = "string", match = ["prefix"], separator = "/" }
day = { type = "time", min = 2024-01-01, max = 2025-01-01, step = "1d", layout = "DD/MM/YYYY" }
at = { type = "time", min = 2024-01-01, max = 2025-01-01, step = "1d" }`
)

var (
	withoutNet    = strings.Replace(testSchema, netLine, "", 1)
	withoutQuakes = testSchema[strings.Index(testSchema, "[types.alerts]"):]
)

func (f *fixture) changeSchema(source string, retire ...string) []string {
	f.Helper()
	change, err := f.admin.ChangeSchema(source, retire...)
	check(f.T, err)
	return change.Changes
}

// grantsOf returns a member's own grants.
func (f *fixture) grantsOf(name string) (grants []Grant) {
	f.Helper()
	members, err := f.admin.Members()
	check(f.T, err)
	for _, m := range members {
		if m.Name == name {
			grants = m.Grants
		}
	}
	return grants
}

func TestOnlyAChangeOfMeaningIsRefused(t *testing.T) {
	f := newFixture(t)
	f.changeSchema(richSchema)
	f.invite("alice", Grants{})
	for _, c := range []struct{ grant, old, next, retire, refusal string }{
		{`quakes: net = "ak"`, netLine, "", "net", "net would be retired"},
		{`quakes: mag >= 4`, netLine, "", "net", ""},
		{`quakes: net = "ak"`, netLine, `net = { type = "boolean" }`, "", "type of net would change from string to boolean"},
		{`quakes: net = "ak"`, netLine, `net = { type = "string", field = "N" }`, "", "field of net would change"},
		{`quakes: net = "ak"`, netLine, `net = { type = "string", use = "filter", required = true }`, "", ""},
		{`quakes: mag >= 4`, "max = 10, step = 0.5", "max = 20, step = 0.7", "", ""},
		{`alerts: level >= 4`, `"integer"`, `"number"`, "", ""},
		{`alerts: site starts_with "a"`, `"/"`, `"."`, "", "separator of site would change"},
		{`alerts: site starts_with "a"`, `["prefix"]`, `["suffix"]`, "", ""},
		{`alerts: site = "a"`, `"/"`, `"."`, "", ""},
		{`alerts: day >= "2024-02-03"`, "DD/MM", "MM/DD", "", "layout of day would change"},
		{`alerts: at >= "2024-02-03"`, `"1d" }`, `"1d", layout = "DD/MM/YYYY" }`, "", ""},
	} {
		check(t, f.admin.Grant("alice", Grants{Subscribe: []string{c.grant}, Replace: true}))
		change, err := f.admin.CheckSchema(strings.Replace(richSchema, c.old, c.next, 1), strings.Fields(c.retire)...)
		if c.refusal != "" {
			wantError(t, err, ErrInvalid, c.refusal)
			wantError(t, err, ErrInvalid, fmt.Sprintf(`(subscribe %s) of "alice"`, c.grant))
		} else if err != nil || len(change.Changes) == 0 {
			t.Errorf("%s stood in the way of %s: %v", c.grant, c.next, err)
		}
	}
}

func TestARefusalNamesAFewGrantsAndRules(t *testing.T) {
	f := newFixture(t)
	check(t, f.admin.GrantIf(`role = "x"`, subscribe(`quakes: net = "ak"`)))
	for i := range 7 {
		f.invite(fmt.Sprint("m", i), Grants{Publish: []string{`quakes: net = "ak"`}})
	}
	_, err := f.admin.ChangeSchema(withoutNet, "net")
	for _, words := range []string{"rule 1 (", `of "m3"`, "and 3 more", "keyserver ungrant"} {
		wantError(t, err, ErrInvalid, words)
	}
	if saved, _ := SavedSchema(f.dir); saved != testSchema {
		t.Errorf("the schema became %s", saved)
	}
}

func TestAGrantDoesNotComeBackWithAnotherMeaning(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		grants := subscribe(`quakes: net = "ak"`, "alerts")
		f.run(Config{}).member("revoked", grants)
		check(t, f.admin.Revoke("revoked"))
		_, err := f.admin.Invite("expired", grants, time.Second)
		check(t, err)
		time.Sleep(2 * time.Second)

		lines := f.changeSchema(strings.Replace(testSchema, `"string"`, `"string", field = "N"`, 1))
		if len(lines) != 2 || !strings.HasSuffix(lines[1], "(2)") {
			t.Errorf("got %q", lines)
		}
		for _, name := range []string{"revoked", "expired"} {
			f.invite(name, Grants{Replace: true})
			if held := f.grantsOf(name); len(held) != 1 || held[0].Type != "alerts" {
				t.Errorf("%s came back with %v", name, held)
			}
		}
	})
}

func TestGrantsAndWhatIsRetired(t *testing.T) {
	f := newFixture(t)
	const named = `quakes: net = "ak"`
	f.invite("alice", subscribe(named))
	f.invite("bob", Grants{Publish: []string{"quakes"}})
	_, err := f.admin.ChangeSchema(withoutQuakes, "quakes")
	wantError(t, err, ErrInvalid, `(publish quakes) of "bob": its type would be retired`)
	check(t, f.admin.Revoke("bob"))
	f.changeSchema(withoutQuakes, "quakes")

	wantError(t, f.admin.Grant("alice", Grants{Publish: []string{"quakes"}}), ErrInvalid, "quakes is retired")
	wantError(t, f.admin.Grant("alice", subscribe("quakes: mag >= 4")), ErrInvalid, "quakes.mag is retired")
	wantError(t, f.admin.GrantIf(`role = "x"`, subscribe(named)), ErrInvalid, "quakes.net is retired")
	check(t, f.admin.Grant("alice", subscribe(named, "quakes")))

	// Her grant has stayed, so the type can come back only with the attribute that it names.
	_, err = f.admin.ChangeSchema(withoutNet)
	wantError(t, err, ErrInvalid, "net would be retired")
	_, err = f.admin.ChangeSchema(strings.Replace(testSchema, `"string"`, `"boolean"`, 1))
	wantError(t, err, ErrInvalid, "type of net would change")
	f.changeSchema(testSchema)
	check(t, f.admin.Grant("alice", Grants{Publish: []string{named}}))
}

func TestAForcedRestoreBringsBackNoGrantWithAnotherMeaning(t *testing.T) {
	f, path := newFixture(t), filepath.Join(t.TempDir(), "backup")
	f.invite("alice", subscribe(`quakes: net = "ak"`, "alerts"))
	check(t, f.admin.Backup(path))
	check(t, f.admin.Grant("alice", Grants{Subscribe: []string{"alerts"}, Replace: true}))
	f.changeSchema(withoutNet, "net")
	restored, err := Restore(f.dir, path, RestoreOptions{Force: true})
	check(t, err)
	f.openAdmin()
	if held := f.grantsOf("alice"); !restored.KeptSchema || len(held) != 1 || held[0].Type != "alerts" {
		t.Errorf("got %+v, and the grants %v", restored, held)
	}
	quakes := f.run(Config{}).server.current().cache.Policy().Spaces["quakes"]
	if quakes.At(0).Dimensions() != 2 || quakes.At(restored.Generation).Dimensions() != 1 {
		t.Error("the retirement is not where it was")
	}
}
