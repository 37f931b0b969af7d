package keyserver

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// The audit log is two buckets, so that routine issuing never pushes out a
// change. Each holds AuditEntry values by number, and drops its oldest.
const (
	changesBucket = "audit changes"
	issuesBucket  = "audit issues"
	maxAudited    = 100_000
)

// An AuditEntry is one line of the audit log.
type AuditEntry struct {
	Time time.Time `json:"time"`
	// Action is a word such as "invite", "grant", "revoke" or "issue".
	Action string `json:"action"`
	// Member and Peer are empty if it concerns the whole network.
	Member string  `json:"member,omitempty"`
	Peer   peer.ID `json:"peer,omitempty"`
	Detail string  `json:"detail,omitempty"`
}

// audit records a change, in the transaction that makes it.
func (t transaction) audit(now time.Time, entry AuditEntry) error {
	entry.Time = now.UTC()
	return t.appendAudit(changesBucket, entry, maxAudited)
}

func (t transaction) appendAudit(name string, entry AuditEntry, limit uint64) error {
	bucket, err := t.tx.CreateBucketIfNotExists([]byte(name))
	if err != nil {
		return err
	}
	bucket.FillPercent = 1 // Keys only rise.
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

// An AuditQuery chooses entries. The zero value chooses all.
type AuditQuery struct {
	Member string
	Since  time.Time
}

// Audit returns who was invited, granted and issued what, oldest first. The log
// keeps the latest 100,000 changes and as many issues. A running server writes
// an issue before it sends the keys.
func (a *Admin) Audit(query AuditQuery) ([]AuditEntry, error) {
	// Decoding waits until the store is free again.
	var keys, records [][]byte
	err := a.state.store.view(func(t transaction) error {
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
	entries := []AuditEntry{}
	for i, key := range keys {
		entry, err := decode[AuditEntry](key, records[i])
		if err != nil {
			return nil, damaged(a.state.store.path, fmt.Errorf("in its audit log: %w", err))
		}
		if (query.Member == "" || entry.Member == query.Member) && !entry.Time.Before(query.Since) {
			entries = append(entries, *entry)
		}
	}
	slices.SortStableFunc(entries, func(a, b AuditEntry) int { return a.Time.Compare(b.Time) })
	return entries, nil
}

// lastAudited returns the time of the latest change, or zero.
func (t transaction) lastAudited() (time.Time, error) {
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
