package store

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// The audit log is two buckets, so that routine entries never push out an administrator's change. Each holds
// AuditEntry values under rising numbers, and drops its oldest once it has maxAudited.
const (
	changesBucket = "audit changes"
	issuesBucket  = "audit issues"
	maxAudited    = 100_000
)

// An AuditEntry is one line of the audit log. keyserver.AuditEntry explains the fields.
type AuditEntry struct {
	Time   time.Time `json:"time"`
	Action string    `json:"action"`
	Member string    `json:"member,omitempty"`
	Peer   peer.ID   `json:"peer,omitempty"`
	Detail string    `json:"detail,omitempty"`
}

// Audit records a change, in the transaction that makes it.
func (t Tx) Audit(now time.Time, entry AuditEntry) error {
	entry.Time = now.UTC()
	return t.appendAudit(changesBucket, entry, maxAudited)
}

// AuditIssue records a routine entry, such as an issue of keys. The entry has its time already.
func (t Tx) AuditIssue(entry AuditEntry) error { return t.appendAudit(issuesBucket, entry, maxAudited) }

func (t Tx) appendAudit(name string, entry AuditEntry, limit uint64) error {
	bucket, err := t.tx.CreateBucketIfNotExists([]byte(name))
	if err != nil {
		return err
	}
	bucket.FillPercent = 1 // Keys only rise, so no page needs room for an insertion.
	number, err := bucket.NextSequence()
	if err != nil {
		return err
	}
	if number > limit {
		if err := bucket.Delete(binary.BigEndian.AppendUint64(nil, number-limit)); err != nil {
			return err
		}
	}
	return put(t, name, string(binary.BigEndian.AppendUint64(nil, number)), entry)
}

// AuditLog returns the whole audit log, oldest first.
func (d *DB) AuditLog() ([]AuditEntry, error) {
	// The transaction only copies the records. Decoding them is slow, and would hold up a running server.
	var keys, records [][]byte
	err := d.View(func(t Tx) error {
		for _, name := range []string{changesBucket, issuesBucket} {
			if bucket := t.bucket(name); bucket != nil {
				cursor := bucket.Cursor()
				for key, data := cursor.First(); key != nil; key, data = cursor.Next() {
					keys, records = append(keys, slices.Clone(key)), append(records, slices.Clone(data))
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	entries := make([]AuditEntry, len(keys))
	for i, key := range keys {
		entry, err := decode[AuditEntry](key, records[i])
		if err != nil {
			return nil, fault.Damaged(d.path, fmt.Errorf("in its audit log: %w", err))
		}
		entries[i] = *entry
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
