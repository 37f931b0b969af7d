package policy

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/text/unicode/norm"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

const (
	// MaxNameBytes bounds the name of a member or a replica.
	MaxNameBytes = 64
	// maxFormer is how many of a name's earlier devices are told that they were revoked. Older ones are told only
	// that they are not members.
	maxFormer = 16
	// maxLostGrants bounds the grants that a member has lost while their events are still retained.
	maxLostGrants = 512
	secretBytes   = 16
)

// A Member is the record of one name, and of the device that holds it. keyserver.Member explains the fields.
type Member struct {
	Name            string                 `json:"name"`
	Peer            peer.ID                `json:"peer,omitempty"`
	Joined          time.Time              `json:"joined,omitzero"`
	FirstJoined     time.Time              `json:"first_joined,omitzero"`
	InviteExpires   time.Time              `json:"invite_expires"`
	Grants          []Grant                `json:"grants"`
	Lost            []Grant                `json:"lost,omitempty"`
	Relay           bool                   `json:"relay"`
	Observer        bool                   `json:"observer"`
	Attributes      credentials.Attributes `json:"attributes,omitempty"`
	AttributesSince map[string]time.Time   `json:"attributes_since,omitempty"`
	Revoked         time.Time              `json:"revoked,omitzero"`
	Former          []FormerDevice         `json:"former,omitempty"`
	Partner         string                 `json:"partner,omitempty"`
	Vouched         time.Time              `json:"vouched,omitzero"`
	DeviceOnly      bool                   `json:"device_only,omitempty"`
	// AttributesCut has, for each of the member's attributes that has lost a value, when it last did.
	AttributesCut map[string]time.Time `json:"attributes_cut,omitempty"`
	Admin         bool                 `json:"admin,omitempty"`
	// Scope is in its standard spelling.
	Scope string `json:"scope,omitempty"`
	// InviteHash is the HashSecret of its latest invite. It never leaves the key servers.
	InviteHash string `json:"invite_hash"`
}

// A FormerDevice held a member's name until it was revoked and replaced.
type FormerDevice struct {
	Peer    peer.ID   `json:"peer"`
	Revoked time.Time `json:"revoked"`
}

// A Status says how far a member or a replica has come.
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

// Dormant reports whether the member can use none of its grants, because it is revoked or its invite has expired.
func (m *Member) Dormant(now time.Time) bool {
	status := m.Status(now)
	return status == Revoked || status == Expired
}

// NewSecret returns that of a new invite, or of a replica's token.
func NewSecret() []byte {
	secret := make([]byte, secretBytes)
	rand.Read(secret)
	return secret
}

// IsHash reports whether HashSecret could have returned a text.
func IsHash(text string) bool {
	sum, err := hex.DecodeString(text)
	return err == nil && len(sum) == sha256.Size
}

// HashSecret returns the form in which the secret of an invite, or of a replica's token, is stored.
func HashSecret(secret []byte) string {
	sum := sha256.Sum256(secret)
	return hex.EncodeToString(sum[:])
}

