package edit

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// An Actor is who makes an edit. Unless As says otherwise, that is the key server itself.
type Actor struct {
	// Name goes into the audit log.
	Name string
	// Scope is nil unless the actor is an administrator that has one.
	Scope *policy.Scope
}

// As says who makes the steps that follow. Only Invite, SetAttributes, Revoke and Reconcile may be made within a scope.
func (e *Edit) As(actor Actor) { e.actor = actor }

// Scoped reports whether the actor has a scope.
func (e *Edit) Scoped() bool { return e.actor.Scope != nil }

// knownMember returns the record of a member that the actor may change.
func (e *Edit) knownMember(name string) (*policy.Member, error) {
	if e.actor.Scope == nil {
		return e.tx.KnownMember(name)
	}
	m, err := e.tx.Member(name)
	if err != nil {
		return nil, err
	}
	return m, e.actor.Scope.CheckReach(name, m)
}

// setInvite gives a member a new invite. Whoever makes one can use it, so within a scope it does not come with the past of
// the member's lost grants, which that actor could not have given. The past that rules give goes by the member's present
// attributes alone, and putMember keeps those within the scope.
func (e *Edit) setInvite(m *policy.Member, hash string, life time.Duration) {
	m.InviteHash, m.InviteExpires = hash, e.now.Add(life)
	if e.Scoped() {
		m.Lost = nil
	}
}

// putMember stores a record. Every change to a member passes through here, so none can go beyond the actor's scope.
func (e *Edit) putMember(m *policy.Member) error {
	if e.actor.Scope != nil {
		before, err := e.tx.Member(m.Name)
		if err != nil {
			return err
		}
		if err := e.actor.Scope.CheckChange(before, m); err != nil {
			return err
		}
	}
	return e.tx.PutMember(m)
}
