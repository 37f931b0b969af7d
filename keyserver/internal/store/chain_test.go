package store

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

func auditedDB(t *testing.T) *DB {
	db := newTestDB(t, &policy.Settings{})
	check(t, db.Update(func(tx Tx) error {
		for i := range 5 {
			check(t, tx.Audit(time.Now(), AuditEntry{Actor: "ops", Action: "grant", Detail: fmt.Sprint(i, "\xff")}))
		}
		return tx.AuditIssue(AuditEntry{Time: time.Now(), Action: "issue"})
	}))
	return db
}

// rewrite alters an entry as somebody would who knows about the records' checksums.
func rewrite(number uint64, alter func(*AuditEntry)) func(Tx) error {
	return func(tx Tx) error {
		entry, err := get[AuditEntry](tx, changesBucket, auditKey(number))
		if err != nil {
			return err
		}
		alter(entry)
		return put(tx, changesBucket, auditKey(number), entry)
	}
}

func TestTheChainShowsEveryAlteredOrRemovedEntry(t *testing.T) {
	remove := func(number uint64) func(Tx) error {
		return func(tx Tx) error { return tx.bucket(changesBucket).Delete([]byte(auditKey(number))) }
	}
	if result, err := auditedDB(t).CheckAudit(); err != nil || len(result.Faults) > 0 || result.Entries != 6 || result.Head == "" {
		t.Fatalf("a sound log gave %+v, %v", result, err)
	}
	for _, c := range []struct {
		tamper func(Tx) error
		want   string
	}{
		{rewrite(3, func(e *AuditEntry) { e.Actor = "other" }), "entry 3 (grant"},
		{rewrite(1, func(e *AuditEntry) { e.Time = e.Time.Add(1) }), "entry 1 (grant"},
		{rewrite(5, func(e *AuditEntry) { e.Detail = "" }), "entry 5 (grant"},
		{rewrite(3, func(e *AuditEntry) { e.Member = "x"; e.Hash = e.hash(changesBucket, 3) }), "entry 4 (grant"},
		{rewrite(3, func(e *AuditEntry) { e.Hash, e.Previous = "", "" }), "entry 3 (grant"},
		{rewrite(1, func(e *AuditEntry) { e.Hash = "" }), "entry 2 (grant"},
		{func(tx Tx) error { return tx.bucket(changesBucket).Put([]byte(auditKey(2)), []byte("edited")) }, "entry 2 has been altered"},
		{remove(3), "entry 3 was removed"},
		{remove(1), "entry 1 was removed"},
		{remove(5), "entry 5 was removed from the end"},
		{func(tx Tx) error { // The later entries are moved up to hide the hole.
			for number := uint64(3); number < 5; number++ {
				next, err := get[AuditEntry](tx, changesBucket, auditKey(number+1))
				check(t, errors.Join(err, put(tx, changesBucket, auditKey(number), next)))
			}
			return errors.Join(remove(5)(tx), tx.bucket(changesBucket).SetSequence(4))
		}, "entry 3 (grant"},
	} {
		db := auditedDB(t)
		check(t, db.Update(c.tamper))
		// What is written later must not paper over it.
		for range 2 {
			if result, err := db.CheckAudit(); err != nil || len(result.Faults) == 0 || !strings.Contains(result.Faults[0], strings.TrimSuffix(c.want, " from the end")) {
				t.Errorf("got %+v, %v; want %q", result, err, c.want)
			}
			check(t, db.Update(func(tx Tx) error { return tx.Audit(time.Now(), AuditEntry{Action: "rotate"}) }))
		}
	}
}

func TestTheEntriesOfAnEarlierReleaseAreChainedByTheNext(t *testing.T) {
	db := auditedDB(t)
	for number := range uint64(5) {
		check(t, db.Update(rewrite(number+1, func(e *AuditEntry) { e.Hash, e.Previous = "", "" })))
	}
	for _, unchained := range []int{5, 0} {
		if result, err := db.CheckAudit(); err != nil || len(result.Faults) > 0 || result.Unchained != unchained {
			t.Errorf("got %+v, %v; want %d unchained", result, err, unchained)
		}
		check(t, db.Update(func(tx Tx) error { return tx.Audit(time.Now(), AuditEntry{Action: "rotate"}) }))
	}
}
