package edit

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// A Request is what an operator asks to give a member or a rule. keyserver.Grants explains the fields.
//
// Its checks need no state, so callers make them before they begin an edit.
type Request struct {
	Publish, Subscribe []string
	Relay              bool
	Observer           bool
	Admin              bool
	Scope              string
	Attributes         credentials.Attributes
	Partners           []string
	Since, Until       time.Time
	Replace            bool
}

var errPartnersNeedRule = fault.Invalidf(
	"only a rule can be for a partner's members; give its condition with --if, or leave --partner out")

var errScopeNeedsAdmin = fault.Invalidf("only an administrator has a scope; give --admin too, or leave the scope out")

func (r Request) hasGrants() bool { return len(r.Publish)+len(r.Subscribe) > 0 }

func (r Request) hasRoles() bool { return r.Relay || r.Observer || r.Admin || r.Scope != "" }

// CheckInvite returns an error if the request cannot be an invite for a name, to be used within life.
func (r Request) CheckInvite(name string, life time.Duration) error {
	if err := policy.CheckName(name); err != nil {
		return err
	}
	switch {
	case len(r.Partners) > 0:
		return errPartnersNeedRule
	case r.Scope != "" && !r.Admin:
		return errScopeNeedsAdmin
	case life < 0:
		return fault.Invalidf("an invite cannot expire in the past (%s); give a time such as 72h", life)
	case !r.Until.IsZero() && !r.hasGrants():
		return fault.Invalidf("an end date is for grants, and there are none; give a grant to publish or to subscribe")
	}
	return r.checkSince()
}

func (r Request) checkSince() error {
	if !r.Since.IsZero() && len(r.Subscribe) == 0 {
		return fault.Invalidf("--since opens the past to a grant to subscribe, and there is none; " +
			"give it with --subscribe, even if it is held already")
	}
	return nil
}

// CheckGrant returns an error if the request cannot be granted to a member that has been invited already.
func (r Request) CheckGrant() error {
	if len(r.Partners) > 0 {
		return errPartnersNeedRule
	}
	return r.checkOnlyGrants()
}

// CheckRule returns the parsed condition, or an error if the request cannot be a rule with that condition.
func (r Request) CheckRule(condition string) (*requirement.Expr, error) {
	if err := r.checkOnlyGrants(); err != nil {
		return nil, err
	}
	return policy.ParseCondition(condition)
}

// checkOnlyGrants makes sure that the request holds grants, and nothing that needs an invite.
func (r Request) checkOnlyGrants() error {
	switch {
	case r.hasRoles():
		return fault.Invalidf("only an invite can make a relay, an observer or an administrator; invite a new member as one")
	case len(r.Attributes) > 0:
		return fault.Invalidf("a grant does not change attributes; set them on their own")
	case !r.hasGrants() && r.Since.IsZero():
		return fault.Invalidf("nothing to grant; give a grant to publish or to subscribe")
	}
	return r.checkSince()
}
