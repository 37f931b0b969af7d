package edit

import (
	"errors"
	"maps"
	"path/filepath"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

func TestCutsComeFromTheAuditLogAtTheUpgradeAndThenFromEachEdit(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	hour := func(n int) time.Time { return policy.Beginning.Add(time.Duration(n) * time.Hour) }
	dir := filepath.Join(t.TempDir(), "keyserver")
	var seed store.MasterSeed
	id, err := seed.PeerID("")
	check(err)
	check(store.Create(dir, seed, &policy.Settings{Version: 1, Network: seed.Network(), Peer: id, Schema: "[types.t]", Epoch: time.Hour}))
	folder, err := store.Open(dir)
	check(err)
	check(folder.DB.Update(func(tx store.Tx) error {
		return errors.Join(
			tx.Audit(hour(1), store.AuditEntry{Action: "ungrant"}),
			tx.Audit(hour(2), store.AuditEntry{Action: "attr", Member: "alice"}),
			tx.Audit(hour(3), store.AuditEntry{Action: "grant", Member: "bob"}),
			tx.Audit(hour(3), store.AuditEntry{Action: "rotate"}),
		)
	}))
	check(Apply(folder.DB, hour(4), func(*Edit) error { return nil }))
	check(Apply(folder.DB, hour(5), func(e *Edit) error {
		e.audit("expire", &policy.Member{Name: "carol"}, "")
		return nil
	}))
	settings, err := folder.DB.Settings()
	check(err)
	want := map[string]time.Time{"alice": hour(2), "carol": hour(5)}
	if cuts := settings.Cuts; !cuts.Everybody.Equal(hour(1)) || !maps.EqualFunc(cuts.Members, want, time.Time.Equal) {
		t.Errorf("got %+v", cuts)
	}
}
