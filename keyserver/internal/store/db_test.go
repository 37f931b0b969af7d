package store

import (
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTestDB(t testing.TB, initial *policy.Settings) *DB {
	t.Helper()
	id, err := MasterSeed{}.PeerID("")
	check(t, err)
	initial.Peer = id
	db := newDB(filepath.Join(t.TempDir(), DatabaseName))
	check(t, createDB(db.Path(), initial))
	return db
}

func TestAuditIsBounded(t *testing.T) {
	db := newTestDB(t, &policy.Settings{})
	check(t, db.Update(func(tx Tx) error {
		check(t, tx.appendAudit(issuesBucket, 2, AuditEntry{Detail: "0"}))
		check(t, tx.appendAudit(issuesBucket, 2, AuditEntry{Detail: "1"}, AuditEntry{Detail: "2"}, AuditEntry{Detail: "3"}))
		return tx.appendAudit(issuesBucket, 2, AuditEntry{Detail: "4"})
	}))
	if entries, err := db.AuditLog(); err != nil || len(entries) != 2 || entries[0].Detail != "3" {
		t.Errorf("got %+v, %v", entries, err)
	}
}

func TestAChangeStoresTheVersionThatTheFirstReleaseRefuses(t *testing.T) {
	db := newTestDB(t, &policy.Settings{Version: 1, Schema: "[types.t]"})
	check(t, db.Change(time.Now(), func(Tx, *policy.Settings) error { return nil }))
	check(t, db.View(func(tx Tx) error {
		stored, err := get[policy.Settings](tx, settingsBucket, settingsKey)
		if err == nil && stored.Version != 5 {
			t.Errorf("the state is stored as version %d", stored.Version)
		}
		return err
	}))
}

// The first transaction sleeps while it waits for the file. If the second waited for it on a mutex, virtual time could
// not pass, and the test would hang.
func TestTransactionsWaitForAnotherProcessInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newTestDB(t, &policy.Settings{})
		var all sync.WaitGroup
		check(t, newDB(db.Path()).Update(func(Tx) error {
			for range 2 {
				all.Go(func() {
					if _, err := db.Settings(); err != nil {
						t.Error(err)
					}
				})
			}
			time.Sleep(openTimeout / 2)
			return nil
		}))
		all.Wait()
	})
}

// BenchmarkReplicaStep is what one change costs the primary, for each replica.
func BenchmarkReplicaStep(b *testing.B) {
	const members = 10_000
	db := newTestDB(b, &policy.Settings{})
	check(b, db.Update(func(t Tx) error {
		for i := range members {
			m := &policy.Member{Name: fmt.Sprint("member ", i), Grants: []policy.Grant{{Type: "quakes", Filter: "mag >= 4.5"}}}
			m.InviteHash = policy.HashSecret([]byte(m.Name))
			check(b, t.PutMember(m))
			check(b, t.PutInvite(m))
		}
		return nil
	}))
	var sent Image
	step := func(t Tx) (err error) {
		sent, _, err = t.ImageAfter(sent)
		return err
	}
	check(b, db.View(step))
	for b.Loop() {
		check(b, db.View(step))
	}
}
