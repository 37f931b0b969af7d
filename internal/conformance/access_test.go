package conformance

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// The first release wrote testdata/access, and no later one can write it again. A backslash before any character but
// a quote or a backslash stood for itself then, and every rule applied to the members of every partner. It was given:
//
//	rule 1     if desk = "C:\new" then subscribe quakes: net = "Z\u00fcrich"
//	rule 2     if role = "regulator" then subscribe quakes: mag >= 4
//	rule 3     if site = "north" or partner = "lab" then subscribe quakes: mag < 2
//	partners   uni, trusted for role and site, and lab, trusted for nothing
//	eve        of each partner, with role=regulator and site=north at home
//	publisher  desk=C:\new, and the grant quakes: net in ("Z\u00fcrich", "Zürich")
//	reader     desk=C:\new, the grant quakes: net = "Zürich", and saved keys for that filter
//
// The reader's durable name has the filter of rule 1, and that rule's condition for its publishers. It has yet to read
// the last event, which has the same condition for its readers.
func withSavedAccess(t *testing.T, test func(*testing.T, *site)) {
	var saved notes
	check(t, json.Unmarshal(must(os.ReadFile("testdata/access/notes.json")), &saved))
	simulate(t, "testdata/access", saved.Written.Add(time.Minute), test)
}

// inEachCopy runs a test on the saved key server, its promoted replica and its restored backup.
func inEachCopy(t *testing.T, test func(*testing.T, *keyserver.Admin)) {
	for _, name := range []string{"keyserver", "replica", "restored"} {
		t.Run(name, func(t *testing.T) {
			withSavedAccess(t, func(t *testing.T, s *site) {
				switch name {
				case "replica":
					must(keyserver.Promote(s.path(name)))
				case "restored":
					must(keyserver.Restore(s.path(name), s.path("backup"), keyserver.RestoreOptions{}))
				}
				test(t, must(keyserver.OpenAdmin(s.path(name))))
			})
		})
	}
}

func wantReads(t *testing.T, admin *keyserver.Admin, member, event string, want bool) {
	t.Helper()
	if verdict := must(admin.Explain(member, quakes, []byte(event))).Subscribe; verdict.Allowed != want {
		t.Errorf("%s reading %s: got %+v", member, event, verdict)
	}
}

func TestSavedGrantsAndRulesKeepTheirBackslashes(t *testing.T) {
	inEachCopy(t, func(t *testing.T, admin *keyserver.Admin) {
		wantReads(t, admin, "publisher", `{"net":"Z\\u00fcrich"}`, true)
		wantReads(t, admin, "publisher", `{"net":"Zürich"}`, false)
		if verdict := must(admin.Explain("publisher", quakes, []byte(`{"net":"Z\\u00fcrich"}`))).Publish; !verdict.Allowed {
			t.Errorf("the grant to publish gave %+v", verdict)
		}
	})
}

func TestASavedCursorAdvertisementAndWrapKeepTheirBackslashes(t *testing.T) {
	withSavedAccess(t, func(t *testing.T, s *site) {
		s.savedKeyServer()
		check(t, s.node("publisher", "").Publish(s.ctx, quakes, node.Event{Payload: []byte(`{"net":"Zürich"}`)}))
		reader, options := s.node("reader", ""), []node.SubscribeOption{node.Durable(durable), node.Publishers(`desk = "C:\\new"`)}

		const sameMeaning = `net = "Z\\u00fcrich"`
		_, err := reader.Subscribe(s.ctx, quakes, `net = "Z\u00fcrich"`, options...)
		if err == nil || !strings.Contains(err.Error(), sameMeaning) {
			t.Fatalf("a filter that means something else gave %v, want the one that the name belongs to", err)
		}
		sub, err := reader.Subscribe(s.ctx, quakes, sameMeaning, options...)
		check(t, err)
		s.expect(sub, `{"net":"Z\\u00fcrich","note":"3"}`)
	})
}

func TestSavedKeysServeTheMeaningOfAFilterAndNotItsSpelling(t *testing.T) {
	withSavedAccess(t, func(t *testing.T, s *site) {
		// Each waits for the other to stand in for the directory.
		awaitPublisher := s.startNode("publisher", "")
		reader := s.node("reader", "")
		awaitPublisher()
		_, err := reader.Subscribe(s.ctx, quakes, `net = "Z\u00fcrich"`)
		check(t, err)
		_, err = reader.Subscribe(s.ctx, quakes, `net = "Zurich"`)
		if err == nil || !strings.Contains(err.Error(), "waiting for the key server") {
			t.Errorf("a filter with no saved keys gave %v", err)
		}
	})
}

func TestSavedRulesKeepThePartnersThatTheyReachedAndGainNone(t *testing.T) {
	newcomer := func() string {
		dir := t.TempDir()
		check(t, keyserver.Init(dir, keyserver.InitOptions{Schema: quakesSchema}))
		return must(must(keyserver.OpenAdmin(dir)).PartnerToken())
	}
	later, successor := newcomer(), newcomer()
	everything := keyserver.Trust{Attributes: []string{"desk", "role", "site"}}
	inEachCopy(t, func(t *testing.T, admin *keyserver.Admin) {
		wantRules := func(partner string, want ...uint64) {
			t.Helper()
			var got []uint64
			for _, rule := range must(admin.PartnerRules(partner)) {
				got = append(got, rule.ID)
			}
			if !slices.Equal(got, want) {
				t.Errorf("the rules %v reach %s, want %v", got, partner, want)
			}
		}
		check(t, admin.AddPartner("later", later, everything))
		wantRules("later")
		wantRules("uni", 2, 3)
		wantRules("lab", 3)
		wantReads(t, admin, "eve@uni", strongQuake, true)
		wantReads(t, admin, "eve@uni", weakQuake, true)
		wantReads(t, admin, "eve@lab", strongQuake, false)
		wantReads(t, admin, "eve@lab", weakQuake, true)
		// A rule that a partner could not meet must not list it, or more trust would let it in.
		for i, want := range []int{0, 1, 1} {
			if rule := must(admin.Rules())[i]; len(rule.Partners) != want {
				t.Errorf("rule %d lists %v", rule.ID, rule.Partners)
			}
		}

		check(t, admin.RemovePartner("uni"))
		check(t, admin.AddPartner("uni", successor, everything))
		wantRules("uni")
	})
}

func TestSavedStateIsNotUpgradedUnderAKeyServerThatWouldMisreadIt(t *testing.T) {
	withSavedAccess(t, func(t *testing.T, s *site) {
		running := flock.New(s.path("keyserver", "run.lock"))
		check(t, running.Lock())
		admin := must(keyserver.OpenAdmin(s.path("keyserver")))
		must(admin.Members())
		if err := admin.Rotate(); err == nil || !strings.Contains(err.Error(), "restart it") {
			t.Errorf("a change beside a key server of the first release gave %v", err)
		}

		check(t, running.Close())
		s.savedKeyServer()
		check(t, must(keyserver.OpenAdmin(s.path("keyserver"))).Rotate())
	})
}
