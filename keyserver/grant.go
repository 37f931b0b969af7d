package keyserver

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// Grants are what a member may do.
type Grants struct {
	// Publish and Subscribe are written "TYPE" or "TYPE: FILTER". For [Admin.GrantIf] a filter may hold $name.
	Publish, Subscribe []string
	// Relay makes the member a relay. Only an invite can give it.
	Relay bool
	// Observer makes the member an observer. Only an invite can give it.
	Observer bool
	// Admin makes the member an administrator, which can use [RemoteAdmin]. An invite or a policy file gives it.
	Admin bool
	// Scope, if set, is a condition on attributes. The administrator can then list, invite, replace and revoke only
	// the members that meet it, set only the attributes that it names, and give no grant or role.
	Scope string
	// Attributes say who the member is, to rules and to requirements. An invite
	// gives them.
	Attributes Attributes
	// Partners names the partner networks whose members a rule is for too. Only [Admin.GrantIf] takes them.
	Partners []string
	// Since lets whoever holds Subscribe read what is retained from that time on, or all of it if it is [SinceAll].
	// Keys last an epoch, so it is moved back to the start of its epoch. Zero leaves a new grant to count from the
	// present epoch, and one that is held already as it is.
	Since time.Time
	// Until is when Publish and Subscribe end. Zero means never.
	Until time.Time
	// Replace puts these grants in the place of those held. In an invite it also
	// revokes the name's device or invite, whose grants and attributes are each
	// kept unless some are given.
	Replace bool
}

// SinceAll is the time, before any event, that stands for all that is retained.
var SinceAll = policy.Beginning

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
	Filter string `json:"filter,omitempty"`
	// If makes the grant a rule, held by every member whose attributes meet it.
	If string `json:"if,omitempty"`
	// Partners has the partner networks whose members a rule is for too, each with since when. It is also for those
	// of any partner that its condition names.
	Partners map[string]time.Time `json:"partners,omitempty"`
	// Since is the time from which the grant counts. It gives no keys for epochs that ended earlier, except by ReadsFrom.
	Since time.Time `json:"since"`
	// ReadsFrom is the start of the epoch that [Grants.Since] named, or zero.
	ReadsFrom time.Time `json:"reads_from,omitzero"`
	// Until is zero for a grant that does not expire.
	Until time.Time `json:"until,omitzero"`
	// GivesNothing is set only by [Admin.HeldRules]. It says why a member's values do not fill in a rule's filter.
	GivesNothing string `json:"gives_nothing,omitempty"`
}

func grantFrom(g policy.Grant) Grant {
	return Grant{
		ID: g.ID, Action: Action(g.Action), Type: g.Type, Filter: g.Filter,
		If: g.If, Partners: g.Partners, Since: g.Since, Until: g.Until, ReadsFrom: g.ReadsFrom,
	}
}

// String returns the grant as it is typed: "TYPE" or "TYPE: FILTER".
func (g Grant) String() string { return policy.Grant{Type: g.Type, Filter: g.Filter}.String() }

// Grant adds to a member's grants or, with g.Replace, takes their place. One that is held already only takes on
// g.Until, and g.Since if that is set. It rotates the keys if the change takes any present events away, or may widen
// a subscription that is running.
func (a *Admin) Grant(name string, g Grants) error { return grantCommand.do(a, grantRequest{name, g}) }

type grantRequest struct {
	// To is a member's name, or a rule's condition.
	To     string
	Grants Grants
}

func (s *session) grant(r grantRequest) error {
	request := edit.Request(r.Grants)
	if err := request.CheckGrant(); err != nil {
		return err
	}
	return s.apply(func(e *edit.Edit) error { return e.Grant(r.To, request) })
}

// Ungrant takes one of its own grants from a member, and rotates the keys.
func (a *Admin) Ungrant(name string, id uint64) error {
	return ungrantCommand.do(a, ungrantRequest{name, id})
}

type ungrantRequest struct {
	Name string
	ID   uint64
}

func (s *session) ungrant(r ungrantRequest) error {
	return s.apply(func(e *edit.Edit) error { return e.Ungrant(r.Name, r.ID) })
}
