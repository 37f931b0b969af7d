package keyserver

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// An AuditEntry is one line of the audit log.
type AuditEntry struct {
	Time time.Time `json:"time"`
	// Actor is the member or administrator that acted, "@server" for the key server itself, or "@local:USER" for a
	// command in its folder. It is empty in the entries of an earlier release.
	Actor string `json:"actor,omitempty"`
	// Action is a word such as "invite", "grant", "revoke" or "issue".
	Action string `json:"action"`
	// Member and Peer are empty if it concerns the whole network.
	Member string  `json:"member,omitempty"`
	Peer   peer.ID `json:"peer,omitempty"`
	Detail string  `json:"detail,omitempty"`
	// Hash covers the entry and, by Previous, all before it. Changes make one chain, and routine entries another.
	Previous string `json:"previous,omitempty"`
	Hash     string `json:"hash,omitempty"`
}

// An AuditQuery chooses entries. The zero value chooses all.
type AuditQuery struct {
	// Member chooses what concerns that member, or was done by it.
	Member string
	Since  time.Time
}

// Audit returns who was invited, granted and issued what, oldest first. The log holds the latest 100,000 changes and
// as many issues. A running server writes an issue before it sends the keys.
func (a *Admin) Audit(query AuditQuery) ([]AuditEntry, error) { return auditCommand.call(a, query) }

func (s *session) audit(query AuditQuery) ([]AuditEntry, error) {
	all, err := s.folder.DB.AuditLog()
	if err != nil {
		return nil, err
	}
	entries := []AuditEntry{}
	for _, entry := range all {
		if (query.Member == "" || entry.Member == query.Member || entry.Actor == query.Member) && !entry.Time.Before(query.Since) {
			entries = append(entries, AuditEntry(entry))
		}
	}
	return entries, nil
}

// An AuditCheck says whether the audit log is as it was written.
type AuditCheck struct {
	// Entries counts them all. Unchained counts those of an earlier release, which the next entry will chain.
	Entries   int `json:"entries"`
	Unchained int `json:"unchained,omitempty"`
	// Head is the hash of the latest change. Whoever can write the database can make the whole chain anew, but not so
	// that it still has a head which was noted elsewhere, or which a replica has.
	Head string `json:"head,omitempty"`
	// Faults describe the entries that have been altered or removed. There are none in a sound log.
	Faults []string `json:"faults,omitempty"`
}

// VerifyAudit follows the audit log's chains of hashes.
func (a *Admin) VerifyAudit() (AuditCheck, error) { return checkAuditCommand.call(a, none{}) }

func (s *session) checkAudit(none) (AuditCheck, error) {
	check, err := s.folder.DB.CheckAudit()
	return AuditCheck(check), err
}
