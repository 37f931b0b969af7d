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
	"golang.org/x/text/unicode/norm"

	"github.com/hedgerow-p2p/hedgerow/credentials"
)

// A member's grants are bounded so that its certificates fit in a message.
const (
	maxNameBytes  = 64
	maxGrants     = 64
	maxGrantBytes = 16 << 10
)

// Attributes map the name of each identity attribute to its values, as in
// Attributes{"role": {"nurse", "porter"}}.
type Attributes = credentials.Attributes

// A Member is one device that has been invited.
type Member struct {
	Name string `json:"name"`
	// Peer and Joined are zero until the invite is used.
	Peer          peer.ID   `json:"peer,omitempty"`
	Joined        time.Time `json:"joined,omitzero"`
	InviteExpires time.Time `json:"invite_expires"`
	Grants        []Grant   `json:"grants"`
	// Lost has its last few grants to subscribe that were taken away, each until then.
	Lost []Grant `json:"lost,omitempty"`
	// Relay lets the member forward events of every type, though not read them.
	Relay bool `json:"relay"`
	// Observer lets the member see the links of those who share them.
	Observer bool `json:"observer"`
	// Attributes are in the member's statements, for all its peers to see.
	Attributes Attributes `json:"attributes,omitempty"`
	// AttributesSince has when each NAME=VALUE was given.
	AttributesSince map[string]time.Time `json:"attributes_since,omitempty"`
	// Revoked is zero unless the device or its invite has been.
	Revoked time.Time      `json:"revoked,omitzero"`
	Former  []FormerDevice `json:"former,omitempty"`
	// Partner is set in a foreign member, and Vouched is the date of the passport
	// that its device and attributes are from.
	Partner string    `json:"partner,omitempty"`
	Vouched time.Time `json:"vouched,omitzero"`
	// DeviceOnly is set in a revoked foreign member whose name is still open to a new device. That is so if the
	// revocation was lost in a restore or a promotion and came back in a bulletin, which does not give its cause.
	DeviceOnly bool `json:"device_only,omitempty"`
}

// A Status says how far a member has come.
type Status string

// The statuses.
const (
	Invited Status = "invited"
	Expired Status = "expired"
	Joined  Status = "joined"
	Revoked Status = "revoked"
)

// Status returns the member's status at a given time.
func (m *Member) Status(now time.Time) Status {
	switch {
	case !m.Revoked.IsZero():
		return Revoked
	case m.Peer != "":
		return Joined
	case now.Before(m.InviteExpires):
		return Invited
	default:
		return Expired
	}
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
	case strings.Contains(norm.NFKC.String(name), "@"):
		return invalidf("the member's name %.80q holds an @, which marks the members of partner networks; leave it out", name)
	case len(name) > maxNameBytes:
		return invalidf("the member's name is %d bytes long; shorten it to %d", len(name), maxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		return invalidf("the member's name %q holds a character that cannot be printed; leave it out", name)
	}
	return nil
}
