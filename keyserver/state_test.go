package keyserver

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

func TestBadOptionsCreateNothing(t *testing.T) {
	for words, options := range map[string]InitOptions{
		"line 1":       {Schema: "[types"},
		"out of range": {Schema: testSchema, Epoch: time.Millisecond},
		`"nowhere"`:    {Schema: testSchema, Listen: []string{"nowhere"}},
		"not an IP":    {Schema: testSchema, Listen: []string{"keys.invalid:4100"}},
		"cannot dial":  {Schema: testSchema, Announce: []string{"127.0.0.1:0"}},
	} {
		dir := filepath.Join(t.TempDir(), "keyserver")
		wantError(t, Init(dir, options), ErrInvalid, words)
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: the folder was created", words)
		}
	}
}

func TestEmptyFolderPointsAtInit(t *testing.T) {
	_, err := Start(t.Context(), Config{Dir: t.TempDir()})
	wantError(t, err, nil, "keyserver init")
}

func TestDamagedStateIsNamedAndLeftAlone(t *testing.T) {
	otherKey, err := os.ReadFile(filepath.Join(newFixture(t).dir, store.MasterName))
	check(t, err)
	metaPages := 2 * os.Getpagesize()
	for _, tc := range []struct {
		name, file string
		damage     func([]byte) []byte // nil removes the file
	}{
		{"no key", store.MasterName, nil},
		{"half a key", store.MasterName, func(b []byte) []byte { return b[:len(b)/2] }},
		{"another network's key", store.MasterName, func([]byte) []byte { return otherKey }},
		{"a later key", store.MasterName, func(b []byte) []byte { return bytes.Replace(b, []byte(":2,"), []byte(":3,"), 1) }},
		{"no store", store.DatabaseName, nil},
		{"empty store", store.DatabaseName, func([]byte) []byte { return nil }},
		{"text for a store", store.DatabaseName, func([]byte) []byte { return bytes.Repeat([]byte("text"), 9999) }},
		{"store cut short", store.DatabaseName, func(b []byte) []byte { return b[:metaPages] }},
		{"zeroed pages", store.DatabaseName, func(b []byte) []byte { clear(b[metaPages:]); return b }},
		{"broken record", store.DatabaseName, func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(`"name":`), []byte(`"name";`)) }},
		{"a later store", store.DatabaseName, func(b []byte) []byte {
			return bytes.ReplaceAll(b, []byte(`"version":5`), []byte(`"version":6`))
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			f := newFixture(t)
			f.invite("alice", Grants{})
			path := filepath.Join(f.dir, tc.file)
			content, err := os.ReadFile(path)
			check(t, err)
			check(t, os.Remove(path))
			if tc.damage != nil {
				content = tc.damage(content)
				check(t, os.WriteFile(path, content, 0o600))
			}

			_, err = Start(t.Context(), Config{Dir: f.dir})
			wantError(t, err, nil, path)
			admin, err := OpenAdmin(f.dir)
			if err == nil {
				err = admin.Grant("alice", subscribe("quakes"))
			}
			wantError(t, err, nil, path)
			wantError(t, Init(f.dir, InitOptions{Schema: testSchema}), nil, "never overwritten")

			after, err := os.ReadFile(path)
			if tc.damage == nil && err == nil || tc.damage != nil && !bytes.Equal(after, content) {
				t.Error("the file was written")
			}
		})
	}
}

func TestStoreLostWhileInUseIsNotRecreated(t *testing.T) {
	f := newFixture(t)
	path := filepath.Join(f.dir, store.DatabaseName)
	check(t, os.Remove(path))
	wantError(t, f.admin.Grant("alice", subscribe("quakes")), nil, path+" is missing")
	check(t, os.WriteFile(path, nil, 0o600))
	wantError(t, f.admin.Grant("alice", subscribe("quakes")), nil, "it is empty")
}

func TestEveryFileIsPrivate(t *testing.T) {
	f := newFixture(t).run(Config{HTTP: "127.0.0.1:0"})
	for name, want := range map[string]fs.FileMode{
		".": 0o700, store.MasterName: 0o600, store.DatabaseName: 0o600, store.LockName: 0o600, "endpoint.json": 0o600,
	} {
		info, err := os.Stat(filepath.Join(f.dir, name))
		check(t, err)
		if got := info.Mode().Perm(); got != want {
			t.Errorf("%s has mode %v, want %v", name, got, want)
		}
	}
}

