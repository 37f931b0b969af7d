package report

import "time"

// An AudienceMember is one that a publisher allows, with the key that is pinned.
type AudienceMember struct {
	Name        string    `json:"name"`
	Peer        string    `json:"peer"`
	Key         []byte    `json:"key"`
	Fingerprint string    `json:"fingerprint"`
	Added       time.Time `json:"added"`
	// Revoked members stay listed until they are removed, and are sealed nothing.
	Revoked bool `json:"revoked"`
	// Warning says why a member that was just added cannot read yet.
	Warning string `json:"warning,omitempty"`
}

// An Allowance is a publisher's word that a member is in its audience for a type.
type Allowance struct {
	Type      string `json:"type"`
	Publisher string `json:"publisher"`
}

// AudienceStatus is a member's own key, and who allows it.
type AudienceStatus struct {
	Fingerprint string      `json:"fingerprint"`
	AllowedBy   []Allowance `json:"allowed_by"`
	// AsOf is when the key server said so.
	AsOf time.Time `json:"as_of"`
}
