package store

import (
	"encoding/binary"
	"fmt"
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// The audit log is two buckets, so that routine entries never push out an administrator's change. Each holds
// AuditEntry values under rising numbers, and drops its oldest once it has maxAudited. Each is chained by hash. Replicas
// copy the changes, and have routine entries of their own.
const (
	changesBucket = "audit changes"
	issuesBucket  = "audit issues"
	maxAudited    = 100_000
)

// ServerActor is the actor of what a key server does by itself. No member's name begins with an @.
const ServerActor = "@server"

// LocalActor returns the actor of what this process does in a key server's own folder.
func LocalActor() string {
	if account, err := user.Current(); err == nil {
		return "@local:" + account.Username
	}
	return "@local"
}

// An AuditEntry is one line of the audit log. keyserver.AuditEntry explains the fields.
type AuditEntry struct {
	Time   time.Time `json:"time"`
	Actor  string    `json:"actor,omitempty"`
	Action string    `json:"action"`
	Member string    `json:"member,omitempty"`
	Peer   peer.ID   `json:"peer,omitempty"`
	Detail string    `json:"detail,omitempty"`
	// Previous is the Hash of the entry before it in its bucket, which may have been dropped.
	Previous string `json:"previous,omitempty"`
	Hash     string `json:"hash,omitempty"`
}

// Audit records changes, in the transaction that makes them.
func (t Tx) Audit(now time.Time, entries ...AuditEntry) error {
	for i := range entries {
		entries[i].Time = now.UTC()
	}
	return t.appendAudit(changesBucket, maxAudited, entries...)
}

// AuditIssue records routine entries, such as issues of keys. They have their times already.
func (t Tx) AuditIssue(entries ...AuditEntry) error {
	return t.appendAudit(issuesBucket, maxAudited, entries...)
}

func (t Tx) appendAudit(name string, limit uint64, entries ...AuditEntry) error {
	if len(entries) == 0 {
		return nil
	}
	bucket, err := t.tx.CreateBucketIfNotExists([]byte(name))
	if err != nil {
		return err
	}
	bucket.FillPercent = 1 // Keys only rise, so no page needs room for an insertion.
	previous, err := t.lastHash(name)
	if err != nil {
		return err
	}
	// Room is made first, because bbolt takes quadratic time to delete what the same transaction has added.
	last, count := bucket.Sequence(), uint64(len(entries))
	dropped := max(last+count, limit) - limit
	for number := max(last, limit) - limit + 1; number <= min(dropped, last); number++ {
		if err := bucket.Delete([]byte(auditKey(number))); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		last++
		// JSON would alter text that is not UTF-8, such as a file's name, after it has been hashed.
		entry.Actor, entry.Detail = strings.ToValidUTF8(entry.Actor, "?"), strings.ToValidUTF8(entry.Detail, "?")
		entry.Previous = previous
		entry.Hash = entry.hash(name, last)
		if previous = entry.Hash; last <= dropped {
			continue
		}
		if err := put(t, name, auditKey(last), entry); err != nil {
			return err
		}
	}
	return bucket.SetSequence(last)
}

func auditKey(number uint64) string { return string(binary.BigEndian.AppendUint64(nil, number)) }

// keepOwnChanges moves to the routine entries those changes that a replica of an earlier release has recorded itself,
// since the primary's are about to take their place.
func (t Tx) keepOwnChanges() error {
	if _, outdated, err := t.upgradedSettings(); err != nil || !outdated {
		return nil
	}
	own, _ := t.Changes()
	return t.AuditIssue(own...)
}

// An auditCopy has the records of one bucket. Decoding them is slow, and would hold up a running server if it were
// done during the transaction.
type auditCopy struct {
	name     string
	sequence uint64
	records  []auditRecord
}

type auditRecord struct{ key, stored []byte }

func (r auditRecord) number() (number uint64) {
	_, _ = binary.Decode(r.key, binary.BigEndian, &number) // A key that is too short leaves 0, which no entry has.
	return number
}

func (t Tx) copyAudit(name string) auditCopy {
	log := auditCopy{name: name}
	if bucket := t.bucket(name); bucket != nil {
		log.sequence = bucket.Sequence()
		cursor := bucket.Cursor()
		for key, stored := cursor.First(); key != nil; key, stored = cursor.Next() {
			log.records = append(log.records, auditRecord{slices.Clone(key), slices.Clone(stored)})
		}
	}
	return log
}

func (d *DB) copyAudits() ([]auditCopy, error) {
	return Read(d, func(t Tx) ([]auditCopy, error) {
		return []auditCopy{t.copyAudit(changesBucket), t.copyAudit(issuesBucket)}, nil
	})
}

// AuditLog returns the whole audit log, oldest first.
func (d *DB) AuditLog() ([]AuditEntry, error) {
	logs, err := d.copyAudits()
	if err != nil {
		return nil, err
	}
	entries := []AuditEntry{}
	for _, log := range logs {
		for _, r := range log.records {
			entry, err := decode[AuditEntry](r.key, r.stored)
			if err != nil {
				return nil, fault.Damaged(d.Path(), fmt.Errorf("in its audit log: %w", err))
			}
			entries = append(entries, *entry)
		}
	}
	slices.SortStableFunc(entries, func(a, b AuditEntry) int { return a.Time.Compare(b.Time) })
	return entries, nil
}

// Changes returns the changes in the audit log, oldest first. If some have been dropped or are damaged, it leaves out all
// up to the last of those, and whole is false.
func (t Tx) Changes() (entries []AuditEntry, whole bool) {
	bucket := t.bucket(changesBucket)
	if bucket == nil {
		return nil, true
	}
	whole = bucket.Sequence() <= maxAudited
	cursor := bucket.Cursor()
	for key, data := cursor.First(); key != nil; key, data = cursor.Next() {
		if entry, err := decode[AuditEntry](key, data); err == nil {
			entries = append(entries, *entry)
		} else {
			entries, whole = nil, false
		}
	}
	return entries, whole
}

// LastChangeTime returns the time of the latest change in the audit log, or zero.
func (t Tx) LastChangeTime() (time.Time, error) {
	if t.bucket(changesBucket) == nil {
		return time.Time{}, nil
	}
	key, _ := t.bucket(changesBucket).Cursor().Last()
	entry, err := get[AuditEntry](t, changesBucket, string(key))
	if entry == nil {
		return time.Time{}, err
	}
	return entry.Time, nil
}
