// Package report declares what a node says about itself: its [Status], the
// [Topology] that it sees, and the [Diagnosis] of its doctor. Package node returns
// these, and the HTTP API answers with their JSON. They are as stable as both.
package report

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/display"
)

// Status is what a node or key server is doing now.
type Status struct {
	Role    string   `json:"role"`
	Name    string   `json:"name"`
	Peer    string   `json:"peer"`
	Network string   `json:"network"`
	Addrs   []string `json:"addrs"`
	Routing string   `json:"routing,omitempty"`
	Relay   bool     `json:"relay,omitempty"`
	Epoch   uint64   `json:"epoch"`
	// Generation rises each time that all keys are replaced early.
	Generation uint32 `json:"generation"`
	// Reachability says whether other members can dial a node: "public" if they
	// can, "private" if not, or "unknown".
	Reachability string `json:"reachability,omitempty"`
	// Announced is set if the user chose the addresses that others dial. Loopback is
	// set if the whole network is on this machine, so that reachability is not tested.
	Announced bool `json:"-"`
	Loopback  bool `json:"-"`
	// Circuits names the relays through which a private node is reached.
	Circuits []string `json:"circuits,omitempty"`
	// KeysUntil is when the node stops working if it cannot renew its keys.
	KeysUntil       time.Time            `json:"keys_until,omitzero"`
	Sealed          SealStatus           `json:"sealed,omitzero"`
	SubscribeGrants []string             `json:"subscribe_grants"`
	PublishGrants   []string             `json:"publish_grants"`
	Waiting         []string             `json:"waiting"`
	Subscriptions   []SubscriptionStatus `json:"subscriptions"`
	Audience        AudienceStatus       `json:"audience,omitzero"`
	Durable         []DurableStatus      `json:"durable,omitempty"`
	Views           []ViewStatus         `json:"views,omitempty"`
	Feeds           []FeedStatus         `json:"feeds"`
	Seats           []SeatStatus         `json:"seats"`
	Log             LogStatus            `json:"log,omitzero"`
	Recovery        RecoveryStatus       `json:"recovery"`
	Sent            SentStatus           `json:"sent"`
	// Token is set in the status that a token's holder gets, which has only Role, the token's grants and its durable names.
	Token string `json:"token,omitempty"`
	// Members is how many members a key server has.
	Members int `json:"members,omitempty"`
	// RecoveryKey is the public half of the network's, and Rekeyed when its master key was last replaced. Only a key
	// server tells them. Without a recovery key, a stolen key server or backup means a new network.
	RecoveryKey string    `json:"recovery_key,omitempty"`
	Rekeyed     time.Time `json:"rekeyed,omitzero"`
	// Replaced is set if the key server has heard of a rekey that it lacks, and so issues no keys.
	Replaced bool `json:"replaced,omitempty"`
	// Replica is set if the key server is one. Replicas are those of a primary.
	Replica  *ReplicaStatus  `json:"replica,omitempty"`
	Replicas []ReplicaStatus `json:"replicas,omitempty"`
	// Drops counts discarded messages by reason.
	Drops map[string]uint64 `json:"drops"`
}

// ReplicaStatus describes a replica of the key server. The primary knows only
// the first two fields.
type ReplicaStatus struct {
	Name string `json:"name"`
	// Heard is when it and the primary were last in touch.
	Heard       time.Time `json:"heard,omitzero"`
	Primary     string    `json:"primary,omitempty"`
	IssuesUntil time.Time `json:"issues_until,omitzero"`
	// Trouble is why it cannot follow, and Stopped why it issues no keys.
	Trouble string `json:"trouble,omitempty"`
	Stopped string `json:"stopped,omitempty"`
}

// SubscriptionStatus describes one of a node's subscriptions.
type SubscriptionStatus struct {
	Type       string `json:"type"`
	Filter     string `json:"filter"`
	Publishers string `json:"publishers,omitempty"`
	NarrowedTo string `json:"narrowed_to,omitempty"`
	Ready      bool   `json:"ready"`
	// Received, Opened, FilteredOut and Late are as in EventCounts.
	Received    uint64 `json:"received"`
	Opened      uint64 `json:"opened"`
	FilteredOut uint64 `json:"filtered_out"`
	Delivered   uint64 `json:"delivered"`
	Late        uint64 `json:"late"`
	Gaps        uint64 `json:"gaps"`
	// OpenGaps counts the gaps whose events may still come, with those of a durable name's earlier subscriptions.
	OpenGaps int `json:"open_gaps"`
	// Withheld counts the events that came, but were meant for other readers.
	Withheld uint64 `json:"withheld"`
	// Queued counts the events that have come, and that the subscriber has yet to read.
	Queued int `json:"-"`
}

// Counts returns what became of the subscription's events.
func (s SubscriptionStatus) Counts() EventCounts {
	return EventCounts{
		Received: s.Received, Opened: s.Opened, FilteredOut: s.FilteredOut,
		Withheld: s.Withheld, Delivered: s.Delivered, Late: s.Late, Gaps: s.Gaps,
	}
}

