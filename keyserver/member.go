package keyserver

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
)

// A member's grants are bounded so that its certificates fit in a message.
const (
	maxNameBytes  = 64
	maxGrants     = 64
	maxGrantBytes = 16 << 10
)

// A Member is one device that has been invited.
type Member struct {
	Name string `json:"name"`
	// Peer and Joined are zero until the invite is used.
	Peer          peer.ID   `json:"peer,omitempty"`
	Joined        time.Time `json:"joined,omitzero"`
	InviteExpires time.Time `json:"invite_expires"`
	Grants        []Grant   `json:"grants"`
	// Relay lets the member forward events of every type, though not read them.
	Relay bool `json:"relay"`
	// Observer lets the member see the links of those who share them.
	Observer bool `json:"observer"`
	// Attributes are in the member's statements, for all its peers to see.
	Attributes credentials.Attributes `json:"attributes,omitempty"`
}

// A Status says how far a member has come.
type Status string

// The statuses.
const (
	Invited Status = "invited"
	Expired Status = "expired"
	Joined  Status = "joined"
)

// Status returns the member's status at a given time.
func (m *Member) Status(now time.Time) Status {
	switch {
	case m.Peer != "":
		return Joined
	case now.Before(m.InviteExpires):
		return Invited
	default:
		return Expired
	}
}

// An Action is what a grant allows.
type Action string

// The actions.
const (
	Publish   Action = "publish"
	Subscribe Action = "subscribe"
)

// A Grant allows a member one action on some events of one type.
type Grant struct {
	// ID is never used twice in a network.
	ID     uint64 `json:"id"`
	Action Action `json:"action"`
	Type   string `json:"type"`
	// Filter is empty for every event of the type.
	Filter string    `json:"filter,omitempty"`
	Since  time.Time `json:"since"`
}

// String returns the grant as it is typed: "TYPE" or "TYPE: FILTER".
func (g Grant) String() string {
	if g.Filter == "" {
		return g.Type
	}
	return g.Type + ": " + g.Filter
}

// memberRecord is a member as it is stored.
type memberRecord struct {
	Member
	InviteHash string `json:"invite_hash"`
}

func hashSecret(secret []byte) string {
	sum := sha256.Sum256(secret)
	return hex.EncodeToString(sum[:])
}

// addGrants gives ids to the grants that the member does not hold yet.
func (m *Member) addGrants(t transaction, grants []Grant, now time.Time) (err error) {
	for _, g := range grants {
		if slices.Contains(m.describe(g.Action, Grant.String), g.String()) {
			continue
		}
		g.Since = now.UTC()
		if g.ID, err = t.nextGrantID(); err != nil {
			return err
		}
		m.Grants = append(m.Grants, g)
	}
	size := 0
	for _, g := range m.Grants {
		size += len(g.String())
	}
	if len(m.Grants) > maxGrants || size > maxGrantBytes {
		return invalidf("%q would hold %d grants of %d bytes in all, and the limits are %d and %d; use fewer, wider grants",
			m.Name, len(m.Grants), size, maxGrants, maxGrantBytes)
	}
	return nil
}

// describe returns the distinct descriptions of the grants for an action.
func (m *Member) describe(action Action, description func(Grant) string) []string {
	var texts []string
	for _, g := range m.Grants {
		if text := description(g); g.Action == action && !slices.Contains(texts, text) {
			texts = append(texts, text)
		}
	}
	return texts
}

func (m *Member) types(action Action) []string {
	return m.describe(action, func(g Grant) string { return g.Type })
}

func (m *Member) grantsFor(action Action, typ string) []Grant {
	return slices.DeleteFunc(slices.Clone(m.Grants), func(g Grant) bool {
		return g.Action != action || g.Type != typ
	})
}

func checkName(name string) error {
	switch {
	case strings.TrimSpace(name) == "":
		return invalidf("the member's name is empty; give one such as alice-laptop")
	case len(name) > maxNameBytes:
		return invalidf("the member's name is %d bytes long; shorten it to %d", len(name), maxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		return invalidf("the member's name %q holds a character that cannot be printed; leave it out", name)
	}
	return nil
}
