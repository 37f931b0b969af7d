package store

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// hash returns that of an entry, which covers its place in the log and the hash of the entry before it.
func (e AuditEntry) hash(bucket string, number uint64) string {
	sum := sha256.Sum256(wire.Join("hedgerow/2/audit", bucket, strconv.FormatUint(number, 10), e.Previous,
		e.Time.UTC().Format(time.RFC3339Nano), e.Actor, e.Action, e.Member, string(e.Peer), e.Detail))
	return hex.EncodeToString(sum[:])
}

// lastHash returns the hash that the next entry of a bucket must follow. It first chains the entries of an earlier
// release, which have none.
func (t Tx) lastHash(name string) (last string, err error) {
	key, stored := t.bucket(name).Cursor().Last()
	// Damage must not hold up a revocation. The chain then shows a break.
	if entry, err := decode[AuditEntry](key, stored); err != nil {
		return "", nil
	} else if entry.Hash != "" {
		return entry.Hash, nil
	}
	for _, r := range t.copyAudit(name).records {
		entry, err := decode[AuditEntry](r.key, r.stored)
		if err != nil {
			continue
		}
		if entry.Hash == "" {
			entry.Previous = last
			entry.Hash = entry.hash(name, r.number())
			if err := put(t, name, string(r.key), entry); err != nil {
				return "", err
			}
		}
		last = entry.Hash
	}
	return last, nil
}

// An AuditCheck is the result of following the log's chains. keyserver.AuditCheck explains the fields.
type AuditCheck struct {
	Entries, Unchained int
	Head               string
	Faults             []string
}

// maxAuditFaults is how many are described.
const maxAuditFaults = 20

// CheckAudit follows the chain of changes, and that of routine entries.
func (d *DB) CheckAudit() (check AuditCheck, err error) {
	logs, err := d.copyAudits()
	for _, log := range logs {
		if head := check.follow(log); log.name == changesBucket {
			check.Head = head
		}
	}
	if more := len(check.Faults) - maxAuditFaults; more > 0 {
		check.Faults = append(check.Faults[:maxAuditFaults], fmt.Sprintf("and %d more", more))
	}
	return check, err
}

// follow checks one bucket, and returns its last hash.
func (c *AuditCheck) follow(log auditCopy) (last string) {
	report := func(format string, args ...any) {
		c.Faults = append(c.Faults, "in the "+log.name+", "+fmt.Sprintf(format, args...))
	}
	expected, chained := log.sequence-min(log.sequence, maxAudited)+1, false
	for i, r := range log.records {
		c.Entries++
		number := r.number()
		entry, err := decode[AuditEntry](r.key, r.stored)
		switch {
		case err != nil:
			report("entry %d has been altered, and cannot be read", number)
			entry = &AuditEntry{}
		case number > expected:
			report("%s removed, before %s", entriesWere(expected, number-1), entry.describe(number))
		case entry.Hash == "" && !chained:
			c.Unchained++
		case entry.Hash != entry.hash(log.name, number):
			report("%s has been altered", entry.describe(number))
		case entry.Previous != last && (last != "" || i > 0 && !chained):
			report("%s does not follow the entry before it, so one of the two has been altered", entry.describe(number))
		}
		expected, last, chained = number+1, entry.Hash, chained || entry.Hash != ""
	}
	if expected <= log.sequence {
		report("%s removed from the end", entriesWere(expected, log.sequence))
	}
	return last
}

func entriesWere(first, last uint64) string {
	if first == last {
		return fmt.Sprintf("entry %d was", first)
	}
	return fmt.Sprintf("entries %d to %d were", first, last)
}

func (e AuditEntry) describe(number uint64) string {
	return fmt.Sprintf("entry %d (%s at %s)", number, e.Action, e.Time.Format(time.RFC3339))
}