// DurableStatus describes the saved cursor of a durable name.
type DurableStatus struct {
	Name       string    `json:"name"`
	Type       string    `json:"type,omitempty"`
	Filter     string    `json:"filter,omitempty"`
	Publishers string    `json:"publishers,omitempty"`
	InUse      bool      `json:"in_use"`
	Saved      time.Time `json:"saved,omitzero"`
	// BehindSeconds is the age of the oldest event that the name may not have finished with, or 0 if there is none.
	// Events are lost to it once that reaches RetainSeconds, which is its type's.
	BehindSeconds float64 `json:"behind_seconds"`
	RetainSeconds float64 `json:"retain_seconds"`
	// Unacknowledged counts the events and gaps that the node has read for the name, and that are not finished.
	Unacknowledged int `json:"unacknowledged"`
	// Workers counts those of a group, and Dead its dead letters.
	Workers int `json:"workers"`
	Dead    int `json:"dead"`
	// Waiting is what a group needs before it takes further events, if it is at a limit.
	Waiting string `json:"waiting,omitempty"`
	// Error is why the cursor cannot be read.
	Error string `json:"error,omitempty"`
}

// ViewStatus describes a view, in which a node keeps the newest event for each value of an attribute.
type ViewStatus struct {
	Type       string `json:"type"`
	Filter     string `json:"filter"`
	Publishers string `json:"publishers,omitempty"`
	Attribute  string `json:"attribute"`
	// Keys counts the values, and Bytes is about the memory that their events take.
	Keys  int `json:"keys"`
	Bytes int `json:"bytes"`
	// Read counts all the events that have gone into the view.
	Read    uint64 `json:"read"`
	Clients int    `json:"clients"`
}

// FeedStatus describes a feed that a node publishes.
type FeedStatus struct {
	Type      string `json:"type"`
	Feed      string `json:"feed"`
	Published uint64 `json:"published"`
	Roots     int    `json:"roots"`
	// Patterns counts the different conditions of grants that its events are locked to.
	Patterns int `json:"patterns"`
	// Stalled names the roots that are no longer waited for, or that the last
	// flush left behind.
	Stalled []string `json:"stalled,omitempty"`
}

// LogStatus describes the log that a publisher or relay keeps on disk.
type LogStatus struct {
	Bytes int64 `json:"bytes"`
	Limit int64 `json:"limit"`
	// Error is why the last write failed, if it did.
	Error string `json:"error,omitempty"`
}

// RecoveryStatus counts what gossip has done since the node started.
type RecoveryStatus struct {
	// Recovered counts the events that came by gossip.
	Recovered uint64 `json:"recovered"`
	// Requests counts the pulls for missing events or pieces.
	Requests uint64 `json:"requests"`
	// Omitted counts the events that a parent left out and a digest found.
	Omitted uint64 `json:"omitted"`
}

// SentStatus counts all that a node has sent on its links.
type SentStatus struct {
	Frames uint64 `json:"frames"`
	Bytes  uint64 `json:"bytes"`
}

// SeatStatus describes one of a node's places in a tree.
type SeatStatus struct {
	ID   string `json:"id"`
	Type string `json:"type"`
	// Attribute is as in Tree.
	Attribute  string `json:"attribute"`
	Credential string `json:"credential"`
	Ready      bool   `json:"ready"`
	// Leaving is set while a seat that is no longer needed hands its children over.
	Leaving bool `json:"leaving,omitempty"`
	// Parent names the member above. A root has none.
	Parent string `json:"parent,omitempty"`
	// Depth is 1 for a root.
	Depth    int    `json:"depth"`
	Children int    `json:"children"`
	Received uint64 `json:"received"`
	// Outside counts the received events that were not in the credential.
	Outside uint64 `json:"outside"`
	// Spill counts those that came only because aggregate routing merged clauses.
	Spill     uint64 `json:"spill"`
	Forwarded uint64 `json:"forwarded"`
}

// MarshalJSON writes empty lists as [], so that scripts can always iterate.
func (s Status) MarshalJSON() ([]byte, error) {
	s.Addrs, s.Waiting = orEmpty(s.Addrs), orEmpty(s.Waiting)
	s.SubscribeGrants, s.PublishGrants = orEmpty(s.SubscribeGrants), orEmpty(s.PublishGrants)
	s.Subscriptions, s.Feeds, s.Seats = orEmpty(s.Subscriptions), orEmpty(s.Feeds), orEmpty(s.Seats)
	if s.Drops == nil {
		s.Drops = map[string]uint64{}
	}
	type plain Status
	return display.JSON(plain(s))
}

func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

// SealStatus is the TPM and the PCRs that a node's identity is sealed to.
type SealStatus struct {
	TPM  string `json:"tpm"`
	PCRs string `json:"pcrs"`
}