func TestFolderServesOneServerAtATime(t *testing.T) {
	f := newFixture(t)
	_, err := Start(t.Context(), Config{Dir: f.dir, HTTP: "0.0.0.0:0"})
	wantError(t, err, ErrInvalid, "loopback")
	f.run(Config{}) // The failed start gave back the lock and the port.
	_, err = Start(t.Context(), Config{Dir: f.dir})
	wantError(t, err, nil, "already running")
}

func TestAnnouncedAddressGoesIntoInvitesAndSetsThePort(t *testing.T) {
	dir := t.TempDir()
	check(t, Init(dir, InitOptions{Schema: testSchema, Announce: []string{"keys.invalid:4100"}}))
	admin, err := OpenAdmin(dir)
	check(t, err)
	if got := admin.folder.Initial.Reachable; admin.LoopbackOnly() || got[0] != "/dns/keys.invalid/tcp/4100" {
		t.Errorf("invites hold %v", got)
	}
	listen, _, err := admin.folder.Initial.Addresses.Parse()
	if err != nil || listen[0].String() != "/ip4/0.0.0.0/tcp/4100" {
		t.Errorf("it would listen on %v, %v", listen, err)
	}
}

func TestInvitesHoldTheAddressesOfTheLatestRun(t *testing.T) {
	f := newFixture(t).run(Config{Listen: []string{"/ip4/127.0.0.1/tcp/0"}})
	addrs := f.invite("alice", Grants{}).Addrs
	same := slices.EqualFunc(addrs, f.server.Addrs(), func(a ma.Multiaddr, b string) bool { return a.String() == b })
	if !same || len(addrs) != 1 || !f.admin.LoopbackOnly() {
		t.Errorf("the invite holds %v and the server is at %v", addrs, f.server.Addrs())
	}
}

func TestHTTP(t *testing.T) {
	f := newFixture(t).run(Config{HTTP: "127.0.0.1:0"})
	c, err := endpoint.Connect(t.Context(), f.dir)
	check(t, err)
	var status report.Status
	check(t, c.GetJSON(t.Context(), "/v1/status", &status))
	if status.Role != "keyserver" || status.Peer != c.Peer || !slices.Equal(status.Addrs, f.server.Addrs()) {
		t.Errorf("wrong status %+v", status)
	}
	var described api.Schema
	check(t, c.GetJSON(t.Context(), "/v1/schema", &described))
	if described.Source != testSchema {
		t.Errorf("wrong schema %+v", described)
	}
	wantError(t, c.GetJSON(t.Context(), "/v1/subscribe/quakes", &status), nil, "this is a key server")

	check(t, c.GetJSON(t.Context(), "/healthz", &struct{}{}))
	check(t, os.Remove(filepath.Join(f.dir, store.DatabaseName)))
	wantError(t, c.GetJSON(t.Context(), "/healthz", &struct{}{}), nil, "cannot read its state")
}

func TestAnUpgradeRemembersTheFormerDefaultRetention(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		alice := f.run(Config{}).member("alice", Grants{})
		check(t, f.server.Close())
		f.storeAsVersion(1)
		f.invite("bob", Grants{})
		upgraded := f.restart()
		check(t, f.server.Close())
		f.restart()

		told := alice.ask(joinRequest(nil)).GetMembership()
		types, err := schema.Load(told.GetSchema(), told.GetSchemaHistory())
		check(t, err)
		quakes, alerts := types.Types[0], types.Types[1]
		if shorter := quakes.Shorter; quakes.Retain != 7*24*time.Hour || shorter.Retain != time.Hour ||
			upgraded.Sub(shorter.Until).Abs() > time.Second {
			t.Errorf("a type without retain has %s, and had %v", quakes.Retain, shorter)
		}
		if alerts.Retain != 12*time.Hour || alerts.Shorter.Retain != 0 || told.GetSchemaVersion() != 1 {
			t.Errorf("a type with retain has %s, and had %v", alerts.Retain, alerts.Shorter)
		}
	})
}