// CheckName returns an error if a member or a replica may not have this name.
func CheckName(name string) error {
	switch {
	case strings.TrimSpace(name) == "":
		return fault.Invalidf("the member's name is empty; give one such as alice-laptop")
	case strings.Contains(norm.NFKC.String(name), "@"):
		return fault.Invalidf(
			"the member's name %.80q holds an @, which marks the members of partner networks; leave it out", name)
	case len(name) > MaxNameBytes:
		return fault.Invalidf("the member's name is %d bytes long; shorten it to %d", len(name), MaxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		return fault.Invalidf("the member's name %q holds a character that cannot be printed; leave it out", name)
	}
	return nil
}

// Describe returns the distinct descriptions of the member's grants for an action.
func (m *Member) Describe(action Action, description func(Grant) string) []string {
	var texts []string
	for _, g := range m.Grants {
		if text := description(g); g.Action == action && !slices.Contains(texts, text) {
			texts = append(texts, text)
		}
	}
	return texts
}

// Types returns the types for which the member has a grant of an action.
func (m *Member) Types(action Action) []string {
	return m.Describe(action, func(g Grant) string { return g.Type })
}

// GrantsFor returns the member's grants for an action on one type.
func (m *Member) GrantsFor(action Action, typ string) []Grant {
	return slices.DeleteFunc(slices.Clone(m.Grants), func(g Grant) bool {
		return g.Action != action || g.Type != typ
	})
}

// RememberLost records a grant to subscribe that the member held until a time, or until its own end if that is earlier.
// It forgets those that were lost before any event that is still retained.
func (m *Member) RememberLost(g Grant, types *schema.Schema, until, now time.Time) {
	m.Lost = slices.DeleteFunc(m.Lost, func(lost Grant) bool {
		t, err := types.Type(lost.Type)
		return err != nil || now.Sub(lost.Until) > t.Retain+feed.RecordMargin
	})
	m.Lost = appendBounded(m.Lost, g.endingBy(until), maxLostGrants)
}

// Readmit starts the past of a revoked member afresh, so that it does not gain the time for which it was revoked. Its
// own grants keep what they gave before that, as lost grants do. Its rules count from when its next device joins.
func (m *Member) Readmit(types *schema.Schema, now time.Time) {
	for i, lost := range m.Lost {
		m.Lost[i] = lost.endingBy(m.Revoked)
	}
	for i, g := range m.Grants {
		if g.Action == Subscribe {
			m.RememberLost(g, types, m.Revoked, now)
			m.Grants[i].Since, m.Grants[i].ReadsFrom = now, time.Time{}
		}
	}
	m.FirstJoined = time.Time{}
}

// PastOverlaps returns the intersections of the held grants with those that the member has lost, each with the dates
// of the lost one. The member was allowed those events both then and now, so it may have their past keys.
func (m *Member) PastOverlaps(types *schema.Schema, held []Grant) (shared []Grant) {
	covered := coverageOf(types, held)
	for _, lost := range m.Lost {
		// Events were locked to the lost grant as it was written, and its intersections may need other patterns.
		if covered(lost) {
			whole := lost
			if slices.ContainsFunc(held, func(g Grant) bool { return !g.ReadsFrom.IsZero() }) {
				whole.ReadsFrom = time.Time{}
			}
			if shared = append(shared, whole); whole.From().Equal(lost.From()) {
				continue
			}
		}
		for _, g := range held {
			both := lost
			if !g.ReadsFrom.IsZero() {
				both.ReadsFrom = time.Time{} // The operator's latest word on how far back the member reads stands.
			}
			// ReadsFrom does not make the intersection needless, since no event was locked to a grant before it was made.
			if g.Type != lost.Type || !g.Since.After(both.From()) {
				continue
			}
			both.Filter = lost.Filter + g.Filter
			if lost.Filter != "" && g.Filter != "" {
				both.Filter = "(" + lost.Filter + ") and (" + g.Filter + ")"
			}
			// If no event passes both filters, the result does not parse as a grant.
			if _, err := credentials.ParseGrant(types, both.String()); err == nil {
				shared = append(shared, both)
			}
		}
	}
	return shared
}

// coverageOf returns a test of whether some grants allow all that another does, under every version of the schema.
func coverageOf(types *schema.Schema, grants []Grant) func(Grant) bool {
	parsed := sync.OnceValue(func() (all []credentials.Grant) {
		for _, g := range grants {
			if grant, err := credentials.ParseGrant(types, g.String()); err == nil {
				all = append(all, grant)
			}
		}
		return all
	})
	return func(other Grant) bool {
		if !slices.ContainsFunc(grants, func(g Grant) bool { return g.Type == other.Type }) {
			return false
		}
		narrow, err := credentials.ParseGrant(types, other.String())
		if err != nil {
			return false
		}
		space := credentials.NewSpace(credentials.Network{}, narrow.Type)
		return !slices.ContainsFunc(append([]uint32{0}, types.History.GetGenerations()...), func(generation uint32) bool {
			return !space.At(generation).Covers(filter.Combine(filter.And), parsed(), []credentials.Grant{narrow})
		})
	}
}

// WidenedBy reports whether the grants in next would give a running subscription of the member's more than its present
// keys do. Only a rotation makes such a subscription fetch new keys at once.
func (m *Member) WidenedBy(next []Grant) bool {
	return slices.ContainsFunc(next, func(g Grant) bool {
		held := m.GrantsFor(Subscribe, g.Type)
		covered := slices.ContainsFunc(held, func(h Grant) bool {
			return (h.Filter == "" || h.ID == g.ID) && !g.Outlasts(h)
		})
		return g.Action == Subscribe && len(held) > 0 && !covered
	})
}

// AddFormer records a device that no longer holds the member's name.
func (m *Member) AddFormer(d FormerDevice) { m.Former = appendBounded(m.Former, d, maxFormer) }

// RevokedDevices returns the member's former devices, and its present one if that is revoked.
func (m *Member) RevokedDevices() []FormerDevice {
	if m.Peer == "" || m.Revoked.IsZero() {
		return m.Former
	}
	return append(slices.Clone(m.Former), FormerDevice{m.Peer, m.Revoked})
}

// Devices returns the peers that hold or held the member's name.
func (m *Member) Devices() (peers []peer.ID) {
	for _, former := range m.Former {
		peers = append(peers, former.Peer)
	}
	if m.Peer != "" {
		peers = append(peers, m.Peer)
	}
	return peers
}

// CheckDevice returns a refusal unless id is the member's present device, and has not been revoked.
func (m *Member) CheckDevice(id peer.ID) error {
	revoked, replaced := m.Revoked, ""
	if i := slices.IndexFunc(m.Former, func(d FormerDevice) bool { return d.Peer == id }); i >= 0 {
		revoked, replaced = m.Former[i].Revoked, ", and its name given to a new invite"
	} else if m.Peer != id {
		return fault.ErrNotMember
	}
	if revoked.IsZero() {
		return nil
	}
	return fault.Denied(drops.NotMember,
		"this device (%q) was revoked at %s%s; to join again, ask for a new invite and use a new folder",
		m.Name, revoked.Format(time.RFC3339), replaced)
}
