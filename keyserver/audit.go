package keyserver

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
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

// An AuditQuery chooses entries. The zero value chooses all.
type AuditQuery struct {
	Member string
	Since  time.Time
}

// Audit returns who was invited, granted and issued what, oldest first. The log holds the latest 100,000 changes and
// as many issues. A running server writes an issue before it sends the keys.
func (a *Admin) Audit(query AuditQuery) ([]AuditEntry, error) {
	all, err := a.folder.DB.AuditLog()
	if err != nil {
		return nil, err
	}
	entries := []AuditEntry{}
	for _, entry := range all {
		if (query.Member == "" || entry.Member == query.Member) && !entry.Time.Before(query.Since) {
			entries = append(entries, AuditEntry(entry))
		}
	}
	return entries, nil
}
